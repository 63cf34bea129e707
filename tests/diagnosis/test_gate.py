"""When the gate passes, and what it says when it does not."""

import threading

import pulumi
import pytest

from mocks import KUBECONFIG, run_program
from pulumi_gpu_cluster.addons.gate import ReadinessGate, ReadinessGateArgs, ReadinessProvider
from pulumi_gpu_cluster.diagnosis.gate import wait as waiting
from pulumi_gpu_cluster.diagnosis.gate.expectation import Expectation
from pulumi_gpu_cluster.spec.pools import GpuPool

NFD = "feature.node.kubernetes.io/"
POOL = "pulumi-gpu-cluster/pool"
VERSION = "kmm.node.kubernetes.io/version-module.kube-amd-gpu.train"
JOINING = {"gpus": None, "ready": False, "age": 60}
AUTOSCALED = {"nodes": {"min": 1, "max": 4}}


def expect(**pool):
    return Expectation.of(GpuPool(**{"name": "train", "gpu": "mi300x", "cloud": "crusoe"} | pool))


@pytest.fixture
def gate(fake):
    """One look at the pool: the failure's text, or "" if it passes."""
    fake.amd_operator("a", "b")

    def look(**pool):
        try:
            waiting.wait(fake.kubeconfig, expect(**pool), 0, lambda line: None)
        except waiting.PoolNotReady as stalled:
            assert not waiting.is_ready(fake.kubeconfig, expect(**pool))
            return str(stalled)
        assert waiting.is_ready(fake.kubeconfig, expect(**pool))
        return ""

    return look


@pytest.mark.parametrize(
    ("node", "pool", "said"),
    [
        ({}, {}, ""),
        ({}, {"nodes": 2}, "[nodes missing]: the pool has 1 of its 2 nodes"),
        ({"ready": False}, {}, "[node] on a: the node is not Ready"),
        ({"unschedulable": True}, {}, "next: kubectl uncordon a"),
        ({"gpus": 4}, {"cloud": "existing"}, "if the node has 4 GPUs, set pools.train.gpusPerNode"),
        ({}, {"cloud": "existing", "gpus_per_node": 4}, "offers 8 amd.com/gpu, not 4 amd.com/gpu"),
        ({"taints": ["sku=gpu:NoSchedule"]}, {}, "next: kubectl taint node a sku:NoSchedule-"),
        ({"taints": ["sku=gpu:NoSchedule"]}, {"taints": ["sku=gpu:NoSchedule"]}, ""),
        ({"taints": ["sku=gpu:PreferNoSchedule"]}, {}, ""),
        ({}, {"partition": "cpx-nps4"}, "[partition] on a: the node offers 8 amd.com/gpu, not 64 amd.com/cpx_nps4"),
        ({"offers": {"amd.com/cpx_nps4": 64}}, {"partition": "cpx-nps4"}, ""),
        ({"offers": {"amd.com/cpx_nps4": 64}}, {}, "[partition]"),
        ({}, {"cloud": "aks", "infiniband": True}, "[rdma] on a"),
        ({"offers": {"amd.com/gpu": 8, "rdma/ib": 8}}, {"cloud": "aks", "infiniband": True}, ""),
        ({"offers": {"gpu.intel.com/xe": 1}}, {"cloud": "existing", "gpu": "flex170"}, "which kernel driver"),
    ],
)
def test_a_pool_of_one_node(fake, gate, node, pool, said):
    fake.amd_node("a", **node)
    failure = gate(**pool)
    assert said in failure if said else not failure


def test_slices_that_count_like_whole_gpus_do_not_pass_before_they_are_cut(fake, gate):
    pool = {"cloud": "existing", "gpu": "h100", "partition": "4g.40gb", "mig_strategy": "single"}
    for profile, state, passes in [("disabled", "success", 0), ("4g.40gb", "pending", 0), ("4g.40gb", "success", 1)]:
        labels = {POOL: "train", "nvidia.com/mig.config": f"all-{profile}", "nvidia.com/mig.config.state": state}
        fake.node("a", labels | {f"{NFD}pci-0302_10de.present": "true"}, {"nvidia.com/gpu": 8})
        assert not gate(**pool) if passes else "[partition]" in gate(**pool)


def test_an_autoscaled_pool_excuses_only_nodes_on_their_way_in_or_out(fake, gate):
    assert not gate(nodes={"min": 0, "max": 4})
    fake.amd_node("b", **JOINING)
    assert "not Ready" in gate(nodes={"min": 0, "max": 4}), "nothing shows yet that the pool works"
    fake.amd_node("a")
    assert not gate(**AUTOSCALED)
    assert "not Ready" in gate(nodes=1)
    assert "not Ready" in gate(nodes={"min": 2, "max": 4})
    fake.amd_node("b", **JOINING | {"age": 7200})
    assert "not Ready" in gate(**AUTOSCALED)
    fake.amd_node("b", gpus=None, age=60, taints=["surprise:NoSchedule"])
    assert "surprise" in gate(**AUTOSCALED)
    fake.amd_node("b", gpus=0, unschedulable=True, taints=["ToBeDeletedByClusterAutoscaler=1:NoSchedule"])
    assert not gate(**AUTOSCALED)
    assert "1 of its 2 nodes" in gate(nodes={"min": 2, "max": 4})


