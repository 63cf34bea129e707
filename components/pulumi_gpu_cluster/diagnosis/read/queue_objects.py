"""The few fields of Kueue's objects that `doctor` needs."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from ...catalog.kueue import COHORT, NO_GPU_FLAVOR
from ...in_cluster.meter.objects import seconds
from ...kube import Object, conditions_of, namespaced_name, one_line, true_conditions
from ...spec.values import value_at
from .gpu_requests import requested_gpus
from .node import devices, vendor_of_resource
from .objects import Namespaced

Gpus = Counter[tuple[str, str]]
"""GPUs by pool and resource name."""


def pool_of(flavor: str) -> str:
    """The name of a ResourceFlavor's pool. A flavor's name is the pool's name followed by a digest."""
    return flavor.rpartition("-")[0] or flavor


def _gpus(flavors: Iterable[Object], field: str) -> Gpus:
    """Adds up one field of the flavors' GPU resources, such as `nominalQuota`."""
    found = Gpus()
    for flavor in flavors:
        counts = devices({each["name"]: str(each.get(field, 0)) for each in flavor["resources"]})
        for resource, count in counts.items():
            if count and vendor_of_resource(resource) and not flavor["name"].startswith(NO_GPU_FLAVOR):
                found[pool_of(flavor["name"]), resource] += count
    return found


def quota_of(item: Object) -> Gpus:
    """The nominal GPU quota of a ClusterQueue or a Cohort."""
    groups = value_at(item, "spec.resourceGroups") or ()
    return _gpus((flavor for group in groups for flavor in group["flavors"]), "nominalQuota")


def _is_held(item: Object) -> bool:
    return item["spec"].get("stopPolicy") in ("Hold", "HoldAndDrain")


@dataclass(frozen=True)
class TeamQueue:
    """A team's ClusterQueue."""

    team: str
    share: Gpus
    used: Gpus
    held: bool
    problem: str
    """Kueue's message on why the queue admits no work; empty if the queue is active, or only on hold."""

    @classmethod
    def read(cls, item: Object) -> Self | None:
        """Reads a ClusterQueue. Returns None if the queue belongs to no team."""
        if value_at(item, "spec.cohortName") != COHORT:
            return None
        active = conditions_of(item).get("Active", {})
        message = active.get("message", "Kueue has not reported on it yet")
        works = active.get("status") == "True" or message.endswith(": is stopped.")
        used = _gpus(value_at(item, "status.flavorsReservation") or (), "total")
        return cls(item["metadata"]["name"], quota_of(item), used, _is_held(item), "" if works else one_line(message))


@dataclass(frozen=True)
class LocalQueue(Namespaced):
    """A LocalQueue, through which the work of a namespace joins a ClusterQueue."""

    cluster_queue: str
    held: bool

    @classmethod
    def read(cls, item: Object) -> Self:
        return cls(*namespaced_name(item), item["spec"].get("clusterQueue", ""), _is_held(item))


@dataclass(frozen=True)
class QueuedWork(Namespaced):
    """One of Kueue's Workloads that has not finished: a Job, a pod or a group of pods."""

    owners: tuple[tuple[str, str], ...]
    """The kind and name of each."""
    gpus: dict[str, int]
    """The GPUs that all its pods request together, by resource name."""
    waits: bool
    active: bool
    """False once it is deactivated, after which Kueue does not admit it."""
    since: float
    """When it was created or last evicted, in seconds since the epoch."""
    obstacle: str
    """Kueue's message on why the Workload is not admitted."""
    eviction: str
    """Kueue's message on why the Workload was evicted, if it has not run since."""

    @classmethod
    def read(cls, item: Object) -> Self | None:
        """Reads a Workload. Returns None if it has finished."""
        metadata, true = item["metadata"], true_conditions(item)
        if "Finished" in true:
            return None
        gpus = Counter[str]()
        for pods in item["spec"]["podSets"]:
            for resource, count in requested_gpus(pods["template"]["spec"]).items():
                gpus[resource] += count * pods.get("count", 1)
        reservation, eviction = conditions_of(item).get("QuotaReserved", {}), true.get("Evicted", {})
        scaled_to_zero = reservation.get("reason") == "OnHold"
        return cls(
            *namespaced_name(item),
            owners=tuple((each["kind"], each["name"]) for each in metadata.get("ownerReferences", ())),
            gpus=dict(gpus),
            waits="Admitted" not in true and not scaled_to_zero,
            active=item["spec"].get("active", True),
            since=seconds(eviction.get("lastTransitionTime", metadata["creationTimestamp"])),
            obstacle=reservation.get("message", ""),
            eviction=eviction.get("message", ""),
        )

    @property
    def owner(self) -> str:
        """The object that owns the Workload, as kubectl names it: job/train.

        For a group of pods, the Workload itself.
        """
        owners = [each for each in self.owners if each[0] != "Pod"] or self.owners  # a StatefulSet's pods own it too
        kind, name = owners[0] if len(owners) == 1 else ("Workload", self.name)
        return one_line(f"{kind.lower()}/{name}")
