"""Each rule, shown firing on the least change to a stack that has no problem."""

import pytest

from pulumi_gpu_cluster.spec.values import merged, nested, without_nulls
from pulumi_gpu_cluster.stackfile.validation import validate

REGISTRY = {"amd.driver.registry": {"image": "docker.io/acme/driver", "username": "acme"}}
BASES = {
    "crusoe": ({"cluster": {"cloud": "crusoe", "location": "us-east1-a"}, **REGISTRY}, {"registryPassword"}),
    "aks": ({"cluster": {"cloud": "aks", "location": "francecentral"}}, set()),
    "existing": ({"cluster": {"cloud": "existing"}, **REGISTRY}, {"registryPassword", "kubeconfig"}),
}
HOST = {"amd.driver.source": "host", "amd.driver.registry": None}
PLUGIN = {"amd.install": "device-plugin", "amd.driver.registry": None}
MANAGED = {"amd.install": "managed", "amd.driver.registry": None}
TAINTED = {"pools.train.taints": ["sku=gpu:NoSchedule"]}
CPX = {"pools.train.partition": "cpx-nps4"}
H100 = {"pools.train.gpu": "h100"}
AMD_GPU = "feature.node.kubernetes.io/amd-gpu"
VERSION = "amd.operatorVersion"


def validated(cloud, edits, secrets=None):
    base, usual = BASES[cloud]
    config = without_nulls(merged(nested(base | {"pools.train.gpu": "mi300x"}), nested(edits)))
    return validate(config, usual if secrets is None else secrets)


