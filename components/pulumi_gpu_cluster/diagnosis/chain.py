"""One node, from joining the cluster to offering GPUs, whatever their vendor."""

from typing import Protocol

from ..catalog.gpus import AMD_UNHEALTHY_TAINT_KEY
from . import amd, intel, nvidia
from .findings import Cause
from .objects import Node
from .snapshot import Denied, Snapshot


class Chain(Protocol):
    PLUGINS: str
    """A pattern for the namespace/name of the device plugin's DaemonSets."""

    def unsettled(self, cluster: Snapshot, node: Node) -> Cause | None: ...

    def no_gpus(self, cluster: Snapshot, node: Node) -> Cause: ...


CHAINS: dict[str, Chain] = {"amd": amd, "nvidia": nvidia, "intel": intel}


def diagnose(cluster: Snapshot, node: Node, vendor: str) -> Cause | None:
    """The first broken link. Where a permission is lacking, only what the node itself shows."""
    chain, offers = CHAINS[vendor], any(node.gpus(vendor).values())
    if cause := _unschedulable(node):
        return cause
    try:
        cause = chain.unsettled(cluster, node) or (None if offers else chain.no_gpus(cluster, node))
    except Denied as denied:
        if not offers:
            message = f"the node offers no GPUs, and this kubeconfig {denied} to tell why"
            cause = Cause("unknown", "no-gpus", message, "grant that permission", "kubectl auth can-i --list")
    return cause or _unhealthy(node, vendor)


def _unschedulable(node: Node) -> Cause | None:
    describe = f"kubectl describe node {node.name}"
    if not node.ready:
        fix = "wait if it is starting or rebooting; if its machine is gone, delete the node"
        return Cause("node", "not-ready", "the node is not Ready", fix, describe)
    if node.cordoned:
        fix = "uncordon it, unless it is being drained or upgraded"
        return Cause("node", "cordoned", "the node is cordoned", fix, f"kubectl uncordon {node.name}")
    for taint in node.taints:
        if taint.key.startswith("node.kubernetes.io/") or taint.key == AMD_UNHEALTHY_TAINT_KEY:
            fix = "wait if it is starting; otherwise mend the condition that the taint names"
            return Cause("node", "node-condition", f"the node has the taint {taint}", fix, describe)
    return None


def _unhealthy(node: Node, vendor: str) -> Cause | None:
    for resource, count in node.gpus(vendor).items():
        if 0 < count < (present := node.capacity.get(resource, 0)):
            message = f"only {count} of the node's {present} {resource} are healthy"
            fix = "read the kernel log on the node; reboot it, or have it replaced"
            return Cause("plugin", "unhealthy-gpus", message, fix, f"kubectl describe node {node.name}")
    return None
