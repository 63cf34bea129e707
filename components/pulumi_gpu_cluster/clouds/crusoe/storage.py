"""Crusoe's shared disks, and their CSI driver, an add-on that a cluster gets only at its creation."""

from collections.abc import Iterator
from typing import Any

from ...catalog.storage import CRUSOE_DISK_NAME, CRUSOE_SHARED_DISKS, TIB
from ...component import raise_problem
from ...errors import Problem
from ...kube import Object
from . import credentials
from .api import CrusoeError, Project, models
from .rules import CSI_ADD_ON

CSI_DRIVERS = ["ssd.csi.crusoe.ai", CRUSOE_SHARED_DISKS.driver]
SHARED = "shared-volume"
"""The type of a disk that many nodes can write."""


def gib_of(disk: models.Disk) -> int:
    """A disk's size in GiB. Crusoe gives the size in GiB or TiB."""
    return int(disk["size"][:-3]) * (TIB if disk["size"].endswith("TiB") else 1)


def existing_disk(volume: str, existing: str, account: Any, location: str) -> Object:
    """The spec of a PersistentVolume for the shared disk of this id or name, as Crusoe's driver would write it."""
    key, project = f"volumes.{volume}.existing", Project.of(account)
    try:
        disk = next((each for each in project.disks(location) if existing in (each["id"], each["name"])), None)
    except CrusoeError as error:
        raise_problem(key, f"Crusoe did not list its disks: {error.summary}", "run this again")
    if not disk or disk["type"] != SHARED:
        fix = f"give the id or name of one that `{project.command('storage disks list')}` shows"
        raise_problem(key, f"the project has no shared disk {existing} in {location}", fix)
    driver = CRUSOE_SHARED_DISKS.driver
    attributes = {CRUSOE_DISK_NAME: disk["name"], "csi.crusoe.ai/serial-number": disk["serial_number"]}
    return {
        "capacity": {"storage": f"{gib_of(disk)}Gi"},
        "csi": {"driver": driver, "volumeHandle": disk["id"], "volumeAttributes": attributes},
    }


def problems(project: Project, cluster: models.KubernetesCluster) -> Iterator[Problem]:
    """Reports a running cluster that needs shared disks and has no CSI driver for them."""
    if CSI_ADD_ON in (cluster["add_ons"] or ()):
        return
    with credentials.connect(project, cluster["id"]) as kube:
        if kube.get(f"/apis/storage.k8s.io/v1/csidrivers/{CRUSOE_SHARED_DISKS.driver}"):
            return
    message = f"the cluster has no driver for shared disks, and the add-on {CSI_ADD_ON} is fixed at creation"
    yield Problem("volumes", message, "install the Helm chart of crusoecloud/crusoe-csi-driver-helm-charts first")
