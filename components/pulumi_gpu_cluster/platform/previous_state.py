"""Finds the resources and outputs of one GpuCluster in the state that the last run left."""

from collections.abc import Iterator
from typing import Any

import pulumi

from ..clouds.cloud_pools import CloudPools
from ..clouds.definition import Cloud
from ..lazy import components_of
from ..spec.cloud_name import clouds_by_name
from ..state.stored import StoredResource, stored_resources
from ..state.urns import possible_urns

COMPONENT_TYPE = "gpu-cluster:index:GpuCluster"


def cloud_pools_of(cloud: Cloud, stored: list[StoredResource]) -> CloudPools | None:
    """Returns the cloud's view of the stack's pools, or None on a cloud that bills the stack for nothing."""
    return components_of(cloud).create_cloud_pools(stored) if cloud.creates_nodes else None


class PreviousState:
    """The resources and outputs that the state holds for one GpuCluster, under its URN or an alias.

    Create it before the component, with the component's name and options.
    """

    def __init__(self, name: str, opts: pulumi.ResourceOptions | None = None) -> None:
        state = stored_resources()
        urns = possible_urns(COMPONENT_TYPE, name, opts)
        self.name, self.urn = name, urns[0]
        # The engine keeps no alias, and a rename that failed half way leaves children under the old name.
        clusters = {urn: StoredResource(urn, COMPONENT_TYPE, {}) for urn in urns}
        clusters |= {each.urn: each for each in state if each.type == COMPONENT_TYPE}
        self.outputs: dict[str, Any] = next((clusters[urn].outputs for urn in urns if clusters[urn].outputs), {})
        ours = [(each, owner) for each, owner in _owners(state, [*clusters.values()]) if owner.urn in urns]
        self.resources = [each for each, _ in ours]
        self._roles = {each.urn: each.name.removeprefix(f"{owner.name}-") for each, owner in ours}
        self._by_role = {(each.type, self.role(each)): each for each in self.resources}
        children = [each for each in self.resources if each.parent_types[-1] == COMPONENT_TYPE]
        self.children = {_child_key(each.type, self.role(each)) for each in children}
        """The type and role of each direct child, stored or declared. The component's outputs must record them."""
        clouds = [each.type.split(":")[1] for each in children if self.role(each) == "cluster"]
        cloud = next((clouds_by_name()[each] for each in clouds if each in clouds_by_name()), None)
        self.cloud_pools = cloud_pools_of(cloud, self.resources) if cloud else None

    @property
    def pools(self) -> list[str]:
        """The names of the pools that earlier stack files declared, oldest first. Any other pool is the user's own."""
        unordered = {*self.outputs.get("pools", ()), *self.outputs.get("leavingPools", ())}  # as 0.2.0 stored them
        return list(self.outputs.get("poolOrder", sorted(unordered)))

    @property
    def kubeconfig(self) -> str | None:
        providers = [each for each in self.resources if each.type == "pulumi:providers:kubernetes"]
        return providers[0].outputs.get("kubeconfig") if providers else None

    def role(self, stored: StoredResource) -> str:
        """Returns a resource's name without the component's name, old or new: `data-claim` for `gpu-data-claim`."""
        return self._roles[stored.urn]

    def find(self, resource_type: str, role: str) -> StoredResource | None:
        """Returns the stored resource with this type and `role`, if there is one."""
        return self._by_role.get((resource_type, role))

    def track(self, args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
        """A transformation for the component that notes its children, and aliases any stored under an old name.

        The engine passes the component's alias on only in the run that renames the component itself.
        """
        role = args.name.removeprefix(f"{self.name}-")
        if args.opts.parent and args.opts.parent.pulumi_resource_type == COMPONENT_TYPE:
            self.children.add(_child_key(args.type_, role))
        stored = self.find(args.type_, role)
        if not stored or stored.name == args.name:
            return None
        alias = pulumi.ResourceOptions(aliases=[pulumi.Alias(name=stored.name)])
        return pulumi.ResourceTransformationResult(args.props, args.opts.merge(alias))


def _child_key(resource_type: str, role: str) -> str:
    return f"{resource_type}::{role}"


def _owners(
    state: list[StoredResource], clusters: list[StoredResource]
) -> Iterator[tuple[StoredResource, StoredResource]]:
    """Pairs each resource with the GpuCluster above it.

    It goes by names, because the engine reports no parent and a URN holds only the parent's type.
    """
    stored = {(each.qualified_type, each.name) for each in state}
    for each in state:
        above, found, below = each.qualified_type.rpartition(f"{COMPONENT_TYPE}$")
        if not found:
            continue
        child_type = below.partition("$")[0]
        prefixes = (each.name.rsplit("-", cut)[0] for cut in range(each.name.count("-") + 1))
        child = next((name for name in prefixes if (above + found + child_type, name) in stored), each.name)
        # `gpu-train-data` may be the `train-data` of `gpu`, or the `data` of `gpu-train`.
        ranked = [
            (_child_key(child_type, child[len(one.name) + 1 :]) in one.outputs.get("children", ()), len(one.name), one)
            for one in clusters
            if one.qualified_type == above + COMPONENT_TYPE and child.startswith(f"{one.name}-")
        ]
        if ranked:
            yield each, max(ranked, key=lambda rank: rank[:2])[2]
