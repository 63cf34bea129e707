"""The inputs that an existing pool's update is sent with."""

import pulumi
import pytest

from pulumi_gpu_cluster.clouds.aks.edits import REPAIRS_TAG, edit_pool
from pulumi_gpu_cluster.rehearsal.azure.providers import AzureNative


@pytest.fixture
def stored(azure, bodies):
    return [AzureNative(azure).put(kind, body, create=True)[1] for kind, body in bodies.items()][-1]


def edit(wanted, live, stored):
    opts = pulumi.ResourceOptions()
    return edit_pool(dict(wanted), live, stored, opts), opts.ignore_changes


def test_a_pool_that_is_as_wanted_gets_no_update(bodies, stored):
    assert stored["type"] != bodies["AgentPool"]["type"]
    assert edit(bodies["AgentPool"], stored, stored) == ({}, ["*"])


@pytest.mark.parametrize("drift", [{"provisioningState": "Failed"}, {"count": 1}, {"count": 4}, None])
def test_a_pool_that_failed_or_was_resized_or_deleted_gets_new_inputs_each_time(bodies, stored, drift):
    for repairs in ("1", "2"):
        changes, ignored = edit(bodies["AgentPool"], stored | drift if drift else {}, stored)
        assert changes["tags"][REPAIRS_TAG] == repairs and ignored != ["*"]
        stored = stored | {"tags": changes["tags"]}
