"""The pod of a job or a service."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pulumi
import pulumi_kubernetes as k8s

from ...component import Component, TextInput
from ...errors import Problem
from ...spec.base import Values
from ...spec.secrets import SecretName, unknown_secrets
from .._kubernetes.pods import SHARED_MEMORY, SHARED_MEMORY_MOUNT, size_rdma, size_resources
from .._kubernetes.registry_secret import ImagePullArgs, pull_secrets_for
from ..worker_sizes.definition import fit_problems
from ..worker_sizes.spec import WorkerSize
from .spec import FromSecret, WorkSettings


class WorkArgs(WorkSettings, ImagePullArgs):
    """The arguments that GpuJob and GpuService share."""

    size: WorkerSize
    """Each pod's GPUs, CPU and memory, and the pool that it runs on."""
    namespace: TextInput = "default"
    """The namespace to run in, which must exist."""
    secrets: Mapping[SecretName, TextInput] = {}
    """The values that `env` may refer to. Those that it does go into a Secret."""


def argument_problems(name: str, args: WorkArgs) -> list[Problem]:
    """What a stack file's other rules would have found."""
    return [
        *fit_problems(f"{name}.size", args.size),
        *unknown_secrets(args.secret_references(name), args.secrets, "add it to `secrets`"),
        *args.pool_and_mirror_problems(args.size.pool),
    ]


def as_typed(text: TextInput) -> TextInput:
    """The kubelet would expand $(NAME) and halve $$."""
    if not isinstance(text, str):
        return text.apply(lambda known: as_typed(str(known)))
    return re.sub(r"\$(?=[$(])", "$$", text)


def _canonical(size: WorkerSize) -> WorkerSize:
    """With 1024Gi as 1Ti. The provider rewrites it, but not in a preview with unknowns, so a saved plan would fail."""
    memory = size.memory or ""
    for unit, larger, factor in (("Mi", "Gi", 1024), ("Gi", "Ti", 1024), ("M", "G", 1000), ("G", "T", 1000)):
        if memory.endswith(unit) and (number := int(memory.removesuffix(unit))) % factor == 0:
            memory = f"{number // factor}{larger}"
    return size.model_copy(update={"memory": memory or None})


def pod_spec(
    parent: Component,
    name: str,
    args: WorkArgs,
    image: TextInput,
    command: Sequence[TextInput],
    default_env: Mapping[str, Values],
) -> Any:
    """Declares the Secrets that the pod refers to. `default_env` has Kubernetes' entries by name, less the name."""
    rdma = size_rdma(args.size)
    env = {variable: {"value": value} for variable, value in (rdma["env"] if rdma else {}).items()}
    env |= {**default_env, **_own_env(parent, name, args)}
    claims = sorted(args.volumes.items())
    container = {
        "name": "main",
        "image": image,
        "command": [as_typed(word) for word in command] or None,
        "env": [{"name": variable, **env[variable]} for variable in sorted(env)] or None,
        "resources": size_resources(_canonical(args.size)),
        "securityContext": {"capabilities": {"add": rdma["capabilities"]}} if rdma else None,
        "volumeMounts": [
            SHARED_MEMORY_MOUNT,
            *({"name": f"claim-{claim}", "mountPath": path} for claim, path in claims),
        ],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    return {
        "nodeSelector": args.size.pool.node_selector,
        "tolerations": args.size.pool.tolerations or None,
        "imagePullSecrets": pull_secrets_for(image, f"{name}-login", args.namespace, args.logins, parent.child()),
        "containers": [container],
        "volumes": [
            SHARED_MEMORY,
            *({"name": f"claim-{claim}", "persistentVolumeClaim": {"claimName": claim}} for claim, _ in claims),
        ],
    }


def _own_env(parent: Component, name: str, args: WorkArgs) -> dict[str, Values]:
    env: dict[str, Values] = {}
    hidden: dict[str, TextInput] = {}
    for variable, value in args.env.items():
        if isinstance(value, FromSecret):
            hidden[variable] = pulumi.Output.secret(args.secrets[value.secret])
        else:
            env[variable] = {} if value == "" else {"value": as_typed(value)}  # as the provider would rewrite it
    if hidden:
        metadata: Any = {"namespace": args.namespace}
        secret = k8s.core.v1.Secret(f"{name}-env", metadata=metadata, string_data=hidden, opts=parent.child())
        for variable in hidden:
            env[variable] = {"valueFrom": {"secretKeyRef": {"name": secret.metadata.name, "key": variable}}}
    return env
