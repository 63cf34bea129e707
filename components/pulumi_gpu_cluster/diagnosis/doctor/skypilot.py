"""Checks the node label by which SkyPilot, a launcher of machine learning jobs, finds GPUs."""

from collections.abc import Iterator, Sequence

from ...catalog.gpus import AMD, AMD_PROFILE_LABEL, AMD_SLICES
from ...spec.pools import SKYPILOT_LABEL
from ..findings import Cause
from ..nodes.counts import MODE_LABEL, model_of
from ..read.node import Node
from ..read.snapshot import Snapshot

_PARTITION_LABELS = (AMD_PROFILE_LABEL, MODE_LABEL)


def label_faults(cluster: Snapshot, usable: Sequence[Node]) -> Iterator[tuple[str, Cause]]:
    """Reports each node whose SkyPilot label is not lower case, and each usable node that needs one and has none."""
    for node in cluster.nodes:
        value = node.labels.get(SKYPILOT_LABEL, "")
        if value != value.lower():
            message = f"{SKYPILOT_LABEL}={value} is not lower case, which breaks SkyPilot's launches on every node"
            command = f"kubectl label node {node.name} {SKYPILOT_LABEL}={value.lower()} --overwrite"
            yield node.name, Cause("skypilot", "skypilot-label-case", message, "write it in lower case", command)
    unlabelled = [node for node in usable if SKYPILOT_LABEL not in node.labels and _has_whole_amd_gpus(node)]
    if not unlabelled or not _is_in_use(cluster):
        return
    for node in unlabelled:
        model = model_of(node)
        message = f"SkyPilot cannot see these GPUs without the label {SKYPILOT_LABEL}"
        fix = "set it to the model in lower case, on the node pool so that new nodes get it; or pass --no-skypilot"
        command = f"kubectl label node {node.name} {SKYPILOT_LABEL}={model.name if model else 'MODEL'}"
        yield node.name, Cause("skypilot", "skypilot-label-missing", message, fix, command)


def _has_whole_amd_gpus(node: Node) -> bool:
    """Whether the node offers unpartitioned AMD GPUs, the only kind that needs the label.

    SkyPilot finds NVIDIA's GPUs by NVIDIA's own labels, and cannot use partitions or Intel's GPUs.
    """
    modes = " ".join(node.labels.get(key, "") for key in _PARTITION_LABELS).lower()
    is_partitioned = any(mode in modes for mode, slices in AMD_SLICES.items() if slices > 1)
    return bool(node.allocatable.get(AMD.resource)) and not is_partitioned


def _is_in_use(cluster: Snapshot) -> bool:
    """Whether a node's label or a ServiceAccount shows that SkyPilot uses this cluster."""
    if any(SKYPILOT_LABEL in node.labels for node in cluster.nodes):
        return True
    with cluster.optional():
        return any(name.startswith("skypilot") for name in cluster.service_accounts)
    return False
