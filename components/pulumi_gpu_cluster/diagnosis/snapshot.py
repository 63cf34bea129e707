"""A cluster at one moment. Each part is read when a diagnosis first asks for it, and only once."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from ..kube import NODES, Kube, KubeError, label_selector
from .objects import DaemonSet, DeviceConfig, Node, Pod

_METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
_LOG_LINES = 15

T = TypeVar("T")


class Denied(Exception):
    """The cluster refused a read. Raised, so that what is hidden is never taken to be absent."""


class Snapshot:
    def __init__(self, kube: Kube, few_nodes: bool = False) -> None:
        """With `few_nodes`, pods are read node by node rather than all at once."""
        self._kube, self._few_nodes = kube, few_nodes
        self._known: dict[object, Any] = {}
        self.denied: set[str] = set()

    def _once(self, permission: str, read: Callable[[], T], *key: object) -> T:
        if permission not in self.denied and (permission, key) not in self._known:
            try:
                self._known[permission, key] = read()
            except KubeError as error:
                if error.status != 403:
                    raise
                self.denied.add(permission)
        if permission in self.denied:
            raise Denied(f"lacks permission to {permission}")
        return cast(T, self._known[permission, key])

    @property
    def nodes(self) -> list[Node]:
        return self._once("list nodes", lambda: [*map(Node.read, self._kube.list(NODES, limit=100))])

    @property
    def device_configs(self) -> list[DeviceConfig]:
        def read() -> list[DeviceConfig]:
            items = self._kube.list("/apis/amd.com/v1alpha1/deviceconfigs")
            return [DeviceConfig.read(item) for item in items if "deletionTimestamp" not in item["metadata"]]

        return self._once("list deviceconfigs.amd.com", read)

    def daemon_sets(self, pattern: str = "") -> list[DaemonSet]:
        """Those with the pattern in "namespace/name", or in the values of their pod labels, which follow it."""
        path, permission = "/apis/apps/v1/daemonsets", "list daemonsets"
        every = self._once(permission, lambda: [*map(DaemonSet.read, self._kube.list(path))])

        def matching() -> list[DaemonSet]:
            return [each for each in every if re.search(pattern, " ".join([str(each), *each.pod_labels.values()]))]

        return self._once(permission, matching, pattern)

    def pods(self, namespace: str, labels: dict[str, str], node: Node | None = None) -> list[Pod]:
        """Of one node; or, with none given, of all."""
        selectors = {"labelSelector": label_selector(labels)}
        if node and self._few_nodes:
            selectors["fieldSelector"] = f"spec.nodeName={node.name}"

        def by_node() -> dict[str, list[Pod]]:
            found: dict[str, list[Pod]] = {}
            for pod in map(Pod.read, self._kube.list(f"/api/v1/namespaces/{namespace}/pods", None, **selectors)):
                found.setdefault(pod.node, []).append(pod)
            return found

        found = self._once(f"list pods in {namespace}", by_node, *selectors.values())
        return found.get(node.name, []) if node else [pod for pods in found.values() for pod in pods]

    def has_secret(self, namespace: str, name: str) -> bool:
        path = f"/api/v1/namespaces/{namespace}/secrets/{name}"
        return self._once(f"get secrets in {namespace}", lambda: bool(self._kube.get(path, _METADATA_ONLY)), name)

    def serves(self, api: str, plural: str) -> bool:
        group = self._once(f"discover {api}", lambda: self._kube.get(f"/apis/{api}") or {})
        return any(each["name"] == plural for each in group.get("resources", ()))

    @property
    def service_accounts(self) -> set[str]:
        def names() -> set[str]:
            return {item["metadata"]["name"] for item in self._kube.list("/api/v1/serviceaccounts")}

        return self._once("list serviceaccounts", names)

    def log(self, pod: Pod) -> str:
        """Its end, safe to print; empty where it cannot be had."""
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/log"
        with suppress(Denied, KubeError):
            text = self._once(
                f"get pods/log in {pod.namespace}",
                lambda: self._kube.text(path, container=pod.container, tailLines=_LOG_LINES, limitBytes=1 << 16),
                pod,
            )
            text = re.sub(r"(?<=://)[^/\s]+@", "***@", text)
            return "\n".join(printable(line)[:300] for line in text.strip().splitlines()[-_LOG_LINES:])
        return ""


def printable(text: str) -> str:
    """Without the escape codes by which a cluster's text could drive a terminal."""
    return re.sub(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0a-\x1f\x7f-\x9f]", "", text)
