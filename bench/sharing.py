"""Replays a day of jobs on the real scheduler: once with Kueue, and once with fixed quotas."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from statistics import median

import day
from measuring import Row, ratio

from pulumi_gpu_cluster.addons.namespace import TEAM_QUOTA
from pulumi_gpu_cluster.addons.sharing.configuration import FEATURE_GATES
from pulumi_gpu_cluster.addons.sharing.queues import Queues
from pulumi_gpu_cluster.addons.teams.spec import TeamSpec
from pulumi_gpu_cluster.catalog.charts import AMD_DEVICE_PLUGIN
from pulumi_gpu_cluster.catalog.kueue import DEFAULT_QUEUE, KUEUE_API, QUEUED_LABEL
from pulumi_gpu_cluster.kube import NODES
from pulumi_gpu_cluster.rehearsal import Machine, PodOutcome
from pulumi_gpu_cluster.rehearsal.cluster import TOLERATE_ALL, SimulatedCluster
from pulumi_gpu_cluster.rehearsal.shared_cluster import cluster_with_kueue
from pulumi_gpu_cluster.spec.pools import GpuPool

HOUR = 30  # seconds; less, and the controllers' batching delays of a second are much of a job's life
POOL = GpuPool(name="train", gpu="mi300x", cloud="crusoe", nodes=day.NODES)
TEAMS = {name: TeamSpec(gpus={POOL.name: share}) for name, share in day.SHARES.items()}
NAMESPACES = "/api/v1/namespaces"


def sharing(runs):
    shared, fixed = [], []
    with ThreadPoolExecutor(2) as threads:  # at once, since both mostly wait
        for _ in range(max(1, runs // 3)):
            with_kueue, with_quotas = threads.submit(_with_kueue), threads.submit(_with_quotas)
            shared.append(with_kueue.result())
            fixed.append(with_quotas.result())
    ours, theirs = ([replay.finished for replay in side] for side in (shared, fixed))
    ideal = [day.ideal(day.trace(), day.NODES * day.NODE_GPUS, day.HOURS)] * len(ours)
    measure = "Work finished in a day with `sharing`, against"
    yield ratio(f"{measure} fixed quotas", ours, theirs, 1.3, "GPU-hours")._replace(at_least=True)
    yield ratio(f"{measure} an ideal packer", ours, ideal, 0.9, "GPU-hours")._replace(at_least=True)
    yield ratio("The ideal packer's, against fixed quotas", ideal, theirs, unit="GPU-hours")

    played = [run for replay in shared for run in replay.runs.values()]
    figures = f"{sum(run.reclaims for run in played) / len(shared):.0f} running jobs stopped"
    yield Row("Work lost to reclaim", figures, sum(run.lost for run in played) / len(shared), "GPU-hours")

    owed = [run for run in played if run.job.gpus >= day.NODE_GPUS and run.within_share]
    waits = [run.wait * HOUR for run in owed]
    crowded = sum(run.free_nodes < run.job.pods for run in owed)
    never = sum(run.first_start >= day.HOURS for run in owed)
    figures = f"slowest of {len(owed)} ({crowded} found no room, {never} never started); median {median(waits):.2f} s"
    yield Row("Start of a whole-node job within its team's share", figures, max(waits), "s", 10)


def _with_kueue():
    values = {"controllerManager": {"featureGates": FEATURE_GATES, "tolerations": TOLERATE_ALL}}
    with cluster_with_kueue(POOL, values=values) as cluster:
        kube = cluster.kube
        for team in TEAMS:
            kube.post(NAMESPACES, {"metadata": {"name": team, "labels": {QUEUED_LABEL: "true"}}})
        for item in Queues([POOL], TEAMS).objects():
            scope = f"/namespaces/{item['metadata']['namespace']}" if "namespace" in item["metadata"] else ""
            plural = f"{item['kind'].lower()}s".replace("topologys", "topologies")
            kube.post(f"/apis/{KUEUE_API}{scope}/{plural}", item)

        def is_active(team):
            queue = kube.get(f"/apis/{KUEUE_API}/namespaces/{team}/localqueues/{DEFAULT_QUEUE}")
            return any(each["status"] == "True" for each in queue.get("status", {}).get("conditions", ()))

        _await("the queues", lambda: all(map(is_active, TEAMS)))
        return _Replay(cluster).play(lambda job, held: True)


def _with_quotas():
    with SimulatedCluster() as cluster:
        kube = cluster.kube
        for index in range(day.NODES):
            gpus = {"pci_id": POOL.pci_ids[0], "gpus": day.NODE_GPUS, "host_driver": True}
            cluster.add_machine(Machine(f"{POOL.name}-{index}", POOL.node_labels, **gpus))
        cluster.install_chart(AMD_DEVICE_PLUGIN.name, AMD_DEVICE_PLUGIN.namespace)
        for team, spec in TEAMS.items():
            hard = {f"requests.{resource}": str(count) for resource, count in spec.quota([POOL]).items()}
            quota = {"metadata": {"name": TEAM_QUOTA}, "spec": {"hard": hard}}
            kube.post(NAMESPACES, {"metadata": {"name": team}})
            kube.post(f"{NAMESPACES}/{team}/resourcequotas", quota)

        def used(team):
            quota = kube.get(f"{NAMESPACES}/{team}/resourcequotas/{TEAM_QUOTA}")
            return quota["status"].get("used", {}).get(f"requests.{POOL.resource}")

        def has_room(job, held):
            """Kubernetes retries a refused pod after up to a minute, which would be two hours of this day."""
            room = day.SHARES[job.team] - job.gpus
            return held <= room and int(used(job.team)) <= room

        _await("the quotas", lambda: all(map(used, TEAMS)))
        return _Replay(cluster).play(has_room)


def _await(what, condition):
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"{what} did not become ready")
        time.sleep(0.2)


@dataclass
class _Run:
    """What becomes of one job. Times are in the day's hours."""

    name: str
    job: day.Job
    within_share: bool
    free_nodes: int
    submitted: bool = False
    nodes: dict[str, str] = field(default_factory=dict)  # by pod
    first_start: float = day.HOURS
    start: float | None = None
    reclaims: int = 0
    lost: float = 0

    @property
    def wait(self):
        return self.first_start - self.job.arrival

    def has_ended(self, now):
        start = self.start  # the simulation's thread may clear it
        return start is not None and now >= start + self.job.hours


