"""Pulumi components that give schedulable GPUs on AKS, Crusoe or any Kubernetes cluster.

Start with GpuCluster and GpuClusterArgs. The Aks components need the azure extra.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .api import *  # noqa: F403
    from .clouds.aks.components import *  # noqa: F403

    __version__: str
else:  # a type checker that saw `__getattr__` would accept any name

    def __getattr__(name: str) -> object:
        """Imports on first use: `gpu-cluster check` must not pay for Pulumi, nor Crusoe's users need Azure's SDK."""
        if name == "__version__":
            return import_module("importlib.metadata").version("pulumi-gpu-cluster")
        message = f"module {__name__!r} has no attribute {name!r}"
        if name != "__all__" and not name[:1].isupper():
            raise AttributeError(message)

        from importlib.util import find_spec

        from . import api
        from .errors import did_you_mean

        if name == "__all__":
            return sorted(api.__all__ + (api.AKS_NAMES if find_spec("pulumi_azure_native") else []))
        if name in api.__all__:
            return getattr(api, name)
        if name in api.AKS_NAMES:
            return getattr(import_module(".clouds.aks.components", __name__), name)
        fix = did_you_mean(name, api.__all__ + api.AKS_NAMES)
        raise AttributeError(f"{message}; {fix}" if fix.endswith("?") else message)

    def __dir__() -> list[str]:
        return [*(name for name in globals() if name.startswith("__")), "__version__", *__getattr__("__all__")]
