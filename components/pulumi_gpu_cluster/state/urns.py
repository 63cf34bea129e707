"""The URNs of a resource that is not declared yet."""

import pulumi
from pulumi.runtime.resource import all_aliases
from pulumi.runtime.sync_await import _sync_await


def possible_urns(resource_type: str, name: str, opts: pulumi.ResourceOptions | None) -> list[str]:
    """Returns the URN that these options give a resource, then the URNs of its aliases and its parent's aliases.

    It blocks until the parent is registered.
    """
    opts = opts or pulumi.ResourceOptions()
    own = pulumi.create_urn(name, resource_type, opts.parent)
    urns = _sync_await(pulumi.Output.all(own, *all_aliases(opts.aliases, name, resource_type, opts.parent)).future())
    return [urn.replace("::pulumi:pulumi:Stack$", "::") for urn in urns or ()]  # the engine leaves out the root
