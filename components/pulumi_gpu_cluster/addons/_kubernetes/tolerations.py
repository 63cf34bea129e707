"""Finds overrides that drop the tolerations for a pool's taints, as an override replaces a whole list."""

from collections.abc import Iterator, Sequence

from ...errors import Problem
from ...spec.base import Values
from ...spec.pools import GpuPool
from ...spec.taints import tolerations, untolerated
from ...spec.values import merged, nested, value_at


def lost_tolerations(key: str, override: Values, path: str, pools: Sequence[GpuPool]) -> Iterator[Problem]:
    """Refuses an override whose list at `path` does not tolerate the pools' taints. `key` is the override's key."""
    taints = sorted({taint for pool in pools for taint in pool.node_taints if taint.effect != "PreferNoSchedule"})
    final = value_at(merged(nested({path: tolerations(taints)}), override), path)
    lost = untolerated(taints, mappings_in(final))
    if lost:
        message = f"this replaces the generated list, so its pods cannot run where the taint {lost[0]} is"
        needed = ", ".join(f"{field}: {value!r}" for field, value in tolerations(lost)[0].items())
        yield Problem(f"{key}.{path}", message, f"remove it, or add {{{needed}}} to it")


def mappings_in(value: object) -> list[Values]:
    """Returns the mappings in a free-form list, or none if the value is not a list."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
