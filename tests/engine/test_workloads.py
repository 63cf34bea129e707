"""Jobs and acceptance tests, on the real scheduler and API server."""

import json

import pytest

from mocks import ROOT
from pulumi_gpu_cluster.addons.acceptance import run as acceptance_run
from pulumi_gpu_cluster.addons.acceptance.plan import Plan
from pulumi_gpu_cluster.addons.acceptance.run import accept
from pulumi_gpu_cluster.errors import Refusal
from pulumi_gpu_cluster.rehearsal import Machine, PodOutcome
from running import edit, shared, worker_pod

PASS = PodOutcome(exit_code=0, message="PASS: bus bandwidth 313.17 GB/s")
SLOW = PodOutcome(exit_code=1, message="FAIL: bus bandwidth 212.40 GB/s on 8 GPUs is below the floor of 304")


def pods(namespace):
    return f"/api/v1/namespaces/{namespace}/pods"


def phases(stack, namespace):
    return sorted(pod["status"]["phase"] for pod in stack.cluster.kube.list(pods(namespace)))


def script_acceptance(stack, slow_node=None):
    """Returns the nodes that are tested from now on, by their pods' uids."""
    tested = {}

    def outcome(pod):
        tested[pod["metadata"]["uid"]] = pod["spec"]["nodeName"]
        return SLOW if pod["spec"]["nodeName"] == slow_node else PASS

    stack.cluster.script_pods("acceptance-", outcome)
    return tested


class TestAcceptanceThenJobs:
    @shared
    def stack(cls, rehearse_for_class):
        config = {
            "cluster": {"cloud": "existing"},
            "pools": {"train": {"gpu": "mi300x", "nodes": 2, "taints": ["sku=gpu:NoSchedule"], "acceptance": True}},
            "amd": {"driver": {"version": "6.4.1", "registry": {"image": "docker.io/acme/driver"}}},
            "skypilot": False,
            "workerSizes": {"one": {"gpus": 1, "cpu": 2, "memory": "8Gi"}},
            "teams": {"research": {"vram": 400}},
            "jobs": {"serve": {"size": "one", "team": "research", "command": "echo $(date); sleep 999"}},
        }
        return rehearse_for_class(config, program=ROOT / "examples/mnist")

    @shared
    def first_run(cls, stack):
        """One node is slow."""
        script_acceptance(stack, slow_node="train-1")
        return stack.pulumi("up")

    @shared
    def second_run(cls, stack, first_run):
        """The nodes pass, and the example's job fails. With the result come the nodes that were tested."""
        tested = script_acceptance(stack)
        stack.cluster.script_pods("serve", PodOutcome())
        stack.cluster.script_pods("mnist", PodOutcome(exit_code=1, message="FAIL: no GPU is visible"))
        return stack.pulumi("up", "--skip-preview"), list(tested.values())

    @shared
    def running(cls, stack, second_run):
        stack.cluster.script_pods("mnist", None)
        (mnist,) = (each["urn"] for each in stack.state()["resources"] if each["urn"].endswith("Job::mnist-job"))
        stack.up("--replace", mnist)

    def test_a_slow_node_fails_up_and_holds_the_jobs_back(self, stack, first_run):
        assert first_run.exit_code
        assert "train-1: rccl: FAIL: bus bandwidth 212.40 GB/s" in first_run.output
        assert "Traceback" not in first_run.output
        assert phases(stack, "gpu-acceptance-train") == ["Failed", "Succeeded"]
        assert not list(stack.cluster.kube.list("/apis/batch/v1/namespaces/research/jobs"))

    def test_the_tests_are_told_the_gpu_count_and_the_floor(self, stack, first_run):
        spec = next(stack.cluster.kube.list(pods("gpu-acceptance-train")))["spec"]
        assert [each["command"][3:] for each in spec["initContainers"] + spec["containers"]] == [["8"], ["8", "304"]]

    def test_only_the_node_that_failed_is_tested_again(self, second_run):
        _, tested = second_run
        assert tested == ["train-1"]

    def test_the_example_waits_for_its_job(self, second_run):
        failed, _ = second_run
        assert failed.exit_code
        assert "FAIL: no GPU is visible" in failed.output

    def test_a_job_that_keeps_running_does_not_block_up(self, stack, running):
        job = stack.outputs()["jobs"]["serve"]
        (serving,) = stack.cluster.kube.list(pods(job["namespace"]), labelSelector=f"job-name={job['name']}")
        assert (serving["status"]["phase"], serving["spec"]["nodeName"][:5]) == ("Running", "train")

    def test_the_state_shows_no_kubeconfig(self, stack, running):
        assert "client-key-data" not in json.dumps(stack.state())

    def test_a_new_command_and_timeout_run_the_job_again_and_no_test(self, stack, running, eventually):
        tested = script_acceptance(stack)
        stack.cluster.script_pods("serve", None)
        edit(stack, {"jobs.serve.command": "true", "pools.train.acceptance": {"timeoutSeconds": 600}})
        assert [urn.split("::")[-1] for urn in stack.up().changes if ":providers:" not in urn] == ["gpu-serve-job"]
        eventually(lambda: phases(stack, "research") == ["Succeeded"])
        assert not tested

    def test_a_new_driver_has_every_node_tested_again(self, stack, running):
        tested = script_acceptance(stack)
        edit(stack, {"amd.driver.version": "6.4.2"})
        stack.up()
        assert sorted(tested.values()) == ["train-0", "train-1"]
        assert phases(stack, "gpu-acceptance-train") == ["Succeeded", "Succeeded"]

    def test_destroy_leaves_no_pod_of_a_job_or_a_test(self, stack, running):
        stack.destroy()
        assert not list(stack.cluster.kube.list("/api/v1/pods", labelSelector="job-name"))
        assert not stack.cluster.kube.get("/api/v1/namespaces/gpu-acceptance-train")


