"""The network between the API server and the pods, for the few that have a real program behind them."""

import itertools
import os
import selectors
import socket
import threading
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingUnixStreamServer

SOCKET = "pod-network"


class PodNetwork:
    """The API server's egress proxy. It connects to the loopback ports in `routes`, and to nothing else.

    An endpoint may not be a loopback address. With a proxy, Services and webhooks work as their chart wrote them.
    """

    def __init__(self, directory: Path) -> None:
        routes: dict[str, int] = {}
        self.routes = routes
        """The port on 127.0.0.1 that answers for each address:port."""
        unused = itertools.cycle(f"192.0.2.{host}" for host in range(1, 255))
        self.addresses: dict[str, str] = defaultdict(lambda: next(unused))
        """Each pod's IP address, by pod name. The range is reserved for examples, and never dialled."""

        class Handler(StreamRequestHandler):
            def handle(self) -> None:
                with suppress(OSError, IndexError):  # Either end may hang up.
                    port = routes.get(self.rfile.readline().decode().split()[1])
                    while self.rfile.readline().strip():
                        pass
                    if not port:
                        self.wfile.write(b"HTTP/1.1 502 No program runs in a simulated pod\r\n\r\n")
                        return
                    with socket.create_connection(("127.0.0.1", port)) as pod:
                        pod.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                        _relay(self.connection, pod)

        # A socket's path may be 107 bytes at most, which a temporary directory can exceed.
        folder = os.open(directory, os.O_RDONLY)
        self._server = ThreadingUnixStreamServer(f"/proc/self/fd/{folder}/{SOCKET}", Handler)
        os.close(folder)
        self._server.daemon_threads = True
        self._server.socket.listen()  # The default backlog of 5 would refuse a burst of webhook calls.
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


def free_ports(count: int) -> list[int]:
    """Loopback ports that are free now. If another program takes one first, the caller starts again with others."""
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _relay(one: socket.socket, other: socket.socket) -> None:
    """Copy bytes both ways between two sockets, until either closes."""
    with selectors.DefaultSelector() as ends:
        ends.register(one, selectors.EVENT_READ, other)
        ends.register(other, selectors.EVENT_READ, one)
        while True:
            for ready, _ in ends.select():
                data = os.read(ready.fd, 65536)
                if not data:
                    return
                ready.data.sendall(data)
