"""Stops a run before the GPU pools are created if the cluster lacks a CRD that the stack or a component needs."""

from dataclasses import dataclass
from typing import Any

import pulumi
from pulumi import dynamic

from ..component import Component, TextInput, is_alone, raise_problem
from ..errors import Problem
from ..kube import CRDS, Kube, KubeError
from ..providers.base import OneTimeStep, Properties
from .namespace import NAMESPACE_TYPE, connect


@dataclass(frozen=True)
class Need:
    """Software that a component needs in the cluster, and the CRD that shows it to be there."""

    role: str
    """The end of the name of the resource that checks for the software."""
    crd: str
    title: str
    """The software's name in messages."""
    installer: str
    """The component or chart that installs the software, as words for a message."""
    fatal: bool = True
    """False where the component installs without it, and only its GPUs would be missing."""


NEEDS_DISCOVERY = Need(
    "discovery", "nodefeaturerules.nfd.k8s-sigs.io", "Node Feature Discovery", "a NodeFeatureDiscovery"
)
NEEDS_CERT_MANAGER = Need("cert-manager", "certificates.cert-manager.io", "cert-manager", "a CertManager")
NEEDS_PROMETHEUS = Need(
    "service-monitor", "servicemonitors.monitoring.coreos.com", "the Prometheus Operator", "its Helm chart"
)


class PrerequisiteProvider(OneTimeStep):
    """Checks once, on create, that the cluster has a CRD."""

    def create(self, props: Properties) -> dynamic.CreateResult:
        if "needs" in props:
            _check_need(props)
        else:
            with Kube(props["kubeconfig"]) as kube:
                if not kube.get(f"{CRDS}/{props['crd']}"):
                    raise_problem(props["key"], f"the cluster has no {props['crd']}", props["fix"])
        return dynamic.CreateResult(props["crd"], {})


def _check_need(props: Properties) -> None:
    """Checks a component's need, and fails only if the cluster answers that it lacks the CRD.

    An error is only a warning, since the component's provider may reach a cluster that this client cannot.
    """
    if not props.get("kubeconfig") or props.get("cluster"):  # that setting points a provider away from its context
        return
    try:
        with connect(props) as kube:
            if kube.get(f"{CRDS}/{props['crd']}"):
                return
    except KubeError as error:
        pulumi.log.warn(f"{props['key']} needs {props['needs']}, which goes unchecked: {error}")
        return
    message = f"this needs {props['needs']}, and the cluster has no {props['crd']}"
    if props["fatal"]:
        raise_problem(props["key"], message, props["fix"])
    pulumi.log.warn(str(Problem(props["key"], message, props["fix"])))


class Prerequisite(dynamic.Resource, module="gpu-cluster", name="Prerequisite"):
    """Fails the run, naming the `key` and the `fix` of its inputs, if the cluster lacks their `crd`."""

    def __init__(self, name: str, kubeconfig: TextInput, inputs: Properties, opts: pulumi.ResourceOptions) -> None:
        super().__init__(PrerequisiteProvider(), name, {"kubeconfig": pulumi.Output.secret(kubeconfig), **inputs}, opts)


def require(
    component: Component,
    name: str,
    opts: pulumi.ResourceOptions | None,
    kubeconfig: TextInput | None,
    *needs: Need,
    after: object = None,
) -> list[pulumi.Resource]:
    """Declares a check of each need for a component that is used alone, and returns the checks to depend on.

    The checks are resources so that they run after the component's dependencies, and neither in a preview nor on mocks.
    `name` and `opts` are the component's. `after` holds arguments that may be Outputs of the needed software, for the
    checks to wait for.
    """
    provider: Any = component.get_provider(NAMESPACE_TYPE)
    settings: Properties = {}
    if hasattr(provider, "kubeconfig"):  # the default provider's settings cannot be read
        settings = {"context": provider.context, "cluster": provider.cluster}
        kubeconfig = kubeconfig or provider.kubeconfig
    if not (kubeconfig and is_alone(opts)):
        return []
    checks: list[pulumi.Resource] = []
    for need in needs:
        fix = f"install it with {need.installer}, and put that in this component's depends_on"
        inputs = {"crd": need.crd, "key": name, "fix": fix, "needs": need.title, "fatal": need.fatal, "after": after}
        options = component.child(protect=False)
        checks.append(Prerequisite(f"{name}-needs-{need.role}", kubeconfig, inputs | settings, options))
    return checks
