"""Secrets that hold registry logins."""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pulumi
import pulumi_kubernetes as k8s

from ...component import Component, TextInput
from ...errors import Problem
from ...spec.addons import Mirror
from ...spec.base import Model, Name
from ...spec.pools import GpuPool
from ...spec.secrets import DOCKER_CONFIG, DOCKER_HUB, DRIVER_SECRET, PULL_SECRET, Host, image_host, registry_host
from .._framework.pool_rules import any_pool_problems
from .images import mirror_problems

DOCKER_CONFIG_TYPE = "kubernetes.io/dockerconfigjson"


class PullLogin(Model):
    """An account on a registry."""

    username: TextInput
    """The username to pull with."""
    password: TextInput
    """The password or token, which is marked secret."""


Logins = Mapping[Host, PullLogin]


class ImagePullArgs(Model):
    """The arguments that every component which pulls images takes."""

    mirror: Mirror = Mirror()
    """A private Helm repository and image registry to use in place of the public ones."""
    logins: Logins = {}
    """Image pull credentials by registry host. The component puts those that its pods may need in a Secret."""

    def pool_and_mirror_problems(self, *pools: GpuPool) -> Iterator[Problem]:
        """Checks these pools and the mirror, with the rules that apply to every component."""
        yield from any_pool_problems(*pools)
        yield from mirror_problems(self.mirror)


def docker_config_key(host: str) -> str:
    """Returns a registry's key in a Docker config. For Docker Hub, only one spelling works with every client."""
    return "https://index.docker.io/v1/" if host == DOCKER_HUB else host


def _docker_config(logins: list[list[str]], image: str | None) -> str:
    auths = {}
    for place, username, password in logins:
        if image and place != image_host(image):
            continue
        auth = base64.b64encode(f"{username}:{password}".encode()).decode()
        auths[docker_config_key(registry_host(place))] = {"username": username, "password": password, "auth": auth}
    return json.dumps({"auths": auths})


def _secret(
    name: str,
    metadata: Any,
    logins: Sequence[tuple[TextInput, PullLogin]],
    opts: pulumi.ResourceOptions,
    image: TextInput | None = None,
) -> "k8s.core.v1.Secret":
    """Declares a docker-registry Secret. Each login follows its host, or an image there. A host's last login wins."""
    rows: Any = [[place, login.username, login.password] for place, login in logins]
    given: pulumi.Output[Any] = pulumi.Output.secret([rows, image])
    config = given.apply(lambda known: _docker_config(*known))
    return k8s.core.v1.Secret(
        name,
        metadata=metadata,
        type=DOCKER_CONFIG_TYPE,
        string_data={DOCKER_CONFIG: config},
        opts=opts,
    )


def pull_secret(
    name: str,
    namespace: TextInput,
    logins: Logins,
    opts: pulumi.ResourceOptions,
    secret_name: str | None = PULL_SECRET,
    image: TextInput | None = None,
) -> "k8s.core.v1.Secret":
    """Declares a Secret with these logins, or only the one for `image`. With no `secret_name`, Pulumi names it."""
    metadata = {"namespace": namespace} | ({"name": secret_name} if secret_name else {})
    return _secret(name, metadata, sorted(logins.items()), opts, image)


def logins_for_image(image: TextInput, logins: Logins) -> Logins:
    """Returns the login that a pod with this image needs, if any. For an image that is an Output, returns them all."""
    if not isinstance(image, str):
        return logins
    host = image_host(image)
    return {host: logins[host]} if host in logins else {}


def pull_secret_for(
    image: TextInput, name: str, namespace: TextInput, logins: Logins, opts: pulumi.ResourceOptions
) -> "k8s.core.v1.Secret | None":
    """Declares an auto-named Secret with the one login that an image needs. Returns None if it needs no login."""
    needed = logins_for_image(image, logins)
    return pull_secret(name, namespace, needed, opts, secret_name=None, image=image) if needed else None


def pull_secrets_for(
    image: TextInput, name: str, namespace: TextInput, logins: Logins, opts: pulumi.ResourceOptions
) -> list[dict[str, Any]] | None:
    """Declares the Secret of `pull_secret_for`, and returns a pod's `imagePullSecrets` that names it, or None."""
    secret = pull_secret_for(image, name, namespace, logins, opts)
    return [{"name": secret.metadata.name}] if secret else None


class RegistrySecretArgs(Model):
    """The arguments of RegistrySecret."""

    namespace: TextInput
    """The namespace to create the Secret in."""
    image: TextInput
    """Any image repository on the registry; only its host is used."""
    username: TextInput
    """The username on that registry."""
    password: TextInput
    """The user's password or token."""
    secret_name: Name = DRIVER_SECRET
    """The Secret's name."""
    logins: Logins = {}
    """Logins for other registries, such as that of a build's base image."""


class RegistrySecret(Component):
    """A docker-registry Secret. Its namespace must exist first."""

    secret_name: str
    """The Secret's name in the cluster."""

    def __init__(self, name: str, args: RegistrySecretArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("gpu-cluster:addons:RegistrySecret", name, None, opts)
        own = PullLogin(username=args.username, password=args.password)
        metadata = {"name": args.secret_name, "namespace": args.namespace}
        _secret(f"{name}-secret", metadata, [*sorted(args.logins.items()), (args.image, own)], self.child())
        self.secret_name = args.secret_name
        self.register_outputs({"secretName": self.secret_name})
