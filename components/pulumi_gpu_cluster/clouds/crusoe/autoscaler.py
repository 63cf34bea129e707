"""Checks that a cluster with autoscaled pools runs an autoscaler. Crusoe stores a pool's bounds even without one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from ...errors import Problem
from ...kube import Kube, KubeError, Object, name_of
from . import credentials
from .api import CrusoeError, Project, models, poll
from .demand import Demand

ADD_ON = "cluster_autoscaler"
START_SECONDS = 300
_FIX = "give `nodes` a fixed number, or install Crusoe's Cluster Autoscaler with Helm; the add-on is fixed at creation"


def _deployments(kube: Kube) -> list[Object]:
    """The autoscaler's Deployments, whether from Crusoe's add-on or installed by hand."""
    return [each for each in kube.list("/apis/apps/v1/deployments") if "cluster-autoscaler" in name_of(each)]


def problems(
    project: Project, cluster: models.KubernetesCluster, demands: Sequence[Demand], earlier: Sequence[Demand]
) -> Iterator[Problem]:
    """Refuses new autoscaling bounds on a cluster with no autoscaler, and warns of bounds that are already set."""
    scaled = [demand for demand in demands if demand["min"] != demand["max"]]
    if not scaled or ADD_ON in (cluster["add_ons"] or ()):
        return
    with credentials.connect(project, cluster["id"]) as kube:
        if _deployments(kube):
            return
    applied = {demand["name"] for demand in earlier if demand["min"] != demand["max"]}
    for demand in scaled:
        message = "the cluster has no autoscaler, so nothing adds or removes this pool's nodes"
        yield Problem(f"{demand['key']}.nodes", message, _FIX, warning=demand["name"] in applied)


def await_running(project: Project, cluster_id: str, pool_name: str) -> None:
    """Waits until an autoscaler runs, and raises if the cluster has none."""
    cluster = project.cluster(cluster_id)
    with credentials.connect(project, cluster_id) as kube:

        def running() -> bool:
            with suppress(KubeError):
                return any(each["status"].get("availableReplicas") for each in _deployments(kube))
            return False

        if not (cluster and ADD_ON in (cluster["add_ons"] or ())) and not _deployments(kube):
            raise CrusoeError(f"the cluster has no autoscaler for the pool {pool_name}", fix=_FIX)
        hint = "see `kubectl -n crusoe-system describe deployment cluster-autoscaler`"
        poll(running, f"the autoscaler of the pool {pool_name} to run ({hint})", START_SECONDS)
