"""The chart of NVIDIA's network operator, and what turning it on or off disrupts."""

from collections.abc import Iterator

from ...catalog.charts import Chart
from ...spec.change import Change, Effect, kept_pools
from ...spec.stack import StackSpec
from .._framework.definition import AddOn, Stage

NETWORK_OPERATOR = Chart(
    name="network-operator",
    repository="https://helm.ngc.nvidia.com/nvidia",
    version="26.4.0",
    release="network-operator",
    namespace="network-operator",
    reuse="infiniband: false",
    crd_groups=("mellanox.com",),
    registries=("nvcr.io",),
)


class InfiniBandAddOn(AddOn):
    """Installs the network operator if a pool has `infiniband` on a cloud that offers pods an RDMA device."""

    key = "pools.*.infiniband"
    stage = Stage.OPERATORS
    charts = (NETWORK_OPERATOR,)

    def is_used(self, stack: StackSpec) -> bool:
        return bool(stack.rdma_pools)

    def changes(self, before: StackSpec, after: StackSpec) -> Iterator[Effect]:
        for new in kept_pools(before, after):
            old, key = before.gpu_pools[new.name], f"{new.key}.infiniband"
            if new.rdma_resource and not old.rdma_resource:
                message = (
                    f"Running nodes get a new network driver. {new.cloud_definition.title} places nodes on one "
                    "fabric when their pool is made, so these may not reach each other."
                )
                yield Change("disrupts", "infiniband-changed", key, message)
            elif old.rdma_resource and not new.rdma_resource:
                message = f"The nodes stop offering `{old.rdma_resource}`, which ends training over InfiniBand."
                yield Change("disrupts", "infiniband-changed", key, message)
