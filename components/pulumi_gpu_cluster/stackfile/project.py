"""The Pulumi project that a stack file belongs to."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..errors import Problem, Refusal
from ..spec.stack import PROJECT
from .yaml_reader import MAX_BYTES, read_yaml

_EXTENSIONS = (".json", ".yaml", ".yml")
"""Those that a project file may have, in the order that Pulumi tries them."""


def read_bytes(path: Path) -> bytes:
    """Reads a file, up to one byte past the size limit, which is enough to show that it is too large."""
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)


def project_file(stack_file: Path) -> Path | None:
    """Returns the nearest project file in or above the stack file's folder, as `stackConfigDir` may put it above."""
    folders = Path(os.path.realpath(stack_file.parent), stack_file.name).parents
    candidates = (folder / f"Pulumi{extension}" for folder in folders for extension in _EXTENSIONS)
    return next(filter(os.path.isfile, candidates), None)


def project_setting(file: Path | None, key: str) -> str:
    """Returns a setting of the project file. Empty if it is unset or the file is unreadable, which Pulumi reports."""
    with suppress(OSError, Refusal):
        settings = read_yaml(read_bytes(file)).value if file else None
        if isinstance(settings, dict):
            return str(settings.get(key) or "")
    return ""


def project_name(stack_file: Path) -> str:
    return project_setting(project_file(stack_file), "name") or PROJECT


def with_prefixed_command(problem: Problem, project: str) -> Problem:
    """Adds `gpu-cluster:` to the key in a fix's `pulumi config` command, where a bare key would be the project's."""
    if project == PROJECT:
        return problem
    return replace(problem, fix=re.sub(r"pulumi config (rm|set --secret( --path)?) ", rf"\g<0>{PROJECT}:", problem.fix))
