"""The few fields of DaemonSets, pods and DeviceConfigs that a diagnosis needs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from ...kube import Object, conditions_of, is_terminating, namespaced_name, true_conditions
from ...spec.values import value_at
from .node import Node

_FAILED_STATES = ("CrashLoopBackOff", "Error", "OOMKilled", "RunContainerError", "StartError")


@dataclass(frozen=True)
class Namespaced:
    """An object in a namespace, which prints as namespace/name."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class DaemonSet(Namespaced):
    """A DaemonSet, and the nodes that it is for."""

    pod_labels: dict[str, str]
    """The `matchLabels` of its selector."""
    node_selector: dict[str, str]
    affinity: list[Object]
    """The terms of its required node affinity. A node must match one."""
    tolerations: list[Object]

    @classmethod
    def read(cls, item: Object) -> Self:
        pod = item["spec"]["template"]["spec"]
        required = value_at(pod, "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution")
        return cls(
            *namespaced_name(item),
            pod_labels=item["spec"]["selector"].get("matchLabels", {}),
            node_selector=pod.get("nodeSelector", {}),
            affinity=required["nodeSelectorTerms"] if required else [{}],
            tolerations=pod.get("tolerations", []),
        )

    @property
    def command(self) -> str:
        return f"kubectl describe daemonset -n {self.namespace} {self.name}"

    def selects(self, node: Node) -> bool:
        return not node.lacks(self.node_selector) and any(
            all(_matches(test, node.labels.get(test["key"])) for test in term.get("matchExpressions", ()))
            for term in self.affinity
        )


def selecting(node: Node, daemon_sets: Iterable[DaemonSet]) -> list[DaemonSet]:
    """The DaemonSets whose node selector and affinity match this node."""
    return [each for each in daemon_sets if each.selects(node)]


@dataclass(frozen=True)
class Pod(Namespaced):
    """A pod, and its first container that is not running properly, if there is one."""

    node: str
    """The node's name; empty until the pod is scheduled."""
    owner: str
    """The name of its first owner, such as a DaemonSet."""
    ready: bool
    failed: bool
    """Whether a container has ended in error."""
    state: str
    """Such as Running, Init or ImagePullBackOff."""
    container: str
    """The container that `state` describes."""
    detail: str
    """The kubelet's message about `state`, or the scheduler's if the pod has no node."""
    restarts: int
    """The restart count of `container`."""
    created: str
    """The creation timestamp, in RFC 3339."""
    ended: str
    """When `container` ended, if it has."""

    @classmethod
    def read(cls, item: Object) -> Self:
        metadata, status = item["metadata"], item.get("status", {})
        state, container = status.get("phase", "Pending"), item["spec"]["containers"][0]["name"]
        detail, restarts, ended = conditions_of(item).get("PodScheduled", {}).get("message", ""), 0, ""
        init_containers = status.get("initContainerStatuses", ())
        for each in (*init_containers, *status.get("containerStatuses", ())):
            stopped = each["state"].get("waiting") or each["state"].get("terminated") or {}
            reason = stopped.get("reason")
            if each in init_containers and "running" in each["state"] and state == "Pending":
                reason = "Init"
            if reason not in (None, "Completed", "PodInitializing"):
                state, container, ended = reason, each["name"], stopped.get("finishedAt") or ""
                detail, restarts = stopped.get("message", ""), each.get("restartCount", 0)
                break
        return cls(
            *namespaced_name(item),
            node=item["spec"].get("nodeName", ""),
            owner=next((owner["name"] for owner in metadata.get("ownerReferences", ())), ""),
            ready="Ready" in true_conditions(item),
            failed=status.get("phase") == "Failed" or state in _FAILED_STATES,
            state=state,
            container=container,
            detail=detail,
            restarts=restarts,
            created=metadata.get("creationTimestamp", ""),
            ended=ended,
        )

    @property
    def command(self) -> str:
        """The kubectl command that tells more about the pod's state."""
        if self.ready or self.failed or self.state == "Init":
            return f"kubectl logs -n {self.namespace} {self.name} -c {self.container}"
        return f"kubectl describe pod -n {self.namespace} {self.name}"


@dataclass(frozen=True)
class DeviceConfig(Namespaced):
    """The custom resource that tells AMD's operator what to install on the nodes that it selects."""

    spec: Object
    status: Object
    error: Object
    """Its Error condition; empty unless the condition is true."""

    @classmethod
    def read(cls, item: Object) -> Self | None:
        """Reads a DeviceConfig. Returns None if it is being deleted."""
        if is_terminating(item):
            return None
        error = true_conditions(item).get("Error", {})
        return cls(*namespaced_name(item), item.get("spec", {}), item.get("status", {}), error)

    @property
    def selector(self) -> dict[str, str]:
        return self.spec.get("selector") or {}

    @property
    def driver(self) -> Object | None:
        """The spec's `driver` section, or None if the operator loads no driver.

        It loads none where the host brings its own, or where whole cards go to virtual machines.
        """
        driver: Object | None = self.spec.get("driver")
        if driver is None or not driver.get("enable", True) or driver.get("driverType") == "pf-passthrough":
            return None
        return driver

    @property
    def passthrough(self) -> bool:
        """Whether its GPUs are for virtual machines."""
        return str(self.setting("driver.driverType")).endswith("-passthrough")

    def setting(self, path: str) -> Any:
        """The field of its spec at this dotted path; None where that is not set."""
        return value_at(self.spec, path)

    def enables(self, section: str) -> bool:
        """Whether `enable` is true in this section of the spec."""
        return bool(self.setting(f"{section}.enable"))

    def selects(self, node: Node) -> bool:
        return self.selector.items() <= node.labels.items()

    @property
    def command(self) -> str:
        return f"kubectl describe deviceconfig -n {self.namespace} {self.name}"


def _matches(test: Object, value: str | None) -> bool:
    """Whether a label's value meets one of a node affinity's `matchExpressions`."""
    if test["operator"] == "In":
        return value in test.get("values", ())
    if test["operator"] == "NotIn":
        return value not in test.get("values", ())
    if test["operator"] == "DoesNotExist":
        return value is None
    return value is not None
