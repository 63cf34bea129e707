"""The one place where clouds, vendors and add-ons meet, and so the place that sets their order."""

from typing import Any

import pulumi

from .addons.acceptance import AcceptanceTests, AcceptanceTestsArgs
from .addons.cert_manager import CertManager, CertManagerArgs
from .addons.discovery import NodeFeatureDiscovery, NodeFeatureDiscoveryArgs
from .addons.gate import ReadinessGate, ReadinessGateArgs
from .addons.infiniband import InfiniBand, InfiniBandArgs
from .addons.jobs import GpuJob, GpuJobArgs
from .addons.pods import describe_pool, describe_size
from .addons.prerequisite import Prerequisite
from .addons.skypilot import SkyPilotKit, SkyPilotKitArgs
from .addons.teams import Team, TeamArgs
from .catalog.charts import NVIDIA_OPERATOR
from .catalog.instances import CLOUDS
from .clouds.existing import ExistingCluster, ExistingClusterArgs
from .clouds.handle import Cluster
from .component import Component, TextInput, refuse
from .spec.pools import GpuPool
from .spec.rules import secrets, stack_problems
from .spec.stack import StackSpec
from .vendors.amd.device_plugin import AmdDevicePlugin, AmdDevicePluginArgs
from .vendors.amd.gpus import AmdGpus, AmdGpusArgs
from .vendors.amd.partition import AmdPartition, AmdPartitionArgs
from .vendors.intel import IntelGpuPlugin, IntelGpuPluginArgs
from .vendors.nvidia import NvidiaGpuOperator, NvidiaGpuOperatorArgs

Resources = list[pulumi.Resource]


