"""Sets and lifts holds. Each step can be repeated, and undoes only what the meter did itself."""

from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

from ..api import Api, Object
from .ledger import Hold
from .names import AFTER_HOURS, BUDGET_SPENT, HELD
from .objects import Pod, requested_devices

QUOTAS = (BUDGET_SPENT, AFTER_HOURS)
_KUEUE = "/apis/kueue.x-k8s.io/v1beta2"
_QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_ENDINGS = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget", "Finished")


class Client(Protocol):
    """The calls that lifting a hold needs. The stack uses its own client for them when it removes the meter."""

    def get(self, path: str) -> Object | None: ...
    def list(self, path: str, *, labelSelector: str) -> Iterator[Object]: ...
    def patch(self, path: str, body: Object) -> Object | None: ...
    def delete(self, path: str) -> None: ...


class Namespace:
    """One namespace whose GPU work can be held."""

    def __init__(self, name: str, queued: bool) -> None:
        self._queued = queued
        self._queue, self._workloads = f"{_KUEUE}/clusterqueues/{name}", f"{_KUEUE}/namespaces/{name}/workloads"
        self._quotas, self._pods = f"/api/v1/namespaces/{name}/resourcequotas", f"/api/v1/namespaces/{name}/pods"
        self._jobs = f"/apis/batch/v1/namespaces/{name}/jobs"

    def hold(self, api: Api, hold: Hold, resources: set[str], pods: Sequence[Pod]) -> None:
        """Keeps new GPU work from starting, and ends running GPU work if the hold drains.

        `pods` are the namespace's unfinished pods that ask for any of the GPU `resources`.
        """
        if self._queued:  # with a quota, Kueue would admit work that gets no pod, and keep GPUs for it
            self._stop_queue(api, "; ".join(hold["reasons"].values()))
            self._delete_quotas(api, QUOTAS)
        else:
            for cause, reason in hold["reasons"].items():
                api.apply(f"{self._quotas}/{cause}", _quota(cause, reason, resources))
            self._delete_quotas(api, set(QUOTAS) - hold["reasons"].keys())
        spared = set() if hold["drains"] else {pod.owner for pod in pods if pod.node}
        jobs = self._suspend_jobs(api, resources, spared)
        if not hold["drains"]:
            return
        for pod in pods:
            if not pod.gated and pod.owner not in jobs:  # not evicted, since a member's disruption budget can veto that
                api.delete(f"{self._pods}/{pod.name}")
        if self._queued:
            self._requeue_workloads(api, resources)

    def lift_hold(self, api: Client) -> None:
        """Deletes the meter's quotas, and resumes the Jobs, Workloads and queue that the meter paused."""
        self._delete_quotas(api, QUOTAS)
        for job in list(api.list(self._jobs, labelSelector=HELD)):
            _mark(api, self._jobs, job, None, suspend=False)
        if not self._queued:
            return
        for workload in list(api.list(self._workloads, labelSelector=HELD)):
            _mark(api, self._workloads, workload, None, active=True)
        queue = api.get(self._queue)
        if queue and HELD in queue["metadata"].get("annotations", {}):
            api.patch(self._queue, {"metadata": {"annotations": {HELD: None}}, "spec": {"stopPolicy": "None"}})

    def _delete_quotas(self, api: Client, names: Collection[str]) -> None:
        for name in names:
            api.delete(f"{self._quotas}/{name}")

    def _stop_queue(self, api: Api, reason: str) -> None:
        """Stops the team's ClusterQueue, unless an administrator has stopped it already.

        Stopping the LocalQueue instead would let new work past.
        """
        queue = api.get(self._queue)
        if not queue:
            return
        noted = queue["metadata"].get("annotations", {}).get(HELD)
        if queue["spec"].get("stopPolicy", "None") == "None" or noted not in (None, reason):
            api.patch(self._queue, {"metadata": {"annotations": {HELD: reason}}, "spec": {"stopPolicy": "Hold"}})

    def _suspend_jobs(self, api: Api, resources: set[str], spared: set[str]) -> set[str]:
        """Suspends the GPU Jobs that are neither spared nor queued by Kueue, and returns the uids of all GPU Jobs.

        A suspended Job counts no failure, and its deadline does not run.
        """
        uids = set()
        for job in api.list(self._jobs):
            metadata, spec = job["metadata"], job["spec"]
            if resources.isdisjoint(requested_devices(spec["template"]["spec"])):
                continue
            uids.add(metadata["uid"])
            is_queued = self._queued and _QUEUE_LABEL in metadata.get("labels", {})
            if not (spec.get("suspend") or is_queued or metadata["uid"] in spared or _has_ended(job)):
                _mark(api, self._jobs, job, "true", suspend=True)
        return uids

    def _requeue_workloads(self, api: Api, resources: set[str]) -> None:
        """Deactivates each GPU Workload until Kueue has evicted it. HoldAndDrain would end work with no GPU too."""
        for workload in api.list(self._workloads):
            admission = workload.get("status", {}).get("admission", {})
            used = {name for each in admission.get("podSetAssignments", ()) for name in each.get("resourceUsage", ())}
            if used & resources and workload["spec"].get("active", True) and not _has_ended(workload):
                _mark(api, self._workloads, workload, "true", active=False)
            elif not admission and HELD in workload["metadata"].get("labels", {}):
                _mark(api, self._workloads, workload, None, active=True)


def _quota(name: str, reason: str, resources: set[str]) -> Object:
    metadata = {"name": name, "annotations": {HELD: reason}}
    hard = {f"requests.{resource}": "0" for resource in resources}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}}


def _mark(api: Client, collection: str, item: Object, label: str | None, **spec: bool) -> None:
    """Changes an object's spec, and sets or removes the label that says that the meter paused it."""
    api.patch(f"{collection}/{item['metadata']['name']}", {"metadata": {"labels": {HELD: label}}, "spec": spec})


def _has_ended(item: Object) -> bool:
    conditions = item.get("status", {}).get("conditions", ())
    return any(each["type"] in _ENDINGS and each["status"] == "True" for each in conditions)
