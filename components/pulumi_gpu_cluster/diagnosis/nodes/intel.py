"""Intel's only setup step is the device plugin: the host supplies the driver."""

from ..findings import Cause
from ..read.node import Node
from ..read.snapshot import Snapshot
from . import operands

PLUGINS = "/intel-gpu-plugin"


def check_setup(cluster: Snapshot, node: Node) -> Cause | None:
    return None


def check_driver(cluster: Snapshot, node: Node) -> Cause | None:
    return None


def explain_no_gpus(cluster: Snapshot, node: Node) -> Cause:
    fix = "load the i915 or xe kernel driver on the node: Intel's charts install none"
    return operands.plugin_cause(cluster, node, cluster.daemon_sets(PLUGINS), "the GpuDevicePlugin's tolerations", fix)
