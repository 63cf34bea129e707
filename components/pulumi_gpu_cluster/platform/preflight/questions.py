"""The preflight's requests to registries and to AMD's package site, sent concurrently."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import httpx

from ...catalog.systems import AMD_SYSTEMS, amd_system
from ...errors import NO_ANSWER, LoginRefused, Problem, RegistryError, warn
from ...kube import NODES, Kube, KubeError
from ...providers.base import Properties
from ...spec.images import image_name_problems
from ...spec.secrets import image_host
from ...vendors.amd.node_systems import pool_systems
from . import driver_build
from .registry import REQUEST_ERRORS, Repository

_TIMEOUT = httpx.Timeout(10, connect=4)
_MAX_WORKERS = 16
_PASSWORD_SECRET = "the secret gpu-cluster:registryPassword"

Check = tuple[str, Iterator[Problem]]
"""A host, and a generator that sends its requests when it is first iterated."""


def ask(images: dict[str, str], driver: Properties | None, logins: Properties) -> list[Problem]:
    """Runs the checks. Returns an error for each definite failure, and one warning for all unclear answers.

    `images` maps each image to the stack file key that decides it.
    """
    names = {**images, driver["image"]: "amd.driver.registry.image"} if driver and driver.get("image") else images
    malformed = [problem for image, key in names.items() for problem in image_name_problems(key, image)]
    if malformed:  # from an Output, which no rule has seen
        return malformed
    failed_hosts: dict[str, RegistryError] = {}

    def run(check: Check) -> list[Problem]:
        host, problems = check
        if host in failed_hosts and failed_hosts[host].status == NO_ANSWER:
            return []
        try:
            return list(problems)
        except RegistryError as error:
            failed_hosts[host] = error
        except REQUEST_ERRORS as error:
            failed_hosts[host] = RegistryError(type(error).__name__, NO_ANSWER)
        return []

    with httpx.Client(timeout=_TIMEOUT, follow_redirects=True) as http, ThreadPoolExecutor(_MAX_WORKERS) as workers:
        checks = [(image_host(image), _check_image(http, image, key, logins)) for image, key in images.items()]
        if driver:
            checks += _driver_checks(http, driver, logins)
        found = [problem for problems in workers.map(run, checks) for problem in problems]
    if failed_hosts:
        hosts = ", ".join(f"{host} ({why})" for host, why in sorted(failed_hosts.items()))
        message = f"images or the driver go unchecked, as this machine got no clear answer from {hosts}"
        found.append(warn("cluster.preflight", message, "none is needed if the cluster can reach them"))
    return list(dict.fromkeys(found))


def _login_problem(host: str) -> Problem:
    return Problem(f"registries.{host}", f"{host} refuses this login", "correct its username, or set its secret again")


def _check_image(http: httpx.Client, image: str, key: str, logins: Properties) -> Iterator[Problem]:
    host = image_host(image)
    try:
        if not Repository(http, image, logins.get(host)).has_image():
            fix = "copy it to the mirror" if key == "mirror.images" else "correct this key, or push the image"
            yield Problem(key, f"the image {image} does not exist", fix)
    except LoginRefused:
        yield _login_problem(host)


def _driver_checks(http: httpx.Client, driver: Properties, logins: Properties) -> Iterator[Check]:
    """Yields the checks of a driver build: its push, its packages and its base image."""
    image, version, site = driver.get("image") or "", driver["version"], driver.get("site")
    host, codenames = image_host(image), _codenames(driver)
    login = driver.get("login") or logins.get(host)

    def unless_prebuilt(problems: Iterable[Problem]) -> Iterator[Problem]:
        """Turns errors into warnings if the repository already has an image of this driver version.

        The operator builds only what the repository lacks, and ends each tag with the driver's version.
        """
        for problem in problems:
            with suppress(RegistryError, LoginRefused, *REQUEST_ERRORS):
                if image and any(tag.endswith(f"-{version}") for tag in Repository(http, image, login).tags()):
                    problem = warn(problem.key, f"{problem.message}; only a prebuilt image can serve", problem.fix)
            yield problem

    def push() -> Iterator[Problem]:
        try:
            if not Repository(http, image, login).can_push():
                who = f"the login {login[0]}" if login and login[0] else "a build with no login"
                fix = f"give a login with write access: `username` here, and its password as {_PASSWORD_SECRET}"
                yield Problem("amd.driver.registry", f"{who} may not push the driver to {image}", fix)
        except LoginRefused:
            fix = f"correct amd.driver.registry.username, or {_PASSWORD_SECRET}"
            own = Problem("registryPassword", f"{host} refuses the login that pushes the driver", fix)
            yield own if driver.get("login") else _login_problem(host)

    if image:
        yield host, unless_prebuilt(push())
    if site and codenames is not None:
        packages = driver_build.package_problems(http, site, version, codenames)
        yield urlsplit(site).hostname or "the package site", unless_prebuilt(packages)
    for system in (each for each in AMD_SYSTEMS if each.codename in (codenames or ())):
        base = f"{driver['baseImage']}:{system.title.removeprefix('Ubuntu ')}"
        key = "amd.driver" if base.startswith("docker.io/") else "mirror.images"
        yield image_host(base), unless_prebuilt(_check_image(http, base, key, logins))


def _codenames(driver: Properties) -> list[str] | None:
    """Returns the nodes' Ubuntu codenames: an empty list if they are unknown, or None if no node runs Ubuntu."""
    if "kubeconfig" not in driver:
        return list(driver["codenames"])
    with suppress(KubeError), Kube(driver["kubeconfig"], timeout=10) as kube:
        nodes = list(kube.list(NODES))
        names = {name for pool in driver["pools"] for name in pool_systems(nodes, pool)}
        if names:
            return [system.codename for system in map(amd_system, names) if system and system.codename] or None
    return []