class GpuClusterArgs(StackSpec):
    registry_password: TextInput | None = None
    kubeconfig: TextInput | None = None
    """Of an existing cluster, as text."""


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
        self._device_configs: dict[str, Resources] = {}
        self.cluster = self._cluster()
        self.kubeconfig, self.provider = self.cluster.kubeconfig, self.cluster.provider
        self.outputs = {
            "kubeconfig": self.kubeconfig,
            "pools": {pool.name: describe_pool(pool) for pool in self._pools},
        }

        if args.cluster.gpu_nodes_only:
            nodes = self._nodes([self.cluster])
            software = self._software([self.cluster, *nodes.values()])
            ready = {pool: [nodes[pool], *software, *self._device_configs.get(pool, ())] for pool in nodes}
        else:
            ready = {pool: [made] for pool, made in self._nodes(self._software([self.cluster])).items()}
        self.gates = {pool.name: self._gate(pool, ready[pool.name]) for pool in self._pools}
        self._jobs()
        self.register_outputs(self.outputs)

    def _inside(self, after: Resources) -> pulumi.ResourceOptions:
        """What goes with its cluster needs no uninstall, which would only be slow, or fail on a broken cluster."""
        return self.child(providers=[self.provider], depends_on=after, deleted_with=self.cluster.owner)

    def _cluster(self) -> Cluster:
        args, name = self._args, f"{self._prefix}-cluster"
        shared: dict[str, Any] = {key: getattr(args.cluster, key) for key in args.cluster.model_fields_set}
        shared["pools"] = self._pools
        if args.cluster.cloud == "existing":
            existing = ExistingClusterArgs(**shared, kubeconfig=args.kubeconfig, mirror=args.mirror)
            return ExistingCluster(name, existing, self.child())
        if args.cluster.cloud == "aks":
            from .clouds.aks import AksCluster, AksClusterArgs  # needs the azure extra

            return AksCluster(name, AksClusterArgs(**shared), self.child())
        from .clouds.crusoe import CrusoeCluster, CrusoeClusterArgs

        managed = (CLOUDS["crusoe"].managed_add_ons["amd"],) if args.amd.install == "managed" else ()
        return CrusoeCluster(name, CrusoeClusterArgs(**shared, managed_add_ons=managed), self.child())

    def _nodes(self, after: Resources) -> dict[str, pulumi.Resource]:
        return {
            pool.name: self.cluster.add_pool(
                f"{self._prefix}-{pool.name}",
                pool,
                self.child(depends_on=[*after, *self._device_configs.get(pool.name, ())]),
            )
            for pool in self._pools
        }

    def _software(self, after: Resources) -> Resources:
        """Everything that can be installed, and so can fail, without a GPU node."""
        shared = [*after, *self._shared(after)]
        vendors = [*self._amd(shared), *self._other_vendors(shared)]
        return [*(vendors or shared), *self._access(after)]  # only the last of each chain: every pool stores this list

    def _chart(self, pools: tuple[GpuPool, ...]) -> dict[str, Any]:
        cluster = self._args.cluster
        return {
            "pools": pools,
            # An existing cluster may be one tainted box.
            "controller_pools": self._pools if cluster.gpu_nodes_only or cluster.cloud == "existing" else (),
            "kubernetes_version": cluster.version,
            "mirror": self._args.mirror,
            "shared_kubeconfig": self.kubeconfig if cluster.borrowed else None,
        }

    def _shared(self, after: Resources) -> Resources:
        args, made = self._args, Resources()

        def expect(role: str, crd: str, key: str, fix: str) -> None:
            made.append(Prerequisite(f"{self._prefix}-{role}", self.kubeconfig, crd, key, fix, self._inside(after)))

        if args.needs_cert_manager and args.cert_manager.install:
            settings = CertManagerArgs(**args.cert_manager.model_dump(exclude={"install"}), **self._chart(()))
            made.append(CertManager(f"{self._prefix}-cert-manager", settings, self._inside(after)))
        elif args.needs_cert_manager:
            expect("cert-manager", "certificates.cert-manager.io", "certManager.install", "remove this key")
        if args.needs_discovery and args.discovery.install:
            found = NodeFeatureDiscoveryArgs(
                **args.discovery.model_dump(exclude={"install"}), **self._chart(self._pools)
            )
            made.append(NodeFeatureDiscovery(f"{self._prefix}-discovery", found, self._inside(after)))
        elif args.needs_discovery:
            expect("discovery", "nodefeaturerules.nfd.k8s-sigs.io", "discovery.install", "remove this key")
        if args.pools_of("amd") and args.amd.service_monitor:  # without the CRD, the operator drops the driver too
            fix = "install the Prometheus Operator, or remove this key"
            expect("service-monitor", "servicemonitors.monitoring.coreos.com", "amd.metrics.serviceMonitor", fix)
        return made

    def _amd(self, after: Resources) -> Resources:
        args, amd, name = self._args, self._args.amd, f"{self._prefix}-amd"
        if not (pools := args.pools_of("amd")) or amd.install == "managed":
            return []
        if amd.install == "device-plugin":
            plugin = AmdDevicePluginArgs(helm_values=amd.helm_values, **self._chart(pools))
            return [AmdDevicePlugin(name, plugin, self._inside(after))]
        login = None
        if amd.builds_driver and not amd.driver.registry:
            login = self.cluster.add_registry(f"{self._prefix}-registry", "amdgpu-driver", self.child())
        settings = AmdGpusArgs(
            amd=amd,
            driver_image=login.image if login else None,
            registry_username=login.username if login else None,
            registry_password=login.password if login else args.registry_password,
            **self._chart(pools),
        )
        gpus = AmdGpus(name, settings, self._inside(after))
        self._device_configs = {pool: [config] for pool, config in gpus.device_configs.items()}
        return [gpus.operator]

    def _other_vendors(self, after: Resources) -> Resources:
        args, made = self._args, Resources()
        if (pools := args.pools_of("nvidia")) and args.nvidia.install:
            nvidia = NvidiaGpuOperatorArgs(nvidia=args.nvidia, **self._chart(pools))
            made.append(NvidiaGpuOperator(f"{self._prefix}-nvidia", nvidia, self._inside(after)))
        if (pools := args.pools_of("intel")) and args.intel.install:
            intel = IntelGpuPluginArgs(intel=args.intel, **self._chart(pools))
            made.append(IntelGpuPlugin(f"{self._prefix}-intel", intel, self._inside(after)))
        if args.rdma_pools:
            fabric = InfiniBandArgs(**self._chart(args.rdma_pools))
            made.append(InfiniBand(f"{self._prefix}-infiniband", fabric, self._inside(after)))
        return made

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
