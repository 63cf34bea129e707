"""Finds the pools of an existing cluster that were renamed since the last run.

Pulumi deletes last, so the old and the new pool would both hold the nodes. With an alias, the new pool replaces the old
one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ...addons.discovery.feature_rule import pci_devices
from ...spec.pools import POOL_LABEL, GpuPool
from ...state.stored import stored_resources
from .rules import can_share_a_node

POOL_TYPE = "gpu-cluster:existing:ExistingNodePool"


@dataclass(frozen=True)
class StoredPool:
    """A pool of an existing cluster, as the state has it."""

    name: str
    devices: set[str]
    """The PCI ids that its rule matches, as vendor:device."""
    selector: dict[str, str]


def stored_pools(prefix: str | None = None) -> list[StoredPool]:
    """The pools in the state. With `prefix`, only the pools whose component is named `prefix` plus the pool's name."""
    children = {each.name: each.outputs for each in stored_resources() if each.parent_types[-1:] == [POOL_TYPE]}
    pools = []
    for name, outputs in children.items():
        for rule in outputs.get("spec", {}).get("rules", ()):
            pool, component = rule["labels"][POOL_LABEL], name.removesuffix("-rule")
            if prefix is None or component == prefix + pool:
                marker = children.get(f"{component}-marker")
                selector = marker["spec"]["template"]["spec"]["nodeSelector"] if marker else {}
                pools.append(StoredPool(pool, pci_devices(rule), selector))
    return pools


def renamed_pools(prefix: str, pools: Sequence[GpuPool]) -> dict[str, str]:
    """The earlier name of each new pool that takes over the nodes of a removed one."""
    stored = stored_pools(prefix)
    removed = [old for old in stored if old.name not in {pool.name for pool in pools}]
    added = [pool for pool in pools if pool.name not in {old.name for old in stored}]
    pairs = [(new, old) for new in added for old in removed if can_share_a_node(new, old.devices, old.selector)]
    renamed: dict[str, str] = {}
    for new, old in sorted(pairs, key=lambda pair: (pair[0].selector != pair[1].selector, pair[0].name, pair[1].name)):
        if new.name not in renamed and old.name not in renamed.values():
            renamed[new.name] = old.name
    return renamed
