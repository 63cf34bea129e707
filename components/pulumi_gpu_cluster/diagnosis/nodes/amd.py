"""AMD's setup steps: a DeviceConfig selects the node, the driver is built and loaded, the plugin offers the GPUs."""

from contextlib import suppress

from ...catalog.gpus import (
    AMD_GPU_LABEL,
    AMD_PARTITION_TAINT,
    AMD_PROFILE_LABEL,
    AMD_PROFILE_STATE_LABEL,
    AMD_VGPU_LABEL,
)
from ...errors import Forbidden
from ...kube import label_selector, sanitize
from ..findings import Cause
from ..read.node import Node
from ..read.objects import DaemonSet, DeviceConfig, selecting
from ..read.snapshot import Snapshot
from . import amd_config, amd_driver, dra, operands
from .amd_config import configs_of, daemon_sets_of

PLUGINS = r"/amd\S*device-plugin"
_NO_GPUS_FIX = (
    "read `dmesg | grep amdgpu` on the node: the driver is not loaded or failed to start the GPUs. "
    "If the kernel's own amdgpu was loaded first, reboot the node"
)
_NO_VFIO_FIX = "see that the IOMMU is on, and that `lspci -k -d 1002:` on the node shows the GPUs bound to vfio-pci"


def check_setup(cluster: Snapshot, node: Node) -> Cause | None:
    """Finds a fault that counts even if the node still offers GPUs. Reads no pods for a healthy node."""
    match configs_of(cluster, node):
        case []:
            if cluster.device_configs and not _is_served_without_operator(cluster, node):
                return _unselected(cluster, node)
            return amd_driver.leftover_taint(node)
        case [config]:
            in_use = node.offers("amd") or config.enables("draDriver")
            return (
                next(iter(amd_config.faults(cluster, config)), None)
                or amd_driver.unsupported_os(cluster, config, node)
                or amd_config.check_reconciled(cluster, config)
                or amd_driver.check_upgrade(cluster, config, node)
                or amd_driver.leftover_taint(node)
                or _check_partition(config, node)
                or amd_driver.check_inbox(cluster, config, node)
                or (check_driver(cluster, node) if in_use else None)
            )
        case configs:
            return Cause(
                "selector",
                "two-device-configs",
                f"the DeviceConfigs {' and '.join(map(str, configs))} select the same node; only one may",
                "delete one, or narrow their selectors. One named `default` comes from AMD's chart",
                "kubectl get deviceconfigs -A -o custom-columns=NAME:.metadata.name,SELECTOR:.spec.selector",
                permanent=True,
            )


def check_driver(cluster: Snapshot, node: Node) -> Cause | None:
    for config in configs_of(cluster, node):
        if amd_driver.is_pending(config, node):
            return amd_driver.not_loaded(cluster, config, node)
    return None


def explain_no_gpus(cluster: Snapshot, node: Node) -> Cause:
    configs = configs_of(cluster, node)
    if not configs:
        plugins = _plain_plugins(cluster)
        if plugins:
            return operands.plugin_cause(cluster, node, plugins, "the chart's tolerations", _NO_GPUS_FIX)
        return Cause(
            "operator",
            "not-installed",
            "the cluster has neither a DeviceConfig nor AMD's device plugin",
            "install the AMD GPU Operator and create a DeviceConfig, or wait for the cloud's add-on to do so",
            "kubectl get deviceconfigs,daemonsets -A",
        )
    config = configs[0]
    plugins = daemon_sets_of(cluster, config, "device-plugin")
    if not plugins:
        return _no_plugin(cluster, config, node)
    setting = "spec.devicePlugin.devicePluginTolerations"
    fix = _NO_VFIO_FIX if config.passthrough else _NO_GPUS_FIX
    return (
        check_driver(cluster, node)
        or _check_vfio_binding(cluster, config, node)
        or operands.plugin_cause(cluster, node, plugins, setting, fix)
    )


def is_passed_through(cluster: Snapshot, node: Node) -> bool:
    """Whether the node's GPUs are for virtual machines."""
    if any(name.endswith(("_vf", "_pf")) for name in node.gpus("amd")):
        return True
    if node.labels.get("amd.com/gpu.mode", "").endswith("-passthrough"):
        return True
    with suppress(Forbidden):
        return any(config.passthrough for config in configs_of(cluster, node))
    return False


def _plain_plugins(cluster: Snapshot) -> list[DaemonSet]:
    """The device plugin DaemonSets that the operator did not deploy."""
    return [each for each in cluster.daemon_sets(PLUGINS) if "daemonset-name" not in each.pod_labels]


