"""Checks whether AMD's operator acts on a DeviceConfig at all."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ...errors import Forbidden
from ...kube import label_selector, one_line, sanitize
from ..findings import Cause
from ..read.node import Node
from ..read.objects import DaemonSet, DeviceConfig, Pod
from ..read.snapshot import Snapshot
from . import operands

CONTROLLER = {"app.kubernetes.io/component": "amd-gpu", "control-plane": "controller-manager"}
"""The labels of the operator's Deployment and pod, in every version of the operator."""
_ASSIGNMENT = re.compile(r"node (\S+) already assigned to DeviceConfig ([^\s,]+)")


def configs_of(cluster: Snapshot, node: Node) -> list[DeviceConfig]:
    """The DeviceConfigs that select the node."""
    return [config for config in cluster.device_configs if config.selects(node)]


def daemon_sets_of(cluster: Snapshot, config: DeviceConfig, operand: str) -> list[DaemonSet]:
    """The DaemonSets that run one operand of a DeviceConfig. Their names are like train-device-plugin."""
    return cluster.daemon_sets(f"^{config}-{operand} ")


def faults(cluster: Snapshot, config: DeviceConfig) -> list[Cause]:
    """The faults that make the operator refuse a DeviceConfig, and so do nothing for any of its nodes."""

    def find() -> list[Cause]:
        return list(_missing_dependencies(cluster, config)) or _validation_faults(cluster, config)

    return cluster.cached(("faults", str(config)), find)


def _fault(config: DeviceConfig, id: str, message: str, fix: str, command: str = "") -> Cause:
    return Cause("operator", id, f"DeviceConfig {config} {message}", fix, command or config.command, permanent=True)


def _missing_dependencies(cluster: Snapshot, config: DeviceConfig) -> Iterator[Cause]:
    with suppress(Forbidden):  # the operator's own validation error then reports a missing secret
        for name in _secrets(config):
            if not cluster.has_secret(config.namespace, name):
                message = f"needs the secret {sanitize(name)}, which is not in {config.namespace}"
                fix = "create it in that namespace; for a stack, set registryPassword and run `pulumi up --refresh`"
                yield _fault(config, "missing-secret", message, fix, f"kubectl get secrets -n {config.namespace}")
    monitored = config.enables("metricsExporter") and config.enables("metricsExporter.prometheus.serviceMonitor")
    if monitored and not cluster.serves("monitoring.coreos.com/v1", "servicemonitors"):
        message = (
            "asks for a ServiceMonitor, whose CRD is missing; so the operator installs nothing, not even the driver"
        )
        fix = "install the Prometheus Operator's CRDs, or turn the ServiceMonitor off"
        yield _fault(config, "missing-service-monitor-crd", message, fix)


def _secrets(config: DeviceConfig) -> list[str]:
    """The names of the Secrets that the operator needs for this DeviceConfig."""
    paths = ["devicePlugin.imageRegistrySecret"]
    if config.driver:
        paths += ["driver.imageRegistrySecret", "driver.imageSign.keySecret", "driver.imageSign.certSecret"]
    if config.enables("metricsExporter"):
        paths.append("metricsExporter.imageRegistrySecret")
    references = [config.setting(path) for path in paths]
    references += config.setting("commonConfig.imageRegistrySecrets") or ()
    return sorted({each["name"] for each in references if each and each.get("name")})


def _validation_faults(cluster: Snapshot, config: DeviceConfig) -> list[Cause]:
    if config.error.get("reason") != "ValidationError":
        return []
    error = config.error.get("message", "")
    refused = _fault(
        config, "invalid-device-config", f"is refused: {one_line(error)}", "correct the field that the error names"
    )
    return [_stale_assignment(cluster, config, error) or refused]


def _stale_assignment(cluster: Snapshot, config: DeviceConfig, error: str) -> Cause | None:
    """Reports a node that the operator still assigns to a DeviceConfig which no longer selects it.

    The operator keeps the assignments in memory until it restarts.
    """
    assignment = _ASSIGNMENT.search(error)
    if not assignment:
        return None
    name, owner = assignment.groups()
    node = next((node for node in cluster.peers if node.name == name), None)
    if node and owner in map(str, configs_of(cluster, node)):
        return None
    message = f"is refused: the operator still assigns the node {name} to {owner}, which no longer selects it"
    fix = "restart the operator's controller, which clears the assignment; running workloads are not touched"
    command = f"kubectl rollout restart deployment -n {config.namespace} -l {label_selector(CONTROLLER)}"
    return replace(_fault(config, "stale-claim", sanitize(message), fix, command), config=config)


def check_reconciled(cluster: Snapshot, config: DeviceConfig) -> Cause | None:
    """Reports a DeviceConfig that selects a node but still has the error NoMatchingNodes.

    Only a complete reconcile clears that error.
    """
    if config.error.get("reason") != "NoMatchingNodes":
        return None
    cause = check_controller(cluster, config)
    if cause:
        return cause
    message = f"DeviceConfig {config} reports NoMatchingNodes: the operator has not reconciled it since nodes joined"
    fix = "fix the error in the operator's log"
    port = _shared_node_port(cluster, config)
    if port:
        fix = f"another DeviceConfig asks for the same nodePort, {port}: give each its own, or use ClusterIP"
    command = f"kubectl logs -n {config.namespace} -l {label_selector(CONTROLLER)} --tail 50"
    return Cause("operator", "reconcile-stuck", message, fix, command, _controller(cluster, config), permanent=True)


def _shared_node_port(cluster: Snapshot, config: DeviceConfig) -> int | None:
    """The metrics exporter's nodePort, if another DeviceConfig asks for the same one."""

    def port(each: DeviceConfig) -> int | None:
        return each.setting("metricsExporter.nodePort") if each.enables("metricsExporter") else None

    others = [port(each) for each in cluster.device_configs if each is not config]
    return port(config) if port(config) in others else None


def check_controller(cluster: Snapshot, config: DeviceConfig) -> Cause | None:
    """Reports the operator's controller if its pod is not ready."""
    pod = _controller(cluster, config)
    if not pod or pod.ready:
        return None
    return operands.pod_cause(cluster, "operator", "the operator's controller", pod)


def _controller(cluster: Snapshot, config: DeviceConfig) -> Pod | None:
    with cluster.optional():
        return max(cluster.pods(config.namespace, CONTROLLER), key=lambda pod: pod.ready, default=None)
    return None
