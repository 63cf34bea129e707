"""The keys under `sharing`."""

from typing import Annotated

from ...spec.base import Accepts, Model, Tag, Values, switch


class SharingSpec(Model):
    """Guaranteed shares and lending between teams, through Kueue, Kubernetes' job queue."""

    install: bool = True
    """Install Kueue. Set to false to use the copy that the cluster already has."""
    version: Tag | None = None
    """Kueue's release. Default: the one that this package is tested with."""
    helm_values: Values = {}
    """Helm values, merged over the generated ones. So is the text of `managerConfig.controllerManagerConfigYaml`."""


SharingOrSwitch = Annotated[Accepts[SharingSpec | None, bool], switch]
