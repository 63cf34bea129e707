"""The one way to wait: poll until a deadline, pass over outages, and end at Ctrl-C.

In a dynamic provider, Ctrl-C arrives as the engine's Cancel call, which Pulumi's SDK would ignore.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from ..errors import ApiError, Interrupted

_Obstacle = TypeVar("_Obstacle")
_cancelled = threading.Event()


def listen_for_cancel() -> None:
    """Makes Cancel end every wait of this provider process. Cancel gets a thread, as waits may hold the SDK's four."""
    servicer = getattr(sys.modules["__main__"], "DynamicResourceProviderServicer", None)
    if servicer:
        servicer.Cancel.experimental_thread_pool = ThreadPoolExecutor(1, initializer=_cancelled.set)


def pause(seconds: float) -> None:
    """Sleeps, or raises Interrupted."""
    if _cancelled.wait(seconds):
        raise Interrupted("stopped waiting; run the same command again to go on")


@dataclass
class Poll:
    """One try of a wait. As a context manager it passes over an outage of an API, unless the try is the last."""

    waited: float
    """The seconds since the wait began."""
    is_last: bool
    """Whether the time is up."""
    outage: ApiError | None = None
    """The latest failure that this or an earlier try has passed over."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if isinstance(error, ApiError) and error.retryable and not self.is_last:
            self.outage = error
            return True
        return False


def polls(seconds: float, interval: float | Callable[[float], float] = 0.5) -> Iterator[Poll]:
    """Yields a try at once, and again after each pause, until one starts after `seconds`. Ctrl-C raises Interrupted.

    `interval` is the pause, or a function of the seconds waited so far that gives the pause.
    """
    start, poll = time.monotonic(), Poll(0, seconds <= 0)
    yield poll
    while not poll.is_last:
        pause(interval(poll.waited) if callable(interval) else interval)
        waited = time.monotonic() - start
        poll = Poll(waited, waited >= seconds, poll.outage)
        yield poll


def wait_while(obstacle: Callable[[], _Obstacle], seconds: float, interval: float = 0.5) -> _Obstacle:
    """Calls `obstacle` until it returns a false value or the time is up, and returns its last value."""
    for poll in polls(seconds, interval):
        with poll:
            found = obstacle()
            if not found:
                break
    return found
