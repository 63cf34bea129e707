"""The state of a stack's volumes, multi-node jobs, services and prefetching."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from ...catalog.work import JOB_LABEL, PREFETCH_LABEL, SERVICE_LABEL, VOLUME_LABEL
from ...kube import Object, is_terminating, labels_of, name_of, namespaced_name, one_line, true_conditions
from ...spec.values import value_at
from ..findings import Cause
from ..read.objects import Namespaced, Pod
from ..read.snapshot import Snapshot

Kind = Literal["volume", "job", "service", "prefetch"]
State = Literal["ready", "waiting", "running", "done", "failed", "failing"]
_REVISION = "deployment.kubernetes.io/revision"
_CANNOT_START = ("InvalidImageName", "CreateContainerConfigError")
_CANNOT_PULL = ("not found", "unauthorized", "denied")
_FIXES: dict[Kind, str] = {
    "volume": "run `pulumi up`, which binds a deleted claim to its storage again, or says what the StorageClass lacks",
    "service": "correct its image, model, arguments or secrets, and run `pulumi up`",
    "prefetch": "correct the image, or give its registry a login",
}


@dataclass(frozen=True)
class WorkRow(Namespaced):
    """One volume, job, service or pool's prefetching."""

    kind: Kind
    state: State
    """`failing` is a fault that lasts until someone fixes it. A job that has `failed` is over, and is not a fault."""
    message: str
    command: str
    """The kubectl command to run next."""

    @property
    def fault(self) -> Cause | None:
        if self.state != "failing":
            return None
        message = f"the {self.kind} {self} is failing: {self.message}"
        return Cause("work", f"{self.kind}-failing", message, _FIXES[self.kind], self.command)


def work_rows(cluster: Snapshot) -> Iterator[WorkRow]:
    """Yields a row for each volume, job, service and prefetch that the kubeconfig may list."""
    kinds: list[tuple[str, str, str, Callable[[Snapshot, Object], WorkRow]]] = [
        ("/api/v1", "persistentvolumeclaims", VOLUME_LABEL, volume_row),
        ("/apis/batch/v1", "jobs", JOB_LABEL, _job_row),
        ("/apis/apps/v1", "deployments", SERVICE_LABEL, service_row),
        ("/apis/apps/v1", "daemonsets", PREFETCH_LABEL, _prefetch_row),
    ]
    for api, plural, label, row in kinds:
        with cluster.optional():
            for item in cluster.listed(plural, f"{api}/{plural}", dict, labelSelector=label):
                yield row(cluster, item)


def _row(item: Object, kind: Kind, noun: str, state: State, message: str, pod: Pod | None = None) -> WorkRow:
    namespace, name = namespaced_name(item)
    command = pod.command if pod else f"kubectl describe {noun} -n {namespace} {name}"
    return WorkRow(namespace, name, kind, state, one_line(message), command)


def _pods(cluster: Snapshot, item: Object, label: str) -> list[Pod]:
    return cluster.pods(item["metadata"]["namespace"], {label: labels_of(item)[label]})


def _describe(pod: Pod) -> str:
    return f"{pod.name} is in {pod.state}{f': {pod.detail}' if pod.detail else ''}"


def _is_stuck(pod: Pod) -> bool:
    """Whether a pod will not start until someone fixes it. One crash, or a registry's outage, does not count."""
    is_refused = "Image" in pod.state and any(words in pod.detail.lower() for words in _CANNOT_PULL)
    return (pod.failed and pod.restarts >= 2) or pod.state in _CANNOT_START or is_refused


def volume_row(cluster: Snapshot, claim: Object) -> WorkRow:
    """The state of a volume, from its PersistentVolumeClaim."""
    row = partial(_row, claim, "volume", "pvc")
    phase, asked = claim["status"]["phase"], value_at(claim, "spec.resources.requests.storage")
    size = value_at(claim, "status.capacity.storage")
    if is_terminating(claim):
        return row("failing", "its claim was deleted, so no new pod can mount it")
    if phase == "Bound" and size == asked:
        return row("ready", f"{size}, bound")
    reason = "VolumeResizeFailed" if phase == "Bound" else "ProvisioningFailed"
    failures = cluster.events(*namespaced_name(claim), reason)
    if phase == "Lost":
        failures.append("its PersistentVolume is gone")
    if failures:
        return row("failing", failures[-1])
    if phase == "Bound":
        return row("ready", f"{size}, bound; {asked} is asked for")
    return row("waiting", f"no storage driver has provisioned its {asked} yet")


