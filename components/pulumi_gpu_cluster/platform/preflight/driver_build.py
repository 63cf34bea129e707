"""Checks that AMD publishes the packages that a driver build will need."""

from collections.abc import Iterator, Sequence

import httpx

from ...catalog.systems import AMD_SYSTEMS, NodeSystem
from ...errors import Problem, RegistryError

PACKAGES = "https://repo.radeon.com"


def package_problems(http: httpx.Client, site: str, version: str, codenames: Sequence[str]) -> Iterator[Problem]:
    """Yields an error if the site has no such driver for the nodes' Ubuntu releases, which `codenames` names.

    If no codename is known, any Ubuntu release that has the driver will do.
    """

    def serves(path: str) -> bool:
        response = http.head(f"{site.rstrip('/')}/{path}")
        if not response.is_success and response.status_code != 404:
            raise RegistryError(f"HTTP {response.status_code}")
        return response.is_success

    def has_driver(system: NodeSystem) -> bool:
        return serves(f"amdgpu/{version}/ubuntu/dists/{system.codename}/Release")

    wanted = [each for each in AMD_SYSTEMS if each.codename and (each.codename in codenames or not codenames)]
    lacking = [system for system in wanted if not has_driver(system)]
    if not lacking or (not codenames and lacking != wanted):
        return
    if not serves("rocm/rocm.gpg.key"):  # the build's first download: without it, this is not the site that it sees
        raise RegistryError("HTTP 404")
    systems = " or ".join(system.title for system in lacking)
    fix = f"pick a version that has the folder amdgpu/<version>/ubuntu/dists/{lacking[-1].codename} on the package site"
    yield Problem(
        "amd.driver.version", f"AMD publishes no driver {version} for {systems}, so its build would fail", fix
    )