# fmt: off
REFUSED = [
    ("crusoe", {"cluster.kubernetesVersion": "1.28"}, "cluster.kubernetesVersion", "1.29 or later"),
    ("crusoe", {"cluster.context": "lab"}, "cluster.context", "`cloud: existing`"),
    ("crusoe", {"cluster.aks.resourceGroup": "rg"}, "cluster.aks", "`cloud: aks`"),
    ("existing", {"cluster.location": "here"}, "cluster.location", "not existing"),
    ("crusoe", {"pools.train.spot": True}, "pools.train.spot", "`cloud: aks`"),
    ("aks", {"pools.train.selector": {"a": "b"}}, "pools.train.selector", "`cloud: existing`"),
    ("crusoe", {"cluster.systemPool": False, "pools.train.nodes": 0}, "cluster.systemPool", "no node to run on"),
    ("crusoe", {"cluster.systemPool": False, **CPX}, "cluster.systemPool", "evicts every pod"),
    ("crusoe", {"pools.train.gpu": None, "pools.train.nodes": 1}, "pools.train.gpu", "gpu: mi300x"),
    ("crusoe", {"pools.train.gpu": "mi210"}, "pools.train.gpu", "give the facts"),
    ("crusoe", {"pools.train.instanceType": "c1a.4x"}, "pools.train.instanceType", "has no GPUs"),
    ("crusoe", {"pools.train.instanceType": "h100-80gb-sxm-ib.8x"}, "pools.train.instanceType", "has h100"),
    ("crusoe", {"pools.train.instanceType": "mi300x.9x"}, "pools.train.instanceType", "give the facts"),
    ("crusoe", {"pools.train.gpusPerNode": 4}, "pools.train.gpusPerNode", "has 8 GPUs"),
    ("crusoe", {"pools.train.nodes": {"min": 3, "max": 1}}, "pools.train.nodes", "swap"),
    ("crusoe", {"pools.train.taints": ["a=1:NoSchedule", "a=2:NoSchedule"]}, "pools.train.taints", "twice"),
    ("crusoe", {"pools.train.taints": ["amd-dcm=up:NoExecute"]}, "pools.train.taints", "evicting the device plugin"),
    ("aks", {"pools.train.instanceType": "Standard_ND96is_MI300X_v5", "pools.train.infiniband": True},
     "pools.train.infiniband", "no InfiniBand"),
    ("crusoe", {"pools.train.labels": {"pulumi-gpu-cluster/pool": "x"}}, "pools.train.labels", "follows from"),
    ("crusoe", {"pools.train.labels": {"skypilot.co/accelerator": "mi300"}}, "pools.train.labels", "follows from"),
    ("crusoe", {"pools.train.labels": {"skypilot.co/accelerator": "MI300X"}, "skypilot": False},
     "pools.train.labels", "write mi300x"),
    ("existing", {"pools.train.labels": {"skypilot.co/accelerator": "mi300x"}, **CPX},
     "pools.train.labels", "whole GPU"),
    ("existing", {"pools.more.gpu": "mi300x"}, "pools.train.selector", "both more and train"),
    ("existing", {"pools.more": {"gpu": "mi300x", "selector": {"a": "1"}}, "pools.train.selector": {"b": "1"}},
     "pools.train.selector", "same label"),
    ("existing", {"pools.train.labels": {"node-role.kubernetes.io/gpu": ""}}, "pools.train.labels", "may not write"),
    ("existing", {"pools.train.selector": {"skypilot.co/accelerator": "mi300x"}},
     "pools.train.selector", "itself sets"),
    ("existing", {"cluster.kubeconfigFile": "lab.yaml"}, "cluster.kubeconfigFile", "keep one"),
    ("crusoe", {"amd.driver.registry": None}, "amd.driver.registry", "needs a registry"),
    ("crusoe", {"amd.driver.registry.image": "docker.io/acme/driver:v1"},
     "amd.driver.registry.image", "remove the tag"),
    ("crusoe", {"amd.driver.registry.image": "https://acme.example/driver"}, "amd.driver.registry.image", "no scheme"),
    ("crusoe", {"amd.driver.version": "6.4.0"}, "amd.driver.version", '"6.4"'),
    ("crusoe", {"amd.driver.version": "7.1"}, "amd.driver.version", "30.20.1"),
    ("crusoe", {"amd.driver.version": "6.4.1", "pools.train.gpu": "mi355x"}, "amd.driver.version", "needs ROCm 7"),
    ("existing", {"amd.driver.version": "6.4", "pools.train.gpu": "mi350x"}, "amd.driver.version", "needs ROCm 7"),
    ("existing", {**HOST, "amd.driver.blacklist": True}, "amd.driver.blacklist", "host's own driver"),
    ("crusoe", {VERSION: "v1.4.2"}, VERSION, "v1.4.1, v1.5.0"),
    ("crusoe", {VERSION: "v1.3.0", **TAINTED}, VERSION, "tainted nodes"),
    ("aks", {VERSION: "v1.4.0"}, VERSION, "74bd"),
    ("aks", {VERSION: "v1.3.1", "pools.train.gpu": "v710"}, VERSION, "Ubuntu 24.04"),
    ("existing", {VERSION: "v1.2.2", **CPX}, VERSION, "cannot partition"),
    ("existing", {"pools.train.partition": "spx-nps4"}, "pools.train.partition", "cpx-nps4"),
    ("existing", {"pools.train.gpu": "mi210", **CPX}, "pools.train.partition", "cannot be partitioned"),
    ("existing", {"pools.train.nodes": {"min": 0, "max": 2}, **CPX}, "pools.train.partition", "autoscaler"),
    ("existing", {f"pools.{'a' * 29}.gpu": "mi210"}, f"pools.{'a' * 29}", "28 characters"),
    ("crusoe", {"amd.testRunner": True, "amd.metrics": False}, "amd.testRunner", "without the exporter"),
    ("aks", MANAGED, "amd.install", "AKS manages no"),
    ("existing", {**PLUGIN, **CPX}, "pools.train.partition", "install: operator"),
    ("existing", {**PLUGIN, "amd.metrics": True}, "amd.metrics", "does nothing"),
    ("crusoe", {**MANAGED, "amd.helmValues.a": 1}, "amd.helmValues", "does nothing"),
    ("crusoe", {"amd.helmValues.crds.defaultCR.install": True}, "amd.helmValues.crds", "only one"),
    ("crusoe", {"amd.helmValues.node-feature-discovery.enabled": True}, "amd.helmValues", "discovery.helmValues"),
    ("crusoe", {"amd.helmValues.kmm.enabled": False}, "amd.helmValues.kmm.enabled", "KMM builds"),
    ("crusoe", {"amd.deviceConfig.drivers.a": 1}, "amd.deviceConfig.drivers", "did you mean driver?"),
    ("crusoe", {"amd.deviceConfig.driver": "on"}, "amd.deviceConfig.driver", "mapping"),
    ("crusoe", {"amd.deviceConfig.driver.version": "6.4"}, "amd.deviceConfig.driver.version", "amd.driver.version"),
    ("crusoe", {VERSION: "v1.4.1", "amd.deviceConfig.draDriver.enable": False}, "amd.deviceConfig.draDriver", "v1.5.0"),
    ("crusoe", {"amd.deviceConfig.selector": {"pulumi-gpu-cluster/pool": "x"}}, "amd.deviceConfig.selector", "overlap"),
    ("crusoe", {"amd.deviceConfig.selector": {"rack": ["a"]}}, "amd.deviceConfig.selector", "in quotes"),
    ("aks", {"amd.deviceConfig.selector": {AMD_GPU: "true"}}, "amd.deviceConfig.selector", "virtual functions"),
    ("crusoe", {"certManager.version": "v1.14.0"}, "certManager.version", "crds.enabled"),
    ("existing", {**H100, "pools.train.partition": "1g.5gb"}, "pools.train.partition", "1g.10gb, 1g.20gb"),
    ("crusoe", {**H100, "nvidia.migManager": "cloud"}, "nvidia.migManager", "has no MIG instance profiles"),
    ("aks", {**H100, "nvidia.migManager": "cloud", "pools.train.partition": "1g.20gb"},
     "pools.train.partition", "MIG1g gives 1g.10gb"),
    ("aks", {**H100, "nvidia.migManager": "cloud", "nvidia.helmValues.migManager.enabled": True},
     "nvidia.helmValues.migManager", "never both"),
    ("aks", {**H100, "nvidia.helmValues.nfd.enabled": True}, "nvidia.helmValues.nfd", "one copy"),
    ("existing", {"pools.train.gpu": "b60", "intel.helmValues.sharedDevNum": 4}, "intel.helmValues", "several times"),
]
RISKY = [
    ("crusoe", {"pools": None}, "pools", "no GPU pool"),
    ("aks", {"pools.train.gpu": "v710"}, "pools.train.instanceType", "does not document"),
    ("crusoe", {"pools.train": {"instanceType": "mi300x.4x", "gpusPerNode": 4}},
     "pools.train.instanceType", "on trust"),
    ("crusoe", {"pools.train.labels": {"amd.com/team": "a"}}, "pools.train.labels", "removed labels"),
    ("existing", {"pools.train.labels": {"team": "a"}}, "pools.train.labels", "feature.node.kubernetes.io/team"),
    ("crusoe", {VERSION: "v1.4.1"}, VERSION, "up to 1.34"),
    ("crusoe", {VERSION: "v1.5.0"}, VERSION, "image pull"),
    ("crusoe", {VERSION: "v1.4.0", "amd.driver.version": "30.20.1"}, "amd.driver.version", "numbered from 30"),
    ("existing", {"amd.driver.version": "6.4.1"}, "amd.driver.version", "kernel 6.14"),
    ("crusoe", {"amd.driver.upgrade.reboot": True, **TAINTED}, "amd.driver.upgrade.reboot", "stall on train"),
    ("existing", {"amd.driver.source": "host"}, "amd.driver", "do nothing"),
    ("crusoe", HOST, "amd.driver.source", "nothing here installs a driver"),
    ("aks", PLUGIN, "amd.install", "nothing here installs a driver"),
    ("crusoe", MANAGED, "amd.install", "MI355X"),
    ("crusoe", {**MANAGED, "pools.more.gpu": "h100"}, "discovery.install", "second copy"),
    ("crusoe", {"amd.metrics.serviceMonitor": True}, "amd.metrics.serviceMonitor", "lacks the ServiceMonitor CRD"),
    ("crusoe", CPX, "pools.train.partition", "not confirmed to allow"),
    ("crusoe", {"amd.helmValues.remediation": {"enabled": True, "installCRDs": True}}, "amd.helmValues", "Argo"),
    ("crusoe", {"amd.deviceConfig.selector": {"rack": "a"}}, "amd.deviceConfig.selector", "without rack"),
    ("crusoe", {"certManager": False}, "certManager.install", "does not have it"),
    ("crusoe", {"certManager.version": "1.15.1"}, "certManager.version", "1.25 to 1.32"),
    ("crusoe", {"cluster.kubernetesVersion": "1.31"}, "certManager.version", "end of life"),
    ("crusoe", {**H100, "pools.more": {"gpu": "h100", "partition": "1g.10gb"}, "nvidia.migStrategy": "single"},
     "nvidia.migStrategy", "either"),
    ("crusoe", {"pools.train": {"gpu": "b60", "instanceType": "x.1x", "gpusPerNode": 1}}, "pools.train.gpu", "kernel"),
    ("existing", HOST, "registryPassword", "nothing uses"),
]
# fmt: on


