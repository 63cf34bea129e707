from pulumi_gpu_cluster.addons._framework.definition import AddOn, Stage
from pulumi_gpu_cluster.catalog.charts import Chart
from pulumi_gpu_cluster.errors import Problem
from pulumi_gpu_cluster.spec.base import Model
from pulumi_gpu_cluster.spec.change import Change, Harmless
from pulumi_gpu_cluster.spec.charge import Charge

CHART = Chart("cache", "https://charts.invalid", "1.0.0", "cache", "toy-cache", "cache: null")


class CacheSpec(Model):
    """A data set cache on a billed disk."""

    size_gb: int = 100
    """The disk's size."""
    token: str | None = None
    """An entry of `secrets`."""
    motto: str = ""
    """A key that no rule speaks of."""


class CacheAddOn(AddOn):
    key = "cache"
    stage = Stage.BEFORE_POOLS
    follows = ("teams",)
    uninstall_before_cluster = True
    charts = (CHART,)

    def secrets(self, stack):
        return [("cache.token", stack.cache.token)] if stack.cache.token else []

    def problems(self, stack):
        if stack.cache.size_gb > 1000:
            yield Problem("cache.sizeGb", "no disk is that large", "give at most 1000")

    def charges(self, stack):
        return [Charge("cache", stack.cache.size_gb / 100)]

    def changes(self, before, after):
        if before.cache and after.cache and after.cache.size_gb < before.cache.size_gb:
            yield Change("disrupts", "cache-emptied", "cache.sizeGb", "The cache is emptied.")
        yield Harmless("cache.sizeGb")