class _Replay:
    def __init__(self, cluster):
        self.kube, self.runs = cluster.kube, {}
        cluster.script_pods("job-", self._outcome)
        _await("the GPUs", lambda: self._offered() == day.NODES * day.NODE_GPUS)
        self.midnight = time.monotonic()

    def _offered(self):
        return sum(int(node["status"]["allocatable"].get(POOL.resource, 0)) for node in self.kube.list(NODES))

    def _now(self):
        return (time.monotonic() - self.midnight) / HOUR

    def play(self, may_submit):
        """`may_submit` is asked about each job that has arrived, oldest first, with the GPUs of its team's Jobs."""
        coming = day.trace()
        while (now := self._now()) < day.HOURS:
            unfinished = [run for run in self.runs.values() if not run.has_ended(now)]
            if coming and coming[0].arrival <= now:
                unfinished.append(self._arrive(coming.pop(0), unfinished))
            for run in (each for each in unfinished if not each.submitted):
                held = sum(each.job.gpus for each in unfinished if each.submitted and each.job.team == run.job.team)
                if may_submit(run.job, held):
                    self._submit(run)
            time.sleep(0.05)
        pods = self.kube.list("/api/v1/pods", fieldSelector="status.phase=Succeeded")
        ended = [_job_name(pod) for pod in pods]
        self.finished = sum(run.job.work for name, run in self.runs.items() if ended.count(name) >= run.job.pods)
        return self

    def _arrive(self, job, unfinished):
        asked = job.gpus + sum(run.job.gpus for run in unfinished if run.job.team == job.team)
        busy = {node for run in unfinished for node in list(run.nodes.values())}
        run = _Run(f"job-{len(self.runs)}", job, asked <= day.SHARES[job.team], day.NODES - len(busy))
        self.runs[run.name] = run
        return run

    def _submit(self, run):
        job = run.job
        container = {"name": "main", "image": "any", "resources": {"limits": {POOL.resource: job.gpus // job.pods}}}
        pod = {"restartPolicy": "Never", "tolerations": POOL.tolerations, "containers": [container]}
        spec = {"parallelism": job.pods, "completions": job.pods, "template": {"spec": pod}}
        self.kube.post(f"/apis/batch/v1/namespaces/{job.team}/jobs", {"metadata": {"name": run.name}, "spec": spec})
        run.submitted = True

    def _outcome(self, pod):
        """Called for each pod that has a node. A job's clock runs only while all its pods have one."""
        run, uid, now = self.runs[_job_name(pod)], pod["metadata"]["uid"], self._now()
        if "deletionTimestamp" in pod["metadata"]:
            if run.nodes.pop(uid, None) and run.start is not None:
                run.reclaims += 1
                run.lost += run.job.gpus * (now - run.start)
                run.start = None
            return PodOutcome()
        run.nodes[uid] = pod["spec"]["nodeName"]
        if len(run.nodes) < run.job.pods:
            return PodOutcome()
        if run.start is None:
            run.start, run.first_start = now, min(now, run.first_start)
        return PodOutcome(exit_code=0, run_seconds=run.job.hours * HOUR)


def _job_name(pod):
    return pod["metadata"].get("labels", {}).get("job-name")
