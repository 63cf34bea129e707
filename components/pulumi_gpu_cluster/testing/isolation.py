"""Keeps a program under test from the network, from other programs, and from the user's own settings."""

import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from ipaddress import ip_address
from typing import Any
from unittest.mock import patch

_SENDS = {"socket.connect", "socket.sendto", "socket.sendmsg"}
_LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr", "socket.getnameinfo"}
_STARTS = {"subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.fork", "os.forkpty"}
_EVENTS = _SENDS | _LOOKUPS | _STARTS


class IsolationError(RuntimeError):
    """The program under test tried to use the network or to start a process."""


@dataclass
class _Guard:
    allow_loopback: bool
    errors: list[IsolationError] = field(default_factory=list)

    def check(self, event: str, args: tuple[Any, ...]) -> None:
        if event in _STARTS:
            # Only a program's name is shown, since its arguments may hold a secret.
            attempt = f"start {args[0]}" if event == "subprocess.Popen" else f"start a process with {event}"
        else:
            address = args[1] if event in _SENDS else args[0]
            host = address[0] if isinstance(address, tuple) else address
            if host is None or (self.allow_loopback and _is_loopback(host)):
                return
            attempt = f"reach {host}"
        fix = "replace that call in the test, for example with pytest's monkeypatch"
        self.errors.append(IsolationError(f"the program tried to {attempt}, which a unit test may not; {fix}"))
        raise self.errors[-1]  # not an OSError, which clients would wait on and retry


_guards: list[_Guard] = []


def _is_loopback(host: str | bytes) -> bool:
    try:
        return ip_address(os.fsdecode(host)).is_loopback
    except ValueError:
        return host in ("localhost", b"localhost")


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if _guards and event in _EVENTS:
        _guards[-1].check(event, args)


@cache
def _add_audit_hook() -> None:
    """Installs the audit hook, once, since it cannot be removed. Unlike a patch, it sees names imported earlier."""
    sys.addaudithook(_audit)


def _checked_first(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a socket method to check its address first, since a socket resolves a name before its audit event."""

    def checked(self: socket.socket, *args: Any) -> Any:
        _audit("socket.connect", (self, args[-1]))
        return method(self, *args)

    return checked


@contextmanager
def isolated(allow_loopback: bool) -> Iterator[None]:
    """Raises IsolationError at each use of the network or start of a process, in any thread.

    It raises the first such error again at the end, in case the program caught it.
    """
    _add_audit_hook()
    guard = _Guard(allow_loopback)
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PULUMI_CONFIG")}
    environment["no_proxy"] = "*"  # a proxy on loopback would pass requests on
    with ExitStack() as patches:
        patches.enter_context(patch.dict(os.environ, environment, clear=True))
        for name in ("connect", "connect_ex", "sendto"):
            patches.enter_context(patch.object(socket.socket, name, _checked_first(getattr(socket.socket, name))))
        _guards.append(guard)
        try:
            yield
        finally:
            _guards.pop()
            if guard.errors:
                raise guard.errors[0]
