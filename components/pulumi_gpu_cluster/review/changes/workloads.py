"""Edits that end what runs in the stack's namespaces and jobs."""

from collections.abc import Iterator

from ...addons.pods import default_image, size_rdma
from ...spec import StackSpec
from .change import Change


def changes(before: StackSpec, after: StackSpec) -> Iterator[Change]:
    remaining = _namespaces(after)
    for key, namespace in _namespaces(before).items():
        if remaining.get(key) != namespace:
            message = f"The namespace `{namespace}` is deleted, with all that runs or is stored in it."
            yield Change("disrupts", "namespace-deleted", key, message)
    for name in before.jobs:
        key = f"jobs.{name}"
        if name not in after.jobs:
            yield Change("disrupts", "job-removed", key, "The job is deleted with its logs, and stopped if it runs.")
        elif _pod(name, before) != _pod(name, after):
            message = "The job's pod changes, so the job is stopped if it runs, and starts again from the beginning."
            yield Change("disrupts", "job-restarted", key, message)


def _namespaces(stack: StackSpec) -> dict[str, str]:
    """Those that the stack makes for work, by the key that asks for each."""
    made = {f"teams.{name}": name for name, team in stack.teams.items() if team.create_namespace}
    return made | ({"skypilot": stack.skypilot.namespace} if stack.skypilot.served(stack.gpu_pools.values()) else {})


def _pod(name: str, stack: StackSpec) -> object:
    """All that Kubernetes cannot change in a Job."""
    job = stack.jobs[name]
    shape = stack.worker_sizes.get(job.size)
    pools = shape.candidates(stack.gpu_pools.values()) if shape else []
    if not shape or len(pools) != 1:  # an earlier file that today's rules refuse
        return None
    pool = pools[0]
    image = job.image or default_image(pool, stack.mirror)
    place = (job.team, pool.name, pool.resource, pool.tolerations, size_rdma(shape.place(pools)))
    return image, job.command, job.env, shape.gpus, shape.cpu, shape.memory, place
