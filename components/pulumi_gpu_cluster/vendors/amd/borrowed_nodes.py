"""An existing cluster's nodes: checked before AMD's operator manages their driver, and restored after it."""

from contextlib import suppress

from pulumi import contains_unknowns, dynamic

from ...component import KubeResource
from ...kube import NODES, Kube, KubeError
from ...providers.base import Properties, Provider, failures
from .node_cleanup import restore_nodes
from .node_systems import system_problems


class BorrowedNodes(KubeResource, module="gpu-cluster", name="AmdBorrowedNodes"):
    """The nodes of one DeviceConfig, on a cluster whose machines outlive the stack."""


class BorrowedNodesProvider(Provider):
    """Checks the nodes' operating systems in preview, and on delete removes what the operator left on them."""

    def check(self, _olds: Properties, news: Properties) -> dynamic.CheckResult:
        problems = []
        if news["buildsDriver"] and not contains_unknowns(news):
            with suppress(KubeError), Kube(news["kubeconfig"], timeout=10) as kube:  # other resources report this
                problems = list(system_problems(kube.list(NODES), news))
        return dynamic.CheckResult(news, list(failures(problems)))

    def create(self, props: Properties) -> dynamic.CreateResult:
        return dynamic.CreateResult(props["pool"], props)

    def diff(self, _id: str, olds: Properties, news: Properties) -> dynamic.DiffResult:
        used_by_delete = ("kubeconfig", "namespace", "pool", "image", "pullSecrets")
        return dynamic.DiffResult(changes=any(olds.get(key) != news[key] for key in used_by_delete))

    def delete(self, _id: str, props: Properties) -> None:
        with Kube(props["kubeconfig"]) as kube:
            restore_nodes(kube, props["namespace"], props["pool"], props["image"], props["pullSecrets"])
