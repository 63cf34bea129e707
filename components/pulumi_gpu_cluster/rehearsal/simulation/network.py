"""NVIDIA's Network Operator: the SR-IOV device plugin of a NicClusterPolicy."""

from ...kube import namespace_of
from .discovery import PREFIX
from .machine import INFINIBAND_PORTS
from .world import World, daemon_set

PLUGIN = "network-operator-sriov-device-plugin"
HAS_ADAPTER = {f"{PREFIX}pci-15b3.present": "true"}


def reconcile(world: World) -> None:
    for policy in world.api.all("nicclusterpolicies"):
        operator = world.running_pod({"app.kubernetes.io/name": "network-operator"})
        if operator:
            spec, namespace = policy["spec"], namespace_of(operator)
            tolerations = [*spec.get("tolerations", ()), {"key": "nvidia.com/gpu", "operator": "Exists"}]
            plugin = daemon_set(namespace, PLUGIN, {"app": "sriovdp"}, HAS_ADAPTER, tolerations)
            world.sync_daemon_sets(policy, [plugin] if "sriovDevicePlugin" in spec else [])
    for host in world.hosts:
        if host.machine.infiniband and host.pod_of(PLUGIN):
            host.resources["rdma/ib"] = INFINIBAND_PORTS
