"""The types of the `pools` and `workerSizes` outputs, which are plain dicts of plain values."""

from typing import NotRequired, TypedDict


class RdmaSummary(TypedDict):
    """What a pod that takes a whole node adds to use InfiniBand."""

    resource: str
    """The adapters' extended resource."""
    count: int
    """How many of it to request."""
    capabilities: list[str]
    """The Linux capabilities to add to the container."""
    env: dict[str, str]
    """The environment variables for the collectives library."""


class NodeCountSummary(TypedDict):
    """The size of a pool."""

    min: int
    """The fewest nodes."""
    max: int
    """The most nodes."""


class PoolSummary(TypedDict):
    """One entry of the `pools` output."""

    gpu: str
    """The GPU model."""
    gpus: int
    """The devices of the pool at its smallest: whole GPUs, or slices."""
    gpusPerNode: int
    """The devices of one node."""
    nodes: NodeCountSummary
    """The fewest and the most nodes."""
    vramGb: int
    """The memory of one device."""
    resource: str
    """The extended resource that pods request."""
    nodeSelector: dict[str, str]
    """Selects the pool's nodes."""
    tolerations: list[dict[str, str]]
    """Tolerate the pool's taints."""
    rdma: NotRequired[RdmaSummary]
    """Only where the nodes offer InfiniBand to pods."""


class WorkerSizeSummary(TypedDict):
    """One entry of the `workerSizes` output."""

    pool: str
    """The name of the pool that the pod runs on."""
    gpu: str
    """The GPU model."""
    gpus: int
    """The pod's devices: whole GPUs, or slices."""
    resource: str
    """The extended resource that the pod requests."""
    vramGb: int
    """The memory of all its devices."""
    cpu: NotRequired[str]
    """The CPU request, if the size has one."""
    memory: NotRequired[str]
    """The memory request and limit, if the size has one."""
    image: str
    """The default image for these GPUs."""
    resources: dict[str, dict[str, str]]
    """A container's `resources`."""
    nodeSelector: dict[str, str]
    """Selects the pool's nodes."""
    tolerations: list[dict[str, str]]
    """Tolerate the pool's taints."""
    rdma: NotRequired[RdmaSummary]
    """Only where the size takes a whole node that offers InfiniBand."""
