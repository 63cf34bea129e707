"""A server on a worker size, and its address inside the cluster."""

from typing import Any, TypedDict

import pulumi
import pulumi_kubernetes as k8s

from ...catalog.work import SERVICE_LABEL, VLLM_PORT
from ...component import Component, TextInput, report_problems
from ...spec.base import Name
from .._framework.context import Context, Installed
from .._kubernetes.pods import NEVER_EVICT, SKIP_AWAIT
from ..work.components import WorkArgs, argument_problems, declare_secrets, with_outputs_escaped
from ..worker_sizes.definition import placed_sizes
from .pod import service_pod
from .rollout import Rollout, RolloutProvider
from .rules import is_parked, service_problems
from .spec import ServiceSettings
from .vllm import server_image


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
        image = server_image(args, args.mirror)
        secrets = declare_secrets(self, name, args, image)
        escaped = with_outputs_escaped(args, "model", "command", "args", "env")
        labels, port = {SERVICE_LABEL: args.name}, args.port or VLLM_PORT
        # Pulumi's own wait would last its whole time for a server that crashes.
        metadata: Any = {"name": args.name, "namespace": args.namespace, "labels": labels, "annotations": SKIP_AWAIT}
        spec: Any = {
            "replicas": args.replicas,
            "selector": {"matchLabels": labels},
            # A pod that surged would wait for the GPUs of the one that it replaces.
            "strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
            "progressDeadlineSeconds": args.timeout_seconds,
            "template": {
                "metadata": {"labels": labels, "annotations": NEVER_EVICT},
                "spec": service_pod(escaped, args.size, image, secrets),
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
