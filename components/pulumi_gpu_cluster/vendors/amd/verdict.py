"""Waits for AMD's operator to accept a DeviceConfig, which it can do before the pool has a node."""

from contextlib import suppress

from pulumi import contains_unknowns, dynamic

from ...component import KubeResource
from ...diagnosis.nodes.amd_config import CONTROLLER
from ...diagnosis.read.objects import Pod
from ...errors import Problem, Refusal
from ...kube import NODES, Kube, KubeError, Object, conditions_of, label_selector, name_of, sanitize
from ...kube.paths import device_configs_path, namespace_path, pods_path
from ...providers.base import Properties, RepeatedStep
from ...providers.waiting import polls
from ...spec.pools import POOL_LABEL

TIMEOUT_SECONDS = 300
REFUSAL_SECONDS = 10
"""How long a refusal must stand, since the operator may not yet have seen a Secret that was just created."""
SILENCE_SECONDS = 20
"""How long the operator must report no error for that to count as acceptance. Its leader election takes 15 s."""
_FINALIZER = "amd.node.kubernetes.io/deviceconfig-finalizer"


class DeviceConfigAcceptance(KubeResource, module="gpu-cluster", name="AmdDeviceConfigVerdict"):
    """The operator's acceptance of one generation of a DeviceConfig."""


class VerdictProvider(RepeatedStep):
    """Waits until the operator accepts the DeviceConfig, and fails with its message if it rejects it."""

    def create(self, props: Properties) -> dynamic.CreateResult:
        return dynamic.CreateResult(props["pool"], {"accepted": _await_acceptance(props)})

    def diff(self, _id: str, olds: Properties, news: Properties) -> dynamic.DiffResult:
        """Reports a change if the live DeviceConfig is not yet accepted. In `up`, it has been updated by now."""
        if contains_unknowns(news):
            return dynamic.DiffResult(changes=True)
        try:
            with Kube(news["kubeconfig"], timeout=10) as kube:
                return dynamic.DiffResult(changes=_needs_acceptance(kube, news, olds.get("accepted")))
        except KubeError:  # a pool must be able to shrink while its cluster is unreachable
            return dynamic.DiffResult(changes=False)


def _needs_acceptance(kube: Kube, props: Properties, accepted: str | None) -> bool:
    """Returns whether `up` must wait for the operator. `accepted` is the revision that it last accepted."""
    for _ in polls(5, 0.25):  # a working operator answers an edit at once, which spares an update
        config = kube.get(_path(props))
        if not config:
            return False  # the gate reports it
        if not _refusal(config) and (_reconciled(config) or _revision(config) == accepted):
            return False
        if _error(config) or not config.get("status", {}).get("nodeModuleStatus"):
            break
    return not _has_spare_nodes(kube, props)


def _await_acceptance(props: Properties) -> str:
    """Waits for the operator, and returns the revision that it accepted, or "" if the pool need not wait."""
    with Kube(props["kubeconfig"], timeout=10) as kube:
        for poll in polls(TIMEOUT_SECONDS, 1):  # tries again after an outage
            if poll.is_last:
                break
            with poll:
                if _has_spare_nodes(kube, props):
                    return ""
                if accepted := _watch(kube, props, TIMEOUT_SECONDS - poll.waited):
                    return accepted
    reason = poll.outage or "it has not answered"
    message = f"AMD's operator has not accepted the DeviceConfig after {TIMEOUT_SECONDS} s: {reason}"
    fix = f"see that it runs: kubectl get deviceconfigs,pods -n {props['namespace']}"
    raise Refusal(Problem(f"pools.{props['pool']}", message, fix))


def _watch(kube: Kube, props: Properties, seconds: float) -> str | None:
    """Polls the DeviceConfig, and returns its revision once accepted, or None after `seconds`. Raises if refused."""
    config = kube.get(_path(props))
    is_first = not config or (config["metadata"]["generation"] == 1 and not _refusal(config))
    if config and _error(config) and not is_first:
        _force_reconcile(kube, props, config)
    refused_since = silent_since = 0.0
    for poll in polls(seconds, 0.25):
        now = poll.waited
        config = kube.get(_path(props))
        refusal = _refusal(config) if config else None
        if not refusal:
            refused_since = now
        elif now - refused_since >= REFUSAL_SECONDS:
            message = f"AMD's operator refuses the DeviceConfig of pool {props['pool']}: {sanitize(refusal)}"
            fix = f"correct the field, or create what it names in the namespace {props['namespace']}"
            raise Refusal(Problem("amd.deviceConfig", message, fix))
        settled = is_first or now - silent_since >= SILENCE_SECONDS
        if not config or refusal or not _controller_runs(kube, props):
            silent_since = now
        elif _reconciled(config) or _error(config) or (settled and _has_finalizer(config)):  # a node error
            return _revision(config)
    return None


def _force_reconcile(kube: Kube, props: Properties, config: Object) -> None:
    """Removes the DeviceConfig's error, and makes the operator look at it again.

    An error names no generation, so it may be about an earlier spec.
    """
    metadata = config["metadata"]
    others = [each for each in config["status"]["conditions"] if each["type"] != "Error"]
    kube.patch(f"{_path(props)}/status", {"status": {"conditions": others}})
    # From v1.4.0 it ignores edits outside the spec, but every release reacts to a Service that the DeviceConfig owns.
    owner = {key: config[key] for key in ("apiVersion", "kind")} | {key: metadata[key] for key in ("name", "uid")}
    services = f"{namespace_path(props['namespace'])}/services"
    service = {"generateName": "reconcile-", "ownerReferences": [owner | {"controller": True}]}
    created = kube.post(services, {"metadata": service, "spec": {"clusterIP": "None"}})
    with suppress(KubeError):  # at worst it is garbage-collected with its owner
        kube.delete(f"{services}/{name_of(created)}")


def _has_spare_nodes(kube: Kube, props: Properties) -> bool:
    """Returns whether the pool is above its minimum. It may then be shrinking, which nothing may delay."""
    nodes = kube.list(NODES, labelSelector=label_selector({POOL_LABEL: props["pool"]}))
    return sum(1 for _ in nodes) > int(props["minNodes"])


def _controller_runs(kube: Kube, props: Properties) -> bool:
    pods = kube.list(pods_path(props["namespace"]), labelSelector=label_selector(CONTROLLER))
    return any(Pod.read(pod).ready for pod in pods)


def _path(props: Properties) -> str:
    return f"{device_configs_path(props['namespace'])}/{props['pool']}"


def _revision(config: Object) -> str:
    return f"{config['metadata']['uid']}/{config['metadata']['generation']}"


def _reconciled(config: Object) -> bool:
    return bool(config.get("status", {}).get("observedGeneration") == config["metadata"]["generation"])


def _has_finalizer(config: Object) -> bool:
    """Returns whether the operator has added its finalizer.

    Before v1.5.1 that is all that the operator writes while the pool has no node, and only the first time.
    """
    return _FINALIZER in config["metadata"].get("finalizers", ())


def _error(config: Object) -> Object | None:
    return conditions_of(config).get("Error")


def _refusal(config: Object) -> str | None:
    """Returns the operator's validation error, unless it is about a node that another DeviceConfig owns.

    The gate reports or repairs that case.
    """
    error = _error(config) or {}
    is_refusal = error.get("reason") == "ValidationError" and "already assigned" not in error["message"]
    return error["message"] if is_refusal else None
