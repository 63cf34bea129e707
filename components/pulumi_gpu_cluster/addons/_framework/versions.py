"""The Kubernetes versions that GPU software runs on."""

from collections.abc import Iterator

from ...catalog.charts import OLDEST_KUBERNETES, version_key
from ...errors import Problem


def kubernetes_problems(version: str | None) -> Iterator[Problem]:
    """Refuses a Kubernetes version that is too old for the GPU operators."""
    if version and version_key(version) < version_key(OLDEST_KUBERNETES):
        message = f"the GPU operators do not run on Kubernetes {version}"
        yield Problem("cluster.kubernetesVersion", message, f"use {OLDEST_KUBERNETES} or later")


def admission_policy_problems(key: str, kubernetes: str | None) -> Iterator[Problem]:
    """Refuses `key` on a Kubernetes version that has no ValidatingAdmissionPolicy."""
    if kubernetes and version_key(kubernetes) < (1, 30):
        message = f"this needs ValidatingAdmissionPolicy, which Kubernetes {kubernetes} lacks"
        yield Problem(key, message, "use Kubernetes 1.30 or later")
