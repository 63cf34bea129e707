"""Imports components on first use, so that `gpu-cluster check` can read their folders without loading Pulumi."""

from importlib import import_module
from types import ModuleType


def components_of(definition: object) -> ModuleType:
    """Imports and returns the components.py beside an add-on's or a cloud's definition."""
    package = type(definition).__module__.rpartition(".")[0]
    return import_module(f"{package}.components")
