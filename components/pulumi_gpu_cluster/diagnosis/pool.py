"""Whether a pool offers what it should, and if not, why."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

from ..catalog.gpus import MIG_LABEL, VENDORS
from ..kube import label_selector
from ..spec.base import Model
from ..spec.pools import POOL_LABEL, GpuPool
from . import amd, operands
from .chain import diagnose
from .findings import Cause, Finding, grouped, offer
from .objects import Node
from .snapshot import Denied, Snapshot

JOINING_SECONDS = 1800
_SYSTEM_TAINTS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master", "CriticalAddonsOnly")


class Expectation(Model):
    """All of a pool that the gate looks at, so that editing any other part does not run it again."""

    pool: str
    vendor: str
    resource: str
    devices: int
    gpus: int
    min_nodes: int
    autoscaled: bool = False
    taints: list[str] = []
    partition: str = ""
    mig_config: str = ""
    rdma_resource: str = ""
    pci_ids: list[str] = []
    """On an existing cluster, what earns a node the pool's label; so for `selector`."""
    selector: dict[str, str] = {}

    @classmethod
    def of(cls, pool: GpuPool) -> Self:
        return cls(
            pool=pool.name,
            vendor=pool.vendor.name,
            resource=pool.resource,
            devices=pool.devices_per_node,
            gpus=pool.physical_gpus,
            min_nodes=pool.nodes.min,
            autoscaled=pool.nodes.autoscaled,
            taints=sorted(map(str, pool.node_taints)),
            partition=pool.partition or "",
            mig_config=pool.derived_labels.get(MIG_LABEL, "") if pool.partition else "",
            rdma_resource=pool.rdma_resource or "",
            pci_ids=list(pool.pci_ids) if pool.cloud == "existing" else [],
            selector=pool.selector,
        )


@dataclass(frozen=True)
class Verdict:
    passed: bool
    summary: str
    findings: list[Finding]
    nodes: Sequence[str] | None = None
    """The pool's, by name; None where the cluster did not answer."""


def assess(cluster: Snapshot, nodes: Sequence[Node], want: Expectation, at_most: int) -> Verdict:
    """Of the nodes that have the pool's label, finds the causes of `at_most` that are not usable."""
    nodes = sorted((node for node in nodes if not node.leaving), key=lambda node: (node.created, node.name))
    offering = [node for node in nodes if node.allocatable.get(want.resource) == want.devices]
    rest = [node for node in nodes if node.allocatable.get(want.resource) != want.devices]
    proven = want.autoscaled and len(offering) >= max(want.min_nodes, 1)

    def excused(node: Node) -> bool:
        """The autoscaler may add nodes for ever, so those still on their way do not hold up a working pool."""
        return proven and not node.gpus(want.vendor) and time.time() - node.created < JOINING_SECONDS

    joining = [node for node in rest if excused(node)]
    suspects = [*(node for node in rest if not excused(node)), *offering]
    troubled = islice(filter(None, (_causes(cluster, node, want) for node in suspects)), at_most)
    causes: list[tuple[str | None, Cause]] = [pair for pairs in troubled for pair in pairs]
    causes += [pair for node in joining[:at_most] for pair in _causes(cluster, node, want) if pair[1].lasting]
    if len(nodes) < want.min_nodes:
        causes += _missing(cluster, want, len(nodes), at_most)
    total = max(len(nodes), want.min_nodes)
    summary = f"pool {want.pool}: {len(offering)} of {total} nodes offer {want.devices} {want.resource}"
    return Verdict(not causes, summary, grouped(causes), [node.name for node in nodes])


def _causes(cluster: Snapshot, node: Node, want: Expectation) -> list[tuple[str, Cause]]:
    cause = diagnose(cluster, node, want.vendor) or _wrong_offer(node, want) or _unverified(cluster, node)
    cause = cause or _rdma(cluster, node, want)
    taint = None if cause and cause.id in ("untolerated-taint", "node-condition") else _undeclared_taint(node, want)
    return [(node.name, each) for each in (cause, taint) if each]


def _wrong_offer(node: Node, want: Expectation) -> Cause | None:
    gpus, key, describe = node.gpus(want.vendor), f"pools.{want.pool}", f"kubectl describe node {node.name}"
    count = gpus.get(want.resource, 0)
    if want.mig_config and (labelled := node.labels.get(MIG_LABEL)) != want.mig_config:
        message = f"the node's {MIG_LABEL} is {labelled or 'not set'}, not {want.mig_config}"
        relabel = f"kubectl label node {node.name} {MIG_LABEL}={want.mig_config} --overwrite"
        return Cause("partition", "wrong-partition", message, "label the node, or replace it", relabel)
    if count == want.devices:
        return None
    message = f"the node offers {offer(gpus)}, not {want.devices} {want.resource}"
    slices = want.devices // want.gpus
    if (want.partition and (not count or count % slices)) or any(gpus[name] for name in gpus if _is_slice(name, want)):
        fix = f"wait if it is being partitioned; otherwise make {key}.partition and the node agree"
        return Cause("partition", "wrong-partition", message, fix, describe)
    if not count:
        fix = f"check {key}.gpu, and which kernel driver the node uses"
        return Cause("plugin", "wrong-resource", message, fix, describe, lasting=True)
    fix = f"if the node has {count // slices} GPUs, set {key}.gpusPerNode to that; otherwise read its kernel log"
    return Cause("plugin", "wrong-count", message, fix, describe, lasting=True)


