"""The cache, outside the checkout, into which each tool is set up once."""

import os
import shutil
import subprocess
from collections.abc import Callable
from functools import cache
from pathlib import Path

from filelock import FileLock
from rich.console import Console

from ...errors import GpuClusterError


class SetUpFailed(GpuClusterError):
    """A download or a command failed. The message is the cause alone."""


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pulumi-gpu-cluster"


def cached(key: str, activity: str, create: Callable[[Path], None]) -> Path:
    """The cache's folder of this name. If it is missing, `create` fills it, in one process at a time."""
    directory = cache_directory() / key
    complete = directory / ".complete"
    if not complete.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        report_progress(f"{activity} (once, into {directory})")
        with FileLock(f"{directory}.lock"):
            if not complete.exists():
                shutil.rmtree(directory, ignore_errors=True)  # What an interrupted attempt left.
                directory.mkdir()
                create(directory)
                complete.touch()
    return directory


def output_of(command: list[str], env: dict[str, str] | None = None) -> str:
    """Run a command and return its standard output. Raises SetUpFailed if it fails."""
    try:
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    except OSError as error:
        raise SetUpFailed(str(error)) from error
    if done.returncode:
        raise command_failure(done.stderr.strip() or done.stdout, done.returncode)
    return done.stdout


def command_failure(output: str, exit_code: int) -> SetUpFailed:
    """The error for a failed command, with the last lines of its output."""
    return SetUpFailed("\n".join(output.strip().splitlines()[-5:]) or f"exit code {exit_code}")


def report_progress(text: str) -> None:
    Console(stderr=True).print(text, style="dim", markup=False, highlight=False, soft_wrap=True)


@cache
def report_once(text: str) -> None:
    report_progress(text)
