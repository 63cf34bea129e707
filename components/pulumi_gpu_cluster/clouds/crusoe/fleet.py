"""The pools that a stack has at Crusoe."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pulumi

from ...spec.cluster import ClusterSpec
from ...spec.pools import POOL_LABEL, SYSTEM_POOL
from ...state.stored import StoredResource
from ..fleet import Fleet, Nodes
from . import pools
from .api import SHORT_RETRY, CrusoeError, Project
from .definition import CrusoeCloud


def _file_name(pool: Mapping[str, Any]) -> str:
    return str(pool["labels"].get(POOL_LABEL, SYSTEM_POOL))


def _nodes(pool: Mapping[str, Any]) -> Nodes:
    return Nodes(pool["instance_type"], int(pool["min"]), int(pool["max"]))


class CrusoeFleet(Fleet):
    """The node pools in a stack's state, which it reads through Crusoe's API."""

    cloud = CrusoeCloud()

    def __init__(self, stored: list[StoredResource]) -> None:
        super().__init__(stored)
        self._stored = {_file_name(each.outputs): each.outputs for each in stored if each.type == self.cloud.pool_type}
        self.pools = {name: _nodes(pool) for name, pool in self._stored.items()}

    def ask_cloud(self, parent: pulumi.Resource | None) -> None:
        any_pool = next(iter(self._stored.values()), None)
        if not any_pool:
            return
        with suppress(CrusoeError):
            listed = Project.of(any_pool["account"], **SHORT_RETRY).pools(any_pool["cluster_id"])
            live = {pool["name"]: pool for pool in listed}
            self.pools = {}
            for name, stored in self._stored.items():
                pool = live.get(stored["name"])
                if pool:
                    count = len(pool["instance_ids"] or ())  # a lower count deletes no VM
                    self.pools[name] = Nodes(pool["type"], count, max(count, pools.bounds(pool)[1]))

    def ordered(self, inputs: Mapping[str, Any]) -> tuple[str, Nodes]:
        return _file_name(inputs), _nodes(inputs)

    def cluster_deleted_by(self, cluster: ClusterSpec) -> str | None:
        """The claim's provider refuses the edits that stay within Crusoe, as only it can tell them."""
        deleted = self.cluster and not self.cluster.outputs.get("keep") and cluster.cloud != self.cloud.name
        return "cluster.cloud" if deleted else None
