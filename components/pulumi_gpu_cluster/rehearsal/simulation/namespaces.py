"""Finishes the deletion of namespaces without the five seconds that Kubernetes waits for other API servers."""

from ...kube import Object, is_terminating
from .world import World

KUEUE_VISIBILITY = "visibility.kueue.x-k8s.io"


def reconcile(world: World) -> None:
    for namespace in world.api.all("namespaces"):
        metadata = namespace["metadata"]
        if is_terminating(namespace) and metadata["uid"] not in world.emptied_namespaces:
            groups = _groups(world)
            if _visibility_is_down(groups):  # The real controller empties the namespace, and cannot finish either.
                world.api.requeue = True
                return
            world.emptied_namespaces.add(metadata["uid"])
            collections = _collections(groups, metadata["name"])
            for _ in range(2):  # The second round finds what outlasted the first.
                collections = [path for path in collections if _delete_collection(world, path)]
            if not collections:  # Otherwise something has a finalizer, and is left to the real controller.
                world.api.send("PUT", f"/api/v1/namespaces/{metadata['name']}/finalize", json=namespace | {"spec": {}})


def _groups(world: World) -> dict[str, list[Object]]:
    headers = {"Accept": "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"}
    return {root: (world.api.send("GET", root, headers=headers) or {})["items"] for root in ("/api", "/apis")}


def _visibility_is_down(groups: dict[str, list[Object]]) -> bool:
    served = (group for group in groups["/apis"] if group["metadata"]["name"] == KUEUE_VISIBILITY)
    return any(version.get("freshness") == "Stale" for group in served for version in group["versions"])


def _collections(groups: dict[str, list[Object]], namespace: str) -> list[str]:
    paths = []
    for root, its_groups in groups.items():
        for group in its_groups:
            for version in group["versions"][:1]:
                prefix = "/".join(filter(None, [root, group["metadata"].get("name"), version["version"]]))
                for resource in version.get("resources", ()):
                    if resource["scope"] == "Namespaced" and "deletecollection" in resource["verbs"]:
                        paths.append(f"{prefix}/namespaces/{namespace}/{resource['resource']}")
    return paths


def _delete_collection(world: World, path: str) -> bool:
    """Delete everything in a collection, and return whether it had any items."""
    deleted = world.api.send("DELETE", path, json={"gracePeriodSeconds": 0})
    return bool(deleted and deleted.get("items"))
