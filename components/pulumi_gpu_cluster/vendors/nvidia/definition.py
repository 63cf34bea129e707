"""NVIDIA's GPU Operator as an add-on: the settings that it or a cloud cannot serve, and what an edit disrupts."""

from collections.abc import Iterable, Iterator, Sequence

from ...addons._framework.definition import ChartAddOn, Stage
from ...addons._kubernetes.tolerations import lost_tolerations
from ...catalog.charts import NVIDIA_OPERATOR
from ...errors import Problem, warn
from ...spec.change import Change, Effect, Harmless, kept_pools
from ...spec.pools import GpuPool
from ...spec.stack import StackSpec
from ...spec.values import value_at
from ...spec.vendors import NvidiaSpec

_DERIVED_VALUES = {
    "nfd.enabled": "the `discovery` key: one copy serves every vendor",
    "mig.strategy": "nvidia.migStrategy",
    "migManager.enabled": "nvidia.migManager: the operator and the cloud must never both create the slices",
}


class NvidiaAddOn(ChartAddOn):
    """NVIDIA's GPU Operator, where a pool has NVIDIA GPUs."""

    key = "nvidia"
    stage = Stage.OPERATORS
    charts = (NVIDIA_OPERATOR,)
    provides = "its driver and device plugin"

    def is_used(self, stack: StackSpec) -> bool:
        return bool(stack.pools_of("nvidia"))

    def problems(self, stack: StackSpec) -> Iterator[Problem]:
        yield from super().problems(stack)
        yield from nvidia_problems(stack.nvidia, stack.pools_of("nvidia"))

    def changes(self, before: StackSpec, after: StackSpec) -> Iterator[Effect]:
        yield from super().changes(before, after)
        if any(pool.vendor.name == "nvidia" for pool in kept_pools(before, after)):
            yield from _running_node_changes(before.nvidia, after.nvidia)
        else:
            yield Harmless("nvidia.version", "nvidia.driverSource", "nvidia.migStrategy", "nvidia.migManager")

    def upgrade(self, old: str | None, new: str | None) -> Iterable[Effect]:
        return ()  # it may bring a driver, so it is judged with the running nodes


def nvidia_problems(nvidia: NvidiaSpec, pools: Sequence[GpuPool]) -> Iterator[Problem]:
    for path, instead in _DERIVED_VALUES.items():
        if value_at(nvidia.helm_values, path) is not None:
            yield Problem(f"nvidia.helmValues.{path}", "this value is derived from another key", f"use {instead}")
    if nvidia.install:
        yield from lost_tolerations("nvidia.helmValues", nvidia.helm_values, "daemonsets.tolerations", pools)
    for pool in pools:
        agrees = (pool.mig_strategy, pool.mig_by_cloud) == (nvidia.mig_strategy, nvidia.mig_manager == "cloud")
        if pool.vendor.name == "nvidia" and pool.sliced and not agrees:  # a stack derives them; a program may not
            message = "the pool and the operator disagree on how slices are made or named, so pods would not find them"
            yield warn(pool.key, message, "match its mig_strategy and mig_by_cloud to nvidia's settings")
        if pool.mig_by_cloud and not pool.cloud_definition.has_mig_profiles:
            message = f"`cloud: {pool.cloud}` has no MIG instance profiles"
            yield Problem("nvidia.migManager", message, "use `migManager: operator`")
        elif pool.cloud_partition:
            smallest = next(row.name for row in pool.model.partitions if row.name[:2] == pool.cloud_partition[3:])
            if pool.partition != smallest:
                cloud = pool.cloud_definition.title
                message = f"{cloud}'s profile {pool.cloud_partition} gives {smallest} on {pool.model.title}"
                yield Problem(f"{pool.key}.partition", message, f"use {smallest}, or `nvidia.migManager: operator`")
    if nvidia.mig_strategy == "single" and len({pool.sliced for pool in pools}) > 1:
        message = "slices and whole GPUs will both be nvidia.com/gpu, so a pod with no selector may get either"
        yield warn("nvidia.migStrategy", message, "use `mixed`")


def _running_node_changes(old: NvidiaSpec, new: NvidiaSpec) -> Iterator[Effect]:
    if not (old.install and new.install):
        return
    was, now = (spec.version or NVIDIA_OPERATOR.version for spec in (old, new))
    if old.driver_source != new.driver_source:
        message = "The NVIDIA nodes change drivers. End GPU work first."
        yield Change("disrupts", "driver-reloaded", "nvidia.driverSource", message, causes=("nvidia.version",))
    elif was == now:
        yield Harmless("nvidia.version")
    elif new.driver_source == "operator":
        message = f"The operator goes from {was} to {now}. If that brings another driver, it evicts every GPU pod."
        yield Change("disrupts", "driver-upgraded", "nvidia.version", message)
    else:
        message = f"The operator goes from {was} to {now}, and its pods restart."
        yield Change("note", "operator-upgraded", "nvidia.version", message)
    if old.mig_strategy != new.mig_strategy:
        message = "The device plugin restarts on every NVIDIA node, which offers no GPUs to new pods meanwhile."
        yield Change("note", "software-restarted", "nvidia.migStrategy", message)
