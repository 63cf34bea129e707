"""Tests that each node of a pool must pass once its GPUs are schedulable."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    """Loads AcceptanceProvider, which stored states name under this module. `check` must not import it."""
    if name != "AcceptanceProvider":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.components").AcceptanceProvider
