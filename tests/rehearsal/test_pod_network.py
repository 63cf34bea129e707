"""The API server's way to the pods."""

import socket
from contextlib import ExitStack, closing

from pulumi_gpu_cluster.rehearsal.programs.pod_network import SOCKET, PodNetwork


def test_a_burst_of_calls_is_not_refused(tmp_path, monkeypatch):
    """The API server dials without blocking, and a full backlog then fails the webhook call."""
    monkeypatch.chdir(tmp_path)
    with closing(PodNetwork(tmp_path)), ExitStack() as opened:
        callers = [opened.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(100)]
        for caller in callers:
            caller.setblocking(False)
        assert {caller.connect_ex(SOCKET) for caller in callers} == {0}
