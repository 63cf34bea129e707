"""The whole platform as one component, and the order in which its parts come up."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import pulumi
import pulumi_kubernetes as k8s

from ..addons._kubernetes.pods import describe_pool
from ..addons.gate import ReadinessGate, ReadinessGateArgs, driver_triggers
from ..addons.jobs.components import GpuJob
from ..addons.services.components import GpuService
from ..addons.sharing.components import Sharing
from ..addons.skypilot.components import SkyPilotKit
from ..addons.teams.components import Team
from ..addons.volumes.components import Volume
from ..clouds.handle import Cluster, ClusterRequest
from ..component import Component, raise_errors, raise_problem, show_warnings
from ..errors import Problem
from ..lazy import components_of
from ..spec.pools import GpuPool
from ..stackfile.addons import used_add_ons
from ..stackfile.rules import secrets, stack_problems, undeclared_objects
from ..vendors.amd.partition import AmdPartition, AmdPartitionArgs
from .args import GpuClusterArgs
from .bill import Bill, billing_on_refusal
from .config import for_this_stack
from .data_loss import DataGuard
from .exports import export_early
from .outputs import GpuClusterOutputs
from .preflight import preflight
from .previous_state import COMPONENT_TYPE, PreviousState, cloud_pools_of
from .stages import Resources, Stages, in_cluster

_EXPORTED_EVEN_IF_EMPTY = ("teams", "workerSizes", "jobs")


def _validate(args: GpuClusterArgs, previous_state: PreviousState) -> list[Problem]:
    """Raises the stack's errors, or returns its warnings."""
    given = {"registryPassword": args.registry_password, "kubeconfig": args.kubeconfig}
    secret_keys = [key for key, value in given.items() if value]
    problems = list(dict.fromkeys(stack_problems(args, secret_keys)))
    with billing_on_refusal(previous_state):
        raise_errors(map(for_this_stack, [*problems, *secrets.missing(args, secret_keys)]))
    return [*problems, *(replace(problem, warning=True) for problem in undeclared_objects(args))]


