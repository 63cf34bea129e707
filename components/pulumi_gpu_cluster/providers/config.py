"""Reads the current stack file from a dynamic provider.

During a destroy, Pulumi gives providers only the config of the last `pulumi up`.
"""

import json
import subprocess
from typing import Any


def present_config(stack: str, key: str) -> Any:
    """The mapping under `gpu-cluster:<key>` in the stack file now. None if the key is unset, or Pulumi cannot say.

    `stack` is the name that `state.stored.stack_name` gave the program, since Pulumi does not tell a provider.
    """
    command = ["pulumi", "config", "get", f"gpu-cluster:{key}", f"--stack={stack}", "--json", "--non-interactive"]
    try:
        done = subprocess.run(command, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return json.loads(done.stdout).get("objectValue")
