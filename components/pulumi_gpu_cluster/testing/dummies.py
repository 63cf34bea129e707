"""Dummy values for the user's secrets."""

import json
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from ..clouds.existing import components as existing
from ..kube.kubeconfig import portable_kubeconfig

PASSWORD = "password-in-a-test"


def kubeconfig(context: str | None = None) -> str:
    name = json.dumps(context or "lab")
    return f"""
current-context: {name}
contexts: [{{name: {name}, context: {{cluster: lab, user: lab}}}}]
clusters: [{{name: lab, cluster: {{server: "https://lab.invalid:6443"}}}}]
users: [{{name: lab, user: {{token: kube-token-in-a-test}}}}]
"""


def kubeconfig_files() -> AbstractContextManager[object]:
    """Gives every `kubeconfigFile` a dummy's content, whether the stack file or the program names it."""
    from_file = existing._from_file

    def from_dummy(args: existing.ExistingClusterArgs) -> dict[str, Any]:
        return portable_kubeconfig(kubeconfig(args.context)) if args.kubeconfig_file else from_file(args)

    return patch.object(existing, "_from_file", from_dummy)
