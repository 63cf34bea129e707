"""Prefetching as an add-on, and which images a pool gets."""

from collections.abc import Iterator, Sequence

from ...catalog.work import STATIC_BUSYBOX
from ...errors import Problem
from ...spec.inputs import OrOutput
from ...spec.pools import GpuPool
from ...spec.stack import StackSpec
from .._framework.definition import AddOn, PlannedNamespace, Stage
from .._kubernetes.images import chart_image, default_image, image_problems
from ..services.vllm import server_image
from ..worker_sizes.definition import placed_sizes
from ..worker_sizes.spec import WorkerSize

PREFETCH_PREFIX = "gpu-prefetch-"


class PrefetchAddOn(AddOn):
    """Has each node of a pool with `prefetch` pull its images as soon as it joins."""

    key = "pools.*.prefetch"
    stage = Stage.BEFORE_POOLS

    def is_used(self, stack: StackSpec) -> bool:
        return any(pool.prefetch is not None for pool in stack.pools.values())

    def namespaces(self, stack: StackSpec) -> list[PlannedNamespace]:
        return [
            PlannedNamespace(PREFETCH_PREFIX + pool.name, f"{pool.key}.prefetch") for pool in pools_with_prefetch(stack)
        ]

    def images(self, stack: StackSpec) -> Iterator[tuple[str, OrOutput[str]]]:
        sizes = placed_sizes(stack)
        for pool in pools_with_prefetch(stack):
            yield chart_image(stack, f"{pool.key}.prefetch", STATIC_BUSYBOX)
            yield from ((f"{pool.key}.prefetch", image) for image in images_of(pool, stack, sizes))

    def problems(self, stack: StackSpec) -> Iterator[Problem]:
        for pool in pools_with_prefetch(stack):
            yield from prefetch_problems(pool, pool.prefetch or ())


def pools_with_prefetch(stack: StackSpec) -> list[GpuPool]:
    """Returns the pools that have `prefetch`."""
    return [pool for pool in stack.all_pools if pool.prefetch is not None]


def prefetch_problems(pool: GpuPool, images: Sequence[OrOutput[str]]) -> Iterator[Problem]:
    for image in images:
        yield from image_problems(f"{pool.key}.prefetch", image, pool)


def images_of(pool: GpuPool, stack: StackSpec, sizes: dict[str, WorkerSize]) -> list[OrOutput[str]]:
    """Returns the images to prefetch: those listed, or else those of the pool's work, or else the default image."""
    default = default_image(pool, stack.mirror)
    on_pool = {name for name, size in sizes.items() if size.pool.name == pool.name}
    used = [pool.acceptance.image or default] if pool.acceptance else []
    used += [job.image or default for job in stack.jobs.values() if job.size in on_pool]
    used += [server_image(service, stack.mirror) for service in stack.services.values() if service.size in on_pool]
    return list(dict.fromkeys(pool.prefetch or used or [default]))
