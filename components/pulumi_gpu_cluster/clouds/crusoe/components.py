"""A Crusoe cluster and its node pools as Pulumi components."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import pulumi
from pulumi import dynamic

from ...catalog.charts import DEFAULT_KUBERNETES
from ...component import Component, refuse, stop
from ...spec.base import Model
from ...spec.pools import SYSTEM_POOL, GpuPool
from ...spec.rules import crusoe as rules
from ...spec.taints import Taint
from ..handle import Cluster, ClusterArgs
from . import cluster_providers, pool_providers
from .preflight import Demand


class _ClusterClaim(dynamic.Resource, module="crusoe", name="ClusterClaim"):
    account: pulumi.Output[dict[str, str]]
    claim: pulumi.Output[dict[str, Any]]
    partition_prefix: pulumi.Output[str]


class _Cluster(dynamic.Resource, module="crusoe", name="Cluster"):
    pass


class _Credentials(dynamic.Resource, module="crusoe", name="Credentials"):
    kubeconfig: pulumi.Output[str]


class _PoolClaim(dynamic.Resource, module="crusoe", name="NodePoolClaim"):
    pass


class _NodePool(dynamic.Resource, module="crusoe", name="NodePool"):
    operation: pulumi.Output[str]


class _Nodes(dynamic.Resource, module="crusoe", name="Nodes"):
    pass


@dataclass(frozen=True)
class _Shape:
    """What the CPU pool and a GPU pool have in common."""

    key: str
    name: str
    instance_type: str
    min: int
    max: int
    labels: Mapping[str, str] = field(default_factory=dict)
    vital_labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    local_disk: bool = False
    partition_id: str = ""

    @classmethod
    def of(cls, pool: GpuPool, cluster: ClusterArgs) -> "_Shape":
        return cls(
            pool.key,
            pool.name,
            pool.machine_type,
            pool.nodes.min,
            pool.nodes.max,
            pool.node_labels,
            pool.derived_labels,
            pool.node_taints,
            cluster.crusoe.containerd_on_local_disk,
            pool.ib_partition_id or "",
        )

    @property
    def demand(self) -> Demand:
        uses = {"node_taints": bool(self.taints), "ephemeral_storage_for_containerd": self.local_disk}
        features = [feature for feature, used in uses.items() if used]
        return Demand(
            key=self.key, name=self.name, type=self.instance_type, min=self.min, max=self.max, features=features
        )


class CrusoeClusterArgs(ClusterArgs):
    cloud: Literal["crusoe"] = "crusoe"


class CrusoeCluster(Cluster):
    """A Managed Kubernetes cluster with its CPU pool."""

    cluster_id: pulumi.Output[str]

    def __init__(self, name: str, args: CrusoeClusterArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        refuse(rules.problems(args, args.pools))
        super().__init__("gpu-cluster:crusoe:CrusoeCluster", name, None, opts)
        self.args, own = args, args.crusoe
        self._orders: list[asyncio.Future[Any]] = []
        size = args.system_pool.nodes
        system = _Shape("cluster.systemPool", SYSTEM_POOL, args.system_instance_type.lower(), size, size)
        shapes = [*([system] if size else []), *(_Shape.of(pool, args) for pool in args.pools)]

        place = {"location": args.location, "subnet_id": own.subnet_id or ""}
        self._claim = claim = _ClusterClaim(
            cluster_providers.ClaimProvider(),
            f"{name}-claim",
            {
                **place,
                "project": own.project or "",
                "exact_name": args.name or "",
                "stem": _stem(pulumi.get_stack()),
                "adopt": own.adopt or "",
                "preflight": args.preflight,
                "version": args.version,
                "demands": [shape.demand for shape in shapes],
                **dict.fromkeys(("account", "claim", "partition_prefix")),
            },
            self.child(protect=args.protect or None),
        )
        self.owner = cluster = _Cluster(
            cluster_providers.ClusterProvider(),
            f"{name}-cluster",
            {
                **place,
                "claim_id": claim.id,
                "claim": claim.claim,
                "account": claim.account,
                "version": args.kubernetes_version or "",
                "default_version": DEFAULT_KUBERNETES,
                "add_ons": sorted({*own.add_ons, *args.managed_add_ons}),
                **{f"{part}_extra_args": flags for part, flags in own.extra_args},
            },
            self.child(protect=args.protect or None),
        )
        self.cluster_id = cluster.id
        self._credentials = _Credentials(
            cluster_providers.CredentialsProvider(),
            f"{name}-credentials",
            {"account": claim.account, "cluster_id": cluster.id, "renewal": own.renew_credentials, "kubeconfig": None},
            self.child(additional_secret_outputs=["kubeconfig"], protect=False),
        )
        kubeconfig = self._credentials.kubeconfig
        if size:  # A URN is always known, yet resolves only once its resource is done: charts wait for their nodes.
            _, nodes = self._provide(self, f"{name}-system", system)
            kubeconfig = pulumi.Output.all(kubeconfig, nodes.urn).apply(lambda both: both[0])
        self.connect(name, kubeconfig, cluster.id)
        self.register_outputs({"clusterId": self.cluster_id, "kubeconfig": self.kubeconfig})

    def add_pool(self, name: str, pool: GpuPool, opts: pulumi.ResourceOptions | None = None) -> "CrusoeNodePool":
        return CrusoeNodePool(name, CrusoeNodePoolArgs(cluster=self, pool=pool), opts)

    def _provide(self, parent: Component, name: str, shape: _Shape) -> tuple[_PoolClaim, _Nodes]:
        own, protect = self.args.crusoe, self.args.protect or None
        fixed = {
            "account": self._claim.account,
            "cluster_id": self.cluster_id,
            "instance_type": shape.instance_type,
            "subnet_id": own.subnet_id or "",
            "public_ips": own.public_ips or "",
            "partition_id": shape.partition_id,
        }
        claim = _PoolClaim(
            pool_providers.ClaimProvider(),
            f"{name}-claim",
            {**fixed, "stem": shape.name},
            parent.child(protect=protect, depends_on=[self._credentials]),
        )
        pool = {
            **fixed,
            "name": claim.id,
            "partition_prefix": self._claim.partition_prefix if "-ib." in shape.instance_type else "",
            "min": shape.min,
            "max": shape.max,
            "labels": dict(shape.labels),
            "taints": [taint._asdict() for taint in sorted(shape.taints)],
            "local_disk": shape.local_disk,
            "ssh_public_key": own.ssh_public_key or "",
        }
        order = _NodePool(
            pool_providers.NodePoolProvider(),
            f"{name}-pool",
            {**pool, "operation": None},
            parent.child(protect=protect),
        )
        # Four waits fill the provider, so none starts while a pool that is free to go has yet to place its order.
        parent.urn.apply(lambda _: self._orders.append(asyncio.ensure_future(_placed(order))))
        operation: pulumi.Output[str] = order.operation.apply(self._after_orders)
        nodes = _Nodes(
            pool_providers.NodesProvider(),
            f"{name}-nodes",
            {**pool, "vital_labels": dict(shape.vital_labels), "operation": operation},
            parent.child(protect=False),
        )
        return claim, nodes

    async def _after_orders(self, operation: str) -> str:
        await asyncio.wait(self._orders, timeout=60)
        return operation


async def _placed(order: _NodePool) -> None:
    await asyncio.gather(order.urn.future(), return_exceptions=True)  # the engine reports a failure itself


def _stem(stack: str) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", stack.lower())[:30].strip("-")
    return stem if stem[:1].isalpha() else f"gpu-{stem}".rstrip("-")


class CrusoeNodePoolArgs(Model):
    cluster: CrusoeCluster
    pool: GpuPool
    """Made with `cloud="crusoe"`. List it in the cluster's `pools` too, for the preflight to count it."""


class CrusoeNodePool(Component):
    """A pool of GPU nodes. What depends on it waits until Crusoe is done."""

    cloud_name: pulumi.Output[str]
    """The pool's name at Crusoe. It changes when the pool is replaced."""

    def __init__(self, name: str, args: CrusoeNodePoolArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        cluster, pool = args.cluster, args.pool
        if pool.cloud != "crusoe":
            stop(pool.key, f"this pool is for {pool.cloud}", 'make it with cloud="crusoe"')
        refuse(rules.pool_problems(cluster.args, pool))
        super().__init__("gpu-cluster:crusoe:CrusoeNodePool", name, None, opts)
        claim, _ = cluster._provide(self, name, _Shape.of(pool, cluster.args))
        self.cloud_name = claim.id
        self.register_outputs({"cloudName": self.cloud_name})
