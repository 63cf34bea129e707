"""Validates a DeviceConfig's spec, or a part of one, against the CRD schema of an operator release."""

import re
from collections.abc import Iterator
from typing import Any

from ...catalog.charts import AmdRelease
from ...catalog.device_config import FIELDS_SINCE, SPEC, FieldSchema, Value
from ...errors import Problem, did_you_mean
from ...spec.base import Values
from ...spec.images import image_name_problems
from ...spec.quoting import shown
from ...spec.values import value_at

KEY = "amd.deviceConfig"
_TYPE_NAMES = {str: "text", bool: "true or false", int: "a whole number"}
_SWITCHES = (
    "driver",
    "metricsExporter",
    "metricsExporter.rbacConfig",
    "metricsExporter.prometheus.serviceMonitor",
    "testRunner",
    "configManager",
    "draDriver",
    "remediationWorkflow",
)
"""The parts that have an `enable`."""


def _walk(value: Any, schema: FieldSchema | None, path: str) -> Iterator[tuple[str, Any, FieldSchema | None]]:
    """Yields each field's path, value and schema. The schema is None for a field that a DeviceConfig lacks."""
    yield path, value, schema
    if isinstance(schema, list) and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _walk(item, schema[0], f"{path}.{index}")
    elif isinstance(schema, dict) and isinstance(value, dict):
        for name, item in value.items():
            yield from _walk(item, schema.get(name, schema.get("*")), f"{path}.{name}" if path else name)


def field_problems(override: Values, release: AmdRelease) -> Iterator[Problem]:
    """Finds the fields that the API server would refuse or silently drop. A null removes a generated value."""
    parents: dict[str, FieldSchema | None] = {}
    for path, value, schema in _walk(override, SPEC, ""):
        key, parents[path] = f"{KEY}.{path}", schema
        parent, _, name = path.rpartition(".")
        if schema is None:
            siblings = parents.get(parent)
            fix = did_you_mean(name, siblings) if isinstance(siblings, dict) else "nest its parts, with no dots"
            yield Problem(key, "a DeviceConfig has no such field", fix)
        elif (value is None and parent) or path.startswith("selector."):
            continue
        elif path in FIELDS_SINCE and not release.since(FIELDS_SINCE[path]):
            yield Problem(key, f"{release.version} has no such field", f"use {FIELDS_SINCE[path]} or later")
        elif isinstance(schema, Value):
            yield from _value_problems(key, value, schema)
        elif isinstance(schema, list) and not isinstance(value, list):
            yield Problem(key, "this must be a list", "start each item with '- '")
        elif isinstance(schema, dict) and not isinstance(value, dict):
            yield Problem(key, "this must be a mapping", "write its fields indented under it")
        elif isinstance(schema, dict):
            required = [field for field, each in schema.items() if isinstance(each, Value) and each.required]
            for field in required:
                if value.get(field) is None:
                    yield Problem(key, f"{field} is missing", "add it")


def _value_problems(key: str, value: Any, field: Value) -> Iterator[Problem]:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, field.types) or isinstance(value, bool) != (bool in field.types):
        expected = " or ".join(_TYPE_NAMES[each] for each in field.types)
        fix = "put it in quotes" if str in field.types and isinstance(value, int | float) else f"give {expected}"
        yield Problem(key, f"this must be {expected}", fix)
    elif isinstance(value, int):
        if field.minimum is not None and not field.minimum <= value <= (field.maximum or value):
            fix = f"give {field.minimum} to {field.maximum}" if field.maximum else f"give at least {field.minimum}"
            yield Problem(key, f"{value} is out of range", fix)
    elif isinstance(value, str):
        yield from _text_problems(key, value, field)


def _text_problems(key: str, text: str, field: Value) -> Iterator[Problem]:
    image_problems = list(image_name_problems(key, text)) if field.names == "image" and text else []
    if field.choices and text not in field.choices:
        yield Problem(key, f"{shown(text)} is not allowed", did_you_mean(text, field.choices))
    elif image_problems:
        yield from image_problems
    elif field.pattern and not re.fullmatch(field.pattern, text):
        yield Problem(key, f"AMD's CRD refuses {shown(text)}", f"write it like {field.example}")


def named(spec: Values, *kinds: str) -> Iterator[tuple[str, str, str]]:
    """Yields the path, kind and name of each Secret, ConfigMap or image that the spec's enabled parts use."""
    disabled = tuple(f"{part}." for part in _SWITCHES if not value_at(spec, f"{part}.enable"))
    for path, value, schema in _walk(spec, SPEC, ""):
        if isinstance(schema, Value) and schema.names and schema.names in kinds and isinstance(value, str):
            optional = value_at(spec, f"{path.rpartition('.')[0]}.optional")
            if not optional and not path.startswith(disabled):
                yield path, schema.names, value
