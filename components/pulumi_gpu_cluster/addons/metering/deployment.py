"""The meter's pod, with its program in a ConfigMap."""

import hashlib
from importlib.resources import files
from typing import Any

import pulumi
import pulumi_kubernetes as k8s

from ... import meter
from ...catalog.work import PYTHON_IMAGE
from ...meter.names import LABELS, NAME, NAMESPACE
from ...spec.pools import POOL_LABEL
from .._kubernetes.pods import RESTRICTED_CONTAINER, RESTRICTED_POD
from .._kubernetes.registry_secret import ImagePullArgs, pull_secrets_for

_PORT = 8080
_ENV = {
    "ACCOUNT_FOLDER": "/var/run/secrets/kubernetes.io/serviceaccount",
    "ADDRESS": "0.0.0.0",
    "PORT": str(_PORT),
    "PYTHONPATH": "/app",
}
_NO_GPU_NODE = {"weight": 100, "preference": {"matchExpressions": [{"key": POOL_LABEL, "operator": "DoesNotExist"}]}}


def create_deployment(
    name: str, images: ImagePullArgs, tolerations: list[Any], ledger_file: str | None, opts: pulumi.ResourceOptions
) -> None:
    """Declares the meter's Deployment. A new program or a newly imported ledger restarts the pod."""
    sources = {file.name: file.read_text("utf-8") for file in files(meter).iterdir() if file.name.endswith(".py")}
    program = k8s.core.v1.ConfigMap(
        f"{name}-program", metadata={"name": "program", "namespace": NAMESPACE}, data=sources, opts=opts
    )
    digest = hashlib.sha256(repr([sorted(sources.items()), ledger_file]).encode()).hexdigest()
    image = images.mirror.image(PYTHON_IMAGE)
    pod = {
        "serviceAccountName": NAME,
        "tolerations": tolerations or None,
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [_NO_GPU_NODE]}},
        "imagePullSecrets": pull_secrets_for(image, f"{name}-login", NAMESPACE, images.logins, opts),
        "securityContext": RESTRICTED_POD,
        "containers": [_container(image)],
        "volumes": [{"name": "program", "configMap": {"name": program.metadata.name}}],
    }
    spec: Any = {
        "selector": {"matchLabels": LABELS},
        "template": {"metadata": {"labels": LABELS, "annotations": {"checksum/program": digest}}, "spec": pod},
    }
    k8s.apps.v1.Deployment(name, metadata={"name": NAME, "namespace": NAMESPACE}, spec=spec, opts=opts)


def _container(image: str) -> dict[str, Any]:
    return {
        "name": "meter",
        "image": image,
        "command": ["python3", "-m", "meter"],
        "env": [{"name": name, "value": value} for name, value in _ENV.items()],
        "ports": [{"name": "metrics", "containerPort": _PORT}],
        "resources": {"requests": {"cpu": "20m", "memory": "100Mi"}},
        "readinessProbe": {"tcpSocket": {"port": _PORT}, "periodSeconds": 2},
        "securityContext": RESTRICTED_CONTAINER | {"readOnlyRootFilesystem": True},
        "volumeMounts": [{"name": "program", "mountPath": "/app/meter"}],
    }
