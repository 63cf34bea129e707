"""A cluster with GPUs and the real Kueue, for tests and benchmarks that need no Pulumi."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..catalog.charts import AMD_DEVICE_PLUGIN
from ..spec.pools import GpuPool
from .cluster import TOLERATE_ALL, SimulatedCluster
from .simulation.machine import Machine


@contextmanager
def cluster_with_kueue(*pools: GpuPool, values: dict[str, Any] | None = None) -> Iterator[SimulatedCluster]:
    """A running cluster with a CPU node, each AMD pool's minimum of nodes, and Kueue installed with these values."""
    cluster = SimulatedCluster()
    cluster.enable_kueue()
    with cluster:
        cluster.add_machine(Machine("cpu-0", vcpus=16, memory_gib=64))
        for pool in pools:
            taints = [taint._asdict() for taint in pool.node_taints]
            for index in range(pool.nodes.min):
                labels = {**pool.node_labels, **pool.node_selector}
                gpus: dict[str, Any] = {"pci_id": pool.pci_ids[0], "gpus": pool.physical_gpus, "host_driver": True}
                cluster.add_machine(Machine(f"{pool.name}-{index}", labels, taints, **gpus))
        cluster.install_chart(AMD_DEVICE_PLUGIN.name, AMD_DEVICE_PLUGIN.namespace, {"tolerations": TOLERATE_ALL})
        cluster.install_kueue(values)
        yield cluster