def _job_row(cluster: Snapshot, job: Object) -> WorkRow:
    row = partial(_row, job, "job", "job")
    conditions, ranks = true_conditions(job), job["spec"]["completions"]
    failure = conditions.get("Failed") or conditions.get("FailureTarget")
    if "Complete" in conditions:
        return row("done", f"all {ranks} ranks have succeeded")
    if job["spec"].get("suspend") and not failure:  # Kueue also suspends one that has failed for a lost node
        return row("waiting", "it is queued or held, and has no GPU")
    pods = [pod for pod in _pods(cluster, job, JOB_LABEL) if pod.owner == name_of(job)]
    if failure:
        first = min((pod for pod in pods if pod.failed), key=lambda pod: pod.ended, default=None)
        if failure["reason"] != "BackoffLimitExceeded":
            return row("failed", failure["message"])
        if first:
            return row("failed", f"a rank failed: {first.name}: {first.detail[-300:]}", first)
        return row("failed", "a rank was lost: its pod was deleted or evicted, or its node was removed")
    running = sum(pod.state == "Running" for pod in pods)
    if running == ranks:
        return row("running", f"all {ranks} ranks run")
    late = next((pod for pod in pods if pod.state not in ("Running", "Succeeded")), None)
    why = f"; {_describe(late)}" if late else ""
    return row("waiting", f"{running} of {ranks} ranks run{why}", late)


def service_row(cluster: Snapshot, deployment: Object) -> WorkRow:
    """The state of a service, from its Deployment."""
    row = partial(_row, deployment, "service", "deployment")
    status, wanted = deployment["status"], deployment["spec"]["replicas"]
    if status.get("observedGeneration") != deployment["metadata"]["generation"]:
        return row("waiting", "Kubernetes has not seen its last change yet")
    ready = f"{status.get('readyReplicas', 0)} of {wanted} ready"
    if all(status.get(count, 0) == wanted for count in ("replicas", "updatedReplicas", "readyReplicas")):
        return row("ready", ready)
    unready = [pod for pod in _pods(cluster, deployment, SERVICE_LABEL) if not pod.ready]
    # In a rollout, the pods that crash may be the old ones, which the edit fixes.
    stuck = next((pod for pod in unready if _is_stuck(pod) and pod.owner == _newest_set(cluster, deployment)), None)
    if stuck:
        last_line = "".join(cluster.log(stuck).splitlines()[-1:])
        message = f"{_describe(stuck)}{f'; its log ends: {last_line}' if last_line else ''}"
        return row("failing", message, stuck)
    pod = next(iter(unready), None)
    why = _describe(pod) if pod else true_conditions(deployment).get("ReplicaFailure", {}).get("message", "rolling out")
    return row("waiting", f"{ready}; {why}", pod)


def _newest_set(cluster: Snapshot, deployment: Object) -> str | None:
    """The name of the ReplicaSet that has the Deployment's current pod template."""
    metadata = deployment["metadata"]
    path = f"/apis/apps/v1/namespaces/{metadata['namespace']}/replicasets"
    selector = f"{SERVICE_LABEL}={metadata['name']}"
    sets = cluster.listed("replicasets", path, lambda item: item["metadata"], labelSelector=selector)
    revision = metadata["annotations"].get(_REVISION)
    return next((each["name"] for each in sets if each["annotations"].get(_REVISION) == revision), None)


def _prefetch_row(cluster: Snapshot, daemon_set: Object) -> WorkRow:
    done, nodes = daemon_set["status"]["numberReady"], daemon_set["status"]["desiredNumberScheduled"]
    stuck = next(filter(_is_stuck, _pods(cluster, daemon_set, PREFETCH_LABEL)), None) if done < nodes else None
    if stuck:
        return _row(daemon_set, "prefetch", "daemonset", "failing", _describe(stuck), stuck)
    state: State = "ready" if done == nodes else "waiting"
    return _row(daemon_set, "prefetch", "daemonset", state, f"{done} of {nodes} nodes have the images")
