"""The driver and device plugin that hand Mellanox InfiniBand adapters to pods, as in Azure/aks-rdma-infiniband."""
