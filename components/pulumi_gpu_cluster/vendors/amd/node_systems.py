"""Finds the nodes of an existing cluster's pool whose operating system AMD cannot build a driver for."""

from collections.abc import Iterable, Iterator
from heapq import nlargest

from ...catalog.gpus import AMD, AMD_GPU_LABEL, AMD_VGPU_LABEL
from ...catalog.systems import amd_system, amd_systems
from ...diagnosis.nodes.operands import is_discovered, shows_pci_vendor
from ...diagnosis.read.node import Node
from ...errors import Problem, some, warn
from ...kube import Object, sanitize
from ...providers.base import Properties
from ...spec.pools import POOL_LABEL

_DEVICE_LABEL = "amd.com/gpu.device-id"


def _members_and_others(items: Iterable[Object], pool: Properties) -> tuple[list[Node], list[Node]]:
    """Returns the pool's nodes, and the other nodes that may turn out to be the pool's.

    Until discovery has labelled the nodes, those with the most memory are taken to be the pool's.
    """
    nodes = [node for node in map(Node.read, items) if node.os_image and not node.lacks(pool["selector"])]
    members = [node for node in nodes if _is_member(node, pool)]
    unsure = [node for node in nodes if not _is_member(node, pool) and _may_be_member(node, pool)]
    missing = max(int(pool["minNodes"]) - len(members), 0)
    least_memory = min(nlargest(missing, map(_memory, unsure)), default=float("inf"))
    members += [node for node in unsure if _memory(node) >= least_memory]
    return members, [node for node in unsure if _memory(node) < least_memory]


def pool_systems(nodes: Iterable[Object], pool: Properties) -> set[str]:
    """Returns the `osImage` of each of the pool's nodes."""
    return {node.os_image for node in _members_and_others(nodes, pool)[0]}


def system_problems(nodes: Iterable[Object], pool: Properties) -> Iterator[Problem]:
    """Refuses a pool with a node that AMD cannot build a driver for. Only warns if the node may not be the pool's."""
    members, others = _members_and_others(nodes, pool)
    members = [node for node in members if not amd_system(node.os_image, pool["operatorVersion"])]
    others = [node for node in others if not amd_system(node.os_image, pool["operatorVersion"])]
    supported = ", ".join(system.title for system in amd_systems(pool["operatorVersion"]))
    fix = (
        f"install the driver on the nodes and set `amd.driver.source: host`, or run one of {supported}. "
        f"To leave a node out, give the pool a selector that it lacks"
    )
    key = f"pools.{pool['pool']}"
    if members:
        yield Problem(key, f"AMD's operator cannot build a driver for {_describe(members)}", fix)
    elif others:
        yield warn(key, f"AMD's operator cannot build a driver for {_describe(others)}, if that is in the pool", fix)


def _is_member(node: Node, pool: Properties) -> bool:
    """Returns whether the node's labels show that it has the pool's GPUs."""
    return node.labels.get(POOL_LABEL) == pool["pool"] or node.labels.get(_DEVICE_LABEL) in pool["pciIds"]


def _may_be_member(node: Node, pool: Properties) -> bool:
    labels = node.labels
    in_other_pool = labels.get(POOL_LABEL) and not pool["selector"]
    if in_other_pool or labels.get(_DEVICE_LABEL):
        return False
    detected = AMD_GPU_LABEL in labels or AMD_VGPU_LABEL in labels or shows_pci_vendor(node, AMD.pci_id)
    return detected or not is_discovered(node)


def _memory(node: Node) -> int:
    from kubernetes.utils import parse_quantity  # slow to import, and only a provider gets here

    return int(parse_quantity(node.memory))


def _describe(nodes: list[Node]) -> str:
    return some([f"{sanitize(node.os_image)} on {node.name}" for node in nodes], 5)