def test_acceptance_leaves_no_pod_holding_gpus(cluster, eventually, monkeypatch):
    monkeypatch.setattr(acceptance_run, "POLL_SECONDS", 0.1)
    kube = cluster.kube
    facts = {"pool": "p", "namespace": "default", "selector": {}, "resource": "example.com/gpu", "image": "rocm"}
    plan = Plan(**facts, fewest_nodes=1, devices=8, smoke=True, triggers={})

    def add_node(name):
        cluster.add_machine(Machine(name))
        gpus = {plan.resource: "8"}
        kube.patch(f"/api/v1/nodes/{name}/status", {"status": {"capacity": gpus, "allocatable": gpus}})

    def refusal(outcome, timeout=60):
        cluster.script_pods("acceptance-", outcome)
        with pytest.raises(Refusal) as refused:
            accept(kube, plan, timeout)
        eventually(lambda: all(pod["status"]["phase"] == "Failed" for pod in kube.list(plan.pods)))
        return str(refused.value)

    cluster.add_machine(Machine("no-gpus"))
    assert "only 0 of 1 nodes" in refusal(PASS)
    add_node("first")
    assert "exit code 137" in refusal(PodOutcome(exit_code=137))
    assert "rocm: not found" in refusal(PodOutcome(waiting="ErrImagePull", message="rocm: not found"))
    assert "not finished after 2 s" in refusal(PodOutcome(), timeout=2)

    kube.post("/api/v1/namespaces", {"metadata": {"name": "others"}})
    eventually(lambda: kube.get("/api/v1/namespaces/others/serviceaccounts/default"))
    size = {"image": "x", "resources": {"limits": {plan.resource: "1"}}, "nodeSelector": {}, "tolerations": []}
    kube.post(pods("others"), worker_pod(size))
    eventually(lambda: list(kube.list(pods("others"), fieldSelector="status.phase=Running")))
    assert "Insufficient example.com/gpu" in refusal(PASS, timeout=3)

    kube.delete(pods("others"), gracePeriodSeconds=0)
    assert accept(kube, plan, 60) == {"first": [PASS.message]}
    add_node("second")
    cluster.script_pods("acceptance-", PodOutcome(exit_code=0, message="PASS: later"))
    assert accept(kube, plan, 60) == {"first": [PASS.message], "second": ["PASS: later"]}
