"""Repairs the Helm releases and Kubernetes objects that an interrupted run left half created."""

from datetime import datetime, timedelta
from typing import Any

from ..kube import Kube, Object, label_selector
from .deployment import pending_new_resources, plain, served_by

_RELEASE = "kubernetes:helm.sh/v3:Release"
_CLOCK_SKEW = timedelta(minutes=5)


def _predates(found: Object, provider: dict[str, Any]) -> bool:
    """Whether an object was in the cluster before the stack first connected, and so cannot be the stack's."""
    created = datetime.fromisoformat(found["metadata"]["creationTimestamp"])
    return created < datetime.fromisoformat(provider["created"]) - _CLOCK_SKEW


def unblock_releases(kube: Kube, provider: dict[str, Any], state: dict[str, Any]) -> None:
    """Deletes Helm's record of each unfinished install or upgrade.

    Helm will not touch a release whose record says that it is busy. With no record, Helm takes the objects over.
    """
    new = pending_new_resources(state)
    for release in served_by(provider, [*new, *state["resources"]]):
        if release["type"] != _RELEASE:
            continue
        inputs = plain(release["inputs"])
        path = f"/api/v1/namespaces/{inputs.get('namespace') or 'default'}/secrets"
        records = [*kube.list(path, labelSelector=label_selector({"owner": "helm", "name": inputs["name"]}))]
        if release not in new:
            records = [each for each in records if each["metadata"]["labels"]["status"].startswith("pending-")]
        elif any(_predates(each, provider) for each in records):
            continue
        for record in records:
            kube.delete(f"{path}/{record['metadata']['name']}")
            print(f"Removed Helm's record of the unfinished work on {inputs['name']}.")


def adopt_objects(state: dict[str, Any], lost: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Adds the Kubernetes objects whose creation was interrupted to the state, and returns them.

    The provider will not create an object twice. A later refresh drops the objects that were never created.
    """
    adopted = []
    # One that was deleted ahead of its replacement is in the state by name only.
    deleted = {each["urn"]: each for each in state["resources"] if each.get("pendingReplacement")}
    existing = [each for each in state["resources"] if not each.get("pendingReplacement")]
    for resource in pending_new_resources(state | {"resources": existing}):
        if any(served_by(provider, [resource]) for provider in lost):
            continue
        kind, metadata = resource["type"], plain(resource["inputs"]).get("metadata", {})
        if kind.startswith("kubernetes:") and not kind.endswith("Patch") and "name" in metadata:
            name = "/".join(filter(None, [metadata.get("namespace"), metadata["name"]]))
            adopted.append(resource | {"id": name, "outputs": resource["inputs"]})
    for resource in adopted:
        if resource["urn"] in deleted:  # in its place, ahead of what depends on it
            state["resources"][state["resources"].index(deleted[resource["urn"]])] = resource
        else:
            state["resources"].append(resource)
    return adopted


def disown_objects(state: dict[str, Any], adopted: list[dict[str, Any]]) -> list[str]:
    """Drops the adopted objects that are older than the stack, and returns their ids. Call it after the refresh."""
    urns = {resource["urn"] for resource in adopted}
    not_ours = []
    for resource in [each for each in state["resources"] if each["urn"] in urns]:
        (provider,) = [each for each in state["resources"] if served_by(each, [resource])]
        live = plain(resource["outputs"])
        if "creationTimestamp" not in live["metadata"] or _predates(live, provider):
            state["resources"].remove(resource)
            not_ours.append(resource["id"])
    return not_ours
