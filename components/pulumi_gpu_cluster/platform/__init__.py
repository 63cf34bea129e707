"""GpuCluster, the component that puts clouds, vendors and add-ons together."""
