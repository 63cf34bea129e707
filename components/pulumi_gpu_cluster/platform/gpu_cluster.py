"""The whole platform as one component, and the order in which its parts come up."""

from functools import partial
from typing import Any

import pulumi

from ..addons.acceptance import AcceptanceTests, AcceptanceTestsArgs
from ..addons.gate import ReadinessGate, ReadinessGateArgs
from ..addons.jobs import GpuJob, GpuJobArgs
from ..addons.pods import describe_pool, describe_size
from ..addons.skypilot import SkyPilotKit, SkyPilotKitArgs
from ..addons.teams import Team, TeamArgs
from ..catalog.charts import NVIDIA_OPERATOR
from ..catalog.instances import CLOUDS
from ..clouds.existing import ExistingCluster, ExistingClusterArgs
from ..clouds.handle import Cluster
from ..component import Component, refuse
from ..spec.pools import GpuPool
from ..spec.rules import secrets, stack_problems
from ..vendors.amd.partition import AmdPartition, AmdPartitionArgs
from .args import GpuClusterArgs
from .software import Resources, Software, inside


class GpuCluster(Component):
    """A cluster whose GPUs can be scheduled. GPU pools come up last and go first, so no other failure bills them."""

    cluster: Cluster
    gates: dict[str, Resources]
    """By pool: what a workload of your own should depend on."""
    outputs: dict[str, Any]
    """What the stack exports."""

    def __init__(self, name: str, args: GpuClusterArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        given = {"registryPassword": args.registry_password, "kubeconfig": args.kubeconfig}
        secret_keys = [key for key, value in given.items() if value]
        problems = dict.fromkeys(stack_problems(args, secret_keys))
        refuse([*problems, *secrets.missing(args, secret_keys)])
        super().__init__("gpu-cluster:index:GpuCluster", name, None, opts)
        for warning in problems:
            pulumi.warn(str(warning), self)
        self._prefix, self._args, self._pools = name, args, tuple(args.gpu_pools.values())
        self.cluster = self._cluster()
        self._inside = partial(inside, self.cluster, self)
        self.kubeconfig, self.provider = self.cluster.kubeconfig, self.cluster.provider
        self.outputs = {
            "kubeconfig": self.kubeconfig,
            "pools": {pool.name: describe_pool(pool) for pool in self._pools},
        }

        if args.cluster.gpu_nodes_only:
            nodes = {pool.name: self._nodes(pool, [self.cluster]) for pool in self._pools}
            software = self._software([self.cluster, *nodes.values()])
            ready = {pool: [nodes[pool], *software[pool]] for pool in nodes}
        else:
            software = self._software([self.cluster])
            ready = {pool.name: [self._nodes(pool, software[pool.name])] for pool in self._pools}
        self.gates = {pool.name: self._gate(pool, ready[pool.name]) for pool in self._pools}
        self._jobs()
        self.register_outputs(self.outputs)

    def _cluster(self) -> Cluster:
        args, name = self._args, f"{self._prefix}-cluster"
        shared: dict[str, Any] = {key: getattr(args.cluster, key) for key in args.cluster.model_fields_set}
        shared["pools"] = self._pools
        if args.cluster.cloud == "existing":
            existing = ExistingClusterArgs(**shared, kubeconfig=args.kubeconfig, mirror=args.mirror)
            return ExistingCluster(name, existing, self.child())
        if args.cluster.cloud == "aks":
            from ..clouds.aks import AksCluster, AksClusterArgs  # needs the azure extra

            return AksCluster(name, AksClusterArgs(**shared), self.child())
        from ..clouds.crusoe import CrusoeCluster, CrusoeClusterArgs

        managed = (CLOUDS["crusoe"].managed_add_ons["amd"],) if args.amd.install == "managed" else ()
        return CrusoeCluster(name, CrusoeClusterArgs(**shared, managed_add_ons=managed), self.child())

    def _nodes(self, pool: GpuPool, after: Resources) -> pulumi.Resource:
        return self.cluster.add_pool(f"{self._prefix}-{pool.name}", pool, self.child(depends_on=after))

    def _software(self, after: Resources) -> dict[str, Resources]:
        """By pool: everything that can be installed, and so can fail, without a GPU node."""
        software = Software(self._prefix, self._args, self.cluster, self, after)
        shared = [*software.last, *self._access(after)]
        return {pool.name: [*shared, *software.device_configs.get(pool.name, ())] for pool in self._pools}

    def _access(self, after: Resources) -> Resources:
        args, kits = self._args, Resources()
        if args.skypilot.served(self._pools):
            settings = SkyPilotKitArgs(
                **dict(args.skypilot), kubeconfig=self.kubeconfig, pools=self._pools, mirror=args.mirror
            )
            kits.append(kit := SkyPilotKit(f"{self._prefix}-skypilot", settings, self._inside(after)))
            self.outputs |= {"skypilot": kit.summary, "skypilotKubeconfig": kit.kubeconfig}
        self._teams = {
            name: Team(
                f"{self._prefix}-{name}",
                TeamArgs(**dict(team), name=name, pools=self._pools),
                self._inside([*after, *kits]),  # a team's quota may be on SkyPilot's namespace
            )
            for name, team in args.teams.items()
        }
        self.outputs["teams"] = {name: team.summary for name, team in self._teams.items()}
        return [*kits, *self._teams.values()]

    def _gate(self, pool: GpuPool, after: Resources) -> Resources:
        args, name = self._args, f"{self._prefix}-{pool.name}"
        shared: dict[str, Any] = {"kubeconfig": self.kubeconfig, "pool": pool}
        patience = args.gate.timeout_seconds
        driver: dict[str, Any] = {}
        if pool.vendor.name == "amd":
            driver = {"driver": args.amd.driver_version or "host"}
            if pool.partition:
                after = [AmdPartition(name, AmdPartitionArgs(**shared, timeout_seconds=patience), self._inside(after))]
        elif pool.vendor.name == "nvidia":
            driver = {"driver": args.nvidia.version or NVIDIA_OPERATOR.version}
        gate = ReadinessGateArgs(**shared, timeout_seconds=patience, triggers=driver)
        steps: Resources = [ReadinessGate(name, gate, self._inside(after))]
        if pool.acceptance:
            tests = AcceptanceTestsArgs(**shared, triggers=driver, mirror=args.mirror)
            steps.append(AcceptanceTests(name, tests, self._inside([*steps])))
        return steps

    def _jobs(self) -> None:
        args = self._args
        sizes = {name: size.place(self._pools) for name, size in args.worker_sizes.items()}
        self.outputs["workerSizes"] = {name: describe_size(size, args.mirror) for name, size in sizes.items()}
        self.outputs["jobs"] = {}
        for name, job in args.jobs.items():
            size = sizes[job.size]
            settings = GpuJobArgs(
                **job.model_dump(exclude={"size", "team"}),
                size=size,
                namespace=job.team or "default",
                mirror=args.mirror,
            )
            after = [*self.gates[size.pool.name], *([self._teams[job.team]] if job.team else [])]
            self.outputs["jobs"][name] = GpuJob(f"{self._prefix}-{name}", settings, self._inside(after)).summary
