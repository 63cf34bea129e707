"""The simulated "cloud" of a stack that uses an existing cluster."""

import itertools
from collections import Counter
from pathlib import Path
from typing import Self

from ..spec.pools import GpuPool
from ..spec.stack import StackSpec
from .cluster import SimulatedCluster
from .simulation.machine import Machine


class SimulatedExisting:
    """A cluster that exists before the stack, with the nodes and software that the stack file describes."""

    def __init__(self, cluster: SimulatedCluster, directory: Path, spec: StackSpec) -> None:
        self._cluster, self._spec = cluster, spec
        self.env: dict[str, str] = {}

    def __enter__(self) -> Self:
        cluster, spec = self._cluster, self._spec
        cluster.start()
        cluster.add_machine(Machine("cpu-0", vcpus=16, memory_gib=64))
        for pool in spec.all_pools:
            for index in range(pool.nodes.min):
                cluster.add_machine(self.machine(pool, index))
        cluster.install_expected(spec)
        return self

    def __exit__(self, *_: object) -> None:
        self._cluster.stop()

    def inventory(self) -> list[str]:
        """Always empty, because the stack creates nothing that is billed."""
        return []

    def billed(self) -> Counter[str]:
        return Counter()

    def provide_for(self, spec: StackSpec) -> None:
        """Add the nodes that this stack file describes and the cluster lacks, as their owner would have."""
        self._spec = spec
        for pool in spec.all_pools:
            machines = self._cluster.machines
            selected = sum(
                each.pci_id in pool.pci_ids and pool.selector.items() <= each.labels.items()
                for each in machines.values()
            )
            candidates = (self.machine(pool, index) for index in itertools.count())
            unused = (each for each in candidates if each.name not in machines)
            for _ in range(selected, pool.nodes.min):
                self._cluster.add_machine(next(unused))

    def machine(self, pool: GpuPool, index: int) -> Machine:
        """A node of the pool, before the stack has labelled it."""
        on_host = {"amd": not self._spec.amd.builds_driver, "nvidia": self._spec.nvidia.driver_source == "host"}
        return Machine(
            name=f"{pool.name}-{index}",
            labels=dict(pool.selector),
            taints=[taint._asdict() for taint in pool.node_taints],
            vcpus=pool.node_vcpus or Machine.vcpus,
            memory_gib=pool.node_memory_gib or Machine.memory_gib,
            pci_id=pool.pci_ids[0],
            gpus=pool.physical_gpus,
            infiniband=pool.infiniband,
            host_driver=on_host.get(pool.vendor.name, True),
            gpu=pool.model,
            intel_driver=self._spec.intel.kernel_driver,
        )
