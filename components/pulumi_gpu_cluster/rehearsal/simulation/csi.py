"""The CSI sidecars that provision, grow and delete volumes. What a volume is, is up to each cloud's driver.

They follow kubernetes-csi/external-provisioner and external-resizer. Kubernetes' own controller does the binding.
"""

from base64 import b64decode
from math import ceil

from kubernetes.utils import parse_quantity

from ...kube import Object, annotations_of, is_terminating, name_of, uid_of
from .storage_driver import Driver, DriverError
from .world import World

PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"


def reconcile(world: World) -> None:
    if not world.hosts:  # the sidecars need a node
        return
    for claim in world.api.all("persistentvolumeclaims"):
        volume = world.api.find("persistentvolumes", claim["spec"].get("volumeName") or f"pvc-{uid_of(claim)}")
        driver = annotations_of(claim).get("volume.kubernetes.io/storage-provisioner", "")
        if volume:  # the resizer also serves a volume that was made by hand
            driver = volume["spec"].get("csi", {}).get("driver")
        if driver not in world.csi_drivers or is_terminating(claim):
            continue
        try:
            if volume:
                _grow(world, world.csi_drivers[driver], claim, volume)
            else:
                _provision(world, driver, claim)
        except DriverError as error:
            reason = "VolumeResizeFailed" if volume else "ProvisioningFailed"
            metadata = {"name": f"{name_of(claim)}.{reason.lower()}"}  # Kubernetes keeps one event for one failure.
            world.api.warn("PersistentVolumeClaim", claim, reason, message=str(error), metadata=metadata)
            world.api.requeue = True
    for volume in world.api.all("persistentvolumes"):
        driver = annotations_of(volume).get(PROVISIONED_BY, "")
        is_released = volume["status"].get("phase") == "Released"
        if driver in world.csi_drivers and is_released and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete":
            try:
                world.csi_drivers[driver].delete(volume["spec"]["csi"]["volumeHandle"])
                world.api.delete("persistentvolumes", volume)
            except DriverError:
                world.api.requeue = True


def _gib(resources: Object) -> int:
    return ceil(float(parse_quantity(resources["storage"])) / 2**30)


def _provision(world: World, driver: str, claim: Object) -> None:
    metadata, spec = claim["metadata"], claim["spec"]
    storage_class = world.api.find("storageclasses", spec["storageClassName"])
    waits = storage_class and storage_class["volumeBindingMode"] == "WaitForFirstConsumer"
    if not storage_class or (waits and "volume.kubernetes.io/selected-node" not in metadata["annotations"]):
        return
    gib = _gib(spec["resources"]["requests"])
    handle = world.csi_drivers[driver].create(claim, gib, storage_class.get("parameters", {}))
    attributes = world.csi_drivers[driver].attributes(handle)
    volume = {
        "metadata": {"name": f"pvc-{metadata['uid']}", "annotations": {PROVISIONED_BY: driver}},
        "spec": {
            "capacity": {"storage": f"{gib}Gi"},
            "accessModes": spec["accessModes"],
            "storageClassName": spec["storageClassName"],
            "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
            "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
            "csi": {"driver": driver, "volumeHandle": handle, "volumeAttributes": attributes},
        },
    }
    world.api.create("persistentvolumes", volume)


def _grow(world: World, driver: Driver, claim: Object, volume: Object) -> None:
    gib = _gib(claim["spec"]["resources"]["requests"])
    if claim["status"]["phase"] == "Bound" and gib > _gib(claim["status"]["capacity"]):
        csi = volume["spec"]["csi"]
        named = csi.get("controllerExpandSecretRef")
        secret = named and world.api.read("secrets", named["name"], named["namespace"])
        secrets = {key: b64decode(value).decode() for key, value in (secret or {}).get("data", {}).items()}
        driver.grow(csi["volumeHandle"], gib, secrets)
        capacity = {"capacity": {"storage": f"{gib}Gi"}}
        world.api.patch("persistentvolumes", volume, {"spec": capacity})
        world.api.patch("persistentvolumeclaims", claim, {"status": capacity}, "/status")
