"""The meter, its settings and its RBAC."""

from collections.abc import Mapping
from typing import TypedDict

import pulumi
import pulumi_kubernetes as k8s

from ...component import Component, KubeResource, TextInput, report_problems
from ...in_cluster.meter.ledger import encode
from ...in_cluster.meter.names import NAMESPACE, SETTINGS
from ...in_cluster.meter.settings import Governed, PoolRates, Settings
from ...spec.base import Name, Text
from ...spec.pools import GpuPool, tolerations_for
from ...spec.times import TimeZone, WorkingHours
from .._framework.context import Context, Installed
from .._kubernetes.programs import deploy_program
from .._kubernetes.registry_secret import ImagePullArgs
from ..namespace import create_namespace
from ..teams.spec import TeamSpec
from . import rbac, rules
from .deployment import meter_program
from .providers import HoldReleaseProvider, LedgerImportProvider


class MeteringArgs(ImagePullArgs):
    """The arguments of Metering."""

    kubeconfig: TextInput
    """The text of the cluster's kubeconfig."""
    pools: tuple[GpuPool, ...]
    """The pools whose GPUs are counted."""
    teams: Mapping[Name, TeamSpec] = {}
    """The teams by name, with their budgets. Each needs a Team component."""
    sharing: bool = False
    """Whether a Sharing component queues the teams' work, so that a hold stops a team's queue."""
    working_hours: WorkingHours | None = None
    """When GPU work may run. Default: always."""
    time_zone: TimeZone = "UTC"
    """The IANA time zone in which days turn and working hours are given."""
    other_namespaces: tuple[Name, ...] = ("default",)
    """The namespaces of no team in which working hours apply too."""
    controller_pools: tuple[GpuPool, ...] = ()
    """Pools that the meter may have to run on, where the cluster has no untainted node."""
    ledger_file: Text | None = None
    """A saved ledger to import, so that usage and budgets go on from an earlier cluster's."""


class MeteringSummary(TypedDict):
    """The `metering` output."""

    namespace: str
    """Where the meter and its ledger are."""
    timeZone: str
    """The zone in which days turn."""


class _HoldLifter(KubeResource, module="gpu-cluster", name="HoldRelease"):
    pass


class _LedgerImport(KubeResource, module="gpu-cluster", name="LedgerImport"):
    pass


class Metering(Component):
    """Counts who holds the GPUs, and holds teams to their budgets and to the working hours.

    Make it depend on the Teams and on Sharing. A cluster can have only one. Its ledger outlives it.
    """

    summary: MeteringSummary
    """The `metering` output."""

    def __init__(self, name: str, args: MeteringArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        problems = rules.problems(args.pools, args.teams, args.working_hours)
        report_problems([*problems, *args.pool_and_mirror_problems(*args.pools)], opts)
        super().__init__("gpu-cluster:addons:Metering", name, None, opts)
        settings = meter_settings(args)
        namespace = create_namespace(self, name, NAMESPACE, {"pod-security.kubernetes.io/enforce": "restricted"})
        granted = rbac.create_account(name, settings["governed"], self.child(depends_on=[namespace]))
        for governed, rule in settings["governed"].items():
            # The Role depends on this resource, so it is deleted first and the meter cannot set the hold again.
            props = {"namespace": governed, "queued": rule["queued"]}
            lifter = _HoldLifter(HoldReleaseProvider(), f"{name}-in-{governed}", args.kubeconfig, props, self.child())
            drains = rule["stops"] or args.working_hours is not None
            options = self.child(depends_on=[lifter])
            granted += rbac.allow_holds(f"{name}-in-{governed}", governed, rule["queued"], drains, options)
        rbac.let_members_read(f"{name}-members", args.teams, args.sharing, self.child(depends_on=[namespace]))
        if args.ledger_file:
            file, options = {"file": args.ledger_file}, self.child(depends_on=[namespace])
            granted.append(_LedgerImport(LedgerImportProvider(), f"{name}-import", args.kubeconfig, file, options))
        config_map = k8s.core.v1.ConfigMap(
            f"{name}-settings",
            metadata={"name": SETTINGS, "namespace": NAMESPACE},
            data=encode(settings),
            opts=self.child(depends_on=granted),
        )
        tolerations = tolerations_for(args.controller_pools)
        deploy_program(name, meter_program(args.ledger_file), args, tolerations, self.child(depends_on=[config_map]))
        self.summary = {"namespace": NAMESPACE, "timeZone": args.time_zone}
        self.register_outputs(dict(self.summary))


def meter_settings(args: MeteringArgs) -> Settings:
    """Returns what the meter needs to know of the stack: the pools' rates, the budgets and the working hours."""
    hours, governed = args.working_hours, dict[str, Governed]()
    if hours:
        governed = {name: {"queued": False, "limits": [], "stops": False} for name in args.other_namespaces}
    for name, team in sorted(args.teams.items()):
        budget = team.budget
        if budget or hours:
            limits, stops = (budget.limits, budget.when_spent == "stop") if budget else ([], False)
            governed[name] = {"queued": args.sharing, "limits": limits, "stops": stops}
    return {
        "timeZone": args.time_zone,
        "pools": {pool.name: _rates(pool) for pool in args.pools},
        "teams": sorted(args.teams),
        "governed": governed,
        "workingHours": hours.schedule if hours else None,
    }


def _rates(pool: GpuPool) -> PoolRates:
    return {
        "resource": pool.resource,
        "devices": pool.devices_per_node,
        "gpus": pool.physical_gpus,
        "vramGb": pool.devices_per_node * pool.vram_gb,
        "usd": pool.node_price or 0,
    }


def install(context: Context) -> Installed:
    stack = context.stack
    skypilot_namespaces = (stack.skypilot.namespace,) if stack.skypilot_pools else ()
    args = MeteringArgs(
        kubeconfig=context.cluster.kubeconfig,
        pools=context.pools,
        teams=stack.teams,
        sharing=stack.sharing is not None,
        working_hours=stack.working_hours,
        time_zone=stack.time_zone,
        ledger_file=stack.ledger_file,
        other_namespaces=("default", *skypilot_namespaces),
        controller_pools=context.controller_pools,
        **context.image_args,
    )
    metering = Metering(f"{context.prefix}-metering", args, context.options())
    context.outputs["metering"] = metering.summary
    return {"metering": metering}
