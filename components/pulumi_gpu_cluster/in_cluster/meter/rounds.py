"""One round of the meter: read the ledger, count, set and lift holds, and write."""

import logging
from collections import defaultdict
from itertools import islice
from math import ceil, inf
from zoneinfo import ZoneInfo

from ..api import Api, RequestFailed
from . import budgets
from .counting import count
from .holds import Namespace
from .ledger import Hold, Ledger, Store, decode, new_ledger
from .metrics import exposition
from .names import CONFIG_MAPS, ROUND_SECONDS, SETTINGS
from .objects import Node, Pod
from .periods import date_at
from .settings import Settings
from .watch import Lifetimes

LAG_SECONDS = 5
"""Counting stays this far behind, so that the event of a pod's start or end arrives before that moment is counted."""
HANDOVER_SECONDS = LAG_SECONDS + 3 * ROUND_SECONDS
"""While the ledger is younger than this, another meter may be at work that has seen what this one has not."""
RECHECK_SECONDS = 60
"""How often a namespace that should be free is searched for a hold, which another meter may have left."""
_MAX_STEP_SECONDS = 86_400
"""The longest span that is counted in one write, so that the days of a long outage are closed as they are counted."""


class Meter:
    """Keeps the ledger and the holds. It remembers nothing that a restart could not read again."""

    def __init__(self, api: Api, pods: Lifetimes[Pod], nodes: Lifetimes[Node]) -> None:
        self._api, self._store, self._pods, self._nodes = api, Store(api), pods, nodes
        self._lifted_at: dict[str, float] = {}
        self.metrics = ""
        """The text that Prometheus scrapes. Empty until a round has succeeded."""

    def run_round(self, now: float) -> None:
        """Counts up to `now`, sets and lifts holds, and renews the metrics.

        Does nothing while a watch is broken. Raises RequestFailed or UnknownFormat.
        """
        complete_since = max(self._pods.complete_since, self._nodes.complete_since)
        found = self._api.get(f"{CONFIG_MAPS}/{SETTINGS}")
        if complete_since == inf or not found:
            return
        settings: Settings = decode(found)
        pods, nodes = self._pods.all(), self._nodes.all()
        until, since = int(now) - LAG_SECONDS, ceil(complete_since)
        while True:
            ledger = self._store.load() or new_ledger(settings["timeZone"], since)
            stored_until = ledger["countedUntil"]
            self._store.close_days(ledger)
            is_my_turn = stored_until >= since or now - stored_until > HANDOVER_SECONDS
            if is_my_turn:
                count(ledger, settings, pods, nodes, min(until, stored_until + _MAX_STEP_SECONDS), since)
            if stored_until + _MAX_STEP_SECONDS >= until:
                break
            self._store.save(ledger)
        today = date_at(now, ZoneInfo(settings["timeZone"]))
        standings = budgets.standings(settings, self._store.days(ledger, budgets.budget_days(today)), today)
        self._enforce(ledger, settings, budgets.holds(settings, standings, now), pods, now)
        if not (is_my_turn and self._store.save(ledger)):
            ledger["countedUntil"] = stored_until
        self._pods.forget_ended(stored_until)
        self._nodes.forget_ended(stored_until)
        self.metrics = exposition(settings, ledger, standings, pods, nodes)

    def _enforce(self, ledger: Ledger, settings: Settings, holds: dict[str, Hold], pods: list[Pod], now: float) -> None:
        """Sets or lifts the hold of each governed namespace, and records the holds and failures in the ledger."""
        resources = {rates["resource"] for rates in settings["pools"].values()}
        gpu_pods, failures = defaultdict(list), {}
        for pod in pods:
            if pod.end == inf and not resources.isdisjoint(pod.devices):
                gpu_pods[pod.namespace].append(pod)
        for name, governed in settings["governed"].items():
            namespace, hold = Namespace(name, governed["queued"]), holds.get(name)
            if hold != ledger["holds"].get(name):
                logging.info("%s: %s", name, "; ".join(hold["reasons"].values()) if hold else "hold lifted")
            try:
                if hold:
                    self._lifted_at.pop(name, None)
                    namespace.hold(self._api, hold, resources, gpu_pods[name])
                elif name in ledger["holds"] or now - self._lifted_at.get(name, 0) > RECHECK_SECONDS:
                    namespace.lift_hold(self._api)
                    self._lifted_at[name] = now
            except RequestFailed as error:  # the other namespaces must not wait for this one
                logging.warning("%s: %s", name, error)
                failures[name] = str(error)
        ledger["holds"], ledger["failures"] = holds, dict(islice(failures.items(), 10))
