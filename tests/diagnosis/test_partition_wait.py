"""Partitioning waits for its nodes as the gate does."""

import pytest

from pulumi_gpu_cluster.diagnosis.gate import wait as waiting
from pulumi_gpu_cluster.diagnosis.gate.expectation import Expectation
from pulumi_gpu_cluster.errors import Refusal
from pulumi_gpu_cluster.spec.pools import GpuPool
from pulumi_gpu_cluster.vendors.amd.partition_sequence import partition_nodes


def partition(fake, seconds, profile="cpx-nps4"):
    pool = GpuPool(name="train", gpu="mi300x", cloud="crusoe", partition=profile)
    partition_nodes(fake.kubeconfig, "kube-amd-gpu", Expectation.of(pool), seconds)


def test_an_earlier_stage_is_named_without_waiting_out_the_timeout(fake, monkeypatch, quick_polls):
    monkeypatch.setattr(waiting, "PATIENCE_SECONDS", 0.2)
    fake.amd_operator("a")
    with pytest.raises(waiting.PoolNotReady, match="nodes missing"):
        partition(fake, 0)
    fake.amd_node("a", taints=["sku=gpu:NoSchedule"])
    with pytest.raises(waiting.PoolNotReady, match=r"(?s)waiting will not help.*sku=gpu"):
        partition(fake, 30)


def test_what_a_node_offers_before_it_is_cut_is_no_reason_to_give_up(fake, monkeypatch, quick_polls):
    monkeypatch.setattr(waiting, "PATIENCE_SECONDS", 0.2)
    fake.amd_operator("a")
    fake.amd_node("a", gpus=64)
    with pytest.raises(waiting.PoolNotReady, match=r"after 0\.5 s"):
        partition(fake, 0.5, "spx-nps1")


def test_a_config_manager_that_never_runs_is_named(fake):
    fake.amd_operator("a")
    fake.amd_node("a")
    with pytest.raises(Refusal, match="config manager did not apply spx-nps1 on a"):
        partition(fake, 0, "spx-nps1")
