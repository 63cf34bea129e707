"""`check` knows every field of a DeviceConfig, AMD's own rules, and the objects that an override names."""

import pytest

from pulumi_gpu_cluster.catalog.charts import AMD_RELEASES
from pulumi_gpu_cluster.catalog.device_config import FIELDS_SINCE, SPEC
from pulumi_gpu_cluster.stackfile.validation import validate
from schemas import documents
from stack_files import edited

BASE = {"cluster": {"cloud": "aks", "location": "francecentral"}, "pools": {"train": {"gpu": "mi300x"}}}
TAINTED = {"pools.train.taints": ["sku=gpu:NoSchedule"]}
OTHER = [{"key": "other", "operator": "Exists"}]
EXPORTER = {"amd.metrics": True}
REMEDIATION = {"enable": True, "configMapImage": "acme/rules:1"}
_TYPES = {"string": {str}, "boolean": {bool}, "integer": {int}, None: {int, str}}


def ours(shape, release, path=""):
    if isinstance(shape, list):
        return [ours(shape[0], release, path)]
    if isinstance(shape, dict):
        paths = {name: f"{path}.{name}".lstrip(".") for name in shape}
        known = [name for name in shape if release.since(FIELDS_SINCE.get(paths[name], "v1.2.2"))]
        return {name: ours(shape[name], release, paths[name]) for name in known}
    return set(shape.types), set(shape.choices), shape.pattern, shape.minimum, shape.maximum, shape.required


def theirs(schema, required=False):
    if "items" in schema:
        return [theirs(schema["items"])]
    if "additionalProperties" in schema:
        return {"*": theirs(schema["additionalProperties"])}
    if "properties" in schema:
        return {name: theirs(each, name in schema.get("required", ())) for name, each in schema["properties"].items()}
    limits = schema.get("pattern", "^$")[1:-1], schema.get("minimum"), schema.get("maximum")
    return _TYPES[schema.get("type")], set(schema.get("enum", ())), *limits, required


