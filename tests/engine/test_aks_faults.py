"""AKS when things go wrong. Each test ends with Azure holding what the state says, and no more."""

import subprocess
import sys
import threading
from pathlib import Path

from pulumi_gpu_cluster.rehearsal.azure.kinds import ArmError
from running import bring_up, shared

CONFIG = {
    "cluster": {"cloud": "aks", "location": "francecentral"},
    "pools": {"train": {"gpu": "mi300x"}},
    "skypilot": False,
}


def assert_in_step(rehearsal):
    state = rehearsal.state()
    assert not state.get("pending_operations")
    ids = [each["id"] for each in state["resources"] if each["type"].startswith("azure-native:")]
    assert sorted(ids) == rehearsal.cloud.inventory()


def assert_serving(rehearsal):
    assert_in_step(rehearsal)
    assert len(rehearsal.cloud.inventory()) == 4  # group, cluster, registry, pool
    assert (
        rehearsal.cluster.kube.get("/api/v1/nodes/aks-train-vmss000000")["status"]["allocatable"]["amd.com/gpu"] == "8"
    )


def recover(rehearsal):
    command = [Path(sys.executable).with_name("gpu-cluster"), "recover"]
    run = subprocess.run(command, env=rehearsal.env, cwd=rehearsal.project, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stdout + run.stderr


def kill_while_creating(rehearsal, kind, name=None):
    """Azure goes on to finish what it had accepted."""
    accepted, killed = threading.Event(), threading.Event()

    def stall(accepted_kind, accepted_name):
        if accepted_kind == kind and name in (None, accepted_name):
            accepted.set()
            killed.wait()

    rehearsal.cloud.on_accepted = stall
    run = rehearsal.spawn("up", "--skip-preview")
    try:
        while not accepted.wait(0.2):
            assert run.process.poll() is None, run.output
        rehearsal.end_processes()
    finally:
        killed.set()
    assert any(each["resource"]["type"].endswith(kind) for each in rehearsal.state()["pending_operations"])


def test_what_cannot_fit_stops_with_nothing_created(rehearse):
    stack = rehearse(CONFIG | {"pools": {"train": {"gpu": "mi300x", "nodes": 2, "infiniband": True}}})
    stack.cloud.quota["standardNDISv5MI300XFamily"] = 96
    stack.cloud.features.clear()
    register = "az feature register --namespace Microsoft.ContainerService --name AKSInfinibandSupport"
    refused = stack.pulumi("up", "--skip-preview")
    assert refused.exit_code
    assert "needs 192 more vCPUs of the quota standardNDISv5MI300XFamily" in refused.output
    assert register in refused.output
    assert "Traceback" not in refused.output
    assert stack.cloud.inventory() == []


class TestRecovery:
    @shared
    def stack(cls, rehearse_for_class):
        stack = rehearse_for_class(CONFIG)
        stack.cloud.quota["standardNDISv5MI300XFamily"] = 96  # no room for a second of anything
        return stack

    @shared
    def recovered_cluster(cls, stack):
        """The kubeconfig of a cluster whose first `up` was killed."""
        kill_while_creating(stack, "ManagedCluster")
        recover(stack)
        return stack.cluster.kubeconfig

    def test_a_cluster_that_a_killed_run_ordered_enters_the_state(self, stack, recovered_cluster):
        assert_in_step(stack)

    def test_a_pool_that_a_killed_run_ordered_is_kept(self, stack, recovered_cluster):
        kill_while_creating(stack, "AgentPool", "train")
        recover(stack)
        assert not {"replace", "delete"} & set(stack.up().changes.values())
        assert stack.cluster.kubeconfig == recovered_cluster
        assert_serving(stack)

    def test_a_deleted_pool_is_made_again_though_the_first_attempt_fails_half_way(self, stack):
        def no_capacity(kind, name):
            raise ArmError(409, "AllocationFailed", "There is not enough capacity for this size.")

        bring_up(stack)
        azure = stack.cloud
        azure.delete(next(id for id in azure.inventory() if id.endswith("/train")))
        azure.on_accepted = no_capacity
        failed = stack.pulumi("up", "--skip-preview", "--refresh")
        azure.on_accepted = lambda kind, name: None
        assert "AllocationFailed" in failed.output
        assert_in_step(stack)
        stack.up()
        assert_serving(stack)

    def test_a_deleted_cluster_is_made_again(self, stack):
        bring_up(stack)
        stack.cloud.delete(stack.cloud.all("ManagedCluster")[0]["id"])
        recover(stack)
        stack.up()
        assert_serving(stack)

    def test_what_a_deleted_cluster_leaves_is_destroyed(self, stack):
        bring_up(stack)
        stack.cloud.delete(stack.cloud.all("ManagedCluster")[0]["id"])
        recover(stack)
        stack.destroy()
        assert stack.cloud.inventory() == []


def test_a_cluster_of_the_same_name_is_neither_adopted_nor_deleted(rehearse):
    theirs = {"resourceGroup": "theirs", "existing": "shared"}
    rehearsal = rehearse(CONFIG | {"cluster": {"cloud": "aks", "aks": theirs}})
    before = rehearsal.cloud.all("ManagedCluster")
    rehearsal.configure(
        CONFIG | {"cluster": CONFIG["cluster"] | {"name": "shared", "aks": {"resourceGroup": "theirs"}}}
    )
    assert "cannot create already existing resource" in rehearsal.pulumi("up", "--skip-preview").output
    rehearsal.destroy()
    assert rehearsal.cloud.all("ManagedCluster") == before
    assert rehearsal.cloud.inventory() == []
