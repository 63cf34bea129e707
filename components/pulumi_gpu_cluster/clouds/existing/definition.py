"""The definition of `cloud: existing`, with the effects of editing its keys."""

from collections.abc import Iterator

from ...spec.change import Change, edited
from ...spec.cluster import ClusterSpec
from ...spec.stack import StackSpec
from ..definition import Cloud
from . import rules


class ExistingCloud(Cloud):
    """Any cluster that a kubeconfig reaches. The stack does not create, resize or pay for its nodes."""

    name = "existing"
    title = "an existing cluster"
    cluster_keys = ("kubeconfigFile", "context", "identifier")
    pool_keys = ("selector",)
    creates_nodes = False
    needs_kubeconfig = True

    problems = staticmethod(rules.problems)

    def is_existing(self, cluster: ClusterSpec) -> bool:
        return True

    def changes(self, before: StackSpec, after: StackSpec) -> Iterator[Change]:
        old, new = before.cluster, after.cluster
        if old.identifier != new.identifier:
            message = (
                "Unless this equals the old identifier, Pulumi takes it for another cluster: it installs everything "
                "again, and fails where that is the same cluster."
            )
            yield Change("disrupts", "cluster-retargeted", "cluster.identifier", message)
        for key in edited(old, new, "kubeconfigFile", "context"):
            message = "If this leads to another cluster, the GPU software leaves the old one and GPU work there ends."
            yield Change("note", "cluster-retargeted", f"cluster.{key}", message)
        if old.version != new.version:
            message = "The cluster stays as it is. Charts with no `version` move to a release that fits, and restart."
            yield Change("note", "operator-upgraded", "cluster.kubernetesVersion", message)
