"""The rules by which AMD's operator refuses a DeviceConfig (its internal/validator)."""

from collections.abc import Iterator

from ...kube import Object, namespace_of
from .amd_kmm import uses_kmm
from .world import World

SERVICE_MONITORS = "servicemonitors.monitoring.coreos.com"
DRIVER_TYPES = ("container", "vf-passthrough", "pf-passthrough")
PLUGIN_FLAGS = {"resource_naming_strategy": ("single", "mixed"), "driver_type": DRIVER_TYPES}
BOTH_ENABLED = "DRADriver and DevicePlugin cannot be enabled at the same time"


def has_plugin(spec: Object) -> bool:
    """Whether a DeviceConfig runs the device plugin. The CRD's defaults apply only inside a section that is there."""
    return "devicePlugin" in spec and bool(spec["devicePlugin"].get("enableDevicePlugin", True))


def failures(world: World, config: Object) -> list[str]:
    """The first validation error in each section of a DeviceConfig."""
    validator = _Validator(world, namespace_of(config), config["spec"])
    sections = {
        "driver": validator.driver(),
        "metricsExporter": validator.exporter(),
        "devicePlugin": validator.plugin(),
        "draDriver": validator.dra_driver(),
        "remediationWorkflow": validator.remediation(),
        "commonConfig": validator.common(),
    }
    first = {section: next(errors, None) for section, errors in sections.items()}
    return [f"{section} {error}" for section, error in first.items() if error]


class _Validator:
    def __init__(self, world: World, namespace: str, spec: Object) -> None:
        self._api, self._namespace, self._spec = world.api, namespace, spec

    def driver(self) -> Iterator[str]:
        driver = self._spec.get("driver", {})
        if driver.get("driverType", "container") not in DRIVER_TYPES:
            yield f"invalid driver type {driver['driverType']}"
        if uses_kmm(self._spec):
            yield from self._secret("ImageRegistrySecret", driver.get("imageRegistrySecret"))
            yield from self._secret("ImageSign KeySecret", driver.get("imageSign", {}).get("keySecret"))
            yield from self._secret("ImageSign CertSecret", driver.get("imageSign", {}).get("certSecret"))

    def exporter(self) -> Iterator[str]:
        exporter = self._spec.get("metricsExporter", {})
        if not exporter.get("enable"):
            return
        yield from self._secret("ImageRegistrySecret", exporter.get("imageRegistrySecret"))
        yield from self._config_map("ConfigMap", exporter.get("config", {}).get("name"))
        monitored = exporter.get("prometheus", {}).get("serviceMonitor", {}).get("enable")
        if monitored and not self._api.find("customresourcedefinitions", SERVICE_MONITORS):
            yield "ServiceMonitor: ServiceMonitor CRD is not available in the cluster"

    def plugin(self) -> Iterator[str]:
        if not has_plugin(self._spec):
            return
        plugin = self._spec["devicePlugin"]
        if self._spec.get("draDriver", {}).get("enable"):
            yield BOTH_ENABLED
        yield from self._secret("ImageRegistrySecret", plugin.get("imageRegistrySecret"))
        for flag, value in plugin.get("devicePluginArguments", {}).items():
            if flag not in PLUGIN_FLAGS:
                yield f"Invalid flag: {flag}"
            elif value not in PLUGIN_FLAGS[flag]:
                yield f"Invalid flag value: {flag}={value}. Supported values: [{' '.join(PLUGIN_FLAGS[flag])}]"

    def dra_driver(self) -> Iterator[str]:
        dra_driver = self._spec.get("draDriver", {})
        if not dra_driver.get("enable"):
            return
        if has_plugin(self._spec):
            yield BOTH_ENABLED
        yield from self._secret("ImageRegistrySecret", dra_driver.get("imageRegistrySecret"))

    def remediation(self) -> Iterator[str]:
        workflow = self._spec.get("remediationWorkflow", {})
        if not workflow.get("enable"):
            return
        name = workflow.get("config", {}).get("name")
        if not name and not workflow.get("configMapImage"):
            yield (
                "either spec.remediationWorkflow.config or spec.remediationWorkflow.configMapImage "
                "must be specified when remediation is enabled"
            )
        yield from self._config_map("validating remediation workflow config map", name)

    def common(self) -> Iterator[str]:
        for index, reference in enumerate(self._spec.get("commonConfig", {}).get("imageRegistrySecrets", ())):
            yield from self._secret(f"ImageRegistrySecrets[{index}]", reference)

    def _secret(self, field: str, reference: Object | None) -> Iterator[str]:
        if reference is None:
            return
        name = reference.get("name")
        if not name:
            yield f"{field}: Secret reference is nil or empty"
        elif not self._api.find("secrets", name, self._namespace):
            yield f"{field}: Secret {name} not found in namespace {self._namespace}"

    def _config_map(self, field: str, name: str | None) -> Iterator[str]:
        if name and not self._api.find("configmaps", name, self._namespace):
            yield f"{field}: ConfigMap {name} not found in namespace {self._namespace}"
