"""Runs a function after the engine's last step. A delete hook would make every destroy need `--run-program`."""

from collections.abc import Callable
from typing import Any

from pulumi.runtime import settings


def after_deletions(callback: Callable[[], None]) -> None:
    """Calls `callback` in a thread once the engine has finished deleting. It may log, but cannot call a provider.

    After a failed step the engine does not wait for it.
    """
    monitor: Any = settings.get_monitor()
    wait_for_engine = monitor.SignalAndWaitForShutdown

    def wait_then_call(request: Any) -> Any:
        response = wait_for_engine(request)
        callback()
        return response

    monitor.SignalAndWaitForShutdown = wait_then_call
