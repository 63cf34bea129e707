"""All that AMD's operator needs for a set of pools."""

import pulumi

from ...addons.chart import ChartArgs
from ...addons.registry_secret import RegistrySecret, RegistrySecretArgs
from ...catalog.charts import AMD_OPERATOR
from ...component import Component, TextInput, stop
from ...spec.vendors import AmdSpec
from .device_config import AmdDeviceConfig, AmdDeviceConfigArgs
from .operator import AmdGpuOperator, AmdGpuOperatorArgs


class AmdGpusArgs(ChartArgs):
    amd: AmdSpec = AmdSpec()
    driver_image: TextInput | None = None
    """Default: `amd.driver.registry.image`; so for the username."""
    registry_username: TextInput | None = None
    registry_password: TextInput | None = None


class AmdGpus(Component):
    """The operator, the registry secret, and a DeviceConfig for each pool."""

    def __init__(self, name: str, args: AmdGpusArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("gpu-cluster:amd:AmdGpus", name, None, opts)
        shared = {field: getattr(args, field) for field in AmdGpuOperatorArgs.model_fields}
        self.operator = AmdGpuOperator(f"{name}-operator", AmdGpuOperatorArgs(**shared), self.child())
        registry = args.amd.driver.registry
        image = args.driver_image or (registry.image if registry else None)
        username = args.registry_username or (registry.username if registry else None)
        secret = None
        if args.amd.builds_driver and image and username:
            if not args.registry_password:
                stop("registryPassword", "the registry's password is not set", "pass it as a secret")
            login = RegistrySecretArgs(
                namespace=AMD_OPERATOR.namespace, image=image, username=username, password=args.registry_password
            )
            secret = RegistrySecret(f"{name}-registry", login, self.child(depends_on=[self.operator]))
        self.device_configs = {
            pool.name: AmdDeviceConfig(
                f"{name}-{pool.name}",
                AmdDeviceConfigArgs(
                    pool=pool,
                    amd=args.amd,
                    driver_image=image,
                    registry_secret=secret.secret_name if secret else None,
                    mirror=args.mirror,
                ),
                self.child(depends_on=[secret or self.operator]),
            )
            for pool in args.pools
        }
        self.register_outputs({"namespace": AMD_OPERATOR.namespace})
