"""Free-form mappings: chart values and DeviceConfig overrides."""

from typing import Any

from .base import Values


def merged(*layers: Values) -> Values:
    """Merges layers as Helm does: mappings key by key, while any other value, even a list, is replaced."""
    result: Values = {}
    for layer in layers:
        for key, value in layer.items():
            both = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merged(result[key], value) if both else value
    return result


def nested(flat: Values) -> Values:
    """Expands dotted keys, so that {"a.b": 1} becomes {"a": {"b": 1}}."""
    layers = []
    for path, value in flat.items():
        for key in reversed(path.split(".")):
            value = {key: value}
        layers.append(value)
    return merged(*layers)


def value_at(values: Any, path: str) -> Any:
    """Returns the value at a dotted path, or None if there is none."""
    for key in path.split("."):
        values = values.get(key) if isinstance(values, dict) else None
    return values


def without_nulls(values: Values) -> Values:
    return {
        key: without_nulls(value) if isinstance(value, dict) else value
        for key, value in values.items()
        if value is not None
    }