def _is_served_without_operator(cluster: Snapshot, node: Node) -> bool:
    return bool(selecting(node, _plain_plugins(cluster)) or dra.published(cluster, node, "amd"))


def _no_plugin(cluster: Snapshot, config: DeviceConfig, node: Node) -> Cause:
    """Explains why the operator has deployed no device plugin for a DeviceConfig."""
    if config.setting("devicePlugin.enableDevicePlugin") is False:
        message = f"DeviceConfig {config} turns off both the device plugin and the DRA driver, so nothing offers GPUs"
        fix = "leave out devicePlugin.enableDevicePlugin: false"
        return Cause("operator", "plugin-disabled", message, fix, config.command, permanent=True)
    cause = amd_config.check_controller(cluster, config) or amd_driver.check_build(cluster, config, node)
    if cause:
        return cause
    if "devicePlugin" not in config.spec and config.status.get("observedGeneration"):
        message = f"DeviceConfig {config} has no devicePlugin section, so from v1.5.0 the operator deploys no plugin"
        return Cause("operator", "plugin-disabled", message, "add `devicePlugin: {}`", config.command, permanent=True)
    message = f"the operator has deployed no device plugin for DeviceConfig {config}"
    fix, command = "see that the operator is running, and read its log", f"kubectl get pods -n {config.namespace}"
    return Cause("operator", "not-installed", message, fix, command, config=config)


def _check_vfio_binding(cluster: Snapshot, config: DeviceConfig, node: Node) -> Cause | None:
    """Reports GPUs for virtual machines that the operator's pod has not yet bound to vfio-pci."""
    bound = f"gpu.operator.amd.com/{config.namespace}.{config.name}.vfio.ready" in node.labels
    if bound or not config.passthrough:
        return None
    for pod in cluster.pods(config.namespace, {"gpu.operator.amd.com/worker-action": "loadVFIO"}, node):
        return operands.pod_cause(cluster, "driver", "the pod that binds the GPUs to vfio-pci", pod)
    return None


def _unselected(cluster: Snapshot, node: Node) -> Cause:
    """Explains why no DeviceConfig selects the node, from the DeviceConfig whose selector comes nearest."""

    def distance(config: DeviceConfig) -> tuple[int, int]:
        missing = len(node.lacks(config.selector))
        return missing - len(config.selector), missing

    config = min(cluster.device_configs, key=distance)
    missing = node.lacks(config.selector)
    if any("feature.node.kubernetes.io/" in key for key in missing):
        cause = operands.check_discovery(cluster, node)
        if cause:
            return cause
    fix = "correct its selector (amd.deviceConfig.selector in a stack file), or label the node"
    if AMD_GPU_LABEL in missing and AMD_VGPU_LABEL in node.labels:
        fix = f"these GPUs are virtual functions: select {AMD_VGPU_LABEL} instead"
    elif missing.keys() & {AMD_GPU_LABEL, AMD_VGPU_LABEL} and not node.labels.keys() & {AMD_GPU_LABEL, AMD_VGPU_LABEL}:
        fix = "AMD's discovery rule does not know this node's PCI id: upgrade the operator, or select another label"
    message = f"no DeviceConfig selects the node; the nearest, {config}, asks for {sanitize(label_selector(missing))}"
    command = f"kubectl get node {node.name} --show-labels"
    return Cause("selector", "unmatched-selector", message, fix, command, permanent=True)


def _check_partition(config: DeviceConfig, node: Node) -> Cause | None:
    """Reports a partition profile that has failed, or that is still being applied."""
    profile, state = node.labels.get(AMD_PROFILE_LABEL), node.labels.get(AMD_PROFILE_STATE_LABEL)
    # The labels outlive a config manager that was turned off again.
    if profile and state == "failure" and config.enables("configManager"):
        fix = "read the config manager's log; the GPUs, or the virtual machine, may not allow this mode"
        command = f"kubectl logs -n {config.namespace} -l app.kubernetes.io/name=device-config-manager"
        return Cause("partition", "partition-failed", f"the profile {profile} failed", fix, command, permanent=True)
    taint = AMD_PARTITION_TAINT["key"]
    if node.tainted(taint):
        message = f"the taint {taint} keeps pods off the node for partitioning"
        fix = f"run `pulumi up`; without a stack, remove the taint once {AMD_PROFILE_STATE_LABEL} is success"
        return Cause("partition", "partitioning", message, fix, node.describe_command)
    return None
