"""The machines that a stack has in a cloud. It is read from the state, so it includes what has left the file."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import pulumi

from ..spec.cluster import ClusterSpec
from ..state.stored import StoredResource
from .definition import Cloud


@dataclass(frozen=True)
class Nodes:
    """The size of one pool."""

    instance_type: str
    count: int
    """The number of nodes now."""
    most: int
    """The maximum number of nodes: above `count` if an autoscaler may add more."""


class Fleet(ABC):
    """The node pools that a stack has in one cloud, for pricing them. It changes nothing in the cloud."""

    cloud: ClassVar[Cloud]
    """The cloud's definition."""
    pools: dict[str, Nodes]
    """Each pool's size, by its name in the stack file. It includes the CPU pool."""
    location: str | None = None
    """The cluster's location, if prices depend on it."""

    def __init__(self, stored: list[StoredResource]) -> None:
        self.cluster = next((each for each in stored if each.type == self.cloud.cluster_type), None)
        """The cluster's resource in the state; None if the stack has not created one."""

    @abstractmethod
    def ask_cloud(self, parent: pulumi.Resource | None) -> None:
        """Brings `pools` up to date, since autoscalers and failed runs move them. With no answer they stay."""

    @abstractmethod
    def ordered(self, inputs: Mapping[str, Any]) -> tuple[str, Nodes]:
        """The name and size that a pool resource's inputs ask for."""

    @abstractmethod
    def cluster_deleted_by(self, cluster: ClusterSpec) -> str | None:
        """The key of these settings, if any, that makes `pulumi up` delete the stack's cluster."""

    def destroy_advice(self, cluster: ClusterSpec) -> list[str]:
        """What to do where the cloud refuses to delete a pool."""
        return []
