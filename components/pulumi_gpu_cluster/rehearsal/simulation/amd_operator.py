"""AMD's GPU Operator: validates each DeviceConfig, asks for its driver and deploys its operands.

It follows upstream's internal/controllers/device_config_reconciler.go step by step, including where
that returns without reporting an error.
"""

import re

from ...kube import Object, conditions_of, is_terminating, label_selector, namespaced_name, uid_of
from . import amd_operands, amd_upgrade, amd_validator
from .amd_kmm import uses_kmm, version_label
from .api import now
from .world import Host, Module, World, matches

OPERATOR = {"app.kubernetes.io/component": "amd-gpu", "control-plane": "controller-manager"}
FINALIZER = "amd.node.kubernetes.io/deviceconfig-finalizer"
DRIVER_TOLERATIONS: list[Object] = [
    {"key": key, "operator": "Exists"} for key in ("amd-dcm", "amd-gpu-driver-upgrade", "amd-gpu-unhealthy")
]
Condition = tuple[str, str, str, str]
"""A status condition's type, status, reason and message."""
READY = ("Ready", "True", "OperatorReady", "")


def reconcile(world: World) -> None:
    by_age = sorted(world.api.all("deviceconfigs"), key=lambda config: config["metadata"]["creationTimestamp"])
    configs = {namespaced_name(config): config for config in by_age}
    world.modules = {key: module for key, module in world.modules.items() if key in configs}
    operator = world.running_pod(OPERATOR)
    if not operator:
        return
    if world.operator_uid != uid_of(operator):
        world.operator_uid = uid_of(operator)
        world.assigned_configs = {}
        for config in by_age:
            if READY in _conditions(config):
                nodes = config["status"].get("nodeModuleStatus", ())
                world.assigned_configs |= dict.fromkeys(nodes, namespaced_name(config))
    # A node stays assigned until its DeviceConfig is deleted, even if that stops selecting the node.
    world.assigned_configs = {node: key for node, key in world.assigned_configs.items() if key in configs}
    release = operator["spec"]["containers"][0]["image"].rpartition(":")[2]
    for config in by_age:
        hosts = [host for host in world.hosts if matches(host.node, config["spec"].get("selector") or {})]
        if is_terminating(config):
            _finalize(world, config, hosts)
            continue
        problem = _validation_error(world, config, hosts)
        if problem:
            error = ("Error", "True", "ValidationError", f"Validation failed: {problem}")
            _update_status(world, config, {}, error, ("Ready", "False", "OperatorReady", ""))
        elif not hosts and release >= "v1.5.1":
            wanted = label_selector(config["spec"].get("selector", {}))
            why = ("NoMatchingNodes", f"no nodes found matching selector {wanted}")
            _update_status(world, config, {}, ("Error", "True", *why), ("Ready", "False", *why))
        else:
            _deploy(world, config, hosts, release)


def _validation_error(world: World, config: Object, hosts: list[Host]) -> str | None:
    key = namespaced_name(config)
    for node in sorted(host.machine.name for host in hosts):
        if world.assigned_configs.get(node, key) != key:
            holder = "/".join(world.assigned_configs[node])
            return f"node {node} already assigned to DeviceConfig {holder}, cannot re-assign to {'/'.join(key)}"
    if config.get("status", {}).get("observedGeneration") == config["metadata"]["generation"]:
        return None
    failures = amd_validator.failures(world, config)
    return f"[{' '.join(failures)}]" if failures else None


def _deploy(world: World, config: Object, hosts: list[Host], release: str) -> None:
    """Deploy a DeviceConfig's driver and operands. If a step fails, the operator only logs it, and sets no status."""
    metadata = config["metadata"]
    finalizers = metadata.get("finalizers", [])
    if FINALIZER not in finalizers:
        world.api.patch("deviceconfigs", config, {"metadata": {"finalizers": [*finalizers, FINALIZER]}})
    status: Object = {"observedGeneration": metadata["generation"]}
    if uses_kmm(config["spec"]):
        if not hosts or not all(_dockerfile(host, release) for host in hosts):
            return
        _request_driver(world, config, hosts, release)
        status["driver"] = _rollout(len(hosts), sum(host.driver is not None for host in hosts))
    if not amd_operands.deploy(world, config):
        return
    plugin = world.api.find("daemonsets", f"{metadata['name']}-device-plugin", metadata["namespace"]) or {}
    counts = [plugin.get("status", {}).get(key, 0) for key in ("desiredNumberScheduled", "numberAvailable")]
    status["devicePlugin"] = _rollout(*counts)
    status["nodeModuleStatus"] = {host.machine.name: _module_status(config, host) for host in hosts}
    _update_status(world, config, status, READY)
    world.assigned_configs |= {host.machine.name: namespaced_name(config) for host in hosts}


