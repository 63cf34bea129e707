"""Whether an owner has said that data may be deleted. A destroy runs no program, so providers ask this themselves."""

import os
from functools import cache

from pydantic import ValidationError

from ...providers.config import present_config
from .spec import VolumeSpec

DELETE_DATA = "GPU_CLUSTER_DELETE_DATA=1"
"""What to put before a Pulumi command to give up the data that the command has refused to delete."""

_present_config = cache(present_config)


def may_delete_data() -> bool:
    variable, _, value = DELETE_DATA.partition("=")
    return os.environ.get(variable) == value


def file_keeps(stack: str, volume: str) -> bool:
    """Whether the stack file now has this volume, and does not clearly say `keep: false`."""
    entry = (_present_config(stack, "volumes") or {}).get(volume)
    try:
        return entry is not None and VolumeSpec.model_validate(entry).keep
    except ValidationError:
        return True
