"""Finds the faults that keep the teams' queues from working."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from ...catalog.kueue import DEFAULT_QUEUE, KUEUE, KUEUE_API, QUEUED_LABEL, WEBHOOK_LABEL, WEBHOOK_NAMESPACE
from ...errors import Forbidden
from ...kube import label_selector, name_of
from ..findings import Cause
from ..read.objects import Pod
from ..read.queue_objects import LocalQueue, TeamQueue
from ..read.snapshot import Snapshot

_RESTORE = "run `pulumi up --refresh`, which restores the stack's queues"


def controller_fault(cluster: Snapshot) -> Cause | None:
    """Reports Kueue's controller if it has no ready pod.

    Every namespace is searched, since a Kueue that the stack did not install may be in any.
    """
    selector = "control-plane=controller-manager"
    controllers = cluster.all_pods(Pod.read, labelSelector=selector)
    pods = [pod for pod in controllers if "kueue" in str(pod)]
    if any(pod.ready for pod in pods):
        return None
    message = (
        "Kueue's controller has no ready pod, so the teams can start no work, "
        "and the use and the reasons for waiting that are shown here may be out of date"
    )
    if pods:
        return Cause("sharing", "kueue-down", message, "get its pod running", pods[0].command, pods[0])
    fix = "scale its Deployment up, or run `pulumi up --refresh` if the Deployment is gone"
    return Cause("sharing", "kueue-down", message, fix, f"kubectl describe deployment -n {KUEUE.namespace}")


def queue_faults(cluster: Snapshot, queues: Sequence[TeamQueue]) -> Iterator[Cause]:
    """Yields the faults of the teams' ClusterQueues, namespaces and LocalQueues, and of the stack's webhook."""
    for queue in queues:
        if queue.problem:
            message = f"the ClusterQueue of {queue.team} is not active: {queue.problem}"
            yield Cause("sharing", "queue-inactive", message, _RESTORE, f"kubectl describe clusterqueue {queue.team}")
    teams = [queue.team for queue in queues]
    with suppress(Forbidden):
        yield from _label_faults(cluster, teams)
    with suppress(Forbidden):
        yield from _local_queue_faults(cluster, teams)
    with suppress(Forbidden):
        yield from _webhook_faults(cluster)


def _webhook_faults(cluster: Snapshot) -> Iterator[Cause]:
    kind, selector = "mutatingwebhookconfigurations", label_selector(WEBHOOK_LABEL)
    if not cluster.listed(kind, f"/apis/admissionregistration.k8s.io/v1/{kind}", name_of, labelSelector=selector):
        return
    pods = cluster.all_pods(Pod.read, labelSelector=selector)
    if not any(pod.ready for pod in pods):
        message = "the stack's webhook has no ready pod, so the teams can create no Job or pod"
        command = f"kubectl describe deployment,pods -n {WEBHOOK_NAMESPACE}"
        yield Cause("sharing", "webhook-down", message, "get its pods running", command)


def _label_faults(cluster: Snapshot, teams: Sequence[str]) -> Iterator[Cause]:
    label = f"{QUEUED_LABEL}=true"
    labelled = cluster.listed("namespaces", "/api/v1/namespaces", name_of, labelSelector=label)
    for team in teams:
        if team not in labelled:
            message = f"there is no namespace {team} with the label {label}, so the team's work is not queued"
            fix = "label the namespace; if it is gone, run `pulumi up --refresh` first"
            command = f"kubectl label namespace {team} {label} --overwrite"
            yield Cause("sharing", "namespace-not-queued", message, fix, command)


def _local_queue_faults(cluster: Snapshot, teams: Sequence[str]) -> Iterator[Cause]:
    listed = cluster.listed("localqueues.kueue.x-k8s.io", f"/apis/{KUEUE_API}/localqueues", LocalQueue.read)
    defaults = {each.namespace: each for each in listed if each.name == DEFAULT_QUEUE}
    for team in teams:
        queue, command = defaults.get(team), f"kubectl get localqueues -n {team} -o yaml"
        if not queue or queue.cluster_queue != team:
            message = f"{team} has no LocalQueue {DEFAULT_QUEUE} for its ClusterQueue, so its new work is not counted"
            yield Cause("sharing", "local-queue-missing", message, _RESTORE, command)
        elif queue.held:
            message = f"the LocalQueue {queue} is held, so new work does not join it, and runs uncounted"
            fix = "set its stopPolicy to None, and hold the team's ClusterQueue instead"
            yield Cause("sharing", "local-queue-held", message, fix, command)