def _is_slice(resource: str, want: Expectation) -> bool:
    return resource != want.resource and bool(re.search(r"/(mig-|[dqc]px_)", resource))


def _unverified(cluster: Snapshot, node: Node) -> Cause | None:
    """A driver that an operator manages may be the old one, which only its DeviceConfig can tell."""
    try:
        if any(key.startswith(amd.KMM) for key in node.labels):
            amd.configs_of(cluster, node)
    except Denied as denied:
        message = f"this kubeconfig {denied}, so the driver's version cannot be checked"
        return Cause("driver", "denied", message, "grant that permission", "kubectl auth can-i --list", lasting=True)
    return None


def _rdma(cluster: Snapshot, node: Node, want: Expectation) -> Cause | None:
    if not want.rdma_resource or node.allocatable.get(want.rdma_resource):
        return None
    with suppress(Denied):
        plugins = cluster.daemon_sets("sriov-device-plugin|rdma-shared")
        if cause := operands.not_running(cluster, node, "rdma", "the RDMA plugin", plugins, "the NicClusterPolicy"):
            return replace(cause, stage="rdma")
    message, fix = f"the node offers no {want.rdma_resource}", "see that the InfiniBand driver has loaded on the node"
    return Cause("rdma", "no-rdma", message, fix, "kubectl get pods -n network-operator -o wide")


def _undeclared_taint(node: Node, want: Expectation) -> Cause | None:
    taints = [
        taint
        for taint in node.taints
        if str(taint) not in want.taints
        and taint.key not in amd.OWN_TAINTS
        and not taint.key.startswith("node.kubernetes.io/")  # these mirror conditions, which the chain reports
    ]
    if not taints:
        return None
    return Cause(
        "node",
        "undeclared-taint",
        f"the pool does not declare the taint {', '.join(map(str, taints))}, so its workloads cannot run there",
        f"add it to pools.{want.pool}.taints, or take it off the node",
        f"kubectl taint node {node.name} {' '.join(f'{taint.key}:{taint.effect}-' for taint in taints)}",
        lasting=not all(map(operands.passes, taints)),
    )


def _missing(cluster: Snapshot, want: Expectation, present: int, at_most: int) -> Sequence[tuple[str | None, Cause]]:
    key = f"pools.{want.pool}"
    message, command = f"the pool has {present} of its {want.min_nodes} nodes", f"kubectl get nodes -L {POOL_LABEL}"
    if not want.pci_ids:
        fix = f"the cloud may be short of capacity or quota: look at the pool in its console, or lower {key}.nodes"
        return [(None, Cause("nodes missing", "nodes-missing", message, fix, command))]
    fix = f"add nodes that have these GPUs, or lower {key}.nodes"
    short = Cause("nodes missing", "nodes-missing", message, fix, command)
    selected = [node for node in cluster.nodes if not node.lacks(want.selector)]
    if want.selector and not selected:
        message = f"no node has the labels {label_selector(want.selector)}"
        fix, command = f"correct {key}.selector, or label the nodes", "kubectl get nodes --show-labels"
        return [(None, Cause("selector", "unmatched-selector", message, fix, command, lasting=True))]
    causes: list[tuple[str | None, Cause]] = []
    with suppress(Denied):
        causes += islice(_unlabelled(cluster, selected, want), at_most)
    return causes if len(causes) >= min(want.min_nodes - present, at_most) else [*causes, (None, short)]


def _unlabelled(cluster: Snapshot, selected: Sequence[Node], want: Expectation) -> Iterator[tuple[str, Cause]]:
    """On an existing cluster the pool's label comes from discovery, so a missing node may be there without it."""
    workers = [node for node in selected if not is_system(node)] or selected
    display = re.compile(rf"feature\.node\.kubernetes\.io/pci-(\w{{4}}_)?{VENDORS[want.vendor].pci_id}\b")
    markers = [each for each in cluster.daemon_sets() if want.selector and each.node_selector == want.selector]
    for node in (node for node in workers if POOL_LABEL not in node.labels and node.ready):
        if cause := operands.discovery_blocked(cluster, node):
            yield node.name, replace(cause, message=f"{cause.message}, so any GPUs there go unseen")
        elif want.selector or any(map(display.match, node.labels)):
            setting, what = "its tolerations", "the pool's marker"
            cause = operands.not_running(cluster, node, "discovery", what, markers, setting) if markers else None
            yield node.name, cause or operands.discovery(cluster, node) or _other_gpus(node, want)


def _other_gpus(node: Node, want: Expectation) -> Cause:
    return Cause(
        "discovery",
        "other-pci-id",
        f"the node shows no GPU with the PCI id {' or '.join(want.pci_ids)}",
        f"correct pools.{want.pool}.gpu, or give the id that the node shows as pools.{want.pool}.pciId",
        f"kubectl get nodefeatures -A -l nfd.node.kubernetes.io/node-name={node.name} -o yaml",
        lasting=True,
    )


def is_system(node: Node) -> bool:
    return any(taint.key in _SYSTEM_TAINTS for taint in node.taints)
