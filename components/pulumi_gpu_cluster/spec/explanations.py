"""Pydantic's errors as a key, a cause and a fix, with the names that a Python program uses."""

import re
from functools import cache
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from ..errors import InvalidValue, Problem, did_you_mean
from .quoting import shown

KeyPath = tuple[str | int, ...]

_EXPECTED = {
    "dict": ("a mapping", "pass a dict"),
    "mapping": ("a mapping", "pass a dict"),
    "tuple": ("a list", "pass a list or a tuple"),
    "string": ("text", "pass a str; this key takes no Output"),
    "int": ("a whole number", "give one such as 2"),
    "float": ("a number", "give one such as 2.5, with no unit"),
    "finite": ("a finite number", "give one such as 2.5"),
    "bool": ("true or false", "pass True or False"),
}


class InvalidArguments(ValidationError):
    """What invalid arguments raise: a `pydantic.ValidationError` whose text gives each key, cause and fix."""

    problems: tuple[Problem, ...] = ()
    """The key, cause and fix of each error."""

    @classmethod
    def of(cls, model: type[BaseModel], errors: list[ErrorDetails]) -> "InvalidArguments":
        details: list[InitErrorDetails] = [
            {
                "type": PydanticCustomError(error["type"], error["msg"], error.get("ctx")),
                "loc": error["loc"],
                "input": error["input"],
            }
            for error in errors
        ]
        refusal = cls.from_exception_data(model.__name__, details, hide_input=True)
        refusal.problems = tuple(dict.fromkeys(_in_python(model, error) for error in errors))
        return refusal

    def __str__(self) -> str:
        if not self.problems:  # pickling drops them
            return super().__str__()
        return "\n".join([f"{self.title} is not valid", *map(str, self.problems)])

    __repr__ = __str__


@cache
def keywords(model: type[BaseModel]) -> dict[str, str]:
    """Returns the keyword argument for each spelling of a field. `given_` only keeps a field apart from a property."""
    return {
        spelling: name.removeprefix("given_")
        for name, field in model.model_fields.items()
        for spelling in (name.removeprefix("given_"), name, field.alias or name)
    }


def dotted(path: KeyPath) -> str:
    """Joins a path into a key, hiding any credentials that were typed into a registry's address."""
    return ".".join(re.sub(r"[^/]*:[^/]*@", "...@", str(part)[:320]) for part in path if part not in ("", "[key]"))


def explain(path: KeyPath, error: ErrorDetails) -> Problem:
    """Turns one of pydantic's errors into a problem. An unknown key is left to the caller, who knows the keys."""
    kind, context = error["type"], error.get("ctx", {})
    invalid = context.get("error")
    if isinstance(invalid, InvalidValue):
        return Problem(dotted((*path, invalid.key)), invalid.message, invalid.fix)
    key = dotted(path)
    if kind == "missing":
        return Problem(key, "this key is required", "add it")
    if kind == "literal_error":
        choices = context["expected"].replace("'", "").replace(" or ", ", ").split(", ")
        word = error["input"] if isinstance(error["input"], str) else ""
        subject = shown(word) if word else "this"
        return Problem(key, f"{subject} is not one of the choices", did_you_mean(word, choices))
    if kind == "model_type":
        fix = f"pass {context['class_name']}(...), or a dict of its keys"
        return Problem(key, "this must be a mapping", fix)
    expected = _EXPECTED.get(kind.partition("_")[0])
    if expected:
        return Problem(key, f"this must be {expected[0]}", expected[1])
    return Problem(key, "this value is not allowed", error["msg"].replace("Input should be", "make it"))


def _in_python(model: type[BaseModel], error: ErrorDetails) -> Problem:
    """Turns one of pydantic's errors into a problem that spells keys as Python does."""
    path: KeyPath = ()
    inside: Any = model
    known = keywords(model)
    for part in error["loc"]:
        if is_model(inside):
            known = keywords(inside)
            part = known.get(str(part), part)
            field = inside.model_fields.get(part)
            inside = container_in(field.annotation) if field else None
        else:  # the key of a mapping, or the index of a list
            inside = container_in(*get_args(inside))
        path += (part,)
    if error["type"] == "extra_forbidden":
        return Problem(dotted(path), "unknown key", did_you_mean(str(path[-1]), known.values()))
    problem = explain(path, error)
    if is_model(inside):
        known = keywords(inside)

    def respelt(text: str) -> str:
        """Respells keys for Python, since validators name them as a stack file does."""
        return re.sub(r"\w+", lambda word: known.get(word[0], word[0]), text)

    return Problem(respelt(problem.key), problem.message, respelt(problem.fix))


def is_model(annotation: Any) -> bool:
    return not get_origin(annotation) and isinstance(annotation, type) and issubclass(annotation, BaseModel)


def container_in(*annotations: Any) -> Any:
    """The first model, mapping or tuple among these, looking through unions and `Annotated`."""
    for annotation in annotations:
        if is_model(annotation) or hasattr(get_origin(annotation), "__len__"):
            return annotation
        if found := container_in(*get_args(annotation)):
            return found
    return None
