"""What an add-on tells `check` and the platform about itself. Imports no Pulumi."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ...catalog.charts import Chart
from ...errors import Problem, warn
from ...spec.change import Change, Effect, Harmless, keys_under, value_of
from ...spec.charge import Charge
from ...spec.inputs import OrOutput
from ...spec.stack import StackSpec


class Stage(Enum):
    """When an add-on is installed. Whatever can fail without a GPU comes before the GPU pools."""

    BEFORE_OPERATORS = auto()
    """As soon as the cluster is up. The operators wait for it."""
    OPERATORS = auto()
    """With the GPU operators. The pools wait for it."""
    BEFORE_POOLS = auto()
    """As soon as the cluster is up. The pools wait for it, and the operators do not."""
    AFTER_GATE = auto()
    """Once the GPUs can be scheduled."""


@dataclass(frozen=True)
class PlannedNamespace:
    """A namespace that an add-on creates, and so reserves."""

    name: str
    """The namespace's name."""
    key: str
    """The key of the stack file that asks for it."""
    for_workloads: bool = False
    """Whether users name it and run their work in it."""
    fix: str = "pick another name"
    """What to do if the name is taken."""

    def taken_by(self, owner: str) -> Problem:
        return Problem(self.key, f"the namespace {self.name} is reserved for {owner}", self.fix)

    def problems(self) -> Iterator[Problem]:
        if self.for_workloads and (self.name == "default" or self.name.startswith("kube-")):
            yield self.taken_by("Kubernetes")


class AddOn:
    """Something that a stack can put in its cluster. Only `changes` is asked of one that the stack does not use.

    The components.py beside a subclass has its `install(context)` function.
    """

    key: str
    """Its key in the stack file."""
    stage: Stage
    """When it is installed."""
    follows: tuple[str, ...] = ()
    """The keys of add-ons, of its own stage or an earlier one, that it waits for where the stack uses them."""
    uninstall_before_cluster = False
    """True where it holds something that would outlive the cluster, such as a billed disk. Else destroy skips it."""
    charts: tuple[Chart, ...] = ()
    """Every chart that it may install."""
    own_namespaces: tuple[str, ...] = ()
    """The namespaces that it always creates, besides those of its charts."""
    refers_to: tuple[str, ...] = ()
    """Keys whose entries it refers to. While one of those is invalid, its own errors would only repeat that."""

    def settings(self, stack: StackSpec) -> Any:
        """The value of its key."""
        return value_of(stack, self.key)

    def is_used(self, stack: StackSpec) -> bool:
        """False for a stack file that does not ask for it. By default, that is one whose key is unset or empty."""
        return bool(self.settings(stack))

    def charts_to_install(self, stack: StackSpec) -> Sequence[Chart]:
        """The charts that it installs for this stack."""
        return self.charts

    def namespaces(self, stack: StackSpec) -> Iterable[PlannedNamespace]:
        """The namespaces that it creates for this stack."""
        of_charts = [chart.namespace for chart in self.charts_to_install(stack)]
        return [PlannedNamespace(name, self.key) for name in (*of_charts, *self.own_namespaces)]

    def images(self, stack: StackSpec) -> Iterable[tuple[str, OrOutput[str]]]:
        """For the preflight: each key that decides an image, with that image."""
        return ()

    def secrets(self, stack: StackSpec) -> Iterable[tuple[str, str]]:
        """Each key that names an entry of `secrets`, with that name."""
        return ()

    def problems(self, stack: StackSpec) -> Iterable[Problem]:
        """The errors and warnings that its settings have."""
        return ()

    def charges(self, stack: StackSpec) -> Iterable[Charge]:
        """What the cloud bills for it."""
        return ()

    def changes(self, before: StackSpec, after: StackSpec) -> Iterable[Effect]:
        """What an edit disrupts."""
        return ()


class ChartAddOn(AddOn):
    """An add-on whose key has `install`, `version` and `helmValues`, so that a cluster's own copy can serve."""

    provides: str
    """What is lost when it is uninstalled."""
    on_upgrade = "Its pods restart."
    """What an edit of `version` does."""
    comes_with_managed_amd = False
    """Whether a cloud's own AMD add-on may bring a copy."""

    def charts_to_install(self, stack: StackSpec) -> Sequence[Chart]:
        return self.charts if self.settings(stack).install else ()

    def problems(self, stack: StackSpec) -> Iterator[Problem]:
        if stack.cluster.predates_stack:
            return
        key, install = f"{self.key}.install", self.settings(stack).install
        from_cloud = self.comes_with_managed_amd and stack.amd.install == "managed" and stack.pools_of("amd")
        if install and from_cloud:
            yield warn(key, "the cloud's AMD add-on may bring a second copy", "set it to false if the cluster has one")
        elif not install and not from_cloud:
            message = "the GPUs need this, and a new cluster does not have it"
            yield warn(key, message, "remove this key, unless you install it another way")

    def changes(self, before: StackSpec, after: StackSpec) -> Iterator[Effect]:
        key, old, new = self.key, self.settings(before), self.settings(after)
        if self.is_used(before) and old.install and not new.install:
            message = f"The stack's own copy is uninstalled, and {self.provides} with it."
            yield Change("disrupts", "software-removed", f"{key}.install", message, causes=(f"{key}.*",))
        elif not (self.is_used(before) and self.is_used(after)):
            yield Harmless(f"{key}.*")
        elif not new.install:
            yield Harmless(f"{key}.version", f"{key}.helmValues")
        elif not old.install:
            message = "The stack installs a copy of its own. Remove the cluster's first, or `pulumi up` fails."
            yield Change("note", "software-added", f"{key}.install", message, causes=(f"{key}.*",))
        else:
            yield from self.upgrade(old.version, new.version)

    def upgrade(self, old: str | None, new: str | None) -> Iterable[Effect]:
        """The change that an edit of `version` is reported as."""
        if old != new:
            message = f"The chart goes from {old or 'the default'} to {new or 'the default'}. {self.on_upgrade}"
            yield Change("note", "operator-upgraded", f"{self.key}.version", message)


def namespace_removal(key: str, namespace: str, after: StackSpec) -> Change:
    """What happens to a team's or SkyPilot's namespace when the stack file no longer asks for it."""
    used_by_skypilot = namespace == after.skypilot.namespace and after.skypilot_pools
    if namespace in after.teams or used_by_skypilot:
        message = f"The namespace `{namespace}` stays with all that is in it, and leaves the stack."
        return Change("note", "namespace-kept", key, message, causes=keys_under(key, "createNamespace", "namespace"))
    message = (
        f"The namespace `{namespace}` is deleted with all that runs in it, unless it holds a volume claim or "
        "was there before the stack. It then stays, with no quota."
    )
    return Change("disrupts", "namespace-deleted", key, message, causes=(f"{key}.*",))
