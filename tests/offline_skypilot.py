"""The real SkyPilot, in an environment of its own and with nothing to fetch."""

import fcntl
import json
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
import time

from filelock import FileLock

from pulumi_gpu_cluster.rehearsal.scratch import Scratch
from pulumi_gpu_cluster.rehearsal.tools import toolchain

VERSION = "0.14.1"
# In place of the catalogs that it would download. Like the real one, the first lists MI300X.
CATALOGS = {
    "common/accelerators.csv": "AcceleratorName,Clouds\nMI300X,\"['Azure']\"\n",
    "common/metadata.csv": "GPU,MemoryGB,Manufacturer\nMI300X,192,AMD\n",
    "kubernetes/images.csv": "Tag,Region,OS,OSVersion,ImageId,CreationDate\n",
}
ISOLATE = ("unshare", "--map-root-user", "--net")


def install():
    """The directories that it needs on PATH."""
    venv = toolchain.cache_directory() / f"skypilot-{VERSION}"
    toolchain.prepare()
    with FileLock(f"{venv}.lock"):
        if not (venv / ".complete").exists():
            uv = [sys.executable, "-m", "uv", "--quiet"]
            subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, venv], check=True)
            packages = [f"skypilot[kubernetes]=={VERSION}", "pip", "setuptools", "wheel"]
            subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", venv, *packages], check=True)
            (venv / ".complete").touch()
    return [venv / "bin", toolchain.conda_env("skypilot-tools", ["socat", "rsync"]) / "bin"]


def can_isolate():
    """Whether there is a network to leave, and a way to leave it."""
    connected = [name for _, name in socket.if_nameindex()] != ["lo"]
    inside = os.environ.get("GPU_CLUSTER_ISOLATED")
    return connected and not inside and shutil.which("unshare") and not subprocess.run([*ISOLATE, "true"]).returncode


def run_isolated(test):
    """Runs a test in a network namespace that holds only loopback."""
    command = [*ISOLATE, sys.executable, __file__, "-q", "--tb=short", "-p", "no:cacheprovider", test]
    return subprocess.run(command, env=os.environ | {"GPU_CLUSTER_ISOLATED": "1"}).returncode


class Sky:
    """The `sky` command of someone who has only the kit. `env` has proxies that lead nowhere."""

    def __init__(self, kit, env):
        self._kit, self._scratch = kit, Scratch()
        self.home = home = self._scratch.directory
        for name, text in CATALOGS.items():
            (file := home / ".sky/catalogs/v8" / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        (home / ".sky/version_cache.json").write_text(json.dumps({"cached_at": time.time()}))
        if not shutil.which("nc"):  # `sky check` asks for its help text; only SSH into a running container uses it
            (home / "nc").write_text('#!/bin/sh\ntest "$1" = -h\n')
            (home / "nc").chmod(0o755)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self._env = {
            # Not https_proxy: its Kubernetes client would obey that one and overlook no_proxy.
            "all_proxy": env["all_proxy"],
            "no_proxy": env["no_proxy"],
            "HOME": str(home),
            "TMPDIR": str(home),
            "PATH": os.pathsep.join([*map(str, install()), env["PATH"], str(home)]),
            "SKYPILOT_API_SERVER_LOCAL_PORT": str(port),
            "SKYPILOT_DISABLE_USAGE_COLLECTION": "1",
            "SPT_NOENV": "1",  # or its workers' titles overwrite the variable by which Scratch finds them
            "PIP_NO_INDEX": "1",
            "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this one inverted
        }

    def spawn(self, *command):
        log = self.home / f"{time.monotonic_ns()}.log"
        in_kit = ["sh", "-c", '. "$0/env.sh" && exec "$@"', self._kit, *command]
        return self._scratch.spawn(in_kit, log, self._env), log

    def __call__(self, *args):
        process, log = self.spawn("sky", *args)
        assert process.wait(300) == 0, log.read_text()
        return re.sub(r"\x1b\[[\d;]*m", "", log.read_text())

    def close(self):
        patterns = ("*.log", "**/provision.log", "**/server.log")
        for log in sorted(log for pattern in patterns for log in self.home.glob(pattern)):
            print(log, log.read_text(errors="replace")[-2500:], sep="\n")  # pytest shows it after a failure
        self._scratch.close()


if __name__ == "__main__":
    set_interface_flags, up = 0x8914, 1
    fcntl.ioctl(socket.socket(), set_interface_flags, struct.pack("16sH22x", b"lo", up))
    os.execv(sys.executable, [sys.executable, "-m", "pytest", *sys.argv[1:]])
