"""A cluster's kubeconfig, in a form that signs in without a prompt."""

import base64
from itertools import pairwise

import pulumi
import yaml
from pulumi_azure_native import containerservice


def fetch_kubeconfig(
    group: pulumi.Input[str], cluster: pulumi.Input[str], login: str, parent: pulumi.Resource
) -> pulumi.Output[str]:
    credentials = containerservice.list_managed_cluster_user_credentials_output(
        resource_group_name=group, resource_name=cluster, format="exec", opts=pulumi.InvokeOptions(parent=parent)
    )
    text = credentials.kubeconfigs[0].value.apply(
        lambda encoded: non_interactive(base64.b64decode(encoded).decode(), login)
    )
    return pulumi.Output.secret(text)  # the provider marks nothing as secret


def non_interactive(kubeconfig: str, login: str) -> str:
    """Switches kubelogin to the mode `login`. AKS hands out the device-code mode, which waits for a person."""
    document = yaml.safe_load(kubeconfig)
    # Only a service principal is told its tenant. The client id is that of the device-code application.
    kept = ("--server-id", "--environment", "--tenant-id") if login == "spn" else ("--server-id",)
    for user in document["users"]:
        plugin = user["user"].get("exec")
        if plugin and plugin["command"] == "kubelogin":
            options = [word for pair in pairwise(plugin["args"]) if pair[0] in kept for word in pair]
            plugin["args"] = ["get-token", "--login", login, *options]
    return yaml.safe_dump(document)
