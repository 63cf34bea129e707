"""Explains why a pool has too few nodes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from ...catalog.gpus import VENDORS
from ...errors import Forbidden
from ...kube import label_selector
from ...spec.pools import POOL_LABEL
from ..findings import Cause, NodeCause
from ..nodes import operands
from ..nodes.recognition import is_system
from ..read.node import Node
from ..read.snapshot import Snapshot
from .expectation import Expectation


def missing_nodes(cluster: Snapshot, want: Expectation, present: int, max_nodes: int) -> list[NodeCause]:
    """The causes of a pool having only `present` nodes. At most `max_nodes` nodes outside the pool are diagnosed."""
    key = f"pools.{want.pool}"
    message, command = f"the pool has {present} of its {want.min_nodes} nodes", f"kubectl get nodes -L {POOL_LABEL}"
    if not want.pci_ids:
        fix = f"the cloud may be short of capacity or quota: look at the pool in its console, or lower {key}.nodes"
        return [(None, Cause("nodes missing", "nodes-missing", message, fix, command))]
    fix = f"add nodes that have these GPUs, or lower {key}.nodes"
    too_few = Cause("nodes missing", "nodes-missing", message, fix, command)
    selected = [node for node in cluster.nodes if not node.lacks(want.selector)]
    if want.selector and not selected:
        message = f"no node has the labels {label_selector(want.selector)}"
        fix, command = f"correct {key}.selector, or label the nodes", "kubectl get nodes --show-labels"
        return [(None, Cause("selector", "unmatched-selector", message, fix, command, permanent=True))]
    causes: list[NodeCause] = []
    with suppress(Forbidden):
        causes += islice(_unlabelled(cluster, selected, want), max_nodes)
    if len(causes) < min(want.min_nodes - present, max_nodes):
        causes.append((None, too_few))
    return causes


def _unlabelled(cluster: Snapshot, selected: Sequence[Node], want: Expectation) -> Iterator[NodeCause]:
    """Yields each node that may belong in the pool but lacks its label, with the cause.

    On an existing cluster the pool's label comes from Node Feature Discovery, so a missing node may only be unlabelled.
    """
    workers = [node for node in selected if not is_system(node)] or selected
    markers = [each for each in cluster.daemon_sets() if want.selector and each.node_selector == want.selector]
    for node in workers:
        if POOL_LABEL in node.labels or not node.ready:
            continue
        cause = operands.check_nfd_worker(cluster, node)
        if cause:
            yield node.name, replace(cause, message=f"{cause.message}, so any GPUs there go unseen")
        elif want.selector or operands.shows_pci_vendor(node, VENDORS[want.vendor].pci_id):
            if markers:
                what = "the DaemonSet that marks the pool's nodes"
                cause = operands.not_running(cluster, node, "discovery", what, markers, "its tolerations")
            yield node.name, cause or operands.check_discovery(cluster, node) or _other_gpus(node, want)


def _other_gpus(node: Node, want: Expectation) -> Cause:
    return Cause(
        "discovery",
        "other-pci-id",
        f"the node shows no GPU with the PCI id {' or '.join(want.pci_ids)}",
        f"correct pools.{want.pool}.gpu, or give the id that the node shows as pools.{want.pool}.pciId",
        f"kubectl get nodefeatures -A -l nfd.node.kubernetes.io/node-name={node.name} -o yaml",
        permanent=True,
    )
