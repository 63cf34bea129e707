"""The namespaces in which Kubernetes, the GPU operators and Kueue run. No team's rules may apply there."""

from ...catalog.charts import AMD_OPERATOR, INTEL_OPERATOR, NVIDIA_OPERATOR
from ...catalog.kueue import KUEUE, WEBHOOK_NAMESPACE

SYSTEM_NAMESPACES = (
    "kube-system",
    "nvidia-gpu-operator",  # its usual one where someone else installs it
    WEBHOOK_NAMESPACE,
    *(chart.namespace for chart in (AMD_OPERATOR, NVIDIA_OPERATOR, INTEL_OPERATOR, KUEUE)),
)


def is_system_namespace(name: str) -> bool:
    return name in SYSTEM_NAMESPACES or name.startswith("kube-")
