"""Checks that the images and the AMD driver which GPU nodes will need exist, before any node is created."""

from dataclasses import replace

import pulumi
from pulumi import contains_unknowns, dynamic

from ...addons._kubernetes.images import chart_image
from ...catalog.charts import BUSYBOX
from ...component import TextInput
from ...errors import Problem
from ...providers.base import Properties, Provider, failures
from ...spec.quoting import shown
from ...spec.secrets import image_host
from ...spec.stack import StackSpec
from ...spec.values import value_at
from ...stackfile.addons import used_add_ons
from ..args import GpuClusterArgs
from ..previous_state import PreviousState
from . import driver_build
from .questions import ask

_READINESS = "pulumi-python:dynamic/gpu-cluster:Readiness"


class _Preflight(dynamic.Resource, module="gpu-cluster", name="Preflight"):
    pass


def preflight(
    args: GpuClusterArgs, previous_state: PreviousState, kubeconfig: TextInput, opts: pulumi.ResourceOptions
) -> list[pulumi.Resource]:
    """Declares the preflight, and returns it for the GPU pools to depend on.

    It is a resource so that it checks only what has changed, and sends no request in a unit test.
    """
    if not (args.cluster.preflight and args.pools):
        return []
    images = _pulled_images(args)
    logins = {host: [login.username, login.password] for host, login in args.logins.items()}
    is_up = all(previous_state.find(_READINESS, f"{name}-ready") for name in args.pools)
    props: Properties = {
        "images": [[image, key] for image, key in images.items()],
        "driver": _driver_inputs(args, kubeconfig),
        "logins": pulumi.Output.secret(logins),
        "nodes": {name: pool.nodes.max for name, pool in args.gpu_pools.items()},
        # A stack from before this resource has shown that it works at the size that it has.
        "nodesRunning": {
            name: pool["nodes"]["max"] for name, pool in previous_state.outputs.get("pools", {}).items() if is_up
        },
    }
    registry = args.amd.driver.registry
    quoted = [*images, *((registry.image, registry.username) if registry else ())]
    outputs = [each for each in quoted if isinstance(each, pulumi.Output)]
    if outputs:
        props["hidden"] = pulumi.Output.secret([_if_secret(each) for each in outputs])
    secret = pulumi.ResourceOptions(additional_secret_outputs=["logins", "driver"])
    return [_Preflight(PreflightProvider(), f"{previous_state.name}-preflight", props, opts.merge(secret))]


async def _if_secret(value: pulumi.Output[str]) -> TextInput:
    """Returns the value if it is secret, and otherwise an empty string."""
    return value if await value.is_secret() else ""


def _pulled_images(stack: StackSpec) -> dict[TextInput, str]:
    """Returns each image whose name is known without a chart's own files, with the key that decides it."""
    images = [pair for add_on in used_add_ons(stack) for pair in add_on.images(stack)]
    if any(pool.selector for pool in stack.pools.values()):  # a DaemonSet marks such a pool's nodes
        images.append(chart_image(stack, "pools", BUSYBOX))
    return {image: key for key, image in images}


def _driver_inputs(args: GpuClusterArgs, kubeconfig: TextInput) -> Properties | None:
    """Returns what the preflight needs to check AMD's driver build, or None if the stack builds no driver."""
    amd, pools, override = args.amd, args.pools_of("amd"), args.amd.device_config.get("driver") or {}
    if not pools or not amd.builds_driver or override.get("driverType", "container") != "container":
        return None
    registry, version = amd.driver.registry, args.cluster.version
    own_login = value_at(override, "imageRegistrySecret.name")
    base = value_at(override, "imageBuild.baseImageRegistry") or "docker.io/library"
    if args.mirror.images and amd.release.since("v1.3.1") and base == "docker.io/library":
        base = f"{args.mirror.images}/library"
    driver: Properties = {
        "version": amd.driver_version,
        "baseImage": f"{base}/ubuntu",
        "site": override.get("amdgpuInstallerRepoURL") or driver_build.PACKAGES,
        # The registry that the stack creates on AKS takes its own login, and a Secret of the user's cannot be read.
        "image": None if own_login else amd.driver.image,
        "codenames": [],
    }
    if value_at(override, "imageBuild.packageRepoURL") or value_at(override, "imageBuild.gpgKeyURL"):
        driver["site"] = None
    if registry and registry.username:
        driver["login"] = [registry.username, pulumi.Output.secret(args.registry_password)]
    codename = version and args.cluster.cloud_definition.ubuntu_codename(version)
    if codename:
        driver["codenames"] = [codename]
    if not args.cluster.cloud_definition.creates_nodes:
        driver["kubeconfig"] = kubeconfig
        driver["pools"] = [
            {"pool": pool.name, "selector": pool.selector, "pciIds": list(pool.pci_ids), "minNodes": pool.nodes.min}
            for pool in pools
        ]
    return driver


class PreflightProvider(Provider):
    """Runs the checks in Pulumi's `check` step, so that they also fail a preview."""

    def check(self, olds: Properties, news: Properties) -> dynamic.CheckResult:
        running: dict[str, int] = news.pop("nodesRunning")
        hidden: list[str] = news.pop("hidden", [])
        before = olds.get("nodes", running)
        grows = any(count > before.get(pool, 0) for pool, count in news["nodes"].items())
        problems = [] if contains_unknowns(news) else [_hide(each, hidden) for each in _problems(olds, news, grows)]
        if running and not olds and not grows:
            problems = [replace(problem, warning=True) for problem in problems]
        hint = "; or, if the nodes can reach what this machine cannot, set `cluster.preflight: false`"
        return dynamic.CheckResult(news, list(failures(problems, hint)))

    def create(self, props: Properties) -> dynamic.CreateResult:
        return dynamic.CreateResult("preflight", props)


def _hide(problem: Problem, secrets: list[str]) -> Problem:
    """Replaces secrets in a problem's message. Pulumi hands them to a provider in the clear, and would show them."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        message = problem.message.replace(shown(secret), "[secret]").replace(secret, "[secret]")
        problem = replace(problem, message=message)
    return problem


def _problems(olds: Properties, news: Properties, grows: bool) -> list[Problem]:
    """Checks everything when a pool grows, and otherwise what is new. A job that has run no longer needs its image."""
    known = {image for image, _ in olds.get("images", ())}
    logins, driver = news["logins"], news.get("driver")
    new_hosts = {host for host in logins if logins[host] != olds.get("logins", {}).get(host)}
    images = {
        image: key
        for image, key in news["images"]
        if image not in known or image_host(image) in new_hosts or (grows and not key.startswith("jobs."))
    }
    builds = grows or _build_settings(driver or {}) != _build_settings(olds.get("driver") or {})
    return ask(images, driver if builds else None, logins)


def _build_settings(driver: Properties) -> Properties:
    """Returns the inputs whose edit calls for checking the driver build again."""
    return {key: value for key, value in driver.items() if key not in ("kubeconfig", "pools") and value}