class GpuCluster(Component):
    """A Kubernetes cluster with schedulable GPUs, and the add-ons and workloads that its arguments ask for.

    It needs the cloud's credentials, or the kubeconfig of an existing cluster. GPU pools are created last and
    deleted first, so that no other failure leaves them billing.

    `before_device_configs` is called once, with options that put a resource in the cluster. The GPU operators, and
    so the pools, wait for the resources that it returns, such as a Prometheus chart for `amd.metrics.serviceMonitor`.
    """

    cluster: Cluster
    """The component of the cluster that was created or connected to."""
    kubeconfig: pulumi.Output[str]
    """The cluster's kubeconfig, marked secret."""
    provider: k8s.Provider
    """The Kubernetes provider, for your own resources in the cluster."""
    gates: dict[str, Resources]
    """By pool name, the resources that a workload of your own should depend on to start with usable GPUs."""
    teams: dict[str, Team]
    """The component of each team, by its name."""
    sharing: Sharing | None
    """The teams' queues, which work of your own in a team's namespace must depend on; None without `sharing`."""
    jobs: dict[str, GpuJob]
    """The component of each job, by its name."""
    volumes: dict[str, Volume]
    """The component of each volume, by its name."""
    services: dict[str, GpuService]
    """The component of each service, by its name."""
    skypilot: SkyPilotKit | None
    """SkyPilot's account and settings; None if it is off or can use no pool."""
    outputs: GpuClusterOutputs
    """The values that `export` makes the stack's outputs."""

    def __init__(
        self,
        name: str,
        args: GpuClusterArgs,
        opts: pulumi.ResourceOptions | None = None,
        *,
        before_device_configs: Callable[[pulumi.ResourceOptions], Sequence[pulumi.Resource]] | None = None,
    ) -> None:
        self._prefix, self._args = name, args
        previous_state = PreviousState(name, opts)
        warnings = _validate(args, previous_state)
        users_own = None
        if before_device_configs:
            users_own = partial(self._declare_users_own, before_device_configs, opts.parent if opts else None)
            warnings = [each for each in warnings if each.key != "amd.metrics.serviceMonitor"]  # it may bring the CRD
        cloud_pools = previous_state.cloud_pools or cloud_pools_of(args.cluster.cloud_definition, [])
        bill = Bill(cloud_pools, args, previous_state) if cloud_pools else None  # None where no cloud bills the stack
        guard = DataGuard(args, previous_state)
        hooks = [*guard.refuse_forced_replacements(), *(bill.log_around_requests() if bill else [])]
        own = pulumi.ResourceOptions(transformations=[previous_state.track, *hooks])
        super().__init__(COMPONENT_TYPE, name, None, pulumi.ResourceOptions.merge(opts, own))
        show_warnings(warnings, self)
        if bill:
            bill.start(self)
        guard.check_with_stored_credentials()

        self.cluster = self._create_cluster()
        self.kubeconfig = self.cluster.kubeconfig
        self.provider = self.cluster.provider
        guard.check_with_new_credentials(self.kubeconfig)

        stages = Stages(name, args, self.cluster, self)
        checks = preflight(args, previous_state, self.kubeconfig, self.child(protect=False))
        # Where each pool depends on those before it, a new one that fails must not hold up the others. The order may
        # never change: `--target` fails if the state has a dependency that the program has reversed.
        order = [*dict.fromkeys([*previous_state.pools, *args.gpu_pools])]
        pools = [pool for pool in order if pool in args.pools]
        if args.cluster.gpu_nodes_only:
            checks = [*checks, *stages.keep_data(previous_state)]
            nodes = {pool: self._add_pool(pool, [self.cluster, *checks]) for pool in pools}
            software = stages.before_pools([self.cluster, *nodes.values()], users_own)
            before_gate = {pool: [nodes[pool], *software[pool]] for pool in nodes}
        else:
            software = stages.before_pools([self.cluster], users_own)
            checks = [*checks, *stages.keep_data(previous_state)]
            nodes = {pool: self._add_pool(pool, [*software[pool], *checks]) for pool in pools}
            before_gate = {pool: [nodes[pool]] for pool in nodes}
        if bill and args.cluster.cloud_definition.creates_nodes:
            bill.create_destroy_notice(self, self.cluster, nodes)
        self.cluster.prepare_destroy(name, self.child(depends_on=[*nodes.values()], protect=False))
        gates = {pool.key: self._create_gate(pool, before_gate[pool.name]) for pool in args.all_pools}

        outputs = {"kubeconfig": self.kubeconfig, "pools": {pool.name: describe_pool(pool) for pool in args.all_pools}}
        leaving = bill.leaving if bill else []
        # Not the last stage's outputs, which would keep these out of the state wherever a gate fails.
        stored = outputs | stages.outputs | {"poolOrder": [pool for pool in order if pool in {*pools, *leaving}]}
        steps = stages.after_gates(gates)
        self.register_outputs(stored | {"children": sorted(previous_state.children)})
        self.gates = {pool.name: steps[pool.key] for pool in args.all_pools}
        self.teams, self.jobs = stages.installed("teams", Team), stages.installed("jobs", GpuJob)
        self.volumes, self.services = stages.installed("volumes", Volume), stages.installed("services", GpuService)
        self.sharing = stages.installed("sharing", Sharing).get("sharing")
        self.skypilot = stages.installed("skypilot", SkyPilotKit).get("skypilot")
        self.outputs = cast(GpuClusterOutputs, outputs | {key: {} for key in _EXPORTED_EVEN_IF_EMPTY} | stages.outputs)

    def export(self) -> None:
        """Makes `outputs` the stack's, each as soon as it is known, so that a failed run still leaves a kubeconfig."""
        export_early(self.outputs)

    def _create_cluster(self) -> Cluster:
        args, cloud = self._args, self._args.cluster.cloud_definition
        given = {key: getattr(args.cluster, key) for key in args.cluster.model_fields_set}
        given["pools"] = args.all_pools
        if args.amd.install == "managed" and "amd" in cloud.managed_add_ons:
            given["managed_add_ons"] = (cloud.managed_add_ons["amd"],)
        if any(not volume.storage_class for volume in args.volumes.values()):
            given["shared_storage"] = True
        charts = tuple(chart for add_on in used_add_ons(args) for chart in add_on.charts_to_install(args))
        request = ClusterRequest(given, charts, args.kubeconfig, args.mirror, args.logins)
        cluster: Cluster = components_of(cloud).create_cluster(f"{self._prefix}-cluster", request, self.child())
        return cluster

    def _declare_users_own(
        self,
        declare: Callable[[pulumi.ResourceOptions], Sequence[pulumi.Resource]],
        parent: pulumi.Resource | None,
        after: Resources,
    ) -> Resources:
        """They are this component's siblings, since PreviousState takes its children in the state for the stack's own."""
        declared = declare(pulumi.ResourceOptions(parent=parent, providers=[self.provider], depends_on=after))
        if not isinstance(declared, Sequence) or not all(isinstance(each, pulumi.Resource) for each in declared):
            raise_problem(
                "before_device_configs", "it returned no list of resources", "return those to wait for: `[chart]`"
            )
        return list(declared)

    def _add_pool(self, pool: str, after: Resources) -> pulumi.Resource:
        return self.cluster.add_pool(f"{self._prefix}-{pool}", self._args.gpu_pools[pool], self.child(depends_on=after))

    def _create_gate(self, pool: GpuPool, after: Resources) -> pulumi.Resource:
        name = f"{self._prefix}-{pool.name}"
        shared: dict[str, Any] = {
            "kubeconfig": self.kubeconfig,
            "pool": pool,
            "timeout_seconds": self._args.gate.timeout_seconds,
        }
        if pool.vendor.name == "amd" and pool.partition:
            after = [AmdPartition(name, AmdPartitionArgs(**shared), in_cluster(self.cluster, self, after))]
        args = ReadinessGateArgs(**shared, triggers=driver_triggers(self._args, pool))
        return ReadinessGate(name, args, in_cluster(self.cluster, self, after))
