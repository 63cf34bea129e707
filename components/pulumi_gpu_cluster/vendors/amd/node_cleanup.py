"""Removes what AMD's operator leaves on a node: the blacklist of amdgpu, KMM's version label and the upgrade taint."""

from functools import partial

from ...diagnosis.gate.wait import show_progress
from ...diagnosis.nodes.amd_driver import KMM, UPGRADE_TAINT
from ...kube import NODES, Kube, Object, edit_node, labels_of, name_of
from ...kube.paths import device_configs_path, pods_path
from ...providers.waiting import wait_while

BLACKLIST = "/etc/modprobe.d/blacklist-amdgpu.conf"
UNLABEL_SECONDS = 30
"""How long discovery gets to take the pool's label off its nodes."""
POD_SECONDS = 120


def restore_nodes(kube: Kube, namespace: str, pool: str, image: str, pull_secrets: list[Object]) -> None:
    """Removes the blacklist, the version label and the upgrade taint from the nodes that a pool had.

    Call it just before the pool's DeviceConfig is deleted, while the version label still marks those nodes.
    """
    prefix = f"{KMM}/version-module.{namespace}."
    configs = kube.list(device_configs_path(namespace))
    specs = {name_of(config): config["spec"] for config in configs}
    own_selector = specs.pop(pool, {}).get("selector")

    def stale_labels(node: Object) -> list[str]:
        """Returns the node's version labels of this DeviceConfig, and of any that no longer exists."""
        return [key for key in labels_of(node) if key.startswith(prefix) and key.removeprefix(prefix) not in specs]

    def is_selected(node: Object) -> bool:
        return own_selector is not None and own_selector.items() <= labels_of(node).items()

    wait_while(lambda: any(is_selected(node) for node in kube.list(NODES) if stale_labels(node)), UNLABEL_SECONDS, 1)
    nodes = list(filter(stale_labels, kube.list(NODES)))

    selectors = [spec.get("selector") or {} for spec in specs.values()]
    moved = {name_of(node) for node in nodes if any(each.items() <= labels_of(node).items() for each in selectors)}
    _remove_blacklist(kube, namespace, [name for name in map(name_of, nodes) if name not in moved], image, pull_secrets)
    for node in nodes:
        if not is_selected(node):  # the operator cleans those itself, and until then would only label them again
            edit_node(kube, node, partial(_cleanup_patch, stale_labels(node), name_of(node) in moved))


def _cleanup_patch(labels: list[str], keeps_taint: bool, node: Object) -> Object:
    taints = [each for each in node["spec"].get("taints", ()) if keeps_taint or each["key"] != UPGRADE_TAINT]
    return {"metadata": {"labels": dict.fromkeys(labels)}, "spec": {"taints": taints}}


def _remove_blacklist(kube: Kube, namespace: str, nodes: list[str], image: str, pull_secrets: list[Object]) -> None:
    """Deletes the blacklist file with a pod on each node. A node that is down gets only a warning."""
    pods, selector = pods_path(namespace), "app.kubernetes.io/name=remove-amdgpu-blacklist"
    created = {name_of(kube.post(pods, _pod(node, image, pull_secrets))): node for node in nodes}

    def in_phase(*phases: str) -> set[str]:
        live = kube.list(pods, labelSelector=selector)
        return {created[name_of(pod)] for pod in live if name_of(pod) in created and pod["status"]["phase"] in phases}

    try:
        wait_while(lambda: in_phase("Pending", "Running"), POD_SECONDS)
        left = sorted(set(nodes) - in_phase("Succeeded"))
    finally:
        for name in created:
            kube.delete(f"{pods}/{name}", gracePeriodSeconds=0)
    if left:
        show_progress(f"warning: {', '.join(left)} will boot with no GPU driver until you run `rm {BLACKLIST}` there")


def _pod(node: str, image: str, pull_secrets: list[Object]) -> Object:
    container = {
        "name": "remove",
        "image": image,
        "command": ["rm", "-f", f"/host{BLACKLIST}"],
        "securityContext": {"privileged": True},  # as the labeller that wrote it, because of SELinux
        "volumeMounts": [{"name": "modprobe", "mountPath": "/host/etc/modprobe.d"}],
    }
    spec = {
        "nodeName": node,
        "restartPolicy": "Never",
        "tolerations": [{"operator": "Exists"}],
        "automountServiceAccountToken": False,
        "imagePullSecrets": pull_secrets,
        "containers": [container],
        "volumes": [{"name": "modprobe", "hostPath": {"path": "/etc/modprobe.d"}}],
    }
    labels = {"app.kubernetes.io/name": "remove-amdgpu-blacklist"}
    return {"metadata": {"generateName": "remove-amdgpu-blacklist-", "labels": labels}, "spec": spec}
