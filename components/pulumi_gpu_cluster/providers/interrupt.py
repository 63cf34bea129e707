"""Lets one Ctrl-C end a dynamic provider's wait. The engine sends Cancel, which Pulumi's SDK would ignore."""

import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ..errors import Interrupted

_Obstacle = TypeVar("_Obstacle")
_cancelled = threading.Event()


def listen() -> None:
    """Call it in the provider's process. Cancel gets a thread of its own, as waits may hold all four of the SDK's."""
    servicer = getattr(sys.modules["__main__"], "DynamicResourceProviderServicer", None)
    if servicer:
        servicer.Cancel.experimental_thread_pool = ThreadPoolExecutor(1, initializer=_cancelled.set)


def pause(seconds: float) -> None:
    """Sleeps, or raises Interrupted."""
    if _cancelled.wait(seconds):
        raise Interrupted("stopped waiting; run the same command again to go on")


def wait_while(obstacle: Callable[[], _Obstacle], seconds: float, interval: float = 0.5) -> _Obstacle:
    """Asks until the answer is false or the time is up, and returns the last answer."""
    deadline = time.monotonic() + seconds
    while (found := obstacle()) and time.monotonic() < deadline:
        pause(interval)
    return found
