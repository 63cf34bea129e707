"""Checks an existing cluster's nodes before AMD's operator manages their driver, and restores them afterwards."""

from contextlib import suppress

from pulumi import contains_unknowns, dynamic

from ...addons._framework.uninstall import STACK_ANNOTATION, chart_contents, refuse_to_delete_others
from ...addons.namespace import forget_if_unreachable
from ...catalog.charts import AMD_OPERATOR
from ...component import KubeResource
from ...kube import NODES, Kube, KubeError, Object, annotations_of, name_of
from ...kube.paths import namespace_path
from ...providers.base import Properties, Provider, failures
from ...spec.pools import POOL_LABEL
from .node_cleanup import restore_nodes
from .node_systems import system_problems

DEVICE_CONFIGS = "deviceconfigs.amd.com"


class ExistingNodes(KubeResource, module="gpu-cluster", name="AmdBorrowedNodes"):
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

    read = staticmethod(forget_if_unreachable)

    def delete(self, _id: str, props: Properties) -> None:
        with Kube(props["kubeconfig"]) as kube:
            _guard_older_state(kube, props["namespace"])
            restore_nodes(kube, props["namespace"], props["pool"], props["image"], props["pullSecrets"])


def _guard_older_state(kube: Kube, namespace: str) -> None:
    """Does the UninstallGuard's check for a state from 0.2.0, which has no guard.

    Such a state shows in the namespace's lack of an annotation, which any later `pulumi up` adds with the guard.
    """
    found = kube.get(namespace_path(namespace))
    if found and namespace == AMD_OPERATOR.namespace and STACK_ANNOTATION not in annotations_of(found):
        refuse_to_delete_others(kube, chart_contents(AMD_OPERATOR, DEVICE_CONFIGS), _is_for_a_pool)


def _is_for_a_pool(config: Object) -> bool:
    """Returns whether the DeviceConfig is a stack's own: it selects the pool that it is named after."""
    return (config.get("spec", {}).get("selector") or {}).get(POOL_LABEL) == name_of(config)
