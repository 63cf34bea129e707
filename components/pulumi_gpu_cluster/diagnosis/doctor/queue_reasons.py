"""Explains why work waits in a team's queue, from the useful parts of Kueue's message."""

import re
from typing import Literal

from ...catalog.kueue import NO_GPU_FLAVOR
from ...kube import one_line
from ..read.queue_objects import QueuedWork, TeamQueue, pool_of

QueueReason = Literal[
    "deactivated",
    "held",
    "queue-missing",
    "queue-inactive",
    "not-covered",
    "too-large",
    "no-pool",
    "reclaimed",
    "reclaiming",
    "gpus-in-use",
    "no-room",
    "pending",
]
# The first that matches counts, so one pool that could take the work outweighs all that never could.
_REASONS: dict[QueueReason, str] = {
    "queue-missing": r"Queue \S* (doesn't exist|not found|is terminating or missing)",
    "held": r"Queue \S+ is stopped|LocalQueue \S+ is inactive",
    "not-covered": r"unavailable in ClusterQueue",
    "reclaiming": r"Pending the preemption",
    "gpus-in-use": r"insufficient unused quota",
    "no-room": r"topology \S+ (doesn't allow|allows) to fit|no topology domains",
    "too-large": r"maximum capacity \((?!0\))",
    "no-pool": r"maximum capacity|untolerated taint|doesn't match node affinity",
}
_MEANINGS: dict[QueueReason, str] = {
    "deactivated": "it is deactivated, and will not start",
    "held": "its queue is held",
    "queue-inactive": "its queue is not active",
    "too-large": "it asks for more than the team can ever get",
    "no-pool": "no pool can take it",
}
# Kueue joins its remarks on the flavors with commas, which some of them also contain.
_BETWEEN_REMARKS = re.compile(
    r"(?:; )?couldn't assign flavors to pod set \S+: |, (?=insufficient |[Ff]lavor |untolerated )"
    r"|\. (?=Pending the preemption)"
)


def explain(work: QueuedWork, queue: TeamQueue) -> tuple[QueueReason, str]:
    """The reason that a Workload waits, as an id and as a message."""
    remarks = [] if work.obstacle == work.eviction else _remarks(work)
    reason = _reason(work, queue, "; ".join(remarks))
    if reason != "no-pool":
        remarks = [each for each in remarks if not each.endswith("match node affinity")] or remarks
    reclaim = re.search(r"due to reclamation .*preemptor path: \S*/([^/;\s]+);", work.eviction)
    if reclaim and reason in ("gpus-in-use", "no-room", "pending"):
        reason = "reclaimed"
    parts = [_MEANINGS.get(reason, ""), f"its GPUs were reclaimed by {reclaim[1]}" if reclaim else work.eviction]
    return reason, "; ".join(map(one_line, filter(None, [*parts, *remarks]))) or "Kueue has given no reason yet"


def _reason(work: QueuedWork, queue: TeamQueue, remarks: str) -> QueueReason:
    reason: QueueReason = next((name for name, pattern in _REASONS.items() if re.search(pattern, remarks)), "pending")
    if not work.active:
        return "deactivated"
    if reason != "queue-missing" and (queue.held or queue.problem):  # Kueue calls both inactive, and not at once
        return "held" if queue.held else "queue-inactive"
    # After a failure, Kueue goes on from the next flavor, and then speaks only of those that remain.
    if reason in ("too-large", "no-pool") and NO_GPU_FLAVOR not in work.obstacle:
        return "pending"
    return reason


def _remarks(work: QueuedWork) -> list[str]:
    """Splits Kueue's message into its remarks on each flavor, and puts pools' names in place of the flavors'."""
    remarks = [each for each in dict.fromkeys(_BETWEEN_REMARKS.split(work.obstacle)) if each]
    if work.gpus:
        remarks = [each for each in remarks if NO_GPU_FLAVOR not in each] or remarks
    return [re.sub(r"\bflavor (\S+-[0-9a-f]+)\b", lambda found: f"pool {pool_of(found[1])}", each) for each in remarks]
