"""Reads what runs in a rehearsed cluster and what its cloud bills, without trusting the stack file."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

from ..catalog.instances import find_instance_type
from ..kube import NODES, Object, is_terminating, labels_of, name_of, namespace_of, uid_of
from ..spec.charge import HOURS_A_MONTH, Charge
from ..spec.pools import POOL_LABEL
from ..stackfile.cost import charges
from .simulation.storage_driver import SHARED_GIB
from .stack import Rehearsal

ALL_PODS = "/api/v1/pods"
GPU_RESOURCES = ("amd.com/", "nvidia.com/", "gpu.intel.com/")


@dataclass(frozen=True)
class Observation:
    """A cluster at one moment. Nodes and pods go by uid, since a replacement may have the same name."""

    nodes: dict[str, str] = field(default_factory=dict)
    pods: dict[str, str] = field(default_factory=dict)
    """The running pods, each as namespace/name, with the GPUs that it holds."""
    gpus: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The allocatable GPUs, by pool and resource name."""

    @classmethod
    def of(cls, rehearsal: Rehearsal) -> Self:
        seen = cls()
        if not rehearsal.cluster.kubeconfig:
            return seen
        kube = rehearsal.cluster.kube
        for node in kube.list(NODES):
            seen.nodes[uid_of(node)] = name_of(node)
            pool = labels_of(node).get(POOL_LABEL)
            for resource, count in _gpus(node["status"]["allocatable"]).items():
                if pool:
                    seen.gpus[pool, resource] += count
        names = set(seen.nodes.values())
        for pod in kube.list(ALL_PODS, fieldSelector="status.phase=Running"):
            # Kubernetes takes a minute to collect the pods of a deleted node.
            if pod["spec"]["nodeName"] in names and not is_terminating(pod):
                held = "".join(f" ({count} {resource})" for resource, count in gpus_of(pod).items())
                seen.pods[uid_of(pod)] = f"{namespace_of(pod)}/{name_of(pod)}{held}"
        return seen


def gpus_of(pod: Object) -> Counter[str]:
    """The GPUs that a pod asks for, by resource name."""
    limits = (container.get("resources", {}).get("limits", {}) for container in pod["spec"]["containers"])
    return sum(map(_gpus, limits), Counter())


def _gpus(quantities: dict[str, str]) -> Counter[str]:
    gpus = {name: text for name, text in quantities.items() if name.startswith(GPU_RESOURCES)}
    return +Counter({name: int(text.replace("k", "000")) for name, text in gpus.items()})


def bill(rehearsal: Rehearsal) -> list[Charge]:
    """What the simulated cloud bills for now, at the stack file's prices or else the catalog's."""
    cluster = rehearsal.spec.cluster
    prices = {line.instance_type.lower(): line.price for line in charges(rehearsal.spec) if line.from_file}
    prices["control plane"] = cluster.cloud_definition.control_plane_price(cluster)
    if storage := cluster.cloud_definition.shared_storage:
        prices[SHARED_GIB.lower()] = storage.monthly_price / HOURS_A_MONTH
    lines = []
    for item, count in sorted(rehearsal.cloud.billed().items()):
        row = find_instance_type(cluster.cloud, item)
        price = prices.get(item.lower(), row.price(cluster.location) if row else None)
        lines.append(Charge(item, price, min_count=count, max_count=count))
    return lines
