"""The volume claims in a cluster, which no `pulumi up` may delete."""

from collections.abc import Callable

from ..errors import Problem, some
from . import Kube, KubeError


def volume_claims(kube: Kube, namespace: str | None = None) -> str:
    """Names the PersistentVolumeClaims of a namespace or of the cluster, for a message. Empty if there are none."""
    scope = f"/namespaces/{namespace}" if namespace else ""
    listed = (claim["metadata"] for claim in kube.list(f"/api/v1{scope}/persistentvolumeclaims"))
    names = [f"{metadata['namespace']}/{metadata['name']}" for metadata in listed]
    if not names:
        return ""
    noun = "claims" if len(names) > 1 else "claim"
    return f"the volume {noun} {some(names, 5)}"


def cluster_loss(connect: Callable[[], Kube], key: str) -> Problem | None:
    """Why the edit of `key`, which deletes this cluster, must be refused."""
    try:
        with connect() as kube:
            claims = volume_claims(kube)
    except KubeError as error:
        message = f"this edit deletes the cluster, which may hold volume claims and does not answer ({error})"
    else:
        if not claims:
            return None
        message = f"this edit deletes the cluster, with {claims}"
    return Problem(key, message, "undo the edit; or save the data, run `pulumi destroy`, and then `pulumi up`")
