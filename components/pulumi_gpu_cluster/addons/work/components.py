"""What the GpuJob and GpuService components share: their arguments, and the Secrets that their pods refer to."""

from collections.abc import Mapping
from typing import Any, TypeVar

import pulumi
import pulumi_kubernetes as k8s

from ...component import Component, TextInput
from ...errors import Problem
from ...spec.secrets import SecretName, unknown_secrets
from .._kubernetes.registry_secret import ImagePullArgs, pull_secret_for
from ..worker_sizes.definition import fit_problems
from ..worker_sizes.spec import WorkerSize
from .pod import SecretNames, as_typed
from .spec import FromSecret, WorkSettings


class WorkArgs(WorkSettings, ImagePullArgs):
    """The arguments that GpuJob and GpuService share."""

    size: WorkerSize
    """Each pod's GPUs, CPU and memory, and the pool that it runs on."""
    namespace: TextInput = "default"
    """The namespace to run in, which must exist."""
    secrets: Mapping[SecretName, TextInput] = {}
    """The values that `env` may refer to. Those that it does go into a Secret."""


_Args = TypeVar("_Args", bound=WorkArgs)


def argument_problems(name: str, args: WorkArgs) -> list[Problem]:
    """Checks the size, the secrets, the pool and the mirror, as the other rules of a stack file would."""
    return [
        *fit_problems(f"{name}.size", args.size),
        *unknown_secrets(args.secret_references(name), args.secrets, "add it to `secrets`"),
        *args.pool_and_mirror_problems(args.size.pool),
    ]


def declare_secrets(parent: Component, name: str, args: WorkArgs, image: TextInput) -> SecretNames:
    """Declares the Secrets that the pod needs for its secret variables and for its image, and returns their names."""
    values = {
        variable: pulumi.Output.secret(args.secrets[value.secret])
        for variable, value in args.env.items()
        if isinstance(value, FromSecret)
    }
    env = None
    if values:
        metadata: Any = {"namespace": args.namespace}
        env = k8s.core.v1.Secret(f"{name}-env", metadata=metadata, string_data=values, opts=parent.child())
    login = pull_secret_for(image, f"{name}-login", args.namespace, args.logins, parent.child())
    return SecretNames(env=env.metadata.name if env else None, image_pull=login.metadata.name if login else None)


def with_outputs_escaped(args: _Args, *fields: str) -> _Args:
    """Returns `args` with `as_typed` applied to each Output in these fields. `pod_spec` escapes only plain text."""
    return args.model_copy(update={field: _escape_outputs(getattr(args, field)) for field in fields})


def _escape_outputs(value: object) -> object:
    if isinstance(value, pulumi.Output):
        return value.apply(lambda known: as_typed(str(known)))
    if isinstance(value, tuple):
        return tuple(map(_escape_outputs, value))
    if isinstance(value, dict):
        return {key: _escape_outputs(each) for key, each in value.items()}
    return value
