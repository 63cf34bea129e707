"""A pool's `prefetch` key."""

from typing import Annotated

from ...spec.base import Accepts, shorthand
from ...spec.inputs import OrOutput
from ..work.spec import Image


def _expand(short: bool | str) -> list[str] | None:
    return {"true": [], "false": None}.get(str(short).lower(), [str(short)])


ImagesOrSwitch = Annotated[Accepts[tuple[OrOutput[Image], ...] | None, bool], shorthand(_expand, bool, str)]
"""An empty list stands for the images of the pool's own work."""
