"""AMD's chain: a DeviceConfig selects the node, the driver is built and loaded, the plugin offers the GPUs."""

from collections.abc import Iterator
from contextlib import suppress

from ..catalog.gpus import (
    AMD_GPU_LABEL,
    AMD_PARTITION_TAINT,
    AMD_PROFILE_LABEL,
    AMD_PROFILE_STATE_LABEL,
    AMD_VGPU_LABEL,
)
from ..kube import label_selector
from . import operands
from .findings import Cause
from .objects import DaemonSet, DeviceConfig, Node, untolerated
from .snapshot import Denied, Snapshot, printable

KMM = "kmm.node.kubernetes.io"
PLUGINS = r"/amd\S*device-plugin"
_PARTITIONING, _UPGRADING = AMD_PARTITION_TAINT["key"], "amd-gpu-driver-upgrade"
OWN_TAINTS = (_PARTITIONING, _UPGRADING)
_NO_GPUS = (
    "read `dmesg | grep amdgpu` on the node: the driver is not loaded or failed to start the GPUs. "
    "If the kernel's own amdgpu was loaded first, reboot the node"
)


def configs_of(cluster: Snapshot, node: Node) -> list[DeviceConfig]:
    return [config for config in cluster.device_configs if config.selector.items() <= node.labels.items()]


def unsettled(cluster: Snapshot, node: Node) -> Cause | None:
    """What is amiss even if the node still offers GPUs. Reads no pods for a healthy node."""
    match configs_of(cluster, node):
        case []:
            unclaimed = cluster.device_configs and not any(each.selects(node) for each in _plain_plugins(cluster))
            return _unselected(cluster, node) if unclaimed else None
        case [config]:
            cause = (
                next(faults(cluster, config), None) or _upgrade(cluster, config, node) or _partitioning(config, node)
            )
            offered_by_another_driver = _awaits_driver(config, node) and any(node.gpus("amd").values())
            return cause or (_driver(cluster, config, node) if offered_by_another_driver else None)
        case configs:
            return Cause(
                "selector",
                "two-device-configs",
                f"the DeviceConfigs {' and '.join(map(str, configs))} select the same node; only one may",
                "delete one, or narrow their selectors. One named `default` comes from AMD's chart",
                "kubectl get deviceconfigs -A -o custom-columns=NAME:.metadata.name,SELECTOR:.spec.selector",
                lasting=True,
            )


def no_gpus(cluster: Snapshot, node: Node) -> Cause:
    if not (configs := configs_of(cluster, node)):
        if plugins := _plain_plugins(cluster):
            return operands.plugin(cluster, node, plugins, "the chart's tolerations", _NO_GPUS)
        return Cause(
            "operator",
            "not-installed",
            "the cluster has neither a DeviceConfig nor AMD's device plugin",
            "install the AMD GPU Operator and create a DeviceConfig, or wait for the cloud's add-on to do so",
            "kubectl get deviceconfigs,daemonsets -A",
        )
    config = configs[0]
    plugins = cluster.daemon_sets(f"^{config}-device-plugin ")
    if not plugins:
        message = f"the operator has deployed no device plugin for DeviceConfig {config}"
        fix = "see that the operator is running and that devicePlugin.enableDevicePlugin is not false"
        return Cause("operator", "not-installed", message, fix, f"kubectl get pods -n {config.namespace}")
    if _awaits_driver(config, node):
        return _driver(cluster, config, node)
    return operands.plugin(cluster, node, plugins, "spec.devicePlugin.devicePluginTolerations", _NO_GPUS)


def bypasses_plugin(cluster: Snapshot, node: Node) -> bool:
    """Whether the node's GPUs are handed out through DRA, and so are no allocatable resource."""
    return any(config.spec.get("draDriver", {}).get("enable") for config in configs_of(cluster, node))


