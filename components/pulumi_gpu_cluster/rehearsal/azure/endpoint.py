"""The part of Azure Resource Manager's HTTP API that preflight reads."""

import json
from typing import Self
from urllib.parse import parse_qsl, urlencode, urlsplit

from ..loopback import Call, LoopbackServer
from . import compute
from .kinds import CLUSTER, POOL, SUBSCRIPTION
from .plugin import Properties
from .subscription import Subscription

PAGE_SIZE = 10


class Endpoint:
    def __init__(self, azure: Subscription) -> None:
        self._azure = azure
        self.faults: dict[str, list[int]] = {}
        """By the last word of a path, the statuses to answer with first."""

    def __enter__(self) -> Self:
        self._server = LoopbackServer(self._respond)
        self.url = self._server.url
        return self

    def __exit__(self, *_: object) -> None:
        self._server.close()

    def _respond(self, call: Call) -> tuple[int, bytes]:
        status, document = self._answer(call.target, call.headers["Authorization"])
        return status, json.dumps(document).encode()

    def _answer(self, target: str, authorization: str | None) -> tuple[int, Properties]:
        url = urlsplit(target)
        query = dict(parse_qsl(url.query))
        if statuses := self.faults.get(url.path.rpartition("/")[2]):
            return statuses.pop(0), {}
        if url.path == "/metadata/endpoints":
            return 200, {"resourceManager": f"{self.url}/"}
        if authorization != f"Bearer {self._azure.token}":
            return 401, {}
        match url.path.removeprefix(f"/subscriptions/{SUBSCRIPTION}/providers/").split("/"), query.get("api-version"):
            case ["Microsoft.ContainerService", "locations", _, "kubernetesVersions"], "2024-09-01":
                return 200, {"values": self._versions()}
            case ["Microsoft.ContainerService", "managedClusters"], "2025-09-01":
                items = self._clusters()
            case ["Microsoft.Compute", "locations", _, "usages"], "2024-07-01":
                items = self._usages()
            case ["Microsoft.Compute", "skus"], "2021-07-01":
                items = self._skus()
            case _:
                return 404, {}
        start = int(query.get("$skiptoken", 0))
        page: Properties = {"value": items[start : start + PAGE_SIZE]}
        if start + PAGE_SIZE < len(items):
            page["nextLink"] = f"{self.url}{url.path}?{urlencode(query | {'$skiptoken': start + PAGE_SIZE})}"
        return 200, page

    def _clusters(self) -> list[Properties]:
        clusters = self._azure.all(CLUSTER)
        for cluster in clusters:
            cluster["agentPoolProfiles"] = [
                pool | {"count": int(pool["count"])} for pool in cluster["agentPoolProfiles"]
            ]
        return [
            {key: cluster.pop(key, None) for key in ("id", "name", "location", "tags")} | {"properties": cluster}
            for cluster in clusters
        ]

    def _versions(self) -> list[Properties]:
        patches: dict[str, Properties] = {}
        for version in self._azure.versions:
            minor = ".".join(version.split(".")[:2])
            patches.setdefault(minor, {}).update({version: {}} if version != minor else {})
        plans = {"supportPlan": ["KubernetesOfficial"]}
        return [{"version": minor, "patchVersions": each, "capabilities": plans} for minor, each in patches.items()]

    def _usages(self) -> list[Properties]:
        azure = self._azure
        used = compute.usage(azure.all(POOL), azure.sizes)
        quotas = {str(size.quota_family) for size in azure.sizes.values()} | {compute.SPOT_QUOTA, compute.TOTAL_QUOTA}
        return [{"name": {"value": q}, "currentValue": used[q], "limit": azure.quota[q]} for q in sorted(quotas)]

    def _skus(self) -> list[Properties]:
        return [
            {
                "resourceType": "virtualMachines",
                "name": size.name,
                "family": size.quota_family,
                "capabilities": [{"name": "vCPUs", "value": str(size.vcpus)}],
                "locationInfo": [{"zones": ["1", "2", "3"]}],
                "restrictions": self._azure.restrictions.get(size.name, []),
            }
            for size in self._azure.sizes.values()
        ]
