"""Puts new credentials into a state. A destroy and a refresh run no program, so they would go on using the old."""

import json
from pathlib import Path
from typing import Any

import yaml

from ..errors import Problem, Refusal
from ..kube import KubeError, Object
from ..kube.kubeconfig import merged_kubeconfig, portable_kubeconfig
from ..spec.stack import PROJECT
from ..state.cli import PulumiStack
from .deployment import plain


def renew_kubeconfig(stack: PulumiStack, stored: str, file: Path | None) -> None:
    """Replaces `stored` everywhere with the kubeconfig in `file`, or else with the one that the config has now."""
    key = "--kubeconfig" if file else "kubeconfig"
    fix = "give working ones with `--kubeconfig FILE`"
    try:
        new = portable_kubeconfig(merged_kubeconfig(file)) if file else _configured(stack)
    except KubeError as error:
        raise Refusal(Problem(key, str(error), fix)) from None
    old = portable_kubeconfig(stored)
    if not new or new == old:
        raise Refusal(Problem("", "the cluster refuses the credentials in the state", fix))
    if _server(new) != _server(old):
        message = f"the new kubeconfig is for {_server(new)}, and the stack is on {_server(old)}"
        raise Refusal(Problem(key, message, "give one for the stack's cluster"))
    stack.save(_swapped(stack.load(), stored, yaml.safe_dump(new)))
    print("The cluster refused the credentials in the state, which now has the new ones.")


def _configured(stack: PulumiStack) -> Object | None:
    """Returns the kubeconfig that the stack's config gives now, as a secret or as a file."""
    entries = json.loads(stack.pulumi("config", "--json", "--show-secrets"))
    cluster = entries.get(f"{PROJECT}:cluster", {}).get("objectValue") or {}
    secret = entries.get(f"{PROJECT}:kubeconfig")
    if secret:
        return portable_kubeconfig(secret["value"], cluster.get("context"))
    if "kubeconfigFile" in cluster:
        file = Path(cluster["kubeconfigFile"]).expanduser()
        return portable_kubeconfig(merged_kubeconfig(file), cluster.get("context"))
    return None


def _server(kubeconfig: Object) -> str:
    return str(kubeconfig["clusters"][0]["cluster"]["server"])


def _swapped(value: Any, old: str, new: str) -> Any:
    """Returns a copy of part of a state, with each secret that equals `old` replaced by `new`."""
    if isinstance(value, list):
        return [_swapped(item, old, new) for item in value]
    if not isinstance(value, dict):
        return value
    if "plaintext" in value and plain(value) == old:
        return value | {"plaintext": json.dumps(new)}
    return {key: _swapped(item, old, new) for key, item in value.items()}
