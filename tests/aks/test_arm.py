"""Deleting and scaling pools through Resource Manager, against the simulated one."""

import threading

import pytest

from pulumi_gpu_cluster.clouds.aks.arm import Arm, AzureError
from pulumi_gpu_cluster.kube import KubeError
from pulumi_gpu_cluster.rehearsal.azure import operations
from pulumi_gpu_cluster.rehearsal.azure.providers import AzureNative


@pytest.fixture
def pool(azure, bodies):
    """The id of a pool of three nodes."""
    made = [azure.put(kind, body) for kind, body in bodies.items()]
    azure.pool_seconds = 0.05
    return made[-1]["id"]


@pytest.fixture
def arm(deploy):
    made = []
    deploy.run(lambda: made.append(Arm(None)))
    return made[0]


@pytest.fixture
def budget(azure, pool):
    pod = {"metadata": {"name": "server", "namespace": "team"}, "spec": {"nodeName": "aks-train-vmss000002"}}
    kube = azure.cluster.kube
    kube.get.side_effect = lambda path: {"items": [{}]} if path.endswith("poddisruptionbudgets") else None
    kube.list.return_value = [pod]
    kube.post.side_effect = KubeError("it would violate the pod's disruption budget", 429)


def test_a_deleted_pool_is_gone_on_return_and_can_be_deleted_again(azure, arm, pool):
    arm.delete_pool(pool)
    assert (azure.find(pool), azure.cluster.remove_machine.call_count) == (None, 3)
    arm.delete_pool(pool)
    arm.shrink_pool(pool, 1)
    AzureNative(azure).delete(pool)


@pytest.mark.parametrize(
    ("bounds", "most", "count", "after"),
    [
        (None, 1, 1, None),
        (None, 0, 0, None),
        ((0, 8), 2, 2, (0, 2)),
        ((0, 8), 5, 3, (0, 5)),
        ((2, 8), 1, 1, None),
    ],
)
def test_a_shrunk_pool_has_its_count_on_return_and_keeps_its_settings(
    azure, arm, bodies, pool, bounds, most, count, after
):
    def autoscaling(bounds):
        return {"enableAutoScaling": True, "minCount": bounds[0], "maxCount": bounds[1]} if bounds else {}

    before = azure.find(pool)
    azure.put("AgentPool", bodies["AgentPool"] | autoscaling(bounds))
    arm.shrink_pool(pool, most)
    assert azure.find(pool) == before | {"count": count} | autoscaling(after)
    assert azure.cluster.remove_machine.call_count == 3 - count


def test_a_running_operation_is_waited_for(azure, arm, bodies, pool):
    go_on = threading.Event()
    azure.on_accepted = lambda kind, name: go_on.wait()
    operations.begin(lambda: azure.put("AgentPool", bodies["AgentPool"] | {"agentPoolName": "other"}))
    with pytest.raises(AzureError, match="409 Conflict, OperationNotAllowed"):
        arm._send("DELETE", pool)
    threading.Timer(0.2, go_on.set).start()
    arm.delete_pool(pool)
    assert not azure.find(pool)


def test_a_budget_blocks_a_drain_unless_it_is_ignored(azure, arm, pool, budget):
    with pytest.raises(AzureError, match=r"PodDrainFailure.*disruption budget"):
        arm.shrink_pool(pool, 1)
    with pytest.raises(AzureError, match="PodDrainFailure"):
        arm.delete_pool(pool)
    assert (azure.find(pool)["count"], azure.cluster.remove_machine.call_count) == (3, 0)
    azure.delete(pool, ignore_disruption_budgets=True)  # as `az aks nodepool delete --ignore-pdb` does
    assert not azure.find(pool)


def test_a_stopped_cluster_keeps_its_pools(azure, arm, pool):
    azure.stop()
    with pytest.raises(AzureError, match="OperationNotAllowed: The cluster is stopped"):
        arm.delete_pool(pool)
    assert arm.find(pool)["count"] == 3
