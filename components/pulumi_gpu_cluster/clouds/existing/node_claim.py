"""Refuses, at preview, a pool of an existing cluster whose nodes another pool holds."""

from collections.abc import Iterator
from contextlib import suppress

from pulumi import contains_unknowns, dynamic

from ...addons.discovery.feature_rule import RULES, pci_devices
from ...component import KubeResource
from ...errors import Problem, some
from ...kube import NODES, Kube, KubeError, label_selector, labels_of, name_of
from ...providers.base import OneTimeStep, Properties, failures, without
from ...spec.pools import POOL_LABEL, SKYPILOT_LABEL, VENDOR_LABEL

RULE_PREFIX = "pulumi-gpu-cluster-"


class NodeClaim(KubeResource, module="gpu-cluster", name="NodeClaim"):
    """Fails the preview if another pool already has the nodes that this pool matches."""


class NodeClaimProvider(OneTimeStep):
    """Looks for conflicting pools in `check`. It creates nothing in the cluster."""

    def check(self, _olds: Properties, news: Properties) -> dynamic.CheckResult:
        problems = []
        if not contains_unknowns(news):
            with suppress(KubeError), Kube(news["kubeconfig"], timeout=10) as kube:  # other resources report an outage
                problems = list(claim_problems(kube, news))
        kept = without(news, "ours", "leaving")  # they differ each run
        return dynamic.CheckResult(kept, list(failures(problems)))

    def create(self, props: Properties) -> dynamic.CreateResult:
        return dynamic.CreateResult(props["pool"], {})


def claim_problems(kube: Kube, claim: Properties) -> Iterator[Problem]:
    """`ours` names the pools in the state, and `leaving` has the selector of each that this run removes."""
    pool, key = claim["pool"], f"pools.{claim['pool']}"
    rules = {
        name_of(item).removeprefix(RULE_PREFIX): item["spec"]["rules"][0]
        for item in kube.list(RULES)
        if name_of(item).startswith(RULE_PREFIX)
    }
    if pool in rules and pool not in claim["ours"]:
        fix = f"rename the pool. If that stack is gone, run `kubectl delete nodefeaturerule {RULE_PREFIX}{pool}`"
        yield Problem(key, f"another stack already has a pool named {pool} on this cluster", fix)

    held: dict[str, list[str]] = {}
    selector = f"{POOL_LABEL},{POOL_LABEL}!={pool}"
    if claim["selector"]:
        selector += f",{label_selector(claim['selector'])}"
    for node in kube.list(NODES, labelSelector=selector):
        labels = labels_of(node)
        holder = labels[POOL_LABEL]
        if holder in rules:
            same_gpus = bool(pci_devices(rules[holder]) & set(claim["devices"]))
        else:  # a cloud's pool, labelled as its nodes are created
            same_model = labels.get(SKYPILOT_LABEL, claim["model"]) == claim["model"]
            same_gpus = labels.get(VENDOR_LABEL) == claim["vendor"] and same_model
        # Discovery applies rules in name order and the last wins, and Pulumi deletes a rule only after the gate.
        stays = holder in claim["leaving"] and claim["leaving"][holder].items() <= labels.items() and holder > pool
        if same_gpus and (stays or holder not in claim["ours"]):
            held.setdefault(holder, []).append(name_of(node))

    for holder, nodes in held.items():
        named = some(nodes, 5)
        if holder in claim["ours"]:
            fix = f"take two runs: first only remove {holder}, and then give its nodes to {pool}"
            yield Problem(key, f"the removed pool {holder} would hold on to {named} until this run had ended", fix)
        else:
            unlabel = f"kubectl label node {nodes[0]} {POOL_LABEL}-"
            release = f"kubectl delete nodefeaturerule {RULE_PREFIX}{holder}" if holder in rules else unlabel
            fix = f"give the pool a selector that leaves them out. If that stack is gone, run `{release}`"
            yield Problem(key, f"another stack has claimed {named} for its pool {holder}", fix)
