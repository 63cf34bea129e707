"""SkyPilot's namespace and service account, and the settings that go with them."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import pulumi
import pulumi_kubernetes as k8s
import yaml

from ...component import Component, TextInput, raise_problem, report_problems
from ...kube.kubeconfig import portable_kubeconfig, single_kubeconfig
from ...spec.addons import Mirror
from ...spec.pools import GpuPool, tolerations_for
from ...spec.secrets import PULL_SECRET
from .._framework.context import Context, Installed
from .._kubernetes.images import default_image
from .._kubernetes.pods import NEVER_EVICT, rdma_settings
from .._kubernetes.rbac import role_ref, rule
from .._kubernetes.registry_secret import ImagePullArgs, pull_secret
from ..namespace import SKYPILOT_ACCOUNT, create_namespace
from .definition import skypilot_namespace, skypilot_problems
from .spec import SkyPilotSpec

# From the calls in SkyPilot 0.14's Kubernetes provisioner.
_IN_NAMESPACE = [
    rule("", "pods", "get list watch create patch delete"),
    rule("", "pods/exec pods/portforward", "get create"),  # kubectl's WebSockets need get, its older protocol create
    rule("", "pods/log", "get"),
    rule("", "services", "get list create patch update delete deletecollection"),
    rule("", "persistentvolumeclaims", "get list create delete"),
    rule("", "events", "list create"),
    rule("apps", "deployments", "list"),  # teardown looks for a highly available controller
]
_IN_CLUSTER = [
    rule("", "nodes", "get list"),
    rule("", "pods", "list"),  # to count free GPUs
    rule("node.k8s.io", "runtimeclasses", "list"),
    rule("storage.k8s.io", "storageclasses", "get list"),
]


class SkyPilotKitArgs(SkyPilotSpec, ImagePullArgs):
    """The arguments of SkyPilotKit."""

    kubeconfig: TextInput
    """The text of the cluster's kubeconfig. Only the server's address and certificate authority are used."""
    pools: tuple[GpuPool, ...]
    """The cluster's GPU pools. Each one that SkyPilot can use gets an example task."""


class SkyPilotSummary(TypedDict):
    """The `skypilot` output."""

    namespace: str
    """The namespace of SkyPilot's pods."""
    context: str
    """The context's name in SkyPilot's kubeconfig."""
    config: dict[str, Any]
    """The content of SkyPilot's config.yaml."""
    env: dict[str, str]
    """The environment variables that SkyPilot needs."""
    tasks: dict[str, dict[str, Any]]
    """An example task for each pool that SkyPilot can use."""


