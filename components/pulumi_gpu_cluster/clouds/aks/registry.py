"""A private container registry for the images that one cluster builds."""

import pulumi
import pulumi_random
from pulumi_azure_native import containerregistry

from ...component import Component, TextInput
from ...spec.base import Model
from ..handle import RegistryLogin
from .live import name_once_created


class AksRegistryArgs(Model):
    """The arguments of AksRegistry."""

    resource_group: TextInput
    """The name of the resource group to create the registry in."""
    location: TextInput
    """The Azure region of the registry."""
    repository: TextInput
    """The repository that `login.image` names."""
    tags: dict[str, str] = {}
    """Azure tags for the registry."""


class AksRegistry(Component):
    """An Azure Container Registry for built driver images. It needs a resource group.

    It is not shared, because the only password that the provider can fetch is the registry administrator's.
    """

    login: RegistryLogin
    """The image repository and its credentials."""

    def __init__(self, name: str, args: AksRegistryArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("gpu-cluster:aks:AksRegistry", name, None, opts)
        # Registry names are global, and allow letters and digits only.
        ending = pulumi_random.RandomString(f"{name}-name", length=12, special=False, upper=False, opts=self.child())
        cloud_name = pulumi.Output.concat("gpudrivers", ending.result)
        registry = containerregistry.Registry(
            f"{name}-registry",
            registry_name=cloud_name,
            resource_group_name=args.resource_group,
            location=args.location,
            sku={"name": "Basic"},
            admin_user_enabled=True,
            tags=args.tags,
            opts=self.child(),
        )
        # The registry's own `login_server` is unknown while a tag edit is previewed; its name is not.
        found = (name_once_created(registry, cloud_name), args.resource_group, pulumi.InvokeOptions(parent=self))
        server = containerregistry.get_registry_output(*found).login_server
        credentials = containerregistry.list_registry_credentials_output(*found)
        self.login = RegistryLogin(
            image=pulumi.Output.concat(server, "/", args.repository),
            username=pulumi.Output.secret(credentials.username),
            password=pulumi.Output.secret(credentials.passwords[0].value),
        )
        self.register_outputs({"image": self.login.image})
