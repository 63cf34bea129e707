"""Looks up live clusters and pools through the azure-native provider."""

from importlib.metadata import version

import pulumi

from ...providers.base import Properties
from .arm import AzureError, provider_call


def look_up(kind: str, parent: pulumi.Resource, **names: pulumi.Input[str]) -> pulumi.Output[Properties]:
    """A ManagedCluster or an AgentPool in the provider's spelling, or {} where there is none.

    The SDK's own functions either fail the whole program on a 404, or block it.
    """
    options = pulumi.InvokeOptions(parent=parent, version=version("pulumi-azure-native"))
    function = f"azure-native:containerservice:get{kind}"

    async def ask(known: dict[str, str]) -> Properties:
        try:
            with provider_call():
                return await pulumi.runtime.invoke_async(function, known, options) or {}
        except AzureError as error:
            if error.status == 404:
                return {}
            raise pulumi.RunError(f"Azure did not describe the {kind}: {error}") from None

    return pulumi.Output.all(**names).apply(ask)


def name_once_created(resource: pulumi.CustomResource, name: pulumi.Input[str]) -> pulumi.Output[str]:
    """The resource's declared name, as an Output that is known once the resource exists.

    The resource's own `name` output is lost when Ctrl-C ends an update.
    """
    return pulumi.Output.all(resource.id, name).apply(lambda both: str(both[1]))
