"""How the meter's pod runs."""

from ...in_cluster.meter.names import LABELS, NAME, NAMESPACE
from ...spec.pools import POOL_LABEL
from .._kubernetes.programs import Program

_NO_GPU_NODE = {"weight": 100, "preference": {"matchExpressions": [{"key": POOL_LABEL, "operator": "DoesNotExist"}]}}


def meter_program(ledger_file: str | None) -> Program:
    """Describes the meter's pod. A newly imported ledger restarts it, since the meter reads imported days once."""
    return Program(
        folder="meter",
        namespace=NAMESPACE,
        labels=LABELS,
        container_name="meter",
        port=8080,
        port_name="metrics",
        requests={"cpu": "20m", "memory": "100Mi"},
        account=NAME,
        pod_fields={"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [_NO_GPU_NODE]}}},
        restart_on=ledger_file,
        deployment_name=NAME,
        config_map_name="program",
    )