class SkyPilotKit(Component):
    """Creates the namespace, ServiceAccount and RBAC that SkyPilot launches with, and outputs its config.

    It needs only a reachable cluster; the GPU nodes may come later.
    """

    kubeconfig: pulumi.Output[str]
    """A kubeconfig for SkyPilot's ServiceAccount, marked secret."""
    summary: SkyPilotSummary
    """The `skypilot` output."""

    def __init__(self, name: str, args: SkyPilotKitArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        if args.enabled:
            report_problems([*skypilot_namespace(args).problems(), *skypilot_problems(args, args.pools)], opts)
        report_problems(args.pool_and_mirror_problems(*args.pools), opts)
        pools = args.served(args.pools)
        if not pools:
            raise_problem("skypilot", "SkyPilot can use none of the pools", "add one of whole AMD or NVIDIA GPUs")
        super().__init__("gpu-cluster:addons:SkyPilotKit", name, None, opts)
        context = f"{pulumi.get_project()}-{pulumi.get_stack()}"
        # Whoever may create a privileged pod owns its node. The baseline level also forbids InfiniBand's IPC_LOCK.
        privileged = args.privileged or any(pool.infiniband for pool in pools)
        labels = {"pod-security.kubernetes.io/enforce": "privileged" if privileged else "baseline"}
        in_namespace = self.child(depends_on=[create_namespace(self, name, args.namespace, labels)])
        token = self._create_account(name, args.namespace, in_namespace)
        if args.logins:
            pull_secret(f"{name}-logins", args.namespace, args.logins, in_namespace)
        self.kubeconfig = pulumi.Output.secret(
            pulumi.Output.all(args.kubeconfig, token.data).apply(
                lambda known: _kubeconfig(known[0], known[1] or {}, context, args.namespace)
            )
        )
        self.summary = {
            "namespace": args.namespace,
            "context": context,
            "config": _config(args, pools),
            # With no GPU node to learn from, SkyPilot would ask for nvidia.com/gpu.
            "env": {"CUSTOM_GPU_RESOURCE_KEY": pools[0].resource},
            "tasks": {pool.name: _task(pool, args.mirror) for pool in pools},
        }
        self.register_outputs({"kubeconfig": self.kubeconfig, **self.summary})

    def _create_account(self, name: str, namespace: str, in_namespace: pulumi.ResourceOptions) -> "k8s.core.v1.Secret":
        """Creates SkyPilot's service account with its RBAC, and returns the Secret that holds its token."""
        namespaced: Any = {"name": SKYPILOT_ACCOUNT, "namespace": namespace}
        cluster_wide: Any = {"name": f"gpu-cluster-{namespace}"}
        subjects: Any = [{"kind": "ServiceAccount", **namespaced}]
        account = k8s.core.v1.ServiceAccount(f"{name}-account", metadata=namespaced, opts=in_namespace)
        role = k8s.rbac.v1.Role(f"{name}-role", metadata=namespaced, rules=_IN_NAMESPACE, opts=in_namespace)
        reader = k8s.rbac.v1.ClusterRole(
            f"{name}-cluster-role", metadata=cluster_wide, rules=_IN_CLUSTER, opts=self.child()
        )
        k8s.rbac.v1.RoleBinding(
            f"{name}-role-binding",
            metadata=namespaced,
            role_ref=role_ref("Role", SKYPILOT_ACCOUNT),
            subjects=subjects,
            opts=self.child(depends_on=[role]),
        )
        k8s.rbac.v1.ClusterRoleBinding(
            f"{name}-cluster-role-binding",
            metadata=cluster_wide,
            role_ref=role_ref("ClusterRole", cluster_wide["name"]),
            subjects=subjects,
            opts=self.child(depends_on=[reader]),
        )
        return k8s.core.v1.Secret(
            f"{name}-token",
            # Auto-named: a token is derived from its Secret's name, so the same name would bring a revoked one back.
            metadata={"namespace": namespace, "annotations": {"kubernetes.io/service-account.name": SKYPILOT_ACCOUNT}},
            type="kubernetes.io/service-account-token",
            opts=self.child(depends_on=[account]),
        )


def _kubeconfig(admin: str, secret: Mapping[str, str], name: str, namespace: str) -> str:
    """Returns a kubeconfig for the administrator's cluster that logs in with the token in `secret`."""
    cluster = portable_kubeconfig(admin)["clusters"][0]["cluster"]
    cluster.pop("extensions", None)  # settings for the administrator's login plugin
    user = {"token": base64.b64decode(secret.get("token", "")).decode()}
    return yaml.safe_dump(single_kubeconfig(name, cluster, user, namespace=namespace), sort_keys=False)


def _config(spec: SkyPilotKitArgs, pools: Sequence[GpuPool]) -> dict[str, Any]:
    """Returns the content of SkyPilot's config.yaml."""
    kubernetes: dict[str, Any] = {"remote_identity": SKYPILOT_ACCOUNT}
    pod: dict[str, Any] = {}
    tolerations = tolerations_for(pools)
    if tolerations:
        pod["spec"] = {"tolerations": tolerations}
    if spec.logins:
        pod.setdefault("spec", {})["imagePullSecrets"] = [{"name": PULL_SECRET}]
    if any(pool.nodes.autoscaled or not pool.nodes.min for pool in pools):
        kubernetes |= {"autoscaler": "generic", "provision_timeout": spec.provision_timeout_seconds}
        pod["metadata"] = {"annotations": NEVER_EVICT}
    if pod:
        kubernetes["pod_config"] = pod
    return {"allowed_clouds": ["kubernetes"], "kubernetes": kubernetes}


def _task(pool: GpuPool, mirror: Mirror) -> dict[str, Any]:
    """Returns an example task that runs on one pool."""
    pod: dict[str, Any] = {"nodeSelector": pool.node_selector}  # the accelerator alone fits any pool of its model
    task: dict[str, Any] = {"name": pool.name}
    rdma = rdma_settings(pool)
    if rdma:
        adapters = {rdma["resource"]: rdma["count"]}
        security = {"capabilities": {"add": rdma["capabilities"]}}
        pod["containers"] = [{"resources": {"limits": adapters}, "securityContext": security}]
        task["envs"] = rdma["env"]
    return task | {
        "resources": {
            "infra": "kubernetes",
            "accelerators": f"{pool.accelerator}:{pool.devices_per_node if rdma else 1}",
            "image_id": f"docker:{default_image(pool, mirror)}",  # SkyPilot's own GPU image is built for CUDA
        },
        "config": {"kubernetes": {"pod_config": {"spec": pod}}},
        "run": pool.vendor.smi_command,
    }


def install(context: Context) -> Installed:
    if not context.stack.skypilot_pools:
        return {}
    args = SkyPilotKitArgs(
        **dict(context.stack.skypilot), kubeconfig=context.cluster.kubeconfig, pools=context.pools, **context.image_args
    )
    kit = SkyPilotKit(f"{context.prefix}-skypilot", args, context.options())
    context.outputs.update(skypilot=kit.summary, skypilotKubeconfig=kit.kubeconfig)
    return {"skypilot": kit}
