"""Collects the settings that the user wrote for a job's pod. Only an edit of these runs the job again."""

import hashlib
import json

from ...spec.base import Values
from ...spec.quantities import gibibytes
from ..work.spec import FromSecret
from ..worker_sizes.spec import Shape
from .spec import JobSettings


def written(job: JobSettings, size: Shape, namespace: object) -> Values:
    """Returns the job's own settings, without anything that a pool, a mirror, a login or the catalog decides.

    A variable that names a secret has the value None, since the pod is the same whichever secret it names.
    """
    return {
        "image": job.image,
        "command": list(job.command),
        "env": {name: None if isinstance(value, FromSecret) else value for name, value in job.env.items()},
        "volumes": dict(job.volumes),
        "nodes": job.nodes,
        "namespace": namespace,
        "gpus": size.gpus,
        "cpu": size.cpu,
        "memory": gibibytes(size.memory) if size.memory else None,
    }


def digest(settings: Values) -> str:
    """Returns the digest of a job's settings that states hold. Unset keys are left out, so a new key changes none."""
    text = json.dumps({key: value for key, value in settings.items() if value}, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