@pytest.mark.parametrize(
    ("policy", "label", "module", "said"),
    [
        (None, "6.4", {}, ""),
        ({"enable": False}, "6.4", {}, ""),
        ({}, "6.4", {"status": "Install-Complete", "containerImage": "d:6.4"}, "has not finished"),
        ({}, "7.0", {"status": "Install-Complete", "containerImage": "d:6.4"}, "has not finished"),
        ({}, "7.0", {"status": "Reboot-In-Progress", "containerImage": "d:7.0"}, "has not finished"),
        ({}, "6.4", {"status": "Drain-Failed"}, "gpu-driver-upgrade-state=upgrade-required"),
        ({}, "7.0", {"status": "Upgrade-Complete", "containerImage": "d:7.0"}, ""),
    ],
)
def test_the_old_driver_does_not_pass_while_an_upgrade_is_due(fake, gate, policy, label, module, said):
    driver = {"version": "7.0"} | ({} if policy is None else {"upgradePolicy": policy})
    fake.device_config(driver=driver, status={"nodeModuleStatus": {"a": module}})
    fake.amd_node("a", {VERSION: label})
    failure = gate()
    assert said in failure if said else not failure


def test_a_driver_that_cannot_be_checked_does_not_pass(fake, gate):
    fake.amd_node("a")
    fake.failures["deviceconfigs"] = 403
    assert "lacks permission to list deviceconfigs" in gate()


def test_on_an_existing_cluster_missing_nodes_are_sought_among_the_unlabelled(fake, gate):
    fake.node("cpu", {f"{NFD}cpu-model.vendor_id": "AMD"})
    fake.node("control", taints=["node-role.kubernetes.io/control-plane:NoSchedule"])
    assert "[nodes missing]" in gate(cloud="existing")
    assert "[selector]: no node has the labels rack=7" in gate(cloud="existing", selector={"rack": "7"})
    fake.node("box", taints=["sku=gpu:NoSchedule"])
    failure = gate(cloud="existing")
    assert "[discovery] on box:" in failure
    assert "does not tolerate the taint sku=gpu:NoSchedule" in failure
    assert "nodes missing" not in failure
    fake.node("box", {f"{NFD}pci-1200_1002.present": "true"})
    assert "[discovery] on box: the node shows no GPU with the PCI id 74a1" in gate(cloud="existing")


def test_only_what_waiting_cannot_mend_fails_early(fake, monkeypatch, quick_polls):
    monkeypatch.setattr(waiting, "PATIENCE_SECONDS", 0.2)
    fake.amd_operator("a")
    fake.amd_node("a", taints=["sku=gpu:NoSchedule"])
    with pytest.raises(waiting.PoolNotReady, match="waiting will not help"):
        waiting.wait(fake.kubeconfig, expect(), 30, print)
    fake.amd_node("a", taints=["node.cilium.io/agent-not-ready:NoSchedule"])
    with pytest.raises(waiting.PoolNotReady, match=r"after 0\.5 s"):
        waiting.wait(fake.kubeconfig, expect(), 0.5, print)


def test_it_follows_the_nodes_through_errors_and_tells_each_change_once(fake, quick_polls):
    fake.amd_operator("a", "b")
    fake.amd_node("gone", ready=False)

    def expire_the_watch():
        fake.events.append({"type": "ERROR", "object": {"metadata": {}, "code": 410}})
        fake.amd_node("a")

    steps = [
        ("on gone: the node is not Ready", lambda: fake.remove_node("gone")),
        ("has 0 of its 2", expire_the_watch),
        ("has 1 of its 2", lambda: fake.failures.update(nodes=503)),
        ("cannot be read", fake.failures.clear),
        ("has 1 of its 2", lambda: threading.Timer(0.3, fake.amd_node, ["b"]).start()),
        ("2 of 2 nodes offer 8 amd.com/gpu", lambda: None),
    ]

    def say(line):
        expected, then = steps.pop(0)
        assert expected in line
        then()

    waiting.wait(fake.kubeconfig, expect(nodes=2), 60, say)
    assert not steps


def test_a_poll_reads_the_pods_of_a_few_nodes_only(fake):
    names = [f"node-{index}" for index in range(300)]
    fake.amd_operator(*names)
    for name in names:
        fake.amd_node(name, gpus=0)
    assert not waiting.is_ready(fake.kubeconfig, expect(nodes=300))
    assert [query["fieldSelector"] for path, query, _ in fake.requests if "pods" in path] == ["spec.nodeName=node-0"]


def registered(kubeconfig=KUBECONFIG, triggers=(), **pool):
    pool = GpuPool(name="train", gpu="mi300x", **pool)
    args = ReadinessGateArgs(kubeconfig=kubeconfig, pool=pool, triggers=dict(triggers))
    run = run_program(lambda: ReadinessGate("train", args, pulumi.ResourceOptions(protect=True)) and None)
    return run.one("Readiness")


def test_the_kubeconfig_is_secret_even_when_given_as_text():
    gate = registered()
    assert pulumi.runtime.rpc.is_rpc_secret(gate.inputs["kubeconfig"])
    assert "kubeconfig" in gate.request.additionalSecretOutputs
    assert not gate.request.protect


def test_a_diff_is_a_new_trigger_or_an_unhealthy_pool_and_nothing_else(fake):
    def differs(**edit):
        return ReadinessProvider().diff("train", before, registered(fake.kubeconfig, **edit).plain).changes

    before = registered(fake.kubeconfig).plain
    fake.amd_operator("a")
    fake.amd_node("a")
    assert not differs(labels={"team": "a"}, hourly_price=3)
    assert differs(triggers={"driver": "7.0"})
    fake.amd_node("a", gpus=0)
    assert differs()
