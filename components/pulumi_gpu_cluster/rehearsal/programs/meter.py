"""Runs the meter's real program in each of its pods, from the pod's ConfigMap and under its service account."""

import os
from importlib.resources import files

from ...in_cluster.meter.names import LABELS
from .python_pods import PythonPods

ZONES = str(files("tzdata") / "zoneinfo")
"""The image has a time zone database, and this machine may not."""


class MeterPods(PythonPods):
    """Runs the meter against the rehearsal's API server."""

    labels = LABELS
    has_live_log = True

    def _extra_env(self) -> dict[str, str]:
        return {
            "PYTHONTZPATH": os.environ.get("PYTHONTZPATH", ZONES),
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(self._plane.port),
        }
