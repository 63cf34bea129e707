"""Runs the meter's real program in each of its pods, from the pod's ConfigMap and under its service account."""

import os
import sys
from importlib.resources import files

from ...kube import Object, name_of
from ...meter.names import LABELS, NAMESPACE
from .pod_network import free_ports
from .pod_runner import PodRunner, is_listening

ZONES = str(files("tzdata") / "zoneinfo")
"""The image has a time zone database, and this machine may not."""


class MeterPods(PodRunner):
    """Gives the meter's pods their program, with its volumes in a folder of this machine."""

    labels = LABELS
    has_live_log = True

    def _run(self, pod: Object) -> None:
        program = self._world.api.read("configmaps", pod["spec"]["volumes"][0]["configMap"]["name"], NAMESPACE)
        token = self._token(pod)
        if not (program and token):
            return
        container, root = pod["spec"]["containers"][0], self._scratch.directory / name_of(pod)
        credentials = {"token": token, "ca.crt": (self._plane.directory / "ca.crt").read_text()}
        # The second volume is the one that Kubernetes adds for the account.
        for mount, volume in zip(container["volumeMounts"], (program["data"], credentials), strict=True):
            folder = root / mount["mountPath"].lstrip("/")
            folder.mkdir(parents=True, exist_ok=True)
            for name, text in volume.items():
                (folder / name).write_text(text, "utf-8")

        (port,) = free_ports(1)
        given = {each["name"]: each["value"] for each in container["env"]}
        env = {name: f"{root}{value}" if value.startswith("/") else value for name, value in given.items()}
        env |= {
            "PYTHONTZPATH": os.environ.get("PYTHONTZPATH", ZONES),
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(self._plane.port),
            "ADDRESS": "127.0.0.1",
            "PORT": str(port),
        }
        # -S leaves out this machine's packages, which the image does not have.
        command = [sys.executable, "-S", *container["command"][1:]]
        self._supervise(pod, command, env, lambda: is_listening(port), address=None)