def firing(problems, key, words):
    return [problem for problem in problems if problem.key.startswith(key) and words in str(problem)]


@pytest.mark.parametrize("cloud", BASES)
def test_the_least_stack_has_no_problem(cloud):
    assert validated(cloud, {}).problems == ()


@pytest.mark.parametrize(("cloud", "edits", "key", "words"), REFUSED, ids=[f"{row[2]}: {row[3]}" for row in REFUSED])
def test_refused(cloud, edits, key, words):
    result = validated(cloud, edits)
    assert result.spec is None
    assert {problem.warning for problem in firing(result.problems, key, words)} == {False}, result.problems


@pytest.mark.parametrize(("cloud", "edits", "key", "words"), RISKY, ids=[f"{row[2]}: {row[3]}" for row in RISKY])
def test_risky(cloud, edits, key, words):
    result = validated(cloud, edits)
    assert result.spec, result.problems
    assert firing(result.problems, key, words), result.problems


def test_a_missing_secret_only_warns():
    result = validated("existing", {}, secrets=set())
    assert result.spec
    assert {problem.key for problem in result.problems} == {"registryPassword", "kubeconfig"}


def test_a_kubeconfig_is_refused_where_the_stack_builds_its_cluster():
    assert firing(validated("aks", {}, secrets={"kubeconfig"}).problems, "kubeconfig", "cloud: existing")


def test_a_stack_with_no_amd_pool_needs_no_registry():
    assert validated("crusoe", {**H100, "amd": None}, secrets=set()).problems == ()
