"""What an edit under the `amd` key does to nodes that keep running."""

from collections.abc import Iterator, Sequence

from ...addons.monitoring.definition import with_exporter
from ...spec.change import Change, Effect, Harmless, count, kept_pools, listed
from ...spec.pools import GpuPool
from ...spec.stack import StackSpec
from ...spec.vendors import AmdSpec

_DRIVER = ("amd.driver.*",)
_VERSION = "amd.driver.version"
_UPGRADE = "amd.driver.upgrade.enabled"


def changes(before: StackSpec, after: StackSpec) -> Iterator[Effect]:
    old, new = with_exporter(before), with_exporter(after)
    if not (before.pools_of("amd") and after.pools_of("amd")):
        yield Harmless("amd.*")
        return
    pools = [pool for pool in kept_pools(before, after) if pool.vendor.name == "amd"]
    if {old.install, new.install} == {"operator", "device-plugin"}:
        message = "Both use one namespace, so `pulumi up` fails. Remove the old install in a run of its own first."
        yield Change("refused", "fixed-at-creation", "amd.install", message, causes=("amd.*",))
    elif pools:
        yield from _driver_changes(old, new, pools)
    else:
        yield Harmless("amd.install", *_DRIVER)
    if old.install == new.install == "operator":
        yield from _operator(old, new)
    else:
        yield Harmless("amd.operatorVersion")


def _driver(amd: AmdSpec) -> dict[str, object]:
    """Returns the DeviceConfig's driver version and image, with the user's overrides."""
    overrides = amd.device_config.get("driver")
    return {"version": amd.driver_version, "image": amd.driver.image} | (
        overrides if isinstance(overrides, dict) else {}
    )


def _driver_changes(old: AmdSpec, new: AmdSpec, pools: Sequence[GpuPool]) -> Iterator[Effect]:
    where = listed(pool.name for pool in pools)
    was, now = _driver(old), _driver(new)
    if old.install != new.install:
        message = f"AMD's software is replaced on {where}. Their GPUs are not offered meanwhile; end GPU work first."
        yield Change("disrupts", "driver-reloaded", "amd.install", message, causes=("amd.*",))
    elif old.builds_driver != new.builds_driver:
        action = "loads" if new.builds_driver else "unloads"
        message = f"The operator {action} its driver on {where}. End GPU work first."
        yield Change("disrupts", "driver-reloaded", "amd.driver.source", message, causes=_DRIVER)
    elif not new.builds_driver:
        yield Harmless(*_DRIVER)
    elif was["image"] != now["image"]:
        message = (
            f"The DeviceConfig of {where} is deleted and recreated, which unloads the driver and rebuilds it. "
            "End GPU work first."
        )
        yield Change("disrupts", "driver-reloaded", "amd.driver.registry.image", message, causes=_DRIVER)
    elif was["version"] != now["version"]:
        by_release = not new.driver.version and not old.driver.version and old.driver_version != new.driver_version
        key = "amd.operatorVersion" if by_release else _VERSION
        yield from _upgrade(key, f"The driver goes from {was['version']} to {now['version']}", new, pools)
    elif new.driver.upgrade.enabled and not old.driver.upgrade.enabled:
        message = f"Any node of {where} that was left on an earlier driver is now drained and upgraded."
        yield Change("disrupts", "driver-upgraded", _UPGRADE, message, causes=(_VERSION,))
    else:
        yield Harmless(_VERSION, _UPGRADE)


def _upgrade(key: str, opening: str, amd: AmdSpec, pools: Sequence[GpuPool]) -> Iterator[Change]:
    """Yields what a new driver version does to the pools' nodes. `opening` starts each message."""
    causes = (_VERSION, "amd.driver.upgrade.*")
    if not amd.driver.upgrade.enabled:
        message = f"{opening} on new nodes only, as `amd.driver.upgrade` is off."
        yield Change("note", "new-nodes-only", key, message, causes=causes)
        return
    pace = f"{count(amd.driver.upgrade.max_parallel, 'node')} of a pool at a time"
    names = [pool.name for pool in pools if amd.reboots(bool(pool.node_taints))]
    if names:
        message = f"{opening}. Every node of {listed(names)} is drained and rebooted, {pace}."
        yield Change("disrupts", "driver-upgraded", key, message, causes=causes)
    names = [pool.name for pool in pools if not amd.reboots(bool(pool.node_taints))]
    if names:
        why = "Tainted pools do" if amd.driver.upgrade.reboot is None else "With `reboot: false` they do"
        message = (
            f"{opening}. Every node of {listed(names)} is drained, {pace}. {why} not reboot, though AMD lists a "
            "reboot as what completes an upgrade from 6.3 on: reboot by hand any node whose GPUs do not come back."
        )
        yield Change("disrupts", "driver-upgraded", key, message, causes=causes)


def _operator(old: AmdSpec, new: AmdSpec) -> Iterator[Effect]:
    """Yields the effects of edits to the operator's version, its exporter and its test runner."""
    if old.operator_version != new.operator_version:
        message = f"The operator goes from {old.operator_version} to {new.operator_version}, and its pods restart."
        yield Change("note", "operator-upgraded", "amd.operatorVersion", message)
    exporter = ("amd.metrics", "amd.metrics.enabled")
    if new.exports_metrics and not old.exports_metrics:
        message = "The exporter starts on every node. A GPU that it finds unhealthy is no longer offered."
        yield Change("note", "settings-changed", "amd.metrics", message, causes=exporter)
    elif old.exports_metrics and not new.exports_metrics:
        message = "The exporter stops, and with it the GPUs' metrics and health checks."
        yield Change("note", "settings-changed", "amd.metrics", message, causes=exporter)
    if new.test_runner and not old.test_runner:
        message = "From now on a GPU that the exporter finds unhealthy is tested."
        yield Change("note", "settings-changed", "amd.testRunner", message)
    yield Harmless(*exporter, "amd.testRunner")
