"""Installs AMD's software for a whole stack, and lists the images that it will pull."""

from collections.abc import Iterator
from typing import Any

from ...addons._framework.context import Context, Installed
from ...addons._kubernetes.images import chart_image, overrides_images
from ...addons.monitoring.definition import with_exporter
from ...addons.prerequisite import NEEDS_PROMETHEUS
from ...catalog.charts import AMD_PLUGIN_TAG
from ...spec.pools import GpuPool
from ...spec.stack import StackSpec
from ...spec.values import value_at
from . import fields
from .device_config import AmdDeviceConfigArgs, device_config_spec
from .device_plugin import PLUGIN_IMAGE, AmdDevicePlugin, AmdDevicePluginArgs
from .gpus import AmdGpus, AmdGpusArgs
from .operator import operator_images


def install(context: Context) -> Installed:
    stack, name = context.stack, f"{context.prefix}-amd"
    amd, chart_args = with_exporter(stack), context.chart_args(stack.pools_of("amd"))
    if amd.install == "managed":
        return {}
    if amd.install == "device-plugin":
        plugin_args = AmdDevicePluginArgs(helm_values=amd.helm_values, **chart_args)
        return {"amd": AmdDevicePlugin(name, plugin_args, context.options())}

    depends_on = []
    if amd.service_monitor and not stack.monitoring:  # without the CRD, the operator drops the driver too
        crd, fix = NEEDS_PROMETHEUS.crd, "install the Prometheus Operator, or remove this key"
        depends_on.append(context.require_crd("service-monitor", crd, "amd.metrics.serviceMonitor", fix))
    registry: dict[str, Any] = {"registry_password": stack.registry_password}
    if amd.builds_driver and not amd.driver.registry:
        login = context.cluster.add_registry(f"{context.prefix}-registry", "amdgpu-driver", context.parent.child())
        assert login  # the rules refuse a cloud that cannot create a registry
        registry = {
            "driver_image": login.image,
            "registry_username": login.username,
            "registry_password": login.password,
        }
    args = AmdGpusArgs(
        amd=amd,
        secrets=stack.secrets,
        kubeconfig=context.cluster.kubeconfig,
        adopted_pools=stack.cluster.adopted_pools,
        **registry,
        **chart_args,
    )
    gpus = AmdGpus(name, args, context.options(depends_on=depends_on))
    return {"amd": gpus.operator, **{f"pools.{pool}": config for pool, config in gpus.device_configs.items()}}


def images(stack: StackSpec) -> Iterator[tuple[str, str]]:
    """Yields each image that AMD's software will pull, after the key that decides it."""
    amd = stack.amd
    if amd.install == "device-plugin" and not overrides_images(amd.helm_values):
        yield chart_image(stack, "amd.install", f"{PLUGIN_IMAGE}:{AMD_PLUGIN_TAG}")
    if amd.install == "operator":
        yield from (chart_image(stack, "amd.operatorVersion", image) for image in operator_images(amd))
        for pool in stack.pools_of("amd"):
            yield from _operand_images(stack, pool)


def _operand_images(stack: StackSpec, pool: GpuPool) -> Iterator[tuple[str, str]]:
    spec = device_config_spec(AmdDeviceConfigArgs(pool=pool, amd=with_exporter(stack), mirror=stack.mirror))
    reboots = value_at(spec, "driver.upgradePolicy.rebootRequired")  # the utility image's one job here
    for path, _, image in fields.named(spec, "image"):
        if not image or (path.startswith("commonConfig.utilsContainer") and not reboots):
            continue
        if value_at(stack.amd.device_config, path):
            yield f"{fields.KEY}.{path}", image
        else:
            key = "mirror.images" if stack.mirror.images else "amd.operatorVersion"
            yield key, image
