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
    """The base class of the dynamic providers. By default, an update only records the new inputs.

    A provider is stateless and reads credentials when a call needs them, so the pickled provider holds no secret.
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
    """A provider for an action or a wait that runs on create, and again on every update."""

    def update(self, _id: str, _olds: Properties, news: Properties) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(self.create(news).outs)


class OneTimeStep(Provider):
    """A provider for an action that runs on create, and that no edit repeats."""

    def diff(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=False)


def _describe_failure() -> str:
    """The message of an expected failure, or the traceback of a bug."""
    error = sys.exception()
    return str(error) if isinstance(error, GpuClusterError | pulumi.RunError) else traceback.format_exc()


def changed(olds: Properties, news: Properties) -> list[str]:
    """The keys of the inputs that differ, or that may differ once their values are known."""
    return [key for key in news if not key.startswith("__") and olds.get(key) != news[key]]


def without(props: Properties, *keys: str) -> Properties:
    return {key: value for key, value in props.items() if key not in keys}


def failures(problems: Iterable[Problem], hint: str = "") -> Iterator[dynamic.CheckFailure]:
    """Turns problems into the result of `check`: logs the warnings, and yields the errors with `hint` appended."""
    for problem in problems:
        if problem.warning:
            pulumi.log.warn(str(problem))
        else:
            yield dynamic.CheckFailure("", f"{problem}{hint}")
