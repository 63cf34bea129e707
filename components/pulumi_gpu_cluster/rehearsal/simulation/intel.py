"""Intel's device plugin operator. It installs no driver."""

from ...kube import name_of, namespace_of
from .world import World, daemon_set, is_running

OPERATOR = "inteldeviceplugins-controller-manager"


def reconcile(world: World) -> None:
    for plugin in world.api.all("gpudeviceplugins"):
        spec, name = plugin["spec"], f"intel-gpu-plugin-{name_of(plugin)}"
        operators = [pod for pod in world.api.all("pods") if name_of(pod).startswith(OPERATOR)]
        operator = next(filter(is_running, operators), None)
        if operator:
            placement = spec.get("nodeSelector"), spec.get("tolerations")
            operand = daemon_set(namespace_of(operator), name, {"app": "intel-gpu-plugin"}, *placement)
            world.sync_daemon_sets(plugin, [operand])
        for host in world.hosts:
            if host.machine.vendor == "intel" and host.machine.host_driver and host.pod_of(name):
                count = host.machine.gpus * spec.get("sharedDevNum", 1)
                world.advertise(host, f"gpu.intel.com/{host.machine.kernel_module}", count)
