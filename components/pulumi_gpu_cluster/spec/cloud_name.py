"""The `cloud` key, and the look-up of a cloud's definition by its name."""

from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator

from ..errors import InvalidValue, did_you_mean
from .base import any_case
from .quoting import shown

if TYPE_CHECKING:
    from ..clouds.definition import Cloud


def clouds_by_name() -> "dict[str, Cloud]":
    from ..clouds.supported import CLOUDS  # late, since the definitions import these models

    return {cloud.name: cloud for cloud in CLOUDS}


def _supported(name: str) -> str:
    if name not in clouds_by_name():
        raise InvalidValue(f"{shown(name)} is not one of the choices", did_you_mean(name, clouds_by_name()))
    return name


CloudName = Annotated[str, any_case, AfterValidator(_supported)]
