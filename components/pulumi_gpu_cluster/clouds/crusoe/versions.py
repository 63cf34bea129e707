"""Crusoe's Kubernetes versions, such as 1.35.5-cmk.22."""

import re
from collections.abc import Iterable


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def newest(wanted: str, offered: Iterable[str]) -> str | None:
    """The newest offered build that matches `wanted`, which may stop after the minor version or the patch."""
    fitting = [build for build in offered if build == wanted or build.startswith((f"{wanted}.", f"{wanted}-"))]
    return max(fitting, key=_numbers, default=None)


def satisfies(live: str, wanted: str) -> bool:
    """Whether a cluster runs the wanted version. Newer control planes report 1.35.5 for the build 1.35.5-cmk.22."""
    return bool(newest(wanted, [live])) or wanted.startswith(f"{live}-")
