"""Makes, grows and deletes a volume's claim through the API server."""

from ...catalog.work import VOLUME_LABEL
from ...diagnosis.snapshot import Snapshot
from ...diagnosis.work import volume_row
from ...errors import Problem, Refusal
from ...kube import Kube, Object, annotations_of, conditions_of, is_terminating, labels_of, name_of
from ...providers.interrupt import wait_while
from ...spec.base import Model
from .keys import spelt

REMOVAL_SECONDS = 120
_VOLUMES = "/api/v1/persistentvolumes"


class Claim(Model):
    """The PersistentVolumeClaim that a volume asks for. It is stored as an input of the dynamic resource."""

    name: str
    """The claim's name, which is the volume's."""
    namespace: str
    """The claim's namespace."""
    storage_class: str
    """The name of its StorageClass."""
    gib: int
    """Its size."""
    keep: bool
    """Whether its storage must outlive it."""

    @property
    def key(self) -> str:
        return f"volumes.{self.name}"

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/persistentvolumeclaims/{self.name}"

    @property
    def delete_command(self) -> str:
        return f"kubectl delete persistentvolumeclaim --namespace {self.namespace} {self.name}"


def find(kube: Kube, claim: Claim) -> Object | None:
    """None also for one that someone has deleted, and that only a pod still holds."""
    live = kube.get(claim.path)
    return live if live and not is_terminating(live) else None


def loss(kube: Kube, old: Claim, new: Claim | None) -> Problem | None:
    """Why this edit must be refused. None for `new` stands for the volume's removal."""
    if not new:
        key, edit = old.key, "removing a volume"
    elif new.namespace != old.namespace:
        key, edit = f"{old.key}.team", "another namespace"
    elif new.storage_class != old.storage_class:
        key, edit = f"{old.key}.storageClass", "another class"
    elif new.gib < old.gib:
        key, edit = f"{old.key}.size", f"a size below {spelt(old.gib)}"
    else:
        return None
    if not find(kube, old):
        return None
    outcome = "its storage then stays and bills, as it has `keep`" if old.keep else "that deletes its data"
    fix = f"undo the edit; or first run `{old.delete_command}`: {outcome}"
    return Problem(key, f"{edit} would lose the data of {old.namespace}/{old.name}", fix)


def provide(kube: Kube, claim: Claim, owner: str, seconds: float) -> None:
    """Returns once it is bound at its size. A claim that is there already must have `owner` in its label."""
    storage_class = kube.get(f"/apis/storage.k8s.io/v1/storageclasses/{claim.storage_class}")
    live = kube.get(claim.path)
    request = {"resources": {"requests": {"storage": spelt(claim.gib)}}}
    if live and is_terminating(live):
        message = "its earlier claim was deleted, and a pod still holds that"
        raise Refusal(Problem(claim.key, message, "delete the jobs and services that mount it, finished ones too"))
    if live and labels_of(live).get(VOLUME_LABEL) != owner:
        message = f"the namespace {claim.namespace} has a claim {claim.name} that this stack did not make"
        raise Refusal(Problem(claim.key, message, "pick another name"))
    if not live and not storage_class:
        fix = "name one that `kubectl get storageclass` lists, and that offers ReadWriteMany"
        raise Refusal(Problem(f"{claim.key}.storageClass", f"the cluster has no class {claim.storage_class}", fix))
    if not live:
        metadata = {"name": claim.name, "labels": {VOLUME_LABEL: owner}}
        spec = request | {"accessModes": ["ReadWriteMany"], "storageClassName": claim.storage_class}
        kube.post(claim.path.rpartition("/")[0], {"metadata": metadata, "spec": spec})
    elif _gib(live["spec"]["resources"]["requests"]) < claim.gib:
        kube.patch(claim.path, {"spec": request})
    if wait_while(lambda: not is_settled(kube, claim), seconds):
        live = kube.get(claim.path)
        state = volume_row(Snapshot(kube), live).message if live else "it was deleted"
        fix = f"see `kubectl describe persistentvolumeclaim --namespace {claim.namespace} {claim.name}`"
        raise Refusal(Problem(claim.key, f"the claim is not bound at its size after {seconds:g} s: {state}", fix))
    set_reclaim_policy(kube, claim)


def is_settled(kube: Kube, claim: Claim) -> bool:
    """Whether it is bound at its size, or only a pod can take it further."""
    live = find(kube, claim)
    if not live:
        return False
    status = live["status"]
    if status["phase"] == "Pending":
        storage_class = kube.get(f"/apis/storage.k8s.io/v1/storageclasses/{claim.storage_class}") or {}
        return storage_class.get("volumeBindingMode") == "WaitForFirstConsumer"
    grows_on_mount = "FileSystemResizePending" in conditions_of(live)
    return status["phase"] == "Bound" and (_gib(status["capacity"]) >= claim.gib or grows_on_mount)


def _wrong_policy(kube: Kube, claim: Claim) -> tuple[str, Object] | None:
    """The path of its PersistentVolume and the patch, where that does not follow `keep`."""
    name = (kube.get(claim.path) or {}).get("spec", {}).get("volumeName")
    volume = kube.get(f"{_VOLUMES}/{name}") if name else None
    # One that an administrator made by hand has no driver to delete it.
    if not volume or "pv.kubernetes.io/provisioned-by" not in annotations_of(volume):
        return None
    wanted = {"persistentVolumeReclaimPolicy": "Retain" if claim.keep else "Delete"}
    return None if wanted.items() <= volume["spec"].items() else (f"{_VOLUMES}/{name}", {"spec": wanted})


def is_in_order(kube: Kube, claim: Claim) -> bool:
    return is_settled(kube, claim) and not _wrong_policy(kube, claim)


def set_reclaim_policy(kube: Kube, claim: Claim) -> None:
    """So that deleting the claim, by whatever means, deletes the storage unless it has `keep`."""
    if wrong := _wrong_policy(kube, claim):
        kube.patch(*wrong)


def remove(kube: Kube, claim: Claim) -> str:
    """Deletes the claim and the pods that hold it. Returns the name of its PersistentVolume if that has not gone."""
    live = kube.get(claim.path)
    if not live:
        return ""
    set_reclaim_policy(kube, claim)
    kube.delete(claim.path)  # first, so that no pod that replaces one of these is scheduled
    pods = f"/api/v1/namespaces/{claim.namespace}/pods"
    for pod in list(kube.list(pods)):
        mounted = (each.get("persistentVolumeClaim", {}).get("claimName") for each in pod["spec"].get("volumes", ()))
        if claim.name in mounted:
            kube.delete(f"{pods}/{name_of(pod)}", gracePeriodSeconds=0)  # its node may be gone
    volume = live["spec"].get("volumeName", "")

    def remains() -> bool:
        left = kube.get(f"{_VOLUMES}/{volume}") if volume else None
        is_deleted_too = left and left["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        return bool(kube.get(claim.path) or is_deleted_too)

    wait_while(remains, REMOVAL_SECONDS)
    return volume if volume and kube.get(f"{_VOLUMES}/{volume}") else ""


def _gib(resources: Object) -> float:
    from kubernetes.utils import parse_quantity  # slow to import, and only a provider gets here

    return float(parse_quantity(resources["storage"])) / 2**30
