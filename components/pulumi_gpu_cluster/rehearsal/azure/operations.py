"""Long-running operations: Azure answers once it has accepted a request, and goes on whatever the caller does."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from .plugin import ProviderError

_running = threading.local()


def begin(work: Callable[[], Any]) -> Future[Any]:
    """Start `work` in a thread, and return once it calls `accept` or ends. An error before that is raised here."""
    accepted: Future[None] = Future()
    ended: Future[Any] = Future()

    def run() -> None:
        _running.accepted = accepted
        try:
            ended.set_result(work())
            accept()
        except Exception as error:
            if not accepted.done():
                accepted.set_exception(error)
                return
            if not isinstance(error, ProviderError):  # A bug, and the caller may never read the future.
                logging.getLogger(__name__).exception("A simulated Azure operation crashed")
            ended.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    accepted.result()
    return ended


def accept() -> None:
    """Lets the caller of `begin`, if there is one, go on."""
    accepted = getattr(_running, "accepted", None)
    if accepted and not accepted.done():
        accepted.set_result(None)
