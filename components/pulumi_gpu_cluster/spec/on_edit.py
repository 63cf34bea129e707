"""Declares on a model's field what an edit of that key does, where the answer does not depend on the values."""

from dataclasses import dataclass


@dataclass(frozen=True)
class OnEdit:
    """The note that `check --base` gives for an edit of a field, or of any key below that field.

    Add it to the field's type, as in `Annotated[int, HARMLESS]`. A `changes` method that names the key comes first.
    """

    kind: str
    """A stable name for scripts."""
    message: str
    """What happens, in full sentences."""


HARMLESS = OnEdit("", "")
"""An edit disrupts nothing, and gets no note."""
