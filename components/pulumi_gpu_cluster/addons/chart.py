"""What every component that installs a Helm chart shares."""

from collections.abc import Sequence

import pulumi
import pulumi_kubernetes as k8s

from ..catalog.charts import Chart
from ..component import Component, TextInput
from ..spec.addons import Mirror
from ..spec.base import Model, Values
from ..spec.cluster import KubernetesVersion
from ..spec.pools import GpuPool, tolerations_for
from ..spec.values import merged, nested
from .footprint import Footprint

CONTROL_PLANE_TOLERATION = {
    "key": "node-role.kubernetes.io/control-plane",
    "operator": "Exists",
    "effect": "NoSchedule",
}


class ChartArgs(Model):
    pools: tuple[GpuPool, ...] = ()
    """The pools that it serves, whose taints its node agents tolerate."""
    controller_pools: tuple[GpuPool, ...] = ()
    """Pools that its controllers may have to run on, where the cluster has no untainted node."""
    kubernetes_version: KubernetesVersion | None = None
    """Picks a release that fits."""
    mirror: Mirror = Mirror()
    shared_kubeconfig: TextInput | None = None
    """Of a cluster that outlives the stack: a second copy is refused, and destroy also removes unused CRDs."""

    def controller_tolerations(self, *paths: str) -> Values:
        """Values at these paths. Lists replace the chart's, so the control plane's taint is tolerated again."""
        needed = tolerations_for(self.controller_pools)
        return nested({path: [CONTROL_PLANE_TOLERATION, *needed] for path in paths}) if needed else {}

    def mirrored(self, upstream_by_path: dict[str, str]) -> Values:
        images = {path: self.mirror.image(upstream) for path, upstream in upstream_by_path.items()}
        return nested(images) if self.mirror.images else {}


class ChartComponent(Component):
    namespace: pulumi.Output[str]
    """Resolves once the chart is installed."""

    def install(
        self, name: str, chart: Chart, args: ChartArgs, version: str | None, *values: Values, reuse: str
    ) -> None:
        """Makes the namespace and the release. `reuse` is the setting that uses a copy already in the cluster."""
        guard = []
        if args.shared_kubeconfig:
            guard.append(Footprint(f"{name}-footprint", chart, args.shared_kubeconfig, reuse, self.child()))
        namespace = k8s.core.v1.Namespace(
            f"{name}-namespace",
            metadata={"name": chart.namespace, "labels": chart.namespace_labels},
            opts=self.child(depends_on=guard),
        )
        self.release = self.add_release(f"{name}-release", chart, args, version, merged(*values), [namespace])
        self.namespace = self.release.id.apply(lambda _: chart.namespace)

    def add_release(
        self,
        name: str,
        chart: Chart,
        args: ChartArgs,
        version: str | None,
        values: Values,
        after: Sequence[pulumi.Resource],
    ) -> "k8s.helm.v3.Release":  # quoted, so that the SDK's module loads on first use
        # Release and not Chart, which never runs the hooks that these charts upgrade and uninstall by.
        repository = (args.mirror.charts or chart.repository).rstrip("/")
        in_registry = repository.startswith("oci://")
        return k8s.helm.v3.Release(
            name,
            name=chart.release,
            namespace=chart.namespace,
            chart=f"{repository}/{chart.name}" if in_registry else chart.name,
            repository_opts=None if in_registry else {"repo": repository},
            version=chart.spelling(version or chart.version),
            values=values,
            allow_null_values=True,
            timeout=900,  # a first pull of these images can outlast Helm's five minutes
            max_history=5,
            opts=self.child(depends_on=after, delete_before_replace=True),
        )
