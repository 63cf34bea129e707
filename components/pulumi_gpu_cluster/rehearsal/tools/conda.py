"""Programs from conda-forge, with no conda on the machine."""

import asyncio
import hashlib
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from ...errors import Problem, Refusal
from .cache import SetUpFailed, cached, output_of

RATTLER = "py-rattler>=0.30"


def conda_env(name: str, packages: Sequence[str]) -> Path:
    """The prefix of an environment holding these conda-forge packages."""

    def create(prefix: Path) -> None:
        _provide_rattler()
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


def _provide_rattler() -> None:
    """Make conda-forge's installer importable. It is 85 MB, so only the `rehearse` extra depends on it."""

    def install(directory: Path) -> None:
        try:
            output_of([sys.executable, "-m", "pip", "install", "--target", str(directory), RATTLER])
        except SetUpFailed as error:
            fix = "install the package with its extra, pulumi-gpu-cluster[rehearse], and try again"
            raise Refusal(Problem("", f"could not install {RATTLER}: {error}", fix)) from error

    if not find_spec("rattler"):
        activity = "Installing py-rattler, which fetches the rehearsal's tools"
        sys.path.append(str(cached(f"py-rattler-{sys.implementation.cache_tag}", activity, install)))
