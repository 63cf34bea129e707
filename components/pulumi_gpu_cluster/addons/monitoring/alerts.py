"""The alerting rules. The rules for a GPU use AMD's exporter alone, so that they fire while the meter is down."""

from ...in_cluster.meter.ledger import STALLED_SECONDS
from ...spec.base import Values
from .queries import HELD, WHOLE, exporter

# Without the pod's labels, which change whenever the GPU changes hands.
_BY_GPU = "by (hostname, gpu_id)"
_GPU = "GPU {{ $labels.gpu_id }} of {{ $labels.hostname }}"
_ECC = exporter("gpu_ecc_uncorrect_total")
_COUNTED = "gpu_cluster_counted_until_seconds"


def _alert(name: str, severity: str, expr: str, wait: str, summary: str) -> Values:
    labels, annotations = {"severity": severity}, {"summary": summary}
    return {"alert": name, "expr": expr, "for": wait, "labels": labels, "annotations": annotations}


RULES = [
    _alert("GpuUnhealthy", "critical", f"min {_BY_GPU} ({exporter('gpu_health')}) == 0", "5m", f"{_GPU} is unhealthy."),
    _alert(
        "GpuEccErrors",
        "critical",
        f"max {_BY_GPU} ({_ECC}) > min {_BY_GPU} ({_ECC} offset 1h or {_ECC} offset 5m)",
        "0m",
        f"{_GPU} has new memory errors that ECC could not correct.",
    ),
    _alert(
        "GpuHot",
        "warning",
        f"max {_BY_GPU} ({exporter('gpu_junction_temperature')}) > 95",  # an MI300X slows down at 100
        "5m",
        f"{_GPU} is at {{{{ $value }}}} C.",
    ),
    _alert(
        "GpuNodeShort",
        "warning",
        "max by (node, pool) (gpu_cluster_node_devices_expected - gpu_cluster_node_devices) > 0",
        "30m",  # a new node builds its driver first
        "{{ $labels.node }} offers {{ $value }} GPUs fewer than a node of {{ $labels.pool }} should.",
    ),
    _alert(
        "GpuHeldButIdle",
        "warning",
        f"max by (namespace, pod) ({exporter('gpu_gfx_activity', HELD, WHOLE)}) < 5",
        "30m",
        "{{ $labels.namespace }}/{{ $labels.pod }} holds GPUs, and uses none of them.",
    ),
    _alert(
        "GpuBudgetNearlySpent",
        "warning",
        "max by (team, measure, period) (gpu_cluster_budget_used_ratio) >= 0.9",
        "0m",
        "{{ $labels.team }} has used {{ $value | humanizePercentage }} of its {{ $labels.measure }} "
        "for the {{ $labels.period }}.",
    ),
    _alert(
        "GpuMeterStalled",
        "critical",
        f"time() - max({_COUNTED}) > {STALLED_SECONDS} or absent({_COUNTED})",
        "10m",
        "The meter is not counting, so budgets and working hours are not enforced.",
    ),
]
