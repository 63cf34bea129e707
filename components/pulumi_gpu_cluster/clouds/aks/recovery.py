"""Brings what an interrupted run was creating into the state, since the provider will not create it twice.

Both functions edit an exported deployment. A refresh between them drops what Azure never created.
"""

import os
import subprocess
from typing import Any

from ...errors import Problem, Refusal
from .ids import GROUP_ID, IDS

OWNER_TAG = "pulumi-gpu-cluster"


def adopt_pending(state: dict[str, Any]) -> list[dict[str, Any]]:
    """Turns the pending creations of Azure resources into resources, and returns them."""
    adopted = []
    for operation in list(state.get("pending_operations") or ()):
        resource = operation["resource"]
        if operation["type"] == "creating" and resource["type"] in IDS:
            inputs = resource["inputs"]
            arm_id = IDS[resource["type"]].format(subscription=_subscription(state, resource), **inputs)
            adopted.append(resource | {"id": arm_id, "outputs": inputs})
            state["pending_operations"].remove(operation)
    # A replacement that was under way has deleted its predecessor, whose entry would be a duplicate.
    by_urn = {resource["urn"]: resource for resource in adopted}
    state["resources"] = [by_urn.pop(each["urn"], each) for each in state["resources"]] + [*by_urn.values()]
    return adopted


def disown(state: dict[str, Any], adopted: list[dict[str, Any]]) -> list[str]:
    """After the refresh, drops the adopted resources that lack the stack's tag, and returns their ids."""
    asked = {resource["urn"]: resource["inputs"] for resource in adopted}
    not_ours = []
    for resource in [each for each in state["resources"] if each["urn"] in asked]:
        inputs, outputs = asked[resource["urn"]], resource["outputs"]
        if inputs.get("tags", {}).get(OWNER_TAG) != outputs.get("tags", {}).get(OWNER_TAG):
            state["resources"].remove(resource)
            not_ours.append(resource["id"])
        # The refresh copied Azure's defaults into the inputs, where taking some away again means replacement.
        resource["inputs"] = inputs
        status = outputs.get("provisioningState", "Succeeded")
        if status != "Succeeded":
            resource["initErrors"] = [f"Azure reported it as {status}"]  # makes the next `up` finish it
    return not_ours


def _subscription(state: dict[str, Any], resource: dict[str, Any]) -> str:
    """A resource's subscription, from the id of a sibling, or else from where the provider takes it."""
    for other in state["resources"]:
        if other.get("provider") == resource["provider"] and IDS.get(other["type"], "").startswith(GROUP_ID):
            return str(other["id"].split("/")[2])
    provider = next(each for each in state["resources"] if resource["provider"].startswith(f"{each['urn']}::"))
    given = provider.get("inputs", {}).get("subscriptionId") or os.getenv("ARM_SUBSCRIPTION_ID")
    if isinstance(given, str):
        return given
    try:
        command = ["az", "account", "show", "--query", "id", "--output", "tsv"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        raise Refusal(Problem("", "the stack's Azure subscription is not known", "set ARM_SUBSCRIPTION_ID")) from None
