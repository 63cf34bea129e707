"""The ARM ids of the Azure resources that a stack creates."""

from collections.abc import Mapping

_SUBSCRIPTION = "/subscriptions/{subscription}"
GROUP_ID = _SUBSCRIPTION + "/resourceGroups/{resourceGroupName}"
_CLUSTER = GROUP_ID + "/providers/Microsoft.ContainerService/managedClusters/{resourceName}"
IDS = {
    "azure-native:resources:ResourceGroup": GROUP_ID,
    "azure-native:containerservice:ManagedCluster": _CLUSTER,
    "azure-native:containerservice:AgentPool": _CLUSTER + "/agentPools/{agentPoolName}",
    "azure-native:containerservice:MaintenanceConfiguration": _CLUSTER + "/maintenanceConfigurations/{configName}",
    "azure-native:containerregistry:Registry": GROUP_ID
    + "/providers/Microsoft.ContainerRegistry/registries/{registryName}",
    "azure-native:managedidentity:UserAssignedIdentity": GROUP_ID
    + "/providers/Microsoft.ManagedIdentity/userAssignedIdentities/{resourceName}",
    "azure-native:authorization:RoleAssignment": "{scope}/providers/Microsoft.Authorization/roleAssignments/"
    "{roleAssignmentName}",
}
"""By type token, a template of the id. Its fields are the resource's inputs, and the subscription."""


def id_in_subscription(resource_type: str, inputs: Mapping[str, object]) -> str:
    """The part of a resource's id that follows its subscription."""
    return IDS[resource_type].removeprefix(_SUBSCRIPTION).format(**inputs)
