"""The base of every dynamic provider. Pulumi stores a provider's module path and class name, so neither may move."""

import sys
import traceback
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import pulumi
from pulumi import dynamic

from ..errors import GpuClusterError, Problem
from . import waiting

Properties = dict[str, Any]
"""A resource's inputs or outputs."""


class Provider(dynamic.ResourceProvider):
    """Stateless: credentials are read when a call needs them, so the pickled provider holds no secret.

    Unless a subclass says otherwise, changed inputs are an update that only records them.
    """

    serialize_as_secret_always = False

    def configure(self, req: dynamic.ConfigureRequest) -> None:
        host: Any = sys.modules["__main__"]  # Pulumi's provider process, which reports a failure by its traceback
        host.traceback = SimpleNamespace(format_exc=_describe_failure)
        waiting.listen_for_cancel()

    def diff(self, _id: str, olds: Properties, news: Properties) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=bool(changed(olds, news)))

    def update(self, _id: str, _olds: Properties, news: Properties) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(news)


class RepeatedStep(Provider):
    """Something that is done or waited for, and for which an update does the same as a create."""

    def update(self, _id: str, _olds: Properties, news: Properties) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(self.create(news).outs)


class OneTimeStep(Provider):
    """Something that is done on create, and that no edit repeats."""

    def diff(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=False)


def _describe_failure() -> str:
    """The message of an expected failure, or the traceback of a bug."""
    error = sys.exception()
    return str(error) if isinstance(error, GpuClusterError | pulumi.RunError) else traceback.format_exc()


def changed(olds: Properties, news: Properties) -> list[str]:
    """The inputs that differ, or may once they are known."""
    return [key for key in news if not key.startswith("__") and olds.get(key) != news[key]]


def without(props: Properties, *keys: str) -> Properties:
    return {key: value for key, value in props.items() if key not in keys}


def failures(problems: Iterable[Problem], hint: str = "") -> Iterator[dynamic.CheckFailure]:
    """For `check`: logs the warnings, and yields the errors, each followed by `hint`."""
    for problem in problems:
        if problem.warning:
            pulumi.log.warn(str(problem))
        else:
            yield dynamic.CheckFailure("", f"{problem}{hint}")
