"""Reads a deployment as `pulumi stack export --show-secrets` gives it."""

import json
from typing import Any


def plain(value: Any) -> Any:
    """Returns the value with its secrets unwrapped."""
    if not isinstance(value, dict):
        return value
    if "plaintext" in value:
        return plain(json.loads(value["plaintext"]))
    return {key: plain(item) for key, item in value.items()}


def served_by(provider: dict[str, Any], resources: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns the resources that this provider manages."""
    return [each for each in resources if each.get("provider") == f"{provider['urn']}::{provider.get('id')}"]


def pending_new_resources(state: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns the resources whose creation was interrupted, leaving out replacements of those in the state."""
    known = {resource["urn"] for resource in state["resources"]}
    creating = [each["resource"] for each in state["pending_operations"] if each["type"] == "creating"]
    by_urn = {resource["urn"]: resource for resource in creating if resource["urn"] not in known}
    return list(by_urn.values())
