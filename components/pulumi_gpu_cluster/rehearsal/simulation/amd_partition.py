"""AMD's config manager. It partitions as soon as a node names a profile, tainted or not, and retries a busy GPU."""

import json
import time

from ...kube import Object, namespace_of, uid_of
from .machine import Machine
from .world import Host, World, owner_of

PROFILE = "dcm.amd.com/gpu-config-profile"
STATE = f"{PROFILE}-state"
RETRY_SECONDS = 3
"""The real config manager waits a minute."""


class _InvalidProfile(Exception):
    """A profile that the config manager will not retry. The message is the reason of the event that it emits."""


def reconcile(world: World, host: Host, config: Object, manager: Object) -> None:
    uid, wanted = uid_of(manager), host.node_labels.get(PROFILE)
    if host.seen_by_manager[0] != uid:
        host.partition_retry = None
    if wanted and host.seen_by_manager != (uid, wanted):
        host.partition_retry = (wanted, 0)
    host.seen_by_manager = (uid, wanted)  # taking the label off does not end the retries
    if not host.partition_retry:
        return
    world.api.requeue = True
    profile, due = host.partition_retry
    if time.monotonic() < due:
        return
    host.partition_retry = None
    try:
        partition = _read_profile(world, config, profile, host.machine)
    except _InvalidProfile as reason:
        source = {"host": host.machine.name, "component": "amd-device-config-manager"}
        world.api.warn("Pod", manager, str(reason), source=source, metadata={"generateName": str(reason)})
        world.label(host, {STATE: "failure"})
        return
    if partition != (host.partition or "spx-nps1") and _is_busy(world, host):
        host.partition_retry = (profile, time.monotonic() + RETRY_SECONDS)
        world.label(host, {STATE: "failure"})
    else:
        host.partition = partition
        world.label(host, {STATE: "success"})


def _is_busy(world: World, host: Host) -> bool:
    owners = (owner_of(pod).get("name", "") for pod in host.pods)
    watched = any(owner.endswith(("-metrics-exporter", "-test-runner")) for owner in owners)
    return watched or bool(host.gpu_pods) or host.machine.name in world.busy_gpus


def _read_profile(world: World, config: Object, name: str, machine: Machine) -> str:
    """The partition that a profile gives every GPU."""
    map_name = config["spec"]["configManager"].get("config", {}).get("name")
    config_map = world.api.read("configmaps", map_name, namespace_of(config))
    if not config_map:
        raise _InvalidProfile("ConfigMapNotPresent")
    try:
        text = config_map["data"]["config.json"]
        (profile,) = json.loads(text)["gpu-config-profiles"][name]["profiles"]
        partition = f"{profile['computePartition']}-{profile['memoryPartition']}".lower()
    except (KeyError, ValueError):
        raise _InvalidProfile("NonExistentProfile") from None
    if partition not in machine.partitions or profile.get("numGPUsAssigned") != machine.gpus:
        raise _InvalidProfile("InvalidProfileInfo")
    return partition
