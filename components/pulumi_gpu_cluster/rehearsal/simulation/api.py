"""A live copy of the objects that the simulation reacts to, and the writes it makes."""

import json
import logging
import threading
from datetime import UTC, datetime
from typing import Any

import httpx

from ...kube import Object, name_of, namespace_of, namespaced_name

PATHS = {
    "namespaces": "/api/v1",
    "nodes": "/api/v1",
    "pods": "/api/v1",
    "secrets": "/api/v1",
    "configmaps": "/api/v1",
    "services": "/api/v1",
    "persistentvolumes": "/api/v1",
    "persistentvolumeclaims": "/api/v1",
    "storageclasses": "/apis/storage.k8s.io/v1",
    "daemonsets": "/apis/apps/v1",
    "mutatingwebhookconfigurations": "/apis/admissionregistration.k8s.io/v1",
    "validatingwebhookconfigurations": "/apis/admissionregistration.k8s.io/v1",
    "customresourcedefinitions": "/apis/apiextensions.k8s.io/v1",
    "nodefeaturerules": "/apis/nfd.k8s-sigs.io/v1alpha1",
    "deviceconfigs": "/apis/amd.com/v1alpha1",
    "clusterpolicies": "/apis/nvidia.com/v1",
    "gpudeviceplugins": "/apis/deviceplugin.intel.com/v1",
    "nicclusterpolicies": "/apis/mellanox.com/v1alpha1",
}
CUSTOM_KINDS = ("nodefeaturerules", "deviceconfigs", "clusterpolicies", "gpudeviceplugins", "nicclusterpolicies")
METADATA_ONLY = ("secrets", "configmaps", "customresourcedefinitions")  # Helm releases and CRDs run to megabytes.


class CachedApi:
    """A Kubernetes client that reads from a cache kept current by watches, like an informer."""

    def __init__(self, client: httpx.Client) -> None:
        self._client = client
        self._objects: dict[str, dict[tuple[str, str], Object]] = {kind: {} for kind in PATHS}
        self._lock = threading.Lock()
        self.changed = threading.Event()
        self.stopped = threading.Event()
        self.requeue = False
        """Whether to run another pass soon even if nothing changes."""
        for kind in PATHS:
            threading.Thread(target=self._watch_until_stopped, args=[kind], daemon=True).start()

    def stop(self) -> None:
        self.stopped.set()
        self.changed.set()

    def all(self, kind: str) -> list[Object]:
        with self._lock:
            return list(self._objects[kind].values())

    def find(self, kind: str, name: str, namespace: str = "") -> Object | None:
        return self._objects[kind].get((namespace, name))

    def read(self, kind: str, name: str, namespace: str) -> Object | None:
        """The whole object, from the API server. The cache may lag, and has only the metadata of some kinds."""
        return self.send("GET", f"{_collection(kind, namespace)}/{name}")

    def create(self, kind: str, item: Object) -> None:
        self.send("POST", _collection(kind, namespace_of(item)), json=item)

    def warn(self, kind: str, item: Object, reason: str, **fields: Any) -> None:
        """Create a Warning event about an object of this kind, such as Pod."""
        about = {"kind": kind, "namespace": namespace_of(item), "name": name_of(item)}
        event = {"involvedObject": about, "type": "Warning", "reason": reason, "lastTimestamp": now()}
        self.send("POST", f"/api/v1/namespaces/{namespace_of(item)}/events", json=event | fields)

    def patch(self, kind: str, item: Object, change: Object, subresource: str = "") -> None:
        """A merge patch, refused if the object has been replaced by another of its name."""
        change = change | {"metadata": change.get("metadata", {}) | {"uid": item["metadata"].get("uid")}}
        headers = {"Content-Type": "application/merge-patch+json"}
        result = self.send("PATCH", _url(kind, item) + subresource, json=change, headers=headers)
        if result:
            with self._lock:
                if namespaced_name(item) in self._objects[kind]:
                    self._store(kind, result)

    def apply(self, kind: str, item: Object) -> bool:
        headers = {"Content-Type": "application/apply-patch+yaml"}
        params = {"fieldManager": "rehearsal", "force": "true"}
        return bool(self.send("PATCH", _url(kind, item), json=item, headers=headers, params=params))

    def evict(self, pod: Object) -> None:
        """Evict a pod. The API server refuses while a PodDisruptionBudget forbids it."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
        self.send("POST", f"{_url('pods', pod)}/eviction", json=eviction)

    def delete(self, kind: str, item: Object) -> None:
        uid = item["metadata"].get("uid")
        self.send("DELETE", _url(kind, item), json={"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})

    def send(self, method: str, url: str, **options: Any) -> Object | None:
        """Send a request and return the response's body. If it is rejected, return None and ask for another pass."""
        response = self._client.request(method, url, **options)
        if response.is_success:
            result: Object = response.json()
            return result
        logging.getLogger(__name__).debug("%s %s: %s", method, url, response.text)
        self.requeue = True
        return None

    def _store(self, kind: str, item: Object) -> None:
        # The reply to a write can overtake the watch, and a stale event must not undo it.
        known = self._objects[kind].get(namespaced_name(item))
        if not known or int(known["metadata"]["resourceVersion"]) <= int(item["metadata"]["resourceVersion"]):
            self._objects[kind][namespaced_name(item)] = item

    def _watch_until_stopped(self, kind: str) -> None:
        definition = f"{kind}.{PATHS[kind].split('/')[2]}"
        while not self.stopped.is_set():
            if kind not in CUSTOM_KINDS or self.find("customresourcedefinitions", definition):
                try:
                    self._list_and_watch(kind)
                except (httpx.HTTPError, json.JSONDecodeError):
                    pass  # The watch was cut off, so list again.
                except (RuntimeError, ValueError):
                    if not self.stopped.is_set():  # After a stop, it is only the closed client.
                        raise
            elif self._objects[kind]:
                self._objects[kind] = {}
                self.changed.set()
            self.stopped.wait(0.1)

    def _list_and_watch(self, kind: str) -> None:
        def accept(shape: str) -> dict[str, str]:
            if kind not in METADATA_ONLY:
                return {}
            return {"Accept": f"application/json;as={shape};g=meta.k8s.io;v=v1"}

        url = f"{PATHS[kind]}/{kind}"
        listing = self._client.get(url, headers=accept("PartialObjectMetadataList")).raise_for_status().json()
        with self._lock:
            self._objects[kind] = {namespaced_name(item): item for item in listing["items"] or ()}
        self.changed.set()
        params = {"watch": "true", "resourceVersion": listing["metadata"]["resourceVersion"]}
        headers = accept("PartialObjectMetadata")
        with self._client.stream("GET", url, params=params, headers=headers, timeout=None) as response:
            for event in map(json.loads, response.raise_for_status().iter_lines()):
                if event["type"] == "ERROR":
                    return
                with self._lock:
                    if event["type"] == "DELETED":
                        self._objects[kind].pop(namespaced_name(event["object"]), None)
                    else:
                        self._store(kind, event["object"])
                self.changed.set()


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _collection(kind: str, namespace: str) -> str:
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{PATHS[kind]}{scope}/{kind}"


def _url(kind: str, item: Object) -> str:
    return f"{_collection(kind, namespace_of(item))}/{name_of(item)}"
