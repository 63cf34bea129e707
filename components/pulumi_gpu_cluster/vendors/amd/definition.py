"""AMD's GPU software, as `check` and the platform see it."""

from collections.abc import Iterator, Sequence

from ...addons._framework.definition import AddOn, Stage
from ...addons.monitoring.definition import with_exporter
from ...catalog.charts import AMD_DEVICE_PLUGIN, AMD_OPERATOR, Chart
from ...errors import Problem
from ...lazy import components_of
from ...spec.change import Effect
from ...spec.stack import StackSpec
from . import changes, rules


class AmdAddOn(AddOn):
    """AMD's GPU Operator or its plain device plugin, where a pool has AMD GPUs."""

    key = "amd"
    stage = Stage.OPERATORS
    charts = (AMD_OPERATOR, AMD_DEVICE_PLUGIN)

    def is_used(self, stack: StackSpec) -> bool:
        return bool(stack.pools_of("amd"))

    def charts_to_install(self, stack: StackSpec) -> Sequence[Chart]:
        return {"operator": [AMD_OPERATOR], "device-plugin": [AMD_DEVICE_PLUGIN]}.get(stack.amd.install, [])

    def images(self, stack: StackSpec) -> list[tuple[str, str]]:
        return list(components_of(self).images(stack))  # they come from the DeviceConfigs that it generates

    def secrets(self, stack: StackSpec) -> Iterator[tuple[str, str]]:
        return rules.secret_references(stack.amd)

    def problems(self, stack: StackSpec) -> Iterator[Problem]:
        yield from rules.problems(with_exporter(stack), stack.pools_of("amd"), stack.cluster.version)
        yield from rules.cluster_problems(stack.amd, stack.pools_of("amd"), stack.cluster, bool(stack.monitoring))

    def changes(self, before: StackSpec, after: StackSpec) -> Iterator[Effect]:
        return changes.changes(before, after)