@pytest.mark.parametrize("release", AMD_RELEASES.values(), ids=AMD_RELEASES)
def test_the_catalog_has_every_field_of_the_real_crd_and_no_other(upstream, release):
    (crd,) = documents(upstream / "amd" / release.version / "deviceconfig-crd.yaml")
    assert ours(SPEC, release) == theirs(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"])


def problems(edits, warnings=False):
    return [each for each in validate(edited(BASE, edits)).problems if each.warning == warnings]


# fmt: off
REFUSED = [
    ("metricsExporter.nodePrt", 32500, {}, "did you mean nodePort?"),
    ("metricsExporter.prometheus.serviceMonitor.tlsConfig.ca.secrt", {}, {}, "did you mean secret?"),
    ("devicePlugin.devicePluginTolerations", [{"efect": "NoSchedule"}], {}, "did you mean effect?"),
    ("devicePlugin.devicePluginTolerations", {"key": "a"}, {}, "must be a list"),
    ("devicePlugin.hostNetwork", "yes", {}, "true or false"),
    ("devicePlugin.hostNetwork", True, {"amd.operatorVersion": "v1.4.1"}, "use v1.5.0 or later"),
    ("metricsExporter.podAnnotations", {"port": 5000}, {}, "put it in quotes"),
    ("metricsExporter.nodePort", 8080, {}, "30000 to 32767"),
    ("metricsExporter.port", True, {}, "a whole number"),
    ("metricsExporter.serviceType", "nodeport", {}, "did you mean NodePort?"),
    ("metricsExporter.resource.limits", {"memory": "4 GB"}, {}, "like 500m"),
    ("metricsExporter.resource.claims", [{"request": "a"}], {}, "name is missing"),
    ("devicePlugin.devicePluginImage", "docker:rocm/k8s-device-plugin:1", {}, "remove `docker:`"),
    ("devicePlugin.devicePluginImage", "rocm/k8s-device-plugin:RC1", {}, "AMD's CRD refuses"),
    ("commonConfig.initContainerImage", "https://example.com/busybox", {}, "remove the scheme"),
    ("driver.imageBuild.baseImageRegistry", "https://example.com", {}, "remove the scheme"),
    ("draDriver.enable", True, {}, "DRA driver beside the device plugin"),
    ("devicePlugin.enableDevicePlugin", False, {"amd.deviceConfig.draDriver.enable": True}, "do not use DRA"),
    ("devicePlugin.devicePluginArguments", {"pulse": "30"}, {}, "refuses this flag"),
    ("devicePlugin.devicePluginArguments", {"driver_type": "vm"}, {}, "use one of container"),
    ("devicePlugin.imageRegistrySecret", {}, {}, "no name"),
    ("remediationWorkflow", {"enable": True}, {}, "config.name or configMapImage"),
    ("remediationWorkflow", REMEDIATION | {"nodeRemediationLabels": {"a b": "c"}}, {}, "is not a label"),
    ("remediationWorkflow", REMEDIATION | {"nodeRemediationTaints": [{"key": "a", "effect": "No"}]}, {}, "not a taint"),
    ("devicePlugin.imageRegistrySecret.name", "login", {}, "under amd.secrets"),
    ("commonConfig.imageRegistrySecrets", [{"name": "login"}], {}, "the Secret 'login'"),
    ("driver.imageSign.keySecret.name", "key", {"amd.configMaps.key": {}}, "the Secret 'key'"),
    ("metricsExporter.config.name", "labels", EXPORTER, "under amd.configMaps"),
    ("testRunner.config.name", "tests", {"amd.testRunner": True}, "the ConfigMap 'tests'"),
    ("metricsExporter", {"serviceType": "NodePort", "nodePort": 32500}, EXPORTER | {"pools.more.gpu": "mi300x"},
     "cannot share a port"),
    ("devicePlugin.devicePluginTolerations", OTHER, TAINTED, "add {key: 'sku', operator: 'Equal', value: 'gpu'"),
    ("driver.tolerations", [], {"pools.train.spot": True}, "scalesetpriority"),
    ("metricsExporter.tolerations", OTHER, TAINTED | EXPORTER, "sku=gpu:NoSchedule"),
    ("devicePlugin.nodeLabellerTolerations", [{"operator": "Exists"}], {"pools.train.partition": "cpx-nps4"},
     "tolerates amd-dcm"),
]
ACCEPTED = [
    ("metricsExporter.config.name", "labels", {}),
    ("metricsExporter.config.name", "labels", EXPORTER | {"amd.configMaps.labels": {"config": "{}"}}),
    ("devicePlugin.imageRegistrySecret.name", "login", {"amd.secrets.login": {}}),
    ("devicePlugin.imageRegistrySecret.name", "driver-registry", {}),
    ("metricsExporter", {"serviceType": "NodePort", "nodePort": 32500.0}, EXPORTER),
    ("metricsExporter", {"serviceType": "NodePort"}, EXPORTER | {"pools.more.gpu": "mi300x"}),
    ("metricsExporter.tolerations", OTHER, TAINTED),
    ("devicePlugin.devicePluginTolerations", [*OTHER, {"key": "sku", "operator": "Exists"}], TAINTED),
    ("driver.upgradePolicy", {"maxUnavailableNodes": "50%", "nodeDrainPolicy": None}, {}),
    ("remediationWorkflow", REMEDIATION | {"nodeRemediationTaints": [{"key": "a", "effect": "NoSchedule"}]}, {}),
]
# fmt: on


@pytest.mark.parametrize(("path", "value", "edits", "said"), REFUSED)
def test_an_override_that_cannot_work_is_refused(path, value, edits, said):
    (problem,) = problems(edits | {f"amd.deviceConfig.{path}": value})
    assert problem.key.startswith(f"amd.deviceConfig.{path}")
    assert said in str(problem)


@pytest.mark.parametrize(("path", "value", "edits"), ACCEPTED)
def test_an_override_that_works_is_accepted(path, value, edits):
    assert problems(edits | {f"amd.deviceConfig.{path}": value}) == []


@pytest.mark.parametrize(
    ("key", "edits"),
    [
        ("discovery.helmValues.worker.tolerations", {}),
        ("amd.helmValues.tolerations", {"amd.install": "device-plugin"}),
        ("nvidia.helmValues.daemonsets.tolerations", {"pools.train.gpu": "h100"}),
        ("intel.helmValues.tolerations", {"cluster": {"cloud": "existing"}, "pools.train.gpu": "max1550"}),
    ],
)
def test_chart_values_may_not_undo_a_toleration_either(key, edits):
    assert [problem.key for problem in problems(TAINTED | edits | {key: OTHER})] == [key]
    assert problems(edits | {key: OTHER}) == []


@pytest.mark.parametrize(
    ("edits", "key", "said"),
    [
        ({"mirror.images": "example.com/-mirror"}, "mirror.images", "a kubelet accepts"),
        ({"amd.metrics": {"serviceMonitor": True, "interval": "1d"}}, "amd.metrics.interval", "above hours"),
        ({"cluster": {"cloud": "existing"}, "pools": {}, "kubeconfig": "~/lab.yaml"}, "kubeconfig", "kubeconfigFile"),
    ],
)
def test_other_keys_that_would_fail_late(edits, key, said):
    (problem,) = problems(edits)
    assert problem.key == key and said in str(problem)


def test_slices_that_an_upgrade_does_not_drain_are_warned_of():
    def warned(partition):
        return "does not drain" in str(problems({"pools.train.partition": partition}, warnings=True))

    assert warned("dpx-nps2") and not warned("cpx-nps4")


def test_the_default_service_range_is_warned_of_beside_ones_own_subnet():
    network = "resourceGroups/net/providers/Microsoft.Network/virtualNetworks/main/subnets/default"
    subnet = {"cluster.aks.subnetId": f"/subscriptions/00000000-0000-0000-0000-000000000000/{network}"}
    assert [problem.key for problem in problems(subnet, warnings=True)] == ["cluster.aks.serviceCidr"]
    assert problems(subnet | {"cluster.aks.serviceCidr": "10.0.0.0/16"}, warnings=True) == []