def faults(cluster: Snapshot, config: DeviceConfig) -> Iterator[Cause]:
    """What makes the operator refuse a DeviceConfig, and so do nothing for any of its nodes."""

    def fault(id: str, message: str, fix: str, command: str = config.command) -> Cause:
        return Cause("operator", id, f"DeviceConfig {config} {message}", fix, command, lasting=True)

    found = []
    with suppress(Denied):  # the operator's own verdict, below, stands in
        found += [
            fault(
                "missing-secret",
                f"needs the secret {printable(name)}, which is not in {config.namespace}",
                "create it in that namespace; for a stack, set registryPassword and run `pulumi up --refresh`",
                f"kubectl get secrets -n {config.namespace}",
            )
            for name in _secrets(config)
            if not cluster.has_secret(config.namespace, name)
        ]
    exporter = config.spec.get("metricsExporter", {})
    monitored = exporter.get("enable") and exporter.get("prometheus", {}).get("serviceMonitor", {}).get("enable")
    if monitored and not cluster.serves("monitoring.coreos.com/v1", "servicemonitors"):
        message = "asks for a ServiceMonitor, whose CRD is missing; that stops all of it, the driver included"
        fix = "install the Prometheus Operator's CRDs, or turn the ServiceMonitor off"
        found.append(fault("missing-service-monitor-crd", message, fix))
    yield from found or (
        fault("invalid-device-config", f"is refused: {printable(each.get('message', ''))}", "mend what it names")
        for each in config.status.get("conditions", ())
        if (each["type"], each["status"], each.get("reason")) == ("Error", "True", "ValidationError")
    )


def _secrets(config: DeviceConfig) -> list[str]:
    exporter, driver = config.spec.get("metricsExporter", {}), config.driver or {}
    parts = (driver, config.spec.get("devicePlugin", {}), exporter if exporter.get("enable") else {})
    references = [
        *(part.get("imageRegistrySecret") for part in parts),
        *(driver.get("imageSign", {}).get(key) for key in ("keySecret", "certSecret")),
        *config.spec.get("commonConfig", {}).get("imageRegistrySecrets", ()),
    ]
    return sorted({each["name"] for each in references if each and each.get("name")})


def _plain_plugins(cluster: Snapshot) -> list[DaemonSet]:
    return [each for each in cluster.daemon_sets(PLUGINS) if "daemonset-name" not in each.pod_labels]


def _awaits_driver(config: DeviceConfig, node: Node) -> bool:
    return config.driver is not None and f"{KMM}/{config.namespace}.{config.name}.ready" not in node.labels


def _unselected(cluster: Snapshot, node: Node) -> Cause:
    def distance(config: DeviceConfig) -> tuple[int, int]:
        lacking = len(node.lacks(config.selector))
        return lacking - len(config.selector), lacking

    config = min(cluster.device_configs, key=distance)
    lacking = node.lacks(config.selector)
    if any("feature.node.kubernetes.io/" in key for key in lacking) and (cause := operands.discovery(cluster, node)):
        return cause
    fix = "correct its selector (amd.deviceConfig.selector in a stack file), or label the node"
    if AMD_GPU_LABEL in lacking and AMD_VGPU_LABEL in node.labels:
        fix = f"these GPUs are virtual functions: select {AMD_VGPU_LABEL} instead"
    elif lacking.keys() & {AMD_GPU_LABEL, AMD_VGPU_LABEL} and not node.labels.keys() & {AMD_GPU_LABEL, AMD_VGPU_LABEL}:
        fix = "AMD's discovery rule does not know this node's PCI id: upgrade the operator, or select another label"
    message = f"no DeviceConfig selects the node; the nearest, {config}, asks for {printable(label_selector(lacking))}"
    command = f"kubectl get node {node.name} --show-labels"
    return Cause("selector", "unmatched-selector", message, fix, command, lasting=True)


def _driver(cluster: Snapshot, config: DeviceConfig, node: Node) -> Cause:
    """Why the driver that the DeviceConfig asks for is not loaded."""
    tolerations = (config.driver or {}).get("tolerations", ())
    if taints := [taint for taint in untolerated(node.taints, tolerations) if taint.key not in OWN_TAINTS]:
        setting = "spec.driver.tolerations (operator v1.3.1 or later)"
        return operands.blocked("driver", f"the driver of DeviceConfig {config}", node, taints, setting)
    if cause := _build(cluster, config):
        return cause
    labels = {f"{KMM}/module.name": config.name, "app.kubernetes.io/component": "worker"}
    for pod in cluster.pods(config.namespace, labels, node):
        return operands.pod_trouble("driver", f"the driver loader of DeviceConfig {config}", pod)
    message, fix = (
        f"the driver of DeviceConfig {config} is not loaded yet",
        "wait; see that KMM's controller is running",
    )
    return Cause("driver", "driver-loading", message, fix, f"kubectl get modules,pods -n {config.namespace}")


