import pulumi

from mocks import KUBECONFIG
from pulumi_gpu_cluster.clouds.cloud_pools import CloudPools, Nodes
from pulumi_gpu_cluster.clouds.handle import Cluster

from .definition import ToyCloud


class ToyCluster(Cluster):
    def __init__(self, name, request, opts):
        super().__init__("gpu-cluster:toy:ToyCluster", name, None, opts)
        self.owner = pulumi.CustomResource(
            ToyCloud.cluster_type, name, {"room": request.args["location"]}, self.child()
        )
        self.connect(name, KUBECONFIG, self.owner.id)

    def add_pool(self, name, pool, opts):
        inputs = {"name": pool.name, "type": pool.machine_type, "count": pool.nodes.max}
        return pulumi.CustomResource(ToyCloud.pool_type, f"{name}-pool", inputs, opts)


class ToyPools(CloudPools):
    """A first run only: it knows of no stored pool."""

    cloud = ToyCloud()
    nodes_type = cloud.pool_type

    def __init__(self, stored):
        super().__init__(stored)
        self.pools = {}

    def ask_cloud(self):
        return False

    def ordered(self, inputs):
        return inputs["name"], Nodes(inputs["type"], inputs["count"], inputs["count"])

    def delete_command(self, name):
        return f"toy delete {name}"

    def cluster_deleted_by(self, cluster):
        return None


create_cluster, create_cloud_pools = ToyCluster, ToyPools
