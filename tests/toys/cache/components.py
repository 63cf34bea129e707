from pulumi_gpu_cluster.addons._framework.chart import ChartArgs, ChartComponent

from .definition import CHART


def install(context):
    name = f"{context.prefix}-cache"
    cache = ChartComponent("toy:index:Cache", name, None, context.options())
    cache.install(name, CHART, ChartArgs(**context.chart_args(())), None, {"size": context.stack.cache.size_gb})
    context.outputs["cache"] = cache.namespace
    return {"cache": cache}