def _build(cluster: Snapshot, config: DeviceConfig) -> Cause | None:
    pods = cluster.pods(config.namespace, {f"{KMM}/module.name": config.name, f"{KMM}/pod-type": "build"})
    what = f"the driver build of DeviceConfig {config}"
    for pod in sorted(pods, key=lambda pod: not pod.failed):
        if pod.failed:
            fix = (
                "check that the driver version exists (6.4, not 6.4.0) and suits the node's kernel, and that the "
                "registry login may push; then delete the pod to build again"
            )
            return Cause("driver", "driver-build-failed", f"{what} failed", fix, pod.command, pod, lasting=True)
        if pod.ready:
            return Cause("driver", "driver-building", f"{what} is running", "wait for it", pod.command)
        if pod.state != "Succeeded":
            return operands.pod_trouble("driver", what, pod)
    return None


def _upgrade(cluster: Snapshot, config: DeviceConfig, node: Node) -> Cause | None:
    """A node keeps offering GPUs on the old driver until its turn comes."""
    driver = config.driver or {}
    wanted, policy = driver.get("version"), driver.get("upgradePolicy")
    labelled = node.labels.get(f"{KMM}/version-module.{config.namespace}.{config.name}")
    if not (wanted and labelled and policy is not None and policy.get("enable", True)):
        return None
    module = config.status.get("nodeModuleStatus", {}).get(node.name, {})
    state, image = module.get("status", ""), module.get("containerImage", "")
    if state.endswith(("Failed", "Timed-Out")):
        message = f"the upgrade to driver {printable(wanted)} stopped with {printable(state)}"
        fix = f"mend the cause that `{config.command}` shows, then retry"
        retry = f"kubectl label node {node.name} operator.amd.com/gpu-driver-upgrade-state=upgrade-required --overwrite"
        return _build(cluster, config) or Cause("driver", "driver-upgrade-failed", message, fix, retry, lasting=True)
    # The label moves first, and the image only once the new module is loaded.
    current = labelled == wanted and (not image or image.endswith(wanted))
    if current and not node.tainted(_UPGRADING) and not state.startswith(("Upgrade-In", "Upgrade-Started", "Reboot")):
        return None
    message = f"the upgrade to driver {printable(wanted)} has not finished"
    fix = "wait: nodes take turns, and each is drained first"
    if state.startswith("Reboot") and any(taint.key not in OWN_TAINTS for taint in node.taints):
        fix = "the operator's reboot pod does not tolerate the node's taints: lift them until it has rebooted"
    return _build(cluster, config) or Cause("driver", "driver-upgrading", message, fix, config.command)


def _partitioning(config: DeviceConfig, node: Node) -> Cause | None:
    profile, state = node.labels.get(AMD_PROFILE_LABEL), node.labels.get(AMD_PROFILE_STATE_LABEL)
    # The labels outlive a config manager that was turned off again.
    if profile and state == "failure" and config.spec.get("configManager", {}).get("enable"):
        fix = "read the config manager's log; the GPUs, or the virtual machine, may not allow this mode"
        command = f"kubectl logs -n {config.namespace} -l app.kubernetes.io/name=device-config-manager"
        return Cause("partition", "partition-failed", f"the profile {profile} failed", fix, command, lasting=True)
    if node.tainted(_PARTITIONING):
        message = f"the taint {_PARTITIONING} holds the node for partitioning"
        fix = f"run `pulumi up`; by hand, remove the taint once {AMD_PROFILE_STATE_LABEL} is success"
        return Cause("partition", "partitioning", message, fix, f"kubectl describe node {node.name}")
    return None
