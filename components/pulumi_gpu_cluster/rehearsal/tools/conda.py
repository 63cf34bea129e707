"""Programs from conda-forge, with no conda on the machine."""

import asyncio
import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from ...errors import Problem, Refusal
from .cache import cached


def conda_env(name: str, packages: Sequence[str]) -> Path:
    """The prefix of an environment holding these conda-forge packages."""

    def create(prefix: Path) -> None:
        if not find_spec("rattler"):
            message = "a rehearsal fetches its tools with py-rattler, which is not installed"
            fix = "install this package again with its `rehearse` extra, as pulumi-gpu-cluster[rehearse]"
            raise Refusal(Problem("", message, fix))
        import rattler
        from rattler.exceptions import FetchRepoDataError, GatewayError, InstallerError, IoError, SolverError

        async def install() -> None:
            records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
            await rattler.install(records, prefix, show_progress=False)

        try:
            with ThreadPoolExecutor(1) as thread:  # The caller's thread may have an event loop of its own.
                thread.submit(asyncio.run, install()).result()
        except (FetchRepoDataError, GatewayError, InstallerError, IoError, SolverError) as error:
            fix = "check this machine's network and free disk space, and try again"
            if isinstance(error, SolverError):
                fix = "use a system that these packages are built for"
            message = f"could not install {', '.join(packages)} from conda-forge: {error}"
            raise Refusal(Problem("", message, fix)) from error

    digest = hashlib.sha256(" ".join(sorted(packages)).encode()).hexdigest()[:8]
    return cached(f"{name}-{digest}", f"Installing {', '.join(packages)} from conda-forge", create)
