"""Node Feature Discovery's chart and rules."""

from collections.abc import Iterator, Sequence

from ...catalog.charts import Chart
from ...errors import Problem
from ...spec.base import Values
from ...spec.pools import GpuPool
from ...spec.stack import StackSpec
from .._framework.definition import ChartAddOn, Stage
from .._kubernetes.images import chart_image, overrides_images
from .._kubernetes.tolerations import lost_tolerations

DISCOVERY = Chart(
    name="node-feature-discovery",
    repository="https://kubernetes-sigs.github.io/node-feature-discovery/charts",
    version="0.18.3",
    release="node-feature-discovery",
    namespace="node-feature-discovery",
    reuse="discovery.install: false",
    crd_groups=("nfd.k8s-sigs.io",),
    registries=("registry.k8s.io",),
)
DISCOVERY_IMAGE = "registry.k8s.io/nfd/node-feature-discovery"


class DiscoveryAddOn(ChartAddOn):
    """Installs Node Feature Discovery if an operator, or a pool of existing nodes, selects nodes by its labels."""

    key = "discovery"
    stage = Stage.BEFORE_OPERATORS
    charts = (DISCOVERY,)
    provides = "the labels that drivers go by"
    comes_with_managed_amd = True

    def is_used(self, stack: StackSpec) -> bool:
        return stack.needs_discovery

    def images(self, stack: StackSpec) -> Iterator[tuple[str, str]]:
        settings = stack.discovery
        if settings.install and not overrides_images(settings.helm_values):
            version = settings.version or f"v{DISCOVERY.version}"
            yield chart_image(stack, "discovery.version", f"{DISCOVERY_IMAGE}:{version}")

    def problems(self, stack: StackSpec) -> Iterator[Problem]:
        yield from super().problems(stack)
        if stack.discovery.install:
            yield from discovery_problems(stack.discovery.helm_values, stack.all_pools)


def discovery_problems(helm_values: Values, pools: Sequence[GpuPool]) -> Iterator[Problem]:
    return lost_tolerations("discovery.helmValues", helm_values, "worker.tolerations", pools)
