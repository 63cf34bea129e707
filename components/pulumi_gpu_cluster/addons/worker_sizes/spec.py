"""The keys of an entry of `workerSizes`."""

from collections.abc import Iterable
from typing import Annotated

from ...spec.base import Model, Name, Positive, Text, any_case
from ...spec.pool_index import PoolIndex
from ...spec.pools import GpuPool
from ...spec.quantities import Cpu, Memory


class Shape(Model):
    """The GPUs, CPU and memory of one pod."""

    gpus: Positive = 1
    """Devices for one pod: whole GPUs, or slices on a partitioned pool."""
    cpu: Cpu | None = None
    """The pod's CPU request, such as 8 or 500m. Default: none."""
    memory: Memory | None = None
    """The pod's memory request and limit, such as 64Gi. Default: none."""
    resource: Annotated[Text, any_case] | None = None
    """The extended resource to request, such as nvidia.com/mig-1g.5gb. Default: the pool's, which it must match."""


class WorkerSize(Shape):
    """A worker size with its pool resolved."""

    pool: GpuPool
    """The pool that the pod runs on."""


class WorkerSizeSpec(Shape):
    """One entry of `workerSizes`: the resources of one pod, and the pool that it runs on."""

    pool: Name | None = None
    """The name of the pool to run on. Default: the only pool, or the only one that offers `resource`."""

    def candidates(self, pools: Iterable[GpuPool]) -> list[GpuPool]:
        return PoolIndex(pools).candidates(self.pool, self.resource)

    def place(self, pools: Iterable[GpuPool]) -> WorkerSize:
        """Resolves the size's pool. Call it only on a size that has passed validation."""
        (pool,) = self.candidates(pools)
        return WorkerSize(**dict(self) | {"pool": pool})
