"""The checks that a rehearsal runs on a deployed stack. Each raises a Refusal when it fails."""

from collections import Counter

from ..errors import Problem, Refusal
from ..kube import NODES, Kube, Object, label_selector, name_of, uid_of
from ..providers.waiting import polls
from ..spec.pools import GpuPool
from .observation import ALL_PODS, gpus_of
from .stack import Rehearsal

PODS = "/api/v1/namespaces/kube-system/pods"  # Where no team has a quota.


def offered(kube: Kube, pool: GpuPool) -> list[int]:
    """The allocatable GPUs of each of the pool's nodes."""
    nodes = kube.list(NODES, labelSelector=label_selector(pool.node_selector))
    return [int(node["status"]["allocatable"].get(pool.resource, 0)) for node in nodes]


def free_gpus(kube: Kube, pool: GpuPool) -> int:
    """How many GPUs the stack's own pods leave free on the pool's emptiest node."""
    held: Counter[str] = Counter()
    for pod in kube.list(ALL_PODS, fieldSelector="status.phase!=Succeeded,status.phase!=Failed"):
        held[pod["spec"].get("nodeName")] += gpus_of(pod)[pool.resource]
    nodes = kube.list(NODES, labelSelector=label_selector(pool.node_selector))
    return pool.devices_per_node - min((held[name_of(node)] for node in nodes), default=0)


def schedule_whole_node(kube: Kube, pool: GpuPool, seconds: float = 15) -> str:
    """Have the scheduler place a pod that asks for all of one node's free GPUs. Returns the node's name."""
    gpus = free_gpus(kube, pool)
    container = {"name": "main", "image": pool.image, "resources": {"limits": {pool.resource: gpus}}}
    spec = {"nodeSelector": pool.node_selector, "tolerations": pool.tolerations, "containers": [container]}
    pod = kube.post(PODS, {"metadata": {"generateName": "rehearsal-"}, "spec": spec})
    path = f"{PODS}/{name_of(pod)}"
    for _ in polls(seconds, 0.05):
        pod = kube.get(path) or pod
        if "nodeName" in pod["spec"]:
            break
    kube.delete(path, gracePeriodSeconds=0)
    if "nodeName" not in pod["spec"]:
        why = " ".join(condition.get("message", "") for condition in pod["status"].get("conditions", ()))
        message = f"no node took a pod that asks for {gpus} {pool.resource}: {why}"
        raise Refusal(Problem(pool.key, message, "rehearse with --keep, and run `gpu-cluster doctor` on it"))
    return str(pod["spec"]["nodeName"])


def second_up_changes_nothing(rehearsal: Rehearsal) -> int:
    """Check that another `pulumi up` changes nothing. Returns the number of resources."""
    result = rehearsal.up()
    if result.changes:
        changes = "".join(f"\n  {operation} {urn}" for urn, operation in result.changes.items())
        fix = "give these resources inputs that are the same in every run"
        raise Refusal(Problem("", f"a second `pulumi up` made changes:{changes}", fix))
    return len(result.steps)


def kept_storage(rehearsal: Rehearsal) -> dict[str, list[str]]:
    """The cloud's resources behind each volume that has `keep`: its disk, or its share and its resource group."""
    kube, kept = rehearsal.cluster.kube, {}
    for name, volume in rehearsal.spec.volumes.items():
        claim = volume.keep and kube.get(f"/api/v1/namespaces/{volume.namespace}/persistentvolumeclaims/{name}")
        if claim:
            bound = kube.get(f"/api/v1/persistentvolumes/{claim['spec'].get('volumeName')}")
            csi: Object = bound["spec"]["csi"] if bound else {"volumeHandle": uid_of(claim)}
            marks = [csi["volumeHandle"].partition("#")[0], *csi.get("volumeAttributes", {}).values()]
            items = (item for item in rehearsal.cloud.inventory() if "/roleAssignments/" not in item)
            kept[name] = [item for item in items if any(mark in item for mark in marks)]
    return kept


def destroy_leaves_nothing(rehearsal: Rehearsal) -> int:
    """Destroy the stack, protected or not. Only what is kept may stay. Returns the number of resources deleted."""
    kept = kept_storage(rehearsal) if rehearsal.cluster.kubeconfig else {}
    rehearsal.pulumi("state", "unprotect", "--all").check()
    result = rehearsal.pulumi("destroy", "--skip-preview", env={"GPU_CLUSTER_DELETE_DATA": "1"}).check()
    left = [item for item in rehearsal.cloud.inventory() if item not in rehearsal.adopted]
    for name, items in kept.items():
        if set(items) - set(left):
            message = "`pulumi destroy` deleted its storage"
            raise Refusal(Problem(f"volumes.{name}.keep", message, "use a class whose storage outlives the cluster"))
        left = [item for item in left if item not in items]
    if left:
        fix = "have a resource of the stack delete each of them, or the cloud will go on billing for them"
        raise Refusal(Problem("", f"`pulumi destroy` left these billing: {left}", fix))
    return len(result.changes)
