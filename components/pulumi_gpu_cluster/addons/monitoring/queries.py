"""The PromQL that the alerts and the dashboard share."""

from ...catalog.charts import AMD_OPERATOR

NODE_POOLS = "group by (node, pool) (gpu_cluster_node_devices_expected)"
HELD = f'pod!="", namespace!="{AMD_OPERATOR.namespace}"'
"""Matches the GPUs that a pod holds. Prometheus may give an idle GPU the labels of the exporter's own pod."""
WHOLE = 'gpu_compute_partition_type!~"(?i)[cdqt]px"'
"""Matches the GPUs that are not partitioned. A partitioned GPU reports activity for its first slice only."""


def exporter(metric: str, *matchers: str) -> str:
    """Selects a metric of AMD's exporter, with or without the prefix that AMD's example configuration sets."""
    return "{" + ", ".join([f'__name__=~"(amd_)?{metric}"', *matchers]) + "}"


def with_pool(query: str) -> str:
    """Adds the labels `node` and `pool` to the exporter's series."""
    return f'label_replace({query}, "node", "$1", "hostname", "(.+)") * on (node) group_left (pool) {NODE_POOLS}'
