"""Runs a real program on this machine in place of a pod's container."""

import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import httpx

from ...kube import Object, is_terminating, name_of, namespace_of, uid_of
from ...providers.waiting import wait_while
from ..control_plane import ControlPlane
from ..scratch import Scratch
from ..simulation.world import PodOutcome, World, matches
from .pod_network import PodNetwork

CREATING = PodOutcome(waiting="ContainerCreating")
POLL_SECONDS = 0.1


class PodRunner:
    """Starts, restarts and stops a program for each pod that has `labels`, as a kubelet would its container."""

    labels: dict[str, str]
    restart_seconds = 1
    has_live_log = False
    """Whether `kubectl logs` shows the program's output before it exits. Each new line wakes the simulation."""

    def __init__(self, world: World, plane: ControlPlane, scratch: Scratch, network: PodNetwork) -> None:
        self._world, self._plane, self._scratch, self._network = world, plane, scratch, network
        self._threads: dict[str, threading.Thread] = {}
        self._outcomes: dict[str, PodOutcome] = {}
        """By uid, for as long as the pod's thread runs."""

    def close(self) -> None:
        """Wait for the pods' threads to end. The simulation must have stopped first."""
        for thread in self._threads.values():
            thread.join()

    def outcome(self, pod: Object) -> PodOutcome | None:
        """The state of a pod that has `labels`, whose program starts with the first call. None for any other pod."""
        if not matches(pod, self.labels):
            return None
        uid = uid_of(pod)
        if is_terminating(pod):
            return PodOutcome(stop_seconds=2 * self._grace_seconds(pod) if uid in self._outcomes else 0)
        if uid not in self._threads:
            self._outcomes[uid] = CREATING
            self._threads[uid] = threading.Thread(target=self._keep_running, args=[pod], daemon=True)
            self._threads[uid].start()
        return self._outcomes.get(uid, CREATING)

    def _run(self, pod: Object) -> None:
        """Write the pod's volumes and call `_supervise`, or return if one of them is still missing."""
        raise NotImplementedError

    def _grace_seconds(self, pod: Object) -> float:
        return float(pod["spec"]["terminationGracePeriodSeconds"])

    def _keep_running(self, pod: Object) -> None:
        while self._is_wanted(pod):
            with suppress(httpx.TransportError):
                self._run(pod)
            time.sleep(POLL_SECONDS)
        del self._outcomes[uid_of(pod)]
        self._world.api.changed.set()

    def _is_wanted(self, pod: Object) -> bool:
        """Whether the pod's program should still run."""
        api = self._world.api
        live = api.find("pods", name_of(pod), namespace_of(pod))
        if api.stopped.is_set() or not live or pod["spec"]["nodeName"] not in self._world.machines:
            return False
        return not is_terminating(live)

    def _token(self, pod: Object) -> str | None:
        """A token of the pod's service account, or None while that is missing."""
        account = f"/api/v1/namespaces/{namespace_of(pod)}/serviceaccounts/{pod['spec']['serviceAccountName']}"
        issued = self._world.api.send("POST", f"{account}/token", json={"spec": {"expirationSeconds": 365 * 86400}})
        return issued["status"]["token"] if issued else None

    def _supervise(
        self, pod: Object, command: list[str], env: dict[str, str], probe: Callable[[], bool], address: str | None
    ) -> None:
        """Run the program until it exits or its pod goes. It is ready from when `probe` first passes."""
        log = self._scratch.directory / f"{name_of(pod)}.log"
        process = self._scratch.spawn(command, log, env)
        ready = False
        try:
            while process.poll() is None and self._is_wanted(pod):
                ready = ready or probe()
                output = log.read_text() if self.has_live_log else ""
                self._report(pod, PodOutcome(ready=ready, log=output, address=address))
                time.sleep(POLL_SECONDS)
        finally:
            self._stop(pod, process)
        self._report(pod, PodOutcome(exit_code=process.returncode, log=log.read_text(errors="replace")))
        wait_while(lambda: self._is_wanted(pod), self.restart_seconds, POLL_SECONDS)

    def _stop(self, pod: Object, process: subprocess.Popen[bytes]) -> None:
        process.terminate()  # Kueue then gives up its lease, which the next pod would otherwise wait out.
        stopped = self._world.api.stopped
        wait_while(lambda: process.poll() is None and not stopped.is_set(), self._grace_seconds(pod), POLL_SECONDS)
        process.kill()
        process.wait()

    def _report(self, pod: Object, outcome: PodOutcome) -> None:
        uid = uid_of(pod)
        if self._outcomes[uid] != outcome:
            self._outcomes[uid] = outcome
            self._world.api.changed.set()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
