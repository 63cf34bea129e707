"""A server on a worker size, and its address inside the cluster."""

from math import ceil
from typing import Any, TypedDict

import pulumi
import pulumi_kubernetes as k8s

from ...catalog.work import SERVICE_LABEL, VLLM_PORT
from ...component import Component, TextInput, report_problems
from ...spec.base import Name
from .._framework.context import Context, Installed
from .._kubernetes.pods import NEVER_EVICT
from ..work.pod import WorkArgs, argument_problems, as_typed, pod_spec
from ..worker_sizes.definition import placed_sizes
from . import vllm
from .rollout import Rollout, RolloutProvider
from .rules import is_parked, service_problems
from .spec import ServiceSettings

_PROBE_SECONDS = 10


class GpuServiceArgs(ServiceSettings, WorkArgs):
    """The arguments of GpuService."""

    name: Name
    """The name of the Deployment and of the Service."""
    kubeconfig: TextInput
    """The text of the cluster's kubeconfig, to wait with."""


class ServiceSummary(TypedDict):
    """One entry of the `services` output."""

    namespace: TextInput
    """The namespace that it runs in."""
    address: pulumi.Output[str]
    """Its host and port inside the cluster. With `wait`, it resolves once the service is ready."""
    url: pulumi.Output[str]
    """The same with http://. A model's OpenAI API is under /v1."""


class GpuService(Component):
    """A model on vLLM, or any other server, on a GPU pool. Only the cluster can reach it.

    Its namespace must exist and the pool's GPUs must be schedulable, so make it depend on the ReadinessGate, and on
    each Volume that it mounts.
    """

    summary: ServiceSummary
    """One entry of the `services` output."""

    def __init__(self, name: str, args: GpuServiceArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        report_problems(
            [*argument_problems(name, args), *service_problems(name, args, args.size.pool, args.size.gpus)], opts
        )
        super().__init__("gpu-cluster:addons:GpuService", name, None, opts)
        labels, port = {SERVICE_LABEL: args.name}, args.port or VLLM_PORT
        # Pulumi's own wait would last its whole time for a server that crashes.
        annotations = {"pulumi.com/skipAwait": "true"}
        metadata: Any = {"name": args.name, "namespace": args.namespace, "labels": labels, "annotations": annotations}
        spec: Any = {
            "replicas": args.replicas,
            "selector": {"matchLabels": labels},
            # A pod that surged would wait for the GPUs of the one that it replaces.
            "strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
            "progressDeadlineSeconds": args.timeout_seconds,
            "template": {
                "metadata": {"labels": labels, "annotations": NEVER_EVICT},
                "spec": self._pod(name, args, port),
            },
        }
        options = self.child(delete_before_replace=True)
        deployment = k8s.apps.v1.Deployment(f"{name}-deployment", metadata=metadata, spec=spec, opts=options)
        spec = {"type": "ClusterIP", "selector": labels, "ports": [{"name": "main", "port": port}]}
        last: pulumi.Resource = k8s.core.v1.Service(f"{name}-service", metadata=metadata, spec=spec, opts=self.child())
        if args.wait and not is_parked(args.size.pool):
            props = {key: getattr(deployment.metadata, key) for key in ("namespace", "name", "uid", "generation")}
            props["kubeconfig"] = pulumi.Output.secret(args.kubeconfig)
            props["seconds"] = args.timeout_seconds * max(args.replicas, 1)  # copies roll one at a time
            last = Rollout(RolloutProvider(), f"{name}-rollout", props, self.child(depends_on=[last]))
        address = pulumi.Output.all(args.namespace, last.urn).apply(lambda known: f"{args.name}.{known[0]}.svc:{port}")
        self.summary = {"namespace": args.namespace, "address": address, "url": address.apply("http://{}".format)}
        self.register_outputs(dict(self.summary))

    def _pod(self, name: str, args: GpuServiceArgs, port: int) -> Any:
        env = {variable: {"value": value} for variable, value in vllm.tuning(args.size).items() if args.model}
        pod = pod_spec(self, name, args, vllm.server_image(args, args.mirror), args.command, env)
        # With links, a Service named vllm would put a URL in VLLM_PORT, of which the server dies.
        pod |= {"enableServiceLinks": False, "automountServiceAccountToken": False}
        (container,) = pod["containers"]
        words = vllm.arguments(args, args.size.gpus) if args.model else args.args
        container |= {"args": [as_typed(word) for word in words] or None, "ports": [{"containerPort": port}]}
        if not args.model:
            container["readinessProbe"] = {"tcpSocket": {"port": port}}
            return pod
        probe = {"httpGet": {"path": "/health", "port": port}, "periodSeconds": _PROBE_SECONDS, "timeoutSeconds": 5}
        container["startupProbe"] = probe | {"failureThreshold": ceil(args.timeout_seconds / _PROBE_SECONDS)}
        container["readinessProbe"] = probe
        container["livenessProbe"] = probe | {"failureThreshold": 12}  # a restart costs minutes of loading
        for cache, path in vllm.unmounted_caches(args).items():  # so that they outlast a restart of the container
            container["volumeMounts"].append({"name": cache, "mountPath": path})
            pod["volumes"].append({"name": cache, "emptyDir": {}})
        return pod


def install(context: Context) -> Installed:
    stack, installed = context.stack, Installed()
    sizes = placed_sizes(stack)
    summaries = context.outputs["services"] = {}
    shared = context.image_args | {"secrets": stack.secrets, "kubeconfig": context.cluster.kubeconfig}
    for name, settings in stack.services.items():
        size, namespace = sizes[settings.size], settings.team or "default"
        given = {field: getattr(settings, field) for field in ServiceSettings.model_fields}
        args = GpuServiceArgs(**given, name=name, size=size, namespace=namespace, **shared)
        options = context.options(size.pool.key, f"teams.{namespace}", *(f"volumes.{each}" for each in args.volumes))
        service = installed[f"services.{name}"] = GpuService(f"{context.prefix}-{name}", args, options)
        summaries[name] = service.summary
    return installed
