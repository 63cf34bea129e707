"""Finds an Azure file share that exists, and describes it to AKS's CSI driver."""

from importlib.metadata import version
from typing import Any

import pulumi
import pulumi_kubernetes as k8s

from ...catalog.storage import AZURE_FILES, CLASS_PREFIX
from ...component import raise_problem
from ...providers.base import Properties
from .arm import AzureError, provider_call

# Hugging Face's cache needs symbolic links, and SQLite and others take locks that SMB would make mandatory.
SMB_OPTIONS = ["dir_mode=0777", "file_mode=0777", "mfsymlinks", "cache=strict", "nosharesock", "actimeo=30", "nobrl"]


def existing_share(
    name: str, volume: str, existing: str, parent: pulumi.Resource, in_cluster: pulumi.ResourceOptions
) -> pulumi.Output[Properties]:
    """Returns the spec of a PersistentVolume for the share `group#account#share`.

    The driver mounts and grows the share with its account's key. That goes into a Secret that no team can read.
    """
    group, account, share = existing.split("#")
    key, names = f"volumes.{volume}.existing", {"resourceGroupName": group, "accountName": account}
    options = pulumi.InvokeOptions(parent=parent, version=version("pulumi-azure-native"))

    async def ask(function: str, **args: str) -> Properties:
        token = f"azure-native:storage:{function}"
        try:
            with provider_call():
                return await pulumi.runtime.invoke_async(token, names | args, options) or {}
        except AzureError as error:
            fix = "name a share of this subscription, whose account's keys you may list"
            raise_problem(key, f"Azure did not describe the share {share} of the account {account}: {error}", fix)

    async def first_key(_: Properties) -> str:
        return str((await ask("listStorageAccountKeys"))["keys"][0]["value"])

    async def describe() -> Properties:
        found = await ask("getFileShare", shareName=share)
        if found.get("enabledProtocols") == "NFS":
            fix = "make a PersistentVolume for it, and name that in `existing`, with its storageClass"
            raise_problem(key, "the stack mounts only SMB shares, and this one is NFS", fix)
        csi = {
            "driver": AZURE_FILES.driver,
            "volumeHandle": existing,
            "volumeAttributes": {"resourceGroup": group, "storageAccount": account, "shareName": share},
            "nodeStageSecretRef": reference,
            "controllerExpandSecretRef": reference,
        }
        return {"capacity": {"storage": f"{found['shareQuota']:.0f}Gi"}, "mountOptions": SMB_OPTIONS, "csi": csi}

    reference = {"namespace": "kube-system", "name": f"{CLASS_PREFIX}{volume}"}
    source: pulumi.Output[Any] = pulumi.Output.from_input(describe())
    key_text: pulumi.Output[Any] = source.apply(first_key)
    secret = k8s.core.v1.Secret(
        f"{name}-account-key",
        metadata={"namespace": reference["namespace"], "name": reference["name"]},
        string_data={
            "azurestorageaccountname": account,
            "azurestorageaccountkey": pulumi.Output.secret(key_text),
        },
        opts=in_cluster,
    )
    return pulumi.Output.all(source, secret.urn).apply(lambda both: dict(both[0]))
