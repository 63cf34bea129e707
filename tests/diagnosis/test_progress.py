"""What the gate says while it waits."""

import pytest

from pulumi_gpu_cluster.diagnosis.gate import wait as waiting
from pulumi_gpu_cluster.diagnosis.gate.expectation import Expectation
from pulumi_gpu_cluster.spec.pools import GpuPool


def test_a_fault_is_named_only_once_it_has_lasted(fake, monkeypatch):
    monkeypatch.setattr(waiting, "SETTLING_SECONDS", 0.1)
    fake.amd_operator("a")
    fake.amd_node("a", gpus=0)
    lines = []
    with pytest.raises(waiting.PoolNotReady, match="offers 0 GPUs"):
        waiting.wait(
            fake.kubeconfig, Expectation.of(GpuPool(name="train", gpu="mi300x", cloud="crusoe")), 1, lines.append
        )
    assert ["offers 0 GPUs" in line for line in lines] == [False, True]
