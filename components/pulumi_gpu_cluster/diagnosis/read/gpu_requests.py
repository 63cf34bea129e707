"""The objects that request GPUs, and the objects that offer them under Dynamic Resource Allocation (DRA)."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

from ...in_cluster.meter.objects import requested_devices
from ...kube import Object, namespaced_name
from ...spec.values import value_at
from .node import vendor_of_resource
from .objects import Namespaced, Pod

Device = tuple[str, str, str]
"""A DRA device's driver, pool and name."""


@dataclass(frozen=True)
class GpuPod:
    """A pod that has not ended, and that requests GPUs or has a ResourceClaim."""

    pod: Pod
    gpus: dict[str, int]
    """The GPUs that its containers request, by resource name."""
    claims: tuple[str, ...]
    """The names of its ResourceClaims."""
    gates: tuple[str, ...]
    """Its scheduling gates, such as the one that Kueue adds."""
    pending: bool
    admitted_as: str
    """The name of the Kueue Workload under which it was admitted, if any."""

    @classmethod
    def read(cls, item: Object) -> Self | None:
        """Reads a pod. Returns None if the pod has ended, or has neither a GPU request nor a ResourceClaim."""
        spec, status = item["spec"], item.get("status", {})
        gpus = requested_gpus(spec)
        if not (gpus or spec.get("resourceClaims")) or status.get("phase") in ("Succeeded", "Failed"):
            return None
        claims = (*spec.get("resourceClaims", ()), *status.get("resourceClaimStatuses", ()))
        return cls(
            pod=Pod.read(item),
            gpus=gpus,
            claims=tuple(each["resourceClaimName"] for each in claims if "resourceClaimName" in each),
            gates=tuple(each["name"] for each in spec.get("schedulingGates", ())),
            pending=status.get("phase", "Pending") == "Pending",
            admitted_as=item["metadata"].get("annotations", {}).get("kueue.x-k8s.io/workload", ""),
        )


@dataclass(frozen=True)
class ResourceSlice:
    """Devices that a DRA driver has published for one node."""

    node: str
    driver: str
    pool: str
    """The driver's own pool of devices, which is not a node pool."""
    generation: int
    """The generation of that pool of devices."""
    devices: tuple[str, ...]
    tainted: int
    """How many of the devices have a taint that stops them from being allocated."""

    @classmethod
    def read(cls, item: Object) -> Self:
        spec = item["spec"]
        # Before v1beta2, all but a device's name is under `basic`.
        taints = {each["name"]: each.get("basic", each).get("taints", ()) for each in spec.get("devices") or ()}
        return cls(
            node=spec.get("nodeName", ""),
            driver=spec["driver"],
            pool=spec["pool"]["name"],
            generation=spec["pool"].get("generation", 0),
            devices=tuple(taints),
            tainted=sum(any(taint["effect"] != "None" for taint in each) for each in taints.values()),
        )


@dataclass(frozen=True)
class ResourceClaim(Namespaced):
    """A request for DRA devices, with the devices that were allocated to it."""

    requested: dict[str, int]
    """How many devices it requests, by DeviceClass."""
    allocated: tuple[Device, ...]

    @classmethod
    def read(cls, item: Object) -> Self:
        requested = Counter[str]()
        for request in value_at(item, "spec.devices.requests") or ():
            first, *_ = request.get("firstAvailable") or [request.get("exactly", request)]
            requested[first["deviceClassName"]] += first.get("count", 1)
        results = value_at(item, "status.allocation.devices.results") or ()
        # A monitoring pod's admin access takes no device from others.
        allocated = [(each["driver"], each["pool"], each["device"]) for each in results if not each.get("adminAccess")]
        return cls(*namespaced_name(item), dict(requested), tuple(allocated))


def requested_gpus(spec: Object) -> dict[str, int]:
    """The GPUs that a pod spec requests, by resource name."""
    return {name: count for name, count in requested_devices(spec).items() if vendor_of_resource(name)}
