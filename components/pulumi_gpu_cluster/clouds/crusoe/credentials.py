"""Connects to a cluster's API server with credentials fetched from Crusoe."""

import base64
import json

from ...kube import Kube, KubeError
from ...kube.kubeconfig import single_kubeconfig
from .api import CrusoeError, Project, poll

API_SERVER_SECONDS = 900


def kubeconfig(project: Project, cluster_id: str) -> str:
    found = project.credentials(cluster_id)
    text = found.get("kube_config")
    if text:
        return text

    def encoded(pem: str) -> str:
        return base64.b64encode(pem.encode()).decode()

    name, user, address = found["cluster_name"], found["user_name"], found["cluster_address"]
    cluster = {
        "server": address if "://" in address else f"https://{address}",
        "certificate-authority-data": encoded(found["cluster_ca_certificate"]),
    }
    keys = {
        "client-certificate-data": encoded(found["user_client_certificate"]),
        "client-key-data": encoded(found["user_client_key"]),
    }
    return json.dumps(single_kubeconfig(name, cluster, keys, user))


def connect(project: Project, cluster_id: str) -> Kube:
    """A client with fresh credentials, since the stored ones may have expired."""
    return Kube(kubeconfig(project, cluster_id), timeout=10)


def await_api_server(kubeconfig: str) -> None:
    """Waits for the API server, which may come up minutes after Crusoe reports the cluster running."""
    with Kube(kubeconfig, timeout=10) as kube:

        def answers() -> bool:
            try:
                return kube.request("GET", "/version").is_success
            except KubeError as error:
                raise CrusoeError(str(error), 503) from None

        poll(answers, f"the API server at {kube.server}", API_SERVER_SECONDS)
