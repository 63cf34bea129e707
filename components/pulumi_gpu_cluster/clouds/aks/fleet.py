"""The pools that a stack has on AKS."""

import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pulumi

from ...providers.base import Properties
from ...spec.cluster import ClusterSpec
from ...spec.inputs import plain
from ...spec.pools import SYSTEM_POOL
from ...state.stored import StoredResource
from ..fleet import Fleet, Nodes
from .arm import Arm, AzureError
from .definition import AksCloud
from .edits import most_nodes
from .managed_cluster import digest, fixed_settings


def _nodes(pool: Mapping[str, Any]) -> Nodes:
    return Nodes(pool.get("vmSize", ""), int(pool.get("count", 0)), most_nodes(dict(pool)))


def _advice(group: str, cluster: str, pool: str) -> list[str]:
    place = f"--resource-group {shlex.quote(group)}"
    return [
        f"If the cluster is stopped, start it first: az aks start {place} --name {cluster}",
        "If a PodDisruptionBudget holds the nodes, delete them regardless: "
        f"az aks nodepool delete {place} --cluster-name {cluster} --name {pool} --ignore-pdb",
    ]


class AksFleet(Fleet):
    """The agent pools in a stack's state, which it reads through Azure Resource Manager."""

    cloud = AksCloud()

    def __init__(self, stored: list[StoredResource]) -> None:
        super().__init__(stored)
        self._stored = stored
        self._names = self._outputs("gpu-cluster:aks:AksCluster")
        self._live: Properties = self.cluster.outputs if self.cluster else {}
        self.location = self._live.get("location")
        # By the resource's name, as Ctrl-C leaves it no outputs.
        self.pools = {
            each.name.split("-")[-2]: _nodes(each.outputs) for each in stored if each.type == self.cloud.pool_type
        }
        listed = self._live.get("agentPoolProfiles", ())
        self.pools |= {pool["name"]: _nodes(pool) for pool in listed if pool["name"] == SYSTEM_POOL}

    def ask_cloud(self, parent: pulumi.Resource | None) -> None:
        if not self._names:
            return
        with suppress(AzureError):
            arm = Arm(parent)
            self._live = arm.find(self._cluster_id(arm)) or {}
            self.location = self._live.get("location", self.location)
            ours = set(self.pools)
            if self.cluster:
                ours.add(SYSTEM_POOL)
            listed = self._live.get("agentPoolProfiles", ())
            self.pools = {pool["name"]: _nodes(pool) for pool in listed if pool["name"] in ours}
            if not self._live:
                self.cluster = None

    def ordered(self, inputs: Mapping[str, Any]) -> tuple[str, Nodes]:
        return inputs["agentPoolName"], _nodes(inputs)

    def cluster_deleted_by(self, cluster: ClusterSpec) -> str | None:
        if not (self.cluster and self._names):
            return None
        if cluster.cloud != self.cloud.name:
            return "cluster.cloud"
        if cluster.borrowed:
            return "cluster.aks.existing"
        name = cluster.name or self._outputs("random:index/randomId:RandomId").get("hex")
        if name != self._names["clusterName"]:
            return "cluster.name"
        group = cluster.aks.resource_group
        created_group = any(
            each.type.endswith(":ResourceGroup") and each.name.endswith("-group") for each in self._stored
        )
        if bool(group) == created_group or (isinstance(group, str) and group != self._names["resourceGroup"]):
            return "cluster.aks.resourceGroup"
        if self.location not in (None, cluster.location):
            return "cluster.location"
        settings = fixed_settings(cluster)
        known = "dnsPrefix" in self._live and not any(isinstance(each, pulumi.Output) for each in settings)
        if known and not self._live["dnsPrefix"].endswith(digest(settings)):
            return "cluster.aks"
        return None

    def destroy_advice(self, cluster: ClusterSpec) -> list[str]:
        if not cluster.borrowed:
            return []
        return _advice(plain(cluster.aks.resource_group) or "GROUP", plain(cluster.aks.existing) or "CLUSTER", "POOL")

    def _outputs(self, resource_type: str) -> Properties:
        return next((each.outputs for each in self._stored if each.type == resource_type), {})

    def _cluster_id(self, arm: Arm) -> str:
        group = f"{arm.subscription}/resourceGroups/{self._names['resourceGroup']}"
        return f"{group}/providers/Microsoft.ContainerService/managedClusters/{self._names['clusterName']}"
