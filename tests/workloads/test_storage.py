"""Which storage outlives an AKS cluster, and the rules for `existing`."""

import pytest

from mocks import stack_config
from pulumi_gpu_cluster.addons.volumes.storage import bill_note, outlives_cluster
from pulumi_gpu_cluster.stackfile.validation import validate
from stack_files import edited

FILES, DISKS = "file.csi.azure.com", "disk.csi.azure.com"
AKS = {"drivers": [FILES, DISKS], "exceptGroups": ["MC_lab_lab_francecentral", "lab"], "listed": False}
DISK = "/subscriptions/1/resourceGroups/{}/providers/Microsoft.Compute/disks/pvc-1"


def volume(driver, handle, **attributes):
    csi = {"driver": driver, "volumeHandle": handle, "volumeAttributes": attributes}
    return {"metadata": {"name": "pv"}, "spec": {"capacity": {"storage": "1Ti"}, "csi": csi}}


@pytest.mark.parametrize(
    ("stored", "outlives"),
    [
        (volume(FILES, "data#account#share###red"), True),
        (volume(FILES, "data#lab#lab"), True),
        (volume(FILES, "mc_lab_lab_francecentral#account#share###red"), False),
        (volume(FILES, "lab#account#share"), False),
        (volume(FILES, "#account#share"), False),
        (volume(FILES, "account_share"), False),
        (volume(FILES, "account_share", resourceGroup="data"), True),
        (volume(DISKS, DISK.format("data")), True),
        (volume(DISKS, DISK.format("MC_lab_lab_francecentral")), False),
        (volume("rook-ceph.cephfs.csi.ceph.com", "data#1"), False),
    ],
)
def test_only_storage_that_is_known_to_be_elsewhere_outlives_the_cluster(stored, outlives):
    assert outlives_cluster(stored, AKS) == outlives


def test_the_command_that_deletes_a_share_names_that_share_alone_and_stays_text():
    note = bill_note(volume(FILES, "a(b)#account#share###red"))
    assert note.endswith("az storage share-rm delete -g 'a(b)' --storage-account account --name share")


@pytest.mark.parametrize(
    ("edits", "key", "words"),
    [
        ({"models.existing": "share"}, "models.existing", "group#account#share"),
        ({"models.existing": "https://account.file.core.windows.net/share"}, "models.existing", "by its name"),
        ({"models.existing": "g#account#share", "models.keep": False}, "models.keep", "never deletes"),
        ({"models.existing": "g#abc#def", "checkpoints.existing": "g#abc#def"}, "models.existing", "same storage"),
    ],
)
def test_a_wrong_existing_is_refused_from_the_file(edits, key, words):
    config = edited(stack_config("aks-work"), {f"volumes.{path}": value for path, value in edits.items()})
    (error,) = validate(config).errors
    assert error.key == f"volumes.{key}" and words in str(error)


def test_a_released_file_with_a_class_that_goes_with_the_cluster_is_still_valid():
    result = validate(edited(stack_config("aks-work"), {"volumes.models.storageClass": "azurefile-csi"}))
    assert not result.errors and "volumes.models.keep" in {each.key for each in result.problems}
