"""Reads and edits a stack's state by running the user's own Pulumi CLI.

Pulumi's Automation API is not used, because none of its four matching calls does the same:

- `import_stack` writes the state, with its secrets in the clear, to a temporary file that stays if the import fails.
- `export_stack` puts the command's output, which holds those secrets, into the exception that it raises.
- `refresh` and `cancel` belong to a `Stack`, and opening one changes which stack the user has selected.
"""

import json
import os
import subprocess
from dataclasses import dataclass
from typing import Any

from ..errors import Problem, Refusal


@dataclass(frozen=True)
class PulumiStack:
    """A stack that is read and edited by running the `pulumi` command."""

    name: str | None = None
    """The stack's name. Default: the selected stack."""
    fix_without_pulumi: str = "install it"
    """The fix to suggest when `pulumi` is not on PATH."""

    def pulumi(self, *args: str, text: str = "", check: bool = True, **env: str) -> str:
        """Runs a command with `text` as its input, and returns its output."""
        stack = [f"--stack={self.name}"] if self.name else []
        command = ["pulumi", *args, *stack, "--non-interactive"]
        try:
            done = subprocess.run(
                command, input=text, env=os.environ | env, capture_output=True, encoding="utf-8", errors="replace"
            )
        except FileNotFoundError:
            raise Refusal(Problem("", "pulumi is not on PATH", self.fix_without_pulumi)) from None
        if check and done.returncode:
            said = done.stderr if args[0] == "stack" else done.stdout + done.stderr  # an export holds secrets
            fix = "run this in the project's folder, with --stack and what `pulumi up` needs in the environment"
            raise Refusal(Problem(f"pulumi {args[0]}", said.strip().removeprefix("error: "), fix))
        return done.stdout

    def load(self) -> dict[str, Any]:
        """Exports the state with its secrets in the clear, so the result must stay in memory."""
        state = json.loads(self.pulumi("stack", "export", "--show-secrets"))
        return {"resources": [], "pending_operations": [], **state["deployment"], "version": state["version"]}

    def save(self, state: dict[str, Any]) -> None:
        """Imports a state through a pipe, so that its secrets reach no file."""
        self.pulumi("stack", "import", text=json.dumps({"version": state["version"], "deployment": state}))

    def refresh(self, only: list[dict[str, Any]] | None = None, **env: str) -> None:
        """Refreshes the resources in `only`, or all of them if it is None."""
        if only != []:
            targets = [f"--target={resource['urn']}" for resource in only or ()]
            self.pulumi("refresh", "--yes", "--skip-preview", *targets, text="", check=True, **env)
