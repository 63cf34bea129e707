"""The real SkyPilot on a rehearsed cluster, given nothing but the exported kit."""

import subprocess
from contextlib import closing, contextmanager

import psutil
import pytest

import offline_skypilot
from mocks import ROOT
from pulumi_gpu_cluster.kube import Kube, KubeError
from pulumi_gpu_cluster.rehearsal import PodOutcome

PODS = "/api/v1/namespaces/skypilot-tasks/pods"
BASE = {"cluster": {"cloud": "existing"}, "amd": {"install": "device-plugin"}}
BURST = {"gpu": "mi300x", "nodes": {"min": 0, "max": 1}}
FIXED = {
    "plain": {"gpu": "mi300x", "selector": {"rack": "a"}},
    "tainted": {"gpu": "mi300x", "selector": {"rack": "b"}, "taints": ["sku=gpu:NoSchedule"]},
}


def test_launches_with_only_the_kit(request, rehearse, eventually, tmp_path):
    offline_skypilot.install()
    if offline_skypilot.can_isolate():
        assert offline_skypilot.run_isolated(f"{request.path}::{request.node.name}") == 0
        return
    rehearsal = rehearse(BASE | {"pools": {"burst": BURST}})
    cluster, kube, kit = rehearsal.cluster, rehearsal.cluster.kube, tmp_path / "kit"
    cluster.script_pods("-head", PodOutcome(waiting="ContainerCreating"))  # no container could answer SkyPilot

    @contextmanager
    def deployed():
        """A new server for each export, as the kit asks. No launch then meets a worker that `sky down` interrupted."""
        rehearsal.up()
        command = ["gpu-cluster", "skypilot", kit, "--force"]
        subprocess.run(command, cwd=rehearsal.project, env=rehearsal.env, check=True)
        with closing(offline_skypilot.Sky(kit, rehearsal.env)) as sky:
            checked = sky("check", "kubernetes")
            assert "Kubernetes: enabled" in checked, checked
            yield sky
            sky("down", "--yes", "--all")
            eventually(lambda: not list(kube.list(PODS)))
            assert not list(kube.list("/api/v1/namespaces/skypilot-tasks/services"))
            logs = "".join(log.read_text(errors="replace") for log in sky.home.rglob("*.log"))
            assert [line for line in logs.splitlines() if "forbidden" in line.lower()] == []
        eventually(lambda: not processes_in(sky.home))

    def add_node(pool):
        cluster.add_machine(rehearsal.cloud.machine(rehearsal.spec.gpu_pools[pool], 0))

    def launch(name, task):
        process, log = sky.spawn("sky", "launch", "--yes", "--cluster", name, task)

        def created():
            assert process.poll() is None, log.read_text()
            return [pod for pod in kube.list(PODS) if pod["metadata"]["name"].startswith(name)]

        return eventually(created, 240)[0]

    def node_of(pod):
        def bound():
            now = kube.get(f"{PODS}/{pod['metadata']['name']}")
            assert now, "SkyPilot gave up on its pod"
            return now["spec"].get("nodeName")

        return eventually(bound)

    with deployed() as sky:
        pod = launch("zero", kit / "tasks/burst.yaml")
        (container,) = pod["spec"]["containers"]
        assert container["resources"]["limits"] == {"amd.com/gpu": "1"}
        assert container["image"].startswith("rocm/pytorch:")
        (term,) = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"].values()
        assert term[0]["matchExpressions"] == [
            {"key": "skypilot.co/accelerator", "operator": "In", "values": ["mi300x"]}
        ]
        add_node("burst")  # as an autoscaler would
        assert node_of(pod) == "burst-0"
        check_rights(Kube((kit / "kubeconfig").read_text()))

    cluster.remove_machine("burst-0")
    rehearsal.configure(BASE | {"pools": FIXED})
    for pool in FIXED:
        add_node(pool)
    with deployed() as sky:
        listed = sky("gpus", "list", "--infra", "kubernetes").splitlines()
        for pool in FIXED:
            (row,) = [line for line in listed if f"{pool}-0" in line]
            assert "MI300X" in row
            assert "8 of 8 free" in row
        for pool in FIXED:
            assert node_of(launch(pool, kit / f"tasks/{pool}.yaml")) == f"{pool}-0"
        pod = launch("mingpt", ROOT / "examples/mingpt/task.yaml")
        assert pod["spec"]["containers"][0]["resources"]["limits"] == {"amd.com/gpu": "4"}
        assert node_of(pod) in ("plain-0", "tainted-0")


def processes_in(folder):
    return [each for each in psutil.process_iter(["cwd"]) if (each.info["cwd"] or "").startswith(str(folder))]


def check_rights(account):
    """What follows the binding needs a container, so the API server is asked instead."""

    def may(verb, resource, group="", namespace="skypilot-tasks"):
        resource, _, subresource = resource.partition("/")
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace}
        review = {"spec": {"resourceAttributes": asked}}
        return account.post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)["status"]["allowed"]

    assert all(may(verb, f"pods/{stream}") for verb in ("get", "create") for stream in ("exec", "portforward"))
    assert not may("create", "pods", namespace="default")
    assert not may("create", "pods/exec", namespace="kube-system")
    assert not may("get", "secrets")
    assert not may("patch", "namespaces")
    assert not may("patch", "nodes", namespace="")
    for kind in ("roles", "rolebindings", "clusterroles", "clusterrolebindings"):
        assert not any(may(verb, kind, "rbac.authorization.k8s.io") for verb in ("create", "patch", "update"))
    privileged = {"name": "main", "image": "x", "securityContext": {"privileged": True}}
    with pytest.raises(KubeError, match="violates PodSecurity"):
        account.post(PODS, {"metadata": {"name": "privileged"}, "spec": {"containers": [privileged]}})
