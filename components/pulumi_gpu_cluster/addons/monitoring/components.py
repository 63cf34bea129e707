"""Installs kube-prometheus-stack, and the GPUs' alerts and dashboard."""

import json

import pulumi
import pulumi_kubernetes as k8s

from ...component import Component, report_problems
from ...in_cluster.meter import names as meter
from ...spec.addons import ReleaseSpec
from ...spec.base import Labels, Model
from ...spec.values import nested
from .._framework.chart import BY_REFERENCE, ChartArgs, ChartComponent, naming_pull_secret
from .._framework.context import Context, Installed
from ..prerequisite import NEEDS_PROMETHEUS, require
from .alerts import RULES
from .dashboard import DASHBOARD
from .definition import NAMESPACE, PROMETHEUS_STACK
from .spec import RELEASE_LABEL, MonitoringSpec

_PARTS_WITH_TOLERATIONS = (
    "prometheusOperator",
    "prometheusOperator.admissionWebhooks.patch",
    "prometheus.prometheusSpec",
    "alertmanager.alertmanagerSpec",
    "grafana",
    "kube-state-metrics",
)
_DEFAULTS = {
    # Otherwise Prometheus would silently ignore every monitor and rule that lacks the release's label.
    **{
        f"prometheus.prometheusSpec.{kind}SelectorNilUsesHelmValues": False
        for kind in ("serviceMonitor", "podMonitor", "rule")
    },
    # A managed cluster does not expose these, and each would have an alert that never ends.
    **{f"{part}.enabled": False for part in ("kubeControllerManager", "kubeScheduler", "kubeEtcd")},
}


class PrometheusStackArgs(ReleaseSpec, ChartArgs):
    """The arguments of PrometheusStack."""


class PrometheusStack(ChartComponent):
    """Installs kube-prometheus-stack. A DeviceConfig that asks for a ServiceMonitor must come after it."""

    def __init__(self, name: str, args: PrometheusStackArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        report_problems(args.problems(), opts)
        super().__init__("gpu-cluster:addons:PrometheusStack", name, None, opts)
        logins = args.logins_for(PROMETHEUS_STACK, args.helm_values)
        self.install(
            name,
            PROMETHEUS_STACK,
            args,
            args.version,
            nested(_DEFAULTS),
            args.controller_tolerations(*(f"{part}.tolerations" for part in _PARTS_WITH_TOLERATIONS)),
            {"global": {"imageRegistry": args.mirror.images}} if args.mirror.images else {},
            naming_pull_secret(logins, BY_REFERENCE, "global.imagePullSecrets"),
            args.helm_values,
            logins=logins,
        )


class GpuMonitoringArgs(Model):
    """The arguments of GpuMonitoring."""

    labels: Labels = RELEASE_LABEL
    """The labels by which Prometheus selects monitors and rules."""


class GpuMonitoring(Component):
    """The GPUs' alerts and dashboard. They need the Prometheus Operator, a Metering component and AMD's exporter."""

    def __init__(self, name: str, args: GpuMonitoringArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("gpu-cluster:addons:GpuMonitoring", name, None, opts)
        checks = require(self, name, opts, None, NEEDS_PROMETHEUS)
        namespace = k8s.core.v1.Namespace(name, metadata={"name": NAMESPACE}, opts=self.child(depends_on=checks))
        inside = self.child(depends_on=[namespace])
        specs = {
            "PrometheusRule": {"groups": [{"name": "gpu-cluster", "rules": RULES}]},
            "PodMonitor": {
                "namespaceSelector": {"matchNames": [meter.NAMESPACE]},
                "selector": {"matchLabels": meter.LABELS},
                "podMetricsEndpoints": [{"port": "metrics"}],
            },
        }
        for kind, spec in specs.items():
            k8s.apiextensions.CustomResource(
                name,
                api_version="monitoring.coreos.com/v1",
                kind=kind,
                metadata={"name": "gpu-cluster", "namespace": NAMESPACE, "labels": args.labels},
                spec=spec,
                opts=inside,
            )
        k8s.core.v1.ConfigMap(
            name,
            metadata={"name": "dashboard", "namespace": NAMESPACE, "labels": {"grafana_dashboard": "1"}},
            data={"gpu-cluster.json": json.dumps(DASHBOARD, indent=1)},
            opts=inside,
        )
        self.register_outputs({"namespace": NAMESPACE})


def install(context: Context) -> Installed:
    settings = context.stack.monitoring
    assert isinstance(settings, MonitoringSpec)
    if settings.install:
        args = PrometheusStackArgs(version=settings.version, helm_values=settings.helm_values, **context.chart_args(()))
        prometheus: pulumi.Resource = PrometheusStack(f"{context.prefix}-prometheus", args, context.options())
    else:
        prometheus = context.require_crd("prometheus", NEEDS_PROMETHEUS.crd, "monitoring.install")
    options = context.options(depends_on=[prometheus])
    return {
        "monitoring": GpuMonitoring(f"{context.prefix}-monitoring", GpuMonitoringArgs(labels=settings.labels), options)
    }
