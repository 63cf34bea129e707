"""Reads the running stack's config, and words a fix to suit where the program gets its arguments."""

import re
from dataclasses import replace

import pulumi
from pulumi.runtime import config as runtime_config

from ..component import raise_errors
from ..errors import Problem
from ..spec.stack import PROJECT
from ..stackfile.old_prefix import keys_to_rename, old_prefix_problem
from ..stackfile.project import with_prefixed_command
from ..stackfile.reading import decoded


def _all_config() -> dict[str, str]:
    """Returns the text of every config entry, by its full key."""
    return {**runtime_config.get_config_env(), **runtime_config.CONFIG.get()}


def cluster_config() -> dict[str, str]:
    """Returns the text of each `gpu-cluster:` key, without the prefix. Raises if they have the project's prefix."""
    config, project = _all_config(), pulumi.get_project()
    if misplaced := keys_to_rename({key: decoded(text) for key, text in config.items()}, project):
        raise_errors([old_prefix_problem(misplaced, project)])
    return {key.removeprefix(f"{PROJECT}:"): text for key, text in config.items() if key.startswith(f"{PROJECT}:")}


def for_this_stack(problem: Problem) -> Problem:
    """Rewords a fix that names `pulumi config`, which does not help a program that makes its own arguments."""
    if "pulumi config" not in problem.fix:
        return problem
    if f"{PROJECT}:cluster" in _all_config():
        return with_prefixed_command(problem, pulumi.get_project())
    fix = re.sub(r"run `pulumi config set [^`]*`", "pass the secret to GpuClusterArgs", problem.fix)
    return replace(problem, fix=re.sub(r"run `pulumi config rm [^`]*`", "leave it out", fix))
