"""Brings the state in line with a stack file that has come to keep a volume, without the `pulumi up` that buys GPUs."""

from typing import Any

from ..addons.volumes.consent import file_keeps
from ..state.cli import PulumiStack


def keep_volumes(stack: PulumiStack, state: dict[str, Any]) -> None:
    """Retains the resource group of each volume that the file keeps and the state would delete."""
    claims = [each for each in state["resources"] if each["type"].endswith(":VolumeClaim")]
    doomed = [each for each in claims if each["outputs"]["cloudDeletes"] and not each["outputs"]["claim"]["keep"]]
    kept = [each for each in doomed if file_keeps(stack.name or "", each["outputs"]["claim"]["name"])]
    for claim in kept:
        claim["inputs"]["claim"]["keep"] = claim["outputs"]["claim"]["keep"] = True
        group = f":ResourceGroup::{claim['urn'].rpartition('::')[2].removesuffix('-claim')}-storage"
        for resource in state["resources"]:
            if resource["urn"].endswith(group):
                resource["retainOnDelete"] = True
        print(f"The state now keeps volumes.{claim['outputs']['claim']['name']}, as the stack file does.")
    if kept:
        stack.save(state)
