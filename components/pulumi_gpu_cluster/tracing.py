"""Pulumi's plugin tracing, under which its Kubernetes plugin logs every value that it is given, secret or not."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import pairwise

import psutil

from .errors import Problem

OVERRIDE = "GPU_CLUSTER_TRACE_SECRETS"
_REVEALING_LEVEL = 9


def problems() -> Iterator[Problem]:
    if (level := _plugin_level()) >= _REVEALING_LEVEL and os.environ.get(OVERRIDE) != "1":
        yield Problem(
            "--logflow",
            f"at -v={level}, Pulumi's Kubernetes plugin would log the kubeconfig and the registry password",
            f"use -v={_REVEALING_LEVEL - 1}, or drop --logflow; for a log that you keep secret, set {OVERRIDE}=1",
        )


@cache
def _plugin_level() -> int:
    """The CLI gives every plugin the same flags, and the language host is one."""
    with suppress(psutil.Error):
        program = psutil.Process()
        for host, cli in pairwise([program, *program.parents()]):
            if cli.name().removesuffix(".exe") == "pulumi":
                return max((int(flag[3:]) for flag in host.cmdline() if re.fullmatch(r"-v=\d+", flag)), default=0)
    return 0
