"""What a stack file holds, once it is parsed."""

from dataclasses import dataclass, field

from ..errors import Problem
from ..spec.base import Values
from ..spec.stack import PROJECT


@dataclass(frozen=True)
class StackFile:
    """A parsed Pulumi.<stack>.yaml, before its values are validated."""

    config: Values
    """Values by key, without the prefix `gpu-cluster:`. The entries of `secrets` stay encrypted."""
    secrets: frozenset[str]
    """The keys set as secrets. Their values are never read."""
    lines: dict[str, int]
    """The line number of each dotted key."""
    problems: tuple[Problem, ...] = ()
    """What is wrong with the YAML itself, or with where its keys are."""
    document: Values = field(default_factory=dict)
    """The whole file, with the keys of Pulumi and of providers."""
    project: str = PROJECT
    """The name of the Pulumi project, which is the prefix of a key that has none."""
    other_config: Values = field(default_factory=dict)
    """The entries that are not ours, by full key: the project's own, and those of providers."""

    def line_of(self, key: str) -> int | None:
        """The key's line, or that of the nearest key above it that the file has."""
        key = key[:500]
        while key:
            for spelling in (f"config.{PROJECT}:{key}", f"config.{key}", key):
                if spelling in self.lines:
                    return self.lines[spelling]
            key = key.rpartition(".")[0]
        return None
