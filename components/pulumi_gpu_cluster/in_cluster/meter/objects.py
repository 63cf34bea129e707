"""The few fields of pods and nodes that the meter needs, so that ten thousand take little memory."""

import sys
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from math import inf

from ..api import Object

POOL_LABEL = "pulumi-gpu-cluster/pool"


@dataclass(frozen=True, slots=True)
class Lifetime:
    """The time for which a node exists, or a pod holds one, in seconds since the epoch."""

    name: str
    start: float
    """Infinite for a pod that has no node."""
    end: float | None
    """Infinite while it lasts; None if it has ended and does not say when."""


@dataclass(frozen=True, slots=True)
class Node(Lifetime):
    """A node of one of the stack's pools."""

    pool: str
    offers: dict[str, int]


@dataclass(frozen=True, slots=True)
class Pod(Lifetime):
    """A pod that asks for devices."""

    namespace: str
    node: str
    devices: dict[str, int]
    owner: str
    """The uid of its controller, if it has one."""
    gated: bool


def read_node(item: Object) -> Node:
    metadata = item["metadata"]
    offers = dict(_whole_devices(item["status"].get("allocatable", {})))
    return Node(metadata["name"], seconds(metadata["creationTimestamp"]), inf, metadata["labels"][POOL_LABEL], offers)


def read_pod(item: Object) -> Pod | None:
    """Returns the fields that the meter needs, or None for a pod that asks for no device."""
    metadata, spec, status = item["metadata"], item["spec"], item["status"]
    devices = requested_devices(spec)
    if not devices:
        return None
    return Pod(
        name=metadata["name"],
        start=_bound_at(item) if spec.get("nodeName") else inf,
        end=_finished_at(status) if status.get("phase") in ("Succeeded", "Failed") else inf,
        namespace=sys.intern(metadata["namespace"]),
        node=sys.intern(spec.get("nodeName", "")),
        devices=devices,
        owner=next((each["uid"] for each in metadata.get("ownerReferences", ()) if each.get("controller")), ""),
        gated=bool(spec.get("schedulingGates")),
    )


def seconds(timestamp: str) -> float:
    """Converts a Kubernetes timestamp to seconds since the epoch."""
    return datetime.fromisoformat(timestamp).timestamp()


def _bound_at(pod: Object) -> float:
    """Returns when a pod got its node."""
    conditions = [each for each in pod["status"].get("conditions", ()) if each["type"] == "PodScheduled"]
    stamps = [pod["status"].get("startTime"), *(each.get("lastTransitionTime") for each in conditions)]
    return seconds(min(filter(None, stamps), default=pod["metadata"]["creationTimestamp"]))


def _finished_at(status: Object) -> float | None:
    """Returns when a pod's last container ended, or None if its status does not say."""
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    stamps = [each.get("state", {}).get("terminated", {}).get("finishedAt") for each in containers]
    return max(map(seconds, filter(None, stamps)), default=None)


def requested_devices(spec: Object) -> dict[str, int]:
    """Returns the devices that a pod needs, by resource, as the scheduler counts them.

    Init containers run one at a time, and a sidecar runs beside all the containers that follow it.
    """
    running, peak = Counter[str](), Counter[str]()
    for container in spec.get("initContainers", ()):
        if container.get("restartPolicy") == "Always":
            running += _devices_of(container)
        else:
            peak |= running + _devices_of(container)
    for container in spec["containers"]:
        running += _devices_of(container)
    return dict(running | peak)


def _devices_of(container: Object) -> Counter[str]:
    resources = container.get("resources", {})
    return _whole_devices(resources.get("limits", {}) | resources.get("requests", {}))


def _whole_devices(quantities: dict[str, str]) -> Counter[str]:
    """Returns the extended resources among `quantities`, as whole numbers.

    Kubernetes writes 1000 as 1k. An amount with any other suffix is no count of GPUs, and is left out.
    """
    counts = {sys.intern(name): text.replace("k", "000") for name, text in quantities.items() if "/" in name}
    return Counter({name: int(text) for name, text in counts.items() if text.isdigit()})
