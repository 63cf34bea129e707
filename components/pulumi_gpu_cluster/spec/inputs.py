"""Fields that a program may fill with a Pulumi Output. A stack file cannot, so this imports no Pulumi."""

import sys
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeVar

from pydantic import PlainSerializer, ValidatorFunctionWrapHandler, WrapValidator


def is_output(value: object) -> bool:
    pulumi = sys.modules.get("pulumi")  # no Output exists until something else has imported it
    return pulumi is not None and isinstance(value, pulumi.Output)


def plain(value: object) -> str | None:
    """Returns the value if it is text, or None for an Output, which no rule can check and no message may show."""
    return value if isinstance(value, str) else None


def _unless_output(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    return value if is_output(value) else validate(value)


TAKES_OUTPUT = WrapValidator(_unless_output)
_Plain = TypeVar("_Plain")

if TYPE_CHECKING:
    from pulumi import Output

    OrOutput: TypeAlias = _Plain | Output[str]
else:
    OrOutput = Annotated[_Plain, TAKES_OUTPUT, PlainSerializer(lambda value: value)]
"""An id, image or username: plain text, which is validated, or an Output, which is passed on as it is."""