def _dockerfile(host: Host, release: str) -> str | None:
    """The name of the Dockerfile that builds the driver for this node's OS."""
    system = host.machine.os_image.lower()
    found = re.match(r"ubuntu (2[024]\.04)", system)
    if found:
        return f"ubuntu-{found[1]}"
    if "coreos" in system:
        return "coreos"
    if release >= "v1.5.1" and re.search(r"(suse|sles).*(15[ -]*sp7|15\.7|16\.0)", system):
        return "sles"
    return None


def _request_driver(world: World, config: Object, hosts: list[Host], release: str) -> None:
    key, spec = namespaced_name(config), config["spec"]
    version = spec["driver"].get("version") or "6.3.3"
    amd_upgrade.reconcile(world, config, hosts, version)
    repository = spec["driver"].get("image") or "image-registry:5000/amdgpu_kmod"
    images = {}
    for host in hosts:
        kernel = host.machine.kernel
        images[kernel] = f"{repository}:{_dockerfile(host, release)}-{kernel}-{version}"
    tolerations = [*spec["driver"].get("tolerations", ()), *DRIVER_TOLERATIONS]
    world.modules[key] = Module(key, spec.get("selector") or {}, version, images, tolerations)
    label = version_label(key)
    for host in hosts:
        if label not in host.node_labels:  # only an upgrade moves it
            world.label(host, {label: version})


def _module_status(config: Object, host: Host) -> Object:
    driver = host.driver
    if not (driver and driver.config == namespaced_name(config)):
        return {"containerImage": "", "kernelVersion": "", "status": host.upgrade_state}
    kernel = host.machine.kernel
    return {"containerImage": driver.images[kernel], "kernelVersion": kernel, "status": host.upgrade_state}


def _finalize(world: World, config: Object, hosts: list[Host]) -> None:
    """Clean up after a deleted DeviceConfig, on only the nodes that it still selects."""
    key = namespaced_name(config)
    amd_operands.deploy(world, config | {"spec": {}})  # An empty spec has no operands.
    world.modules.pop(key, None)
    for host in hosts:
        amd_upgrade.untaint(world, host)
        world.label(host, {version_label(key): None})
    for host in world.hosts:
        if world.assigned_configs.get(host.machine.name) == key:
            host.upgrade_state = ""
    others = [each for each in config["metadata"].get("finalizers", ()) if each != FINALIZER]
    world.api.patch("deviceconfigs", config, {"metadata": {"finalizers": others}})


def _rollout(desired: int, available: int) -> Object:
    return {"nodesMatchingSelectorNumber": desired, "desiredNumber": desired, "availableNumber": available}


def _update_status(world: World, config: Object, status: Object, *conditions: Condition) -> None:
    before = config.get("status", {})
    change = {key: value for key, value in status.items() if before.get(key, {}) != value}
    if "nodeModuleStatus" in change:
        change["nodeModuleStatus"] = dict.fromkeys(before.get("nodeModuleStatus", ())) | change["nodeModuleStatus"]
    if list(conditions) != _conditions(config):
        change["conditions"] = [
            {"type": kind, "status": value, "reason": reason, "message": message, "lastTransitionTime": now()}
            for kind, value, reason, message in conditions
        ]
    if change:
        world.api.patch("deviceconfigs", config, {"status": change}, "/status")


def _conditions(config: Object) -> list[Condition]:
    return [(kind, each["status"], each["reason"], each["message"]) for kind, each in conditions_of(config).items()]
