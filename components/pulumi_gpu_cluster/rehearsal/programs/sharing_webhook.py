"""Runs the real script of sharing's webhook in each of its pods."""

import base64
import sys

from ...catalog.kueue import WEBHOOK_LABEL
from ...kube import Object, name_of, namespace_of
from .pod_network import free_ports
from .pod_runner import PodRunner, is_listening


class SharingWebhook(PodRunner):
    """Gives the webhook's pods their program, with its address and its Secret where this machine can have them."""

    labels = WEBHOOK_LABEL

    def _run(self, pod: Object) -> None:
        container, volume = pod["spec"]["containers"][0], pod["spec"]["volumes"][0]["secret"]
        secret = self._world.api.read("secrets", volume["secretName"], namespace_of(pod))
        if not secret:
            return
        pem = self._scratch.directory / f"{name_of(pod)}.pem"
        pem.write_bytes(base64.b64decode(secret["data"]["tls.pem"]))
        address, (port,) = self._network.addresses[name_of(pod)], free_ports(1)
        env = {each["name"]: each["value"] for each in container["env"]}
        self._network.routes[f"{address}:{env['PORT']}"] = port
        env |= {"ADDRESS": "127.0.0.1", "PORT": str(port), "PEM_FILE": str(pem)}
        command = [sys.executable, *container["command"][1:]]
        self._supervise(pod, command, env, lambda: is_listening(port), address)
