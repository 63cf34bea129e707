"""NVIDIA's GPU Operator: the driver, the MIG manager and the device plugin of a ClusterPolicy."""

from ...kube import namespace_of
from .discovery import PREFIX
from .world import Host, World, daemon_set

DRIVER, MIG_MANAGER, PLUGIN = "nvidia-driver-daemonset", "nvidia-mig-manager", "nvidia-device-plugin-daemonset"
OPERANDS = {"driver": DRIVER, "migManager": MIG_MANAGER, "devicePlugin": PLUGIN}
PRESENT = {"nvidia.com/gpu.present": "true"}
DISCOVERED = {f"{PREFIX}pci-{kind}10de.present" for kind in ("", "0300_", "0302_")}


def reconcile(world: World) -> None:
    for policy in world.api.all("clusterpolicies")[:1]:
        spec = policy["spec"]
        operator = world.running_pod({"app": "gpu-operator"})
        if operator:
            namespace, tolerations = namespace_of(operator), spec.get("daemonsets", {}).get("tolerations")
            names = [name for key, name in OPERANDS.items() if spec.get(key, {}).get("enabled", True)]
            world.sync_daemon_sets(policy, [daemon_set(namespace, n, {"app": n}, PRESENT, tolerations) for n in names])
        for host in world.hosts:
            if DISCOVERED & host.node_labels.keys():
                host.desired_labels |= PRESENT
            if host.machine.vendor == "nvidia" and (host.machine.host_driver or host.pod_of(DRIVER)):
                _partition(host)
                if host.pod_of(PLUGIN):
                    _advertise(world, host, spec.get("mig", {}).get("strategy", "single"))


def _partition(host: Host) -> None:
    profiles = host.machine.partitions
    preset = host.machine.cloud_partition
    if preset:  # MIG1g is the first profile with one slice.
        host.partition = next(name for name in profiles if name.startswith(f"{preset.removeprefix('MIG')}."))
    elif host.pod_of(MIG_MANAGER) and profiles:
        wanted = host.node_labels.get("nvidia.com/mig.config", "all-disabled").removeprefix("all-")
        host.partition = wanted if wanted in profiles else None
        host.desired_labels["nvidia.com/mig.config.state"] = (
            "success" if host.partition or wanted == "disabled" else "failed"
        )


def _advertise(world: World, host: Host, strategy: str) -> None:
    if not host.partition or strategy == "none":
        world.advertise(host, "nvidia.com/gpu", host.machine.gpus)
    else:
        name = f"mig-{host.partition}" if strategy == "mixed" else "gpu"
        world.advertise(host, f"nvidia.com/{name}", host.machine.gpus * host.machine.partitions[host.partition])
