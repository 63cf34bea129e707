"""The entry point to everything that needs pulumi-azure-native. The package exports its classes from here."""

from importlib.util import find_spec

import pulumi

from ..handle import ClusterRequest

if not find_spec("pulumi_azure_native"):
    raise pulumi.RunError(
        "cluster.cloud: aks needs the package pulumi-azure-native, which is not installed\n"
        "  fix: install this project's azure extra, with `pip install '.[azure]'` in its checkout or"
        " `pip install 'pulumi-gpu-cluster[azure] @ git+URL'`, or run `pip install pulumi-azure-native`"
    )

from .cloud_pools import AksPools
from .cluster import AksArgs, AksCluster, AksClusterArgs
from .pool import AksNodePool, AksNodePoolArgs
from .registry import AksRegistry, AksRegistryArgs

__all__ = [
    "AksArgs",
    "AksCluster",
    "AksClusterArgs",
    "AksNodePool",
    "AksNodePoolArgs",
    "AksRegistry",
    "AksRegistryArgs",
]


def create_cluster(name: str, request: ClusterRequest, opts: pulumi.ResourceOptions) -> AksCluster:
    return AksCluster(name, AksClusterArgs(**request.args), opts)


create_cloud_pools = AksPools
