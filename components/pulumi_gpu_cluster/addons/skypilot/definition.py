"""Which pools SkyPilot can use, and what an edit changes for it."""

from collections.abc import Iterator, Sequence

from ...errors import Problem, warn
from ...spec.change import Change, Effect, Harmless, listed
from ...spec.pools import GpuPool
from ...spec.stack import StackSpec
from .._framework.definition import AddOn, PlannedNamespace, Stage, namespace_removal
from .spec import SkyPilotSpec


class SkyPilotAddOn(AddOn):
    """Sets the cluster up for SkyPilot. On by default, but creates nothing unless SkyPilot can use a pool."""

    key = "skypilot"
    stage = Stage.BEFORE_POOLS

    def is_used(self, stack: StackSpec) -> bool:
        return stack.skypilot.enabled

    def namespaces(self, stack: StackSpec) -> Iterator[PlannedNamespace]:
        if stack.skypilot_pools:
            yield skypilot_namespace(stack.skypilot)

    def problems(self, stack: StackSpec) -> Iterator[Problem]:
        return skypilot_problems(stack.skypilot, stack.all_pools)

    def changes(self, before: StackSpec, after: StackSpec) -> Iterator[Effect]:
        old = before.skypilot_pools
        new = after.skypilot_pools
        if old and (not new or before.skypilot.namespace != after.skypilot.namespace):
            yield namespace_removal("skypilot", before.skypilot.namespace, after)
        if not (old and new):
            yield Harmless("skypilot.*")
            return
        if old[0].vendor != new[0].vendor:
            message = f"SkyPilot now launches on {listed(pool.name for pool in new)}. Export its kit again."
            yield Change("note", "settings-changed", "skypilot.vendor", message)
        was_privileged = before.skypilot.privileged or any(pool.infiniband for pool in old)
        is_privileged = after.skypilot.privileged or any(pool.infiniband for pool in new)
        if was_privileged != is_privileged and before.skypilot.privileged != after.skypilot.privileged:
            message = (
                "SkyPilot's tasks may now take over their nodes."
                if is_privileged
                else "New privileged tasks are refused."
            )
            yield Change("note", "access-changed", "skypilot.privileged", message)
        yield Harmless("skypilot.vendor", "skypilot.privileged")


def skypilot_namespace(spec: SkyPilotSpec) -> PlannedNamespace:
    return PlannedNamespace(spec.namespace, "skypilot.namespace", for_workloads=True)


def skypilot_problems(spec: SkyPilotSpec, pools: Sequence[GpuPool]) -> Iterator[Problem]:
    """Yields the problems of `skypilot`, and a warning for each pool that SkyPilot cannot use."""
    served = spec.served(pools)
    if spec.vendor and not served:
        yield Problem("skypilot.vendor", f"no pool has whole {spec.vendor} GPUs", "leave it out")
        return
    left_out: dict[str, list[str]] = {}
    for pool in pools:
        if pool.sliced:
            left_out.setdefault("it cannot tell a slice from a whole GPU", []).append(pool.name)
        elif not pool.accelerator:
            left_out.setdefault(f"it cannot see {pool.resource}", []).append(pool.name)
        elif pool.vendor != served[0].vendor:
            reason = f"it serves one vendor in a cluster, here {served[0].vendor.name} (see skypilot.vendor)"
            left_out.setdefault(reason, []).append(pool.name)
    for reason, names in left_out.items():
        fix = "run work there through workerSizes and jobs; `skypilot: false` ends this warning"
        yield warn("skypilot.enabled", f"SkyPilot gets no task for {', '.join(names)}: {reason}", fix)
    for pool in pools:
        if served and pool.sliced and pool.resource == served[0].resource:
            message = f"SkyPilot may count the slices of {pool.name} as whole GPUs, since both are {pool.resource}"
            yield warn("skypilot.enabled", message, "set nvidia.migStrategy to mixed")
