"""GPUs that are handed out through Dynamic Resource Allocation (DRA): a driver publishes them in ResourceSlices."""

from ...catalog.gpus import VENDORS
from ..findings import Cause
from ..read.gpu_requests import Device, ResourceSlice
from ..read.node import Node
from ..read.objects import DaemonSet, selecting
from ..read.snapshot import Snapshot
from . import operands
from .amd_config import configs_of, daemon_sets_of

PLUGINS = {
    "amd": r"k8s-gpu-dra-driver|amd\S*-dra-driver",
    "nvidia": r"nvidia\S*dra-driver|dra-driver-nvidia",
    "intel": "intel-gpu-resource-driver",
}
"""By vendor, a pattern for the namespace/name of the DRA driver's DaemonSets."""


def is_enabled(cluster: Snapshot, node: Node) -> bool:
    """Whether a DeviceConfig tells AMD's operator to deploy its DRA driver on the node."""
    with cluster.optional():
        return any(config.enables("draDriver") for config in configs_of(cluster, node))
    return False


def published(cluster: Snapshot, node: Node, vendor: str) -> list[Device]:
    """The devices in the node's ResourceSlices; empty if the kubeconfig may not read ResourceSlices."""
    with cluster.optional():
        slices = _latest_slices(cluster, node, vendor)
        return [(each.driver, each.pool, name) for each in slices for name in each.devices]
    return []


def is_in_use(cluster: Snapshot, node: Node, vendor: str) -> bool:
    return is_enabled(cluster, node) or bool(published(cluster, node, vendor))


def device_counts(cluster: Snapshot, node: Node, vendor: str) -> dict[str, int]:
    """The count of the node's DRA devices, keyed by the driver's name."""
    count = len(published(cluster, node, vendor))
    return {VENDORS[vendor].dra_driver: count} if count else {}


def plugins(cluster: Snapshot, node: Node, vendor: str) -> list[DaemonSet]:
    """The DaemonSets that may run the node's DRA driver."""
    if vendor == "amd" and is_enabled(cluster, node):
        return daemon_sets_of(cluster, configs_of(cluster, node)[0], "dra-driver")
    return cluster.daemon_sets(PLUGINS[vendor])


def check(cluster: Snapshot, node: Node, vendor: str) -> Cause | None:
    """Explains why no ResourceClaim can get the node's GPUs. Returns None if one can."""
    daemon_sets = plugins(cluster, node, vendor)
    driver, slices = VENDORS[vendor].dra_driver, _latest_slices(cluster, node, vendor)
    count = sum(len(each.devices) for each in slices)
    # Slices outlive their driver's pod; and a driver may go by a name that is not known here.
    if not count or selecting(node, daemon_sets):
        setting = "the DRA driver's tolerations"
        cause = operands.not_running(cluster, node, "plugin", "the DRA driver", daemon_sets, setting)
        if cause:
            return cause
    listing = f"kubectl get resourceslices --field-selector spec.nodeName={node.name} -o yaml"
    if not count:
        message = "the DRA driver is up but has published no devices in a ResourceSlice, so every claim stays pending"
        fix = "fix what its log reports; see that the cluster serves resource.k8s.io, and that the GPU driver is loaded"
        pod = operands.pod_of(cluster, daemon_sets, node)
        command = pod.command if pod else listing
        return Cause("plugin", "no-resource-slice", message, fix, command, pod, permanent=True)
    tainted = sum(each.tainted for each in slices)
    if tainted:
        message = f"{tainted} of the node's {count} {driver} devices are tainted, so no ResourceClaim gets them"
        fix = "read the taints, and the kernel log on the node"
        return Cause("plugin", "unhealthy-gpus", message, fix, listing, permanent=True)
    with cluster.optional():
        if not any(driver in name or driver in spec for name, spec in cluster.device_classes.items()):
            message = f"no DeviceClass selects the devices of {driver}, so no ResourceClaim can ask for them"
            fix = f"create the DeviceClass {driver}, as the driver's chart does"
            return Cause("plugin", "no-device-class", message, fix, "kubectl get deviceclasses", permanent=True)
    return None


def _latest_slices(cluster: Snapshot, node: Node, vendor: str) -> list[ResourceSlice]:
    """The node's ResourceSlices of each device pool's latest generation, which are all that the scheduler reads."""
    slices = [each for each in cluster.slices(node) if each.driver == VENDORS[vendor].dra_driver]
    latest = {each.pool: each.generation for each in sorted(slices, key=lambda each: each.generation)}
    return [each for each in slices if each.generation == latest[each.pool]]
