"""The keys under `monitoring`."""

from typing import Annotated

from ...spec.base import Accepts, Labels, Model, Tag, Values, switch
from ...spec.on_edit import HARMLESS

RELEASE_LABEL = {"release": "kube-prometheus-stack"}
"""The chart's Prometheus takes the monitors and rules that have its release's name."""


class MonitoringSpec(Model):
    """Prometheus, Alertmanager and Grafana from kube-prometheus-stack, with alerts and a dashboard for the GPUs."""

    install: bool = True
    """Install kube-prometheus-stack. Set to false to use the Prometheus Operator that the cluster already has."""
    version: Tag | None = None
    """The chart's version. Default: the one that this package is checked against."""
    helm_values: Values = {}
    """Helm values, merged over the generated ones."""
    labels: Annotated[Labels, HARMLESS] = RELEASE_LABEL
    """The labels by which the cluster's own Prometheus selects monitors and rules."""


MonitoringOrSwitch = Annotated[Accepts[MonitoringSpec | None, bool], switch]
