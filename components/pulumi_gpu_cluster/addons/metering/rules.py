"""Finds budgets that cannot be counted, and pools that working hours cannot shrink."""

from collections.abc import Iterator, Mapping, Sequence

from ...errors import Problem, warn
from ...spec.change import count
from ...spec.pools import GpuPool
from ...spec.times import WorkingHours
from ..teams.spec import TeamSpec

_SCHEDULE = "resize it from a scheduled workflow (docs/usage.md)"


def problems(pools: Sequence[GpuPool], teams: Mapping[str, TeamSpec], hours: WorkingHours | None) -> Iterator[Problem]:
    from ...in_cluster.meter.ledger import MAX_ROWS  # late: its HTTP client would slow `check` of every other stack

    rows = (len(teams) + 2) * max(len(pools), 1)  # also the nodes, and the work of no team
    if rows > MAX_ROWS:
        message = f"the ledger has room for {MAX_ROWS:,} rows a day, and this stack needs {rows:,}: (teams + 2) x pools"
        yield Problem("metering", message, "use fewer teams or pools in one cluster")
        return
    unpriced = [pool for pool in pools if pool.node_price is None]
    for name, team in teams.items():
        if unpriced and team.budget and team.budget.usd:
            message = f"{unpriced[0].name} has no known price, so its GPUs would cost this budget nothing"
            yield Problem(f"teams.{name}.budget.usd", message, f"set {unpriced[0].key}.hourlyPrice")
    if hours:
        yield from (problem for pool in pools for problem in _billing_after_hours(pool))


def _billing_after_hours(pool: GpuPool) -> Iterator[Problem]:
    """Warns of a pool whose nodes stay, and are billed, outside the working hours."""
    key, cloud, min_nodes = f"{pool.key}.nodes", pool.cloud_definition, pool.nodes.min
    if not cloud.creates_nodes:
        message = "`workingHours` only empties these nodes: they bill all the same, unless their owner removes them"
        yield warn(key, message, "have the cluster's own autoscaler remove empty GPU nodes")
    elif min_nodes:
        cost = f", at ${min_nodes * pool.node_price:,.2f} an hour" if pool.node_price else ""
        message = f"outside `workingHours`, {count(min_nodes, 'empty node')} will bill all the same{cost}"
        autoscale = f"set `nodes: {{min: 0, max: {pool.nodes.max}}}`, or " if cloud.scales_to_zero else ""
        yield warn(key, message, autoscale + _SCHEDULE)
    elif pool.nodes.max and not cloud.scales_to_zero:
        message = (
            f"{cloud.title} is not known to empty a pool and fill it again by itself, "
            "so outside `workingHours` it may bill all the same"
        )
        yield warn(key, message, _SCHEDULE)
