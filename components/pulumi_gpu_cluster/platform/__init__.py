"""The one place where clouds, vendors and add-ons meet."""

from .args import GpuClusterArgs
from .gpu_cluster import GpuCluster

__all__ = ["GpuCluster", "GpuClusterArgs"]
