"""A DaemonSet that keeps a pool's images on its nodes."""

from typing import Annotated, Any

import pulumi
import pulumi_kubernetes as k8s
from pydantic import Field

from ...catalog.work import PREFETCH_LABEL, STATIC_BUSYBOX
from ...component import Component, report_problems
from ...spec.inputs import OrOutput
from ...spec.pools import GpuPool
from ...spec.secrets import PULL_SECRET
from .._framework.context import Context, Installed
from .._kubernetes.pods import RESTRICTED_CONTAINER, RESTRICTED_POD, SKIP_AWAIT
from .._kubernetes.registry_secret import ImagePullArgs, logins_for_image, pull_secret
from ..work.spec import Image
from ..worker_sizes.definition import placed_sizes
from .definition import PREFETCH_PREFIX, images_of, pools_with_prefetch, prefetch_problems

_FOREVER = str(2**31 - 1)


class ImagePrefetchArgs(ImagePullArgs):
    """The arguments of ImagePrefetch."""

    pool: GpuPool
    """The pool whose nodes pull the images."""
    images: Annotated[tuple[OrOutput[Image], ...], Field(min_length=1)]
    """The images, in the order in which they are needed."""


class ImagePrefetch(Component):
    """Has each node of a pool pull images as soon as it joins, and keep them. It takes no GPU, and waits for no pull.

    Make the pool depend on it, so that the pulls begin while the driver builds.
    """

    def __init__(self, name: str, args: ImagePrefetchArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        pool, busybox = args.pool, args.mirror.image(STATIC_BUSYBOX)
        report_problems([*prefetch_problems(pool, args.images), *args.pool_and_mirror_problems(pool)], opts)
        super().__init__("gpu-cluster:addons:ImagePrefetch", name, None, opts)
        namespace, labels = PREFETCH_PREFIX + pool.name, {PREFETCH_LABEL: pool.name}
        after: list[pulumi.Resource] = [
            k8s.core.v1.Namespace(f"{name}-namespace", metadata={"name": namespace}, opts=self.child())
        ]
        needed = [logins_for_image(image, args.logins) for image in (busybox, *args.images)]
        logins = {host: login for each in needed for host, login in each.items()}
        if logins:
            after = [pull_secret(f"{name}-logins", namespace, logins, self.child(depends_on=after))]
        # An image may have no shell, so each gets a `sleep` to run. The kubelet never removes an image that is in use.
        pod: Any = {
            "nodeSelector": pool.node_selector,
            "tolerations": pool.tolerations or None,
            "imagePullSecrets": [{"name": PULL_SECRET}] if logins else None,
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 0,
            "securityContext": RESTRICTED_POD,
            "initContainers": [_container("copy-sleep", busybox, "cp", "/bin/sleep", "/prefetch/sleep")],
            "containers": [
                _container(f"image-{index}", image, "/prefetch/sleep", _FOREVER)
                for index, image in enumerate(args.images)
            ],
            "volumes": [{"name": "sleep", "emptyDir": {}}],
        }
        metadata: Any = {"name": "images", "namespace": namespace, "labels": labels, "annotations": SKIP_AWAIT}
        spec: Any = {
            "selector": {"matchLabels": labels},
            "updateStrategy": {"rollingUpdate": {"maxUnavailable": "100%"}},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        }
        k8s.apps.v1.DaemonSet(f"{name}-images", metadata=metadata, spec=spec, opts=self.child(depends_on=after))
        self.register_outputs({})


def _container(name: str, image: OrOutput[str], *command: str) -> Any:
    return {
        "name": name,
        "image": image,
        "command": list(command),
        "resources": {"requests": {"cpu": "1m", "memory": "8Mi"}},
        "securityContext": RESTRICTED_CONTAINER,
        "volumeMounts": [{"name": "sleep", "mountPath": "/prefetch"}],
    }


def install(context: Context) -> Installed:
    installed: Installed = {}
    sizes = placed_sizes(context.stack)
    for pool in pools_with_prefetch(context.stack):
        args = ImagePrefetchArgs(pool=pool, images=tuple(images_of(pool, context.stack, sizes)), **context.image_args)
        installed[pool.key] = ImagePrefetch(f"{context.prefix}-{pool.name}", args, context.options())
    return installed
