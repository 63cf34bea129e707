"""The operating systems that AMD's operator can build a driver for (its internal/kmmmodule/kmmmodule.go)."""

import re
from dataclasses import dataclass

from .charts import AMD_OPERATOR, version_key


@dataclass(frozen=True)
class NodeSystem:
    """An operating system that AMD's operator has a build recipe for."""

    title: str
    """The name shown in messages."""
    pattern: str
    """Matches a node's `status.nodeInfo.osImage`, in any case."""
    codename: str | None = None
    """The Ubuntu codename, which names the folder of AMD's packages."""
    since: str = "v1.2.2"
    """The first operator release with the recipe."""


AMD_SYSTEMS = (
    NodeSystem("Ubuntu 20.04", r"^ubuntu 20\.04\b", "focal"),
    NodeSystem("Ubuntu 22.04", r"^ubuntu 22\.04\b", "jammy"),
    NodeSystem("Ubuntu 24.04", r"^ubuntu 24\.04\b", "noble"),
    NodeSystem("Red Hat CoreOS", r"coreos"),
    NodeSystem("SLES 15 SP7", r"(sles|suse)\D*15(\s*-?\s*sp|\.)7\b", since="v1.5.1"),
    NodeSystem("SLES 16.0", r"(sles|suse)\D*16\.0\b", since="v1.5.1"),
)


def amd_systems(operator_version: str) -> list[NodeSystem]:
    """The systems that this operator release builds for."""
    return [each for each in AMD_SYSTEMS if version_key(each.since) <= version_key(operator_version)]


def amd_system(os_image: str, operator_version: str = AMD_OPERATOR.version) -> NodeSystem | None:
    """The system of a node with this `osImage`, or None where the release cannot build for it."""
    systems = amd_systems(operator_version)
    return next((each for each in systems if re.search(each.pattern, os_image, re.IGNORECASE)), None)
