"""Finds out whether the owner allows data to be deleted. Providers ask directly, as a destroy runs no program."""

import os
from functools import cache

from pydantic import ValidationError

from ...providers.config import present_config
from .spec import VolumeSpec

DELETE_DATA = "GPU_CLUSTER_DELETE_DATA=1"
"""What to put before a Pulumi command to give up the data that the command has refused to delete."""

_present_config = cache(present_config)


def may_delete_data() -> bool:
    """Returns whether the command was run with DELETE_DATA."""
    variable, _, value = DELETE_DATA.partition("=")
    return os.environ.get(variable) == value


def file_keeps(stack: str, volume: str) -> bool:
    """Returns whether the stack file now has this volume, and does not clearly say `keep: false`."""
    entry = (_present_config(stack, "volumes") or {}).get(volume)
    try:
        return entry is not None and VolumeSpec.model_validate(entry).keep
    except ValidationError:
        return True
