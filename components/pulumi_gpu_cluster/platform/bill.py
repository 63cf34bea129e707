"""Logs what is being billed each time that it changes, since Pulumi does not wait for a program after a failed step."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

import pulumi

from ..addons.bill import BillNotice, BillProvider
from ..catalog.instances import find_instance_type
from ..clouds.fleet import Fleet, Nodes
from ..clouds.handle import Cluster
from ..component import Component
from ..spec.pools import SYSTEM_POOL
from ..spec.stack import StackSpec
from ..stackfile.cost import add_on_charges, charges, total
from ..state.run_end import after_deletions
from .history import History
from .removal import pulumi_command, removal_advice


@contextmanager
def billing_on_refusal(history: History) -> Iterator[None]:
    """Logs the bill if the stack file is refused. There is no provider yet, so the figures come from the state."""
    try:
        yield
    except pulumi.RunError:
        if history.fleet:
            Bill(history.fleet, None, history).log()
        raise


def add_hooks(
    hooks: pulumi.ResourceHookBinding, matches: Callable[[pulumi.ResourceTransformationArgs], bool]
) -> pulumi.ResourceTransformation:
    """A transformation that binds hooks to the resources that match."""

    def transformation(args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
        if not matches(args):
            return None
        return pulumi.ResourceTransformationResult(args.props, args.opts.merge(pulumi.ResourceOptions(hooks=hooks)))

    return transformation


class Bill:
    """Reports a stack's billed resources, so that its last message is true wherever the run stops."""

    def __init__(self, fleet: Fleet, stack: StackSpec | None, history: History) -> None:
        """`stack` has the user's own prices; it is None where the file is refused."""
        self._fleet, self._cloud, self._stack = fleet, fleet.cloud, stack
        self._history = history
        self._has_cluster = bool(fleet.cluster)
        self._parent: pulumi.Resource | None = None
        self._orders: dict[str, Nodes] = {}
        """The most that each pool may bill whose request has been sent, until the cloud has said what came of it."""
        self.leaving = [name for name in history.pools if stack and name in fleet.pools and name not in stack.pools]
        """The pools that have left the file and are still in the state."""

    def start(self, parent: pulumi.Resource) -> None:
        """Asks the cloud what runs and logs the bill, now and again once the pools that left the file are deleted."""
        self._parent = parent
        self._fleet.sign_in(parent)
        self._fleet.ask_cloud()
        self.log()
        if self._leaving() and not pulumi.runtime.is_dry_run():
            after_deletions(self._log_from_cloud)

    def log(self, event: str = "") -> None:
        statement = self._describe(self._fleet.pools | self._orders, self._has_cluster, self._orders)
        if not statement:
            return
        advice = removal_advice(self._history.name, self._stack, self._fleet, self._leaving()) if self._stack else ()
        pulumi.info("\n".join([f"{event}Billing now: {statement}", *advice, f"To end it: {pulumi_command('destroy')}"]))

    def log_around_requests(self) -> list[pulumi.ResourceTransformation]:
        """Transformations that log the bill before each request for the cluster or a pool, and after each pool's."""
        before = pulumi.ResourceHook(f"{self._history.urn}-before", self._before_request)
        after = pulumi.ResourceHook(f"{self._history.urn}-after", self._after_request)
        return [
            add_hooks(
                pulumi.ResourceHookBinding(before_create=[before], before_update=[before]),
                lambda args: args.type_ in (self._cloud.cluster_type, self._cloud.pool_type),
            ),
            add_hooks(
                pulumi.ResourceHookBinding(after_create=[after], after_update=[after]),
                lambda args: args.type_ == self._fleet.nodes_type,
            ),
        ]

    def create_destroy_notice(self, parent: Component, cluster: Cluster, pools: dict[str, pulumi.Resource]) -> None:
        """Creates the resource that logs the bill when a destroy begins."""

        def describe(location: str | None) -> str:
            """For the stack as it will be."""
            stack = self._stack
            assert stack
            self._fleet.location = location  # the file need not name a borrowed cluster's
            nodes = _system_pool(stack)
            for pool in stack.all_pools:
                nodes[pool.name] = Nodes(pool.machine_type, pool.nodes.min, pool.nodes.max)
            given_up = ", ".join(f"volumes.{name}" for name, volume in stack.volumes.items() if not volume.keep)
            lines = [
                f"Deleting what bills: {self._describe(nodes, cluster.owner is not None)}",
                *([f"Volumes stay, but for those with `keep: false`: {given_up or 'none'}"] if stack.volumes else []),
                f"If this run fails, they bill on until this succeeds: {pulumi_command('destroy')}",
                *self._fleet.destroy_advice(stack.cluster),
            ]
            return "\n".join(lines)

        text = pulumi.Output.from_input(cluster.location).apply(describe)
        leaving = [
            f"{self._line(name, self._fleet.pools[name])}, which left the file, unless a run has deleted it since"
            for name in self._leaving()
        ]
        # The command that deletes those targets this too, so it may not need a pool that a failed run did not create.
        history = self._history
        missing = [name for name in history.pools if not history.find(self._cloud.pool_type, f"{name}-pool")]
        after = [pool for name, pool in pools.items() if not (leaving and name in missing)]
        options = parent.child(depends_on=[cluster, *after], protect=False)
        BillNotice(BillProvider(), f"{self._history.name}-bill", {"text": text, "leaving": leaving}, options)

    def _before_request(self, args: pulumi.ResourceHookArgs) -> None:
        if args.type == self._cloud.pool_type:
            name, nodes = self._fleet.ordered(args.new_inputs or {})
            previous = self._fleet.pools.get(name)
            if previous and previous.instance_type == nodes.instance_type:
                nodes = replace(nodes, count=max(nodes.count, previous.count), most=max(nodes.most, previous.count))
            if nodes != previous:
                self._orders[name] = nodes
                self.log(f"Ordering the pool {name}. ")
        elif not self._has_cluster and self._stack:
            self._has_cluster = True
            self._fleet.pools |= _system_pool(self._stack)
            self.log("Ordering the cluster. ")

    def _after_request(self, args: pulumi.ResourceHookArgs) -> None:
        name, _ = self._fleet.ordered(args.new_inputs or {})
        before = self._fleet.pools | self._orders
        self._fleet.sign_in(self._parent)  # a token may not last as long as a pool takes
        if not self._fleet.ask_cloud():
            return
        was_ordered = self._orders.pop(name, None)
        if was_ordered or self._fleet.pools | self._orders != before:
            self.log(f"The pool {name} has changed. ")

    def _log_from_cloud(self) -> None:
        before = self._fleet.pools.copy()
        if self._fleet.ask_cloud() and self._fleet.pools != before:
            self.log()

    def _leaving(self) -> list[str]:
        """The pools that have left the file, still bill, and are the stack's to delete."""
        billing = {name for name, nodes in self._fleet.pools.items() if nodes.most}
        return [name for name in self.leaving if name in billing and self._fleet.delete_command(name)]

    def _line(self, name: str, nodes: Nodes) -> str:
        price = self._price(name, nodes)
        growth = f" (up to {nodes.most})" if nodes.most > nodes.count else ""
        usd = "price unknown" if price is None else f"${nodes.count * price:,.2f}"
        return f"  pool {name}: {nodes.count}{growth} x {nodes.instance_type}, {usd}"

    def _describe(self, pools: dict[str, Nodes], has_cluster: bool, ordered: Collection[str] = ()) -> str:
        lines, now, most, unpriced = [], 0.0, 0.0, False
        for name, nodes in sorted(pools.items(), key=lambda item: (item[0] != SYSTEM_POOL, item[0])):
            if not nodes.most:
                continue
            price = self._price(name, nodes)
            now += nodes.count * (price or 0)
            most += nodes.most * (price or 0)
            unpriced |= price is None
            lines.append(self._line(name, nodes) + (", as ordered" if name in ordered else ""))
        if has_cluster:
            price = self._cloud.control_plane_hourly
            if self._stack:
                price = self._cloud.control_plane_price(self._stack.cluster)
            now, most = now + price, most + price
            lines.append(f"  control plane: ${price:,.2f}")
        if not lines:
            return ""
        for charge in add_on_charges(self._stack) if self._stack else ():
            cost = total([charge])
            now, most = now + cost.low, most + cost.high
            unpriced |= bool(cost.unpriced)
            usd = "price unknown" if cost.unpriced else f"${cost.low:,.2f}"
            lines.append(f"  {charge.key}, once created: {usd}")
        amount = f"${now:,.2f} an hour"
        if unpriced:
            amount = f"at least {amount}"
        if most > now:
            amount += f", up to ${most:,.2f}"
        return "\n".join([f"{amount}, besides any disks, load balancers and registry", *lines])

    def _price(self, name: str, nodes: Nodes) -> float | None:
        stack, location = self._stack, self._fleet.location
        if stack:
            location = location or stack.cluster.location
            key = "cluster.systemPool" if name == SYSTEM_POOL else f"pools.{name}"
            for line in charges(stack):
                if line.from_file and (line.key, line.instance_type.lower()) == (key, nodes.instance_type.lower()):
                    return line.price
        row = find_instance_type(self._cloud.name, nodes.instance_type)
        return row.price(location) if row else None


def _system_pool(stack: StackSpec) -> dict[str, Nodes]:
    cluster, count = stack.cluster, stack.cluster.system_pool.nodes
    return {} if cluster.borrowed else {SYSTEM_POOL: Nodes(cluster.system_instance_type, count, count)}
