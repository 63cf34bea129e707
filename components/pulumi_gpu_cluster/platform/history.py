"""What the state holds of one GpuCluster."""

from typing import Any

from ..clouds.definition import Cloud
from ..clouds.fleet import Fleet
from ..lazy import components_of
from ..spec.cloud_name import clouds_by_name
from ..state.stored import StoredResource, stored_resources

COMPONENT_TYPE = "gpu-cluster:index:GpuCluster"


def fleet_of(cloud: Cloud, stored: list[StoredResource]) -> Fleet | None:
    """None on a cloud that bills the stack for nothing."""
    return components_of(cloud).create_fleet(stored) if cloud.creates_nodes else None


class History:
    """The resources and outputs that the Pulumi state holds for one GpuCluster. Create it before the component."""

    def __init__(self, name: str) -> None:
        state = stored_resources()
        names = [each.name for each in state if each.type == COMPONENT_TYPE]
        other_prefixes = tuple(f"{other}-" for other in names if other.startswith(f"{name}-"))
        self.name = name
        self.resources = [
            each
            for each in state
            if COMPONENT_TYPE in each.parent_types
            and each.name.startswith(f"{name}-")
            and not each.name.startswith(other_prefixes)
        ]
        self.outputs: dict[str, Any] = next(
            (each.outputs for each in state if (each.type, each.name) == (COMPONENT_TYPE, name)), {}
        )
        clouds = [each.type.split(":")[1] for each in self.resources if each.name == f"{name}-cluster"]
        self.fleet = fleet_of(clouds_by_name()[clouds[0]], self.resources) if clouds else None

    @property
    def pools(self) -> set[str]:
        """The names of the pools that earlier files declared. Any other is the user's own, whoever its parent is."""
        return {*self.outputs.get("pools", ()), *self.outputs.get("leavingPools", ())}

    @property
    def kubeconfig(self) -> str | None:
        providers = [each for each in self.resources if each.type == "pulumi:providers:kubernetes"]
        return providers[0].outputs.get("kubeconfig") if providers else None

    def find(self, resource_type: str, role: str) -> StoredResource | None:
        wanted = (resource_type, f"{self.name}-{role}")
        return next((each for each in self.resources if (each.type, each.name) == wanted), None)
