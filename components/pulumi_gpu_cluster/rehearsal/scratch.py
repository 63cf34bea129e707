"""A private directory and the processes started in it, none of which outlives its owner.

Pulumi's plugins have process groups of their own and survive the CLI, so descendants are recognised by an
environment variable. Run as a script, this file is the watchdog that cleans up after an owner that was killed.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

MARK = "GPU_CLUSTER_REHEARSAL"


class Scratch:
    """A temporary directory and the processes started in it. All are cleaned up even if this process is killed."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="gpu-cluster-")).resolve()
        self.mark = {MARK: str(self.directory)}
        """The environment variable that identifies this directory's processes."""
        self._children: list[subprocess.Popen[bytes]] = []
        self._watchdog = subprocess.Popen(
            [sys.executable, "-P", __file__, self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )

    def spawn(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str], **options: Any
    ) -> subprocess.Popen[bytes]:
        """Start a child in a session of its own, so that Ctrl-C reaches only the owner, who then cleans up."""
        with log.open("wb") as output:
            options = dict[str, Any](cwd=self.directory, stdin=subprocess.DEVNULL, stdout=output) | options
            child = subprocess.Popen(
                command, env={**env, **self.mark}, stderr=output, start_new_session=True, **options
            )
        self._children.append(child)
        return child

    def end_processes(self) -> None:
        while self._children:
            child = self._children.pop()
            child.kill()
            child.wait()
        _end_marked(str(self.directory))

    def close(self) -> None:
        if self._watchdog.returncode is None:
            self.end_processes()
            self._watchdog.communicate()


def _end_marked(directory: str) -> None:
    """Kill every process whose environment marks it as started in this scratch directory."""
    # A process may start another between the scan and the kill, so scan until nothing is found.
    while True:
        marked = [process for process in psutil.process_iter() if _mark_of(process) == directory]
        if not marked:
            return
        for process in marked:
            with suppress(psutil.Error):
                process.kill()


def _mark_of(process: psutil.Process) -> str | None:
    with suppress(psutil.Error, OSError):
        return process.environ().get(MARK)
    return None


if __name__ == "__main__":
    sys.stdin.read()  # Returns when the owner closes the pipe or dies.
    _end_marked(sys.argv[1])
    shutil.rmtree(sys.argv[1], ignore_errors=True)
