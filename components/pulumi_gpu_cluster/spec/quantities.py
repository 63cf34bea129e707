"""Amounts of CPU and memory as people type them, in the notation that Kubernetes takes."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator

from ..errors import InvalidValue

_NUMBER = r"(\d{1,9}(?:\.\d{1,9})?)"
_BYTES = {"M": 10**6, "G": 10**9, "T": 10**12, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


def _number_and_unit(pattern: str, value: Any, example: str) -> tuple[float, str]:
    found = re.fullmatch(rf"{_NUMBER} ?{pattern}", str(value).strip(), re.ASCII | re.IGNORECASE)
    if not found or not float(found[1]):
        raise InvalidValue(f"{str(value)[:80]!r} is not a usable amount", f"write it like {example}")
    return float(found[1]), found[2] or ""


def _cpu(value: Any) -> str:
    number, unit = _number_and_unit("((?-i:m))?", value, "8, 0.5 or 500m")
    millicores = max(1, round(number if unit else number * 1000))
    return f"{millicores}m" if millicores % 1000 else str(millicores // 1000)


def _memory(value: Any) -> str:
    """Normalises an amount of memory. It refuses a bare number or a small m: bytes, or thousandths of a byte."""
    number, unit = _number_and_unit("(?!(?-i:m)$)([MGT]i?)B?", value, "64Gi or 512Mi, with the unit")
    unit = unit.capitalize()
    if number.is_integer():
        return f"{int(number)}{unit}"
    return f"{max(1, round(number * _BYTES[unit] / 2**20))}Mi"


def _gigabytes(value: Any) -> float:
    """Reads GPU memory in GB. GB and Gi are the same here, since vendors write GB for powers of two."""
    number, unit = _number_and_unit("(?:([GT])i?B?)?", value, "384 or 384GB")
    return number * 1024 if unit.upper() == "T" else number


def cores(cpu: str) -> float:
    return int(cpu[:-1]) / 1000 if cpu.endswith("m") else int(cpu)


def gibibytes(memory: str) -> float:
    number = memory.rstrip("MGTi")
    return int(number) * _BYTES[memory.removeprefix(number)] / 2**30


Cpu = Annotated[str, BeforeValidator(_cpu, json_schema_input_type=str | float)]
Memory = Annotated[str, BeforeValidator(_memory)]
Gigabytes = Annotated[float, BeforeValidator(_gigabytes, json_schema_input_type=str | float)]
