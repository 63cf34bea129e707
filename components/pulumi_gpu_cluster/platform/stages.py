"""Installs the add-ons that a stack uses, one stage at a time."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, TypeVar

import pulumi
import pulumi_kubernetes as k8s

from ..addons.context import Context, Installed
from ..addons.definition import AddOn, Stage
from ..clouds.handle import Cluster
from ..component import Component
from ..lazy import components_of
from ..stackfile.addons import used_add_ons
from .args import GpuClusterArgs
from .data_loss import create_keeper
from .history import History
from .teardown import ANCHOR_LABEL

Resources = list[pulumi.Resource]
_Kind = TypeVar("_Kind", bound=pulumi.Resource)


def in_cluster(
    cluster: Cluster, parent: Component, after: Resources, uninstall: bool = False
) -> pulumi.ResourceOptions:
    """Options for objects in the cluster. Uninstalling what goes with it would be slow, or fail if it is broken."""
    return parent.child(
        providers=[cluster.provider], depends_on=after, deleted_with=None if uninstall else cluster.owner
    )


class Stages:
    """Declares add-ons as children of `parent`, and remembers what each installed for those that follow it."""

    outputs: dict[str, Any]
    """What the add-ons have exported so far."""

    def __init__(self, name: str, stack: GpuClusterArgs, cluster: Cluster, parent: Component) -> None:
        self.outputs = {}
        self._name, self._stack, self._cluster, self._parent = name, stack, cluster, parent
        self._context = partial(Context, name, stack, cluster, parent, self.outputs)
        self._add_ons = {add_on.key: add_on for add_on in used_add_ons(stack)}
        self._installed: dict[str, Installed] = {}
        self._declared: Resources = [cluster]
        self._anchor: k8s.rbac.v1.ClusterRole | None = None

    def before_pools(
        self, after: Resources, users_own: Callable[[Resources], Resources] | None = None
    ) -> dict[str, Resources]:
        """Installs all that needs no GPU node, and so can fail for free. Returns what each pool must wait for.

        `users_own` declares resources that come after those that it is given, and before the operators.
        """
        # The user's resources may use a chart of ours, or be the copy of one that the stack only checks for.
        reused = [each for each in self._of(Stage.BEFORE_OPERATORS) if users_own and self._is_reused(each)]
        first = self._install([each for each in self._of(Stage.BEFORE_OPERATORS) if each not in reused], after)
        theirs = users_own([*after, *(resource for _, resource in first)]) if users_own else []
        first += self._install(reused, [*after, *theirs])
        operators = self._install(self._of(Stage.OPERATORS), [*after, *theirs, *(resource for _, resource in first)])
        others = self._install(self._of(Stage.BEFORE_POOLS), after)

        shared = [*after, *theirs]
        self._declared += [*theirs, *(resource for _, resource in [*first, *operators, *others])]
        pools = self._stack.all_pools
        own: dict[str, Resources] = {pool.key: [] for pool in pools}
        for key, resource in [*(operators or first), *others]:  # only the end of each chain: every pool stores this
            own.get(key, shared).append(resource)
        return {pool.name: [*shared, *own[pool.key]] for pool in pools}

    def keep_data(self, history: History) -> Resources:
        """Declares what a destroy reaches after the GPU pools, and before all that is declared so far.

        Returns what the pools must depend on.
        """
        options = self._parent.child(depends_on=self._declared, protect=False)
        keeper = create_keeper(self._stack, self._cluster, history, options)
        if not self._of(Stage.AFTER_GATE):
            return [keeper]
        # Jobs and tests come after the pools, so a destroy would need the API server before it reached the pools.
        # They get an owner instead, which is created before the pools and so deleted after them.
        # It is a ClusterRole with no rules, since only a cluster-scoped object can own objects of any namespace.
        metadata: Any = {"labels": {ANCHOR_LABEL: "true"}} if self._cluster.owner else None
        options = in_cluster(self._cluster, self._parent, [keeper])
        self._anchor = k8s.rbac.v1.ClusterRole(f"{self._name}-anchor", metadata=metadata, opts=options)
        return [keeper, self._anchor]

    def after_gates(self, gates: Installed) -> dict[str, Resources]:
        """Installs the last stage. Returns, by the key of each pool, its gate and the steps that it got after that."""
        steps = {key: [gate] for key, gate in gates.items()}
        for key, resource in self._install(self._of(Stage.AFTER_GATE), [], gate=gates):
            if key in steps:
                steps[key].append(resource)
        return steps

    def installed(self, add_on: str, kind: type[_Kind]) -> dict[str, _Kind]:
        """An add-on's components, by the names of their entries."""
        found = self._installed.get(add_on, {})
        return {key.removeprefix(f"{add_on}."): each for key, each in found.items() if isinstance(each, kind)}

    def _of(self, stage: Stage) -> list[AddOn]:
        return [add_on for add_on in self._add_ons.values() if add_on.stage is stage]

    def _is_reused(self, add_on: AddOn) -> bool:
        """Whether the stack only checks for it, and no other add-on needs it to be declared first."""
        is_followed = any(add_on.key in each.follows for each in self._of(add_on.stage))
        return bool(add_on.charts) and not add_on.charts_to_install(self._stack) and not is_followed

    def _install(
        self, add_ons: Collection[AddOn], after: Resources, **also_follows: Installed
    ) -> list[tuple[str, pulumi.Resource]]:
        resources: list[tuple[str, pulumi.Resource]] = []
        for add_on in add_ons:
            options = in_cluster(self._cluster, self._parent, after, add_on.uninstall_before_cluster)
            if self._anchor and add_on.stage is Stage.AFTER_GATE and not add_on.uninstall_before_cluster:
                options = options.merge(pulumi.ResourceOptions(transformations=[partial(_set_owner, self._anchor)]))
            followed = {key: self._installed[key] for key in add_on.follows if key in self._add_ons}
            installed = components_of(add_on).install(self._context(options, followed | also_follows))
            self._installed[add_on.key] = installed
            resources += installed.items()
        return resources


def _set_owner(
    owner: "k8s.rbac.v1.ClusterRole", args: pulumi.ResourceTransformationArgs
) -> pulumi.ResourceTransformationResult | None:
    """Leaves the deletion of a Kubernetes object to the garbage collector, when `owner` is deleted."""
    if not args.type_.startswith("kubernetes:"):
        return None
    reference = k8s.meta.v1.OwnerReferenceArgs(
        api_version="rbac.authorization.k8s.io/v1",
        kind="ClusterRole",
        name=owner.metadata.name,
        # Unknown until the owner exists: a saved plan would hold the update to the uid of a preview's dry run.
        uid=pulumi.Output.all(owner.id, owner.metadata.uid).apply(lambda both: str(both[1])),
        block_owner_deletion=True,
    )
    props: Any = args.props
    props["metadata"]["owner_references"] = [reference]
    return pulumi.ResourceTransformationResult(props, args.opts.merge(pulumi.ResourceOptions(deleted_with=owner)))
