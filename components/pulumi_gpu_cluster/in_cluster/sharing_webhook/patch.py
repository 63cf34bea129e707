"""The change that the webhook makes to a pod or a pod template."""

from typing import Any


def patch_for(item: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns a JSON patch that repeats each device's limit as a request, as Kubernetes does for a pod.

    A container that requests nothing gets a request for 1Ki of ephemeral storage, or for its limit of that.
    """
    is_pod = item["kind"] == "Pod"
    path = "/spec" if is_pod else "/spec/template/spec"
    spec = item["spec"] if is_pod else item["spec"]["template"]["spec"]
    patch = []
    for kind in ("initContainers", "containers"):
        for index, container in enumerate(spec.get(kind) or ()):
            resources = container.get("resources", {})
            limits, given = resources.get("limits", {}), resources.get("requests", {})
            requests = given | {name: amount for name, amount in limits.items() if "/" in name}
            if not requests:
                requests = {"ephemeral-storage": limits.get("ephemeral-storage", "1Ki")}
            if requests != given:
                value = resources | {"requests": requests}
                patch.append({"op": "add", "path": f"{path}/{kind}/{index}/resources", "value": value})
    return patch
