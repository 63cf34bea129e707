"""Intel's GPU plugin as an add-on, and its rules."""

from collections.abc import Iterator, Sequence

from ...addons._framework.definition import ChartAddOn, Stage
from ...addons._kubernetes.tolerations import lost_tolerations
from ...catalog.charts import INTEL_GPU_PLUGIN, INTEL_OPERATOR
from ...errors import Problem, warn
from ...spec.pools import GpuPool
from ...spec.stack import StackSpec
from ...spec.vendors import IntelSpec


class IntelAddOn(ChartAddOn):
    """Intel's operator and GPU plugin, where a pool has Intel GPUs."""

    key = "intel"
    stage = Stage.OPERATORS
    charts = (INTEL_OPERATOR, INTEL_GPU_PLUGIN)
    provides = "its device plugin"

    def is_used(self, stack: StackSpec) -> bool:
        return bool(stack.pools_of("intel"))

    def problems(self, stack: StackSpec) -> Iterator[Problem]:
        yield from super().problems(stack)
        yield from intel_problems(stack.intel, stack.pools_of("intel"))


def intel_problems(intel: IntelSpec, pools: Sequence[GpuPool]) -> Iterator[Problem]:
    if intel.helm_values.get("sharedDevNum", 1) != 1:
        message = "each GPU would be offered several times, which the gate, sizes and quotas count as several GPUs"
        yield Problem("intel.helmValues.sharedDevNum", message, "remove it")
    if intel.install:
        yield from lost_tolerations("intel.helmValues", intel.helm_values, "tolerations", pools)
    for pool in pools:
        if pool.cloud_definition.creates_nodes:
            message = "Intel's charts install no kernel driver"
            yield warn(f"{pool.key}.gpu", message, "make sure that the cloud's node image has i915 or xe")
