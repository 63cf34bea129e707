"""The webhook that spells out the requests of the teams' work.

From 0.17.5, a Kueue that restarts counts a running Job's place on its node by the template's requests alone. Most Jobs
give their GPUs only as a limit, so it would put new work on full nodes. With no request at all, 0.17.8 crashes.
"""

import base64
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from typing import Any

import pulumi
import pulumi_kubernetes as k8s
from pulumi import dynamic

from ...catalog.kueue import QUEUED_LABEL, WEBHOOK_LABEL, WEBHOOK_NAMESPACE
from ...catalog.work import PYTHON_IMAGE
from ...component import Component
from ...providers.base import OneTimeStep, Properties
from .._kubernetes.pods import RESTRICTED_CONTAINER, RESTRICTED_POD
from .._kubernetes.registry_secret import ImagePullArgs, pull_secrets_for

_SERVICE, _PORT = "default-requests", 8443


class CertificateProvider(OneTimeStep):
    """Issues a self-signed certificate that outlasts the cluster, since nothing would renew it."""

    def create(self, props: Properties) -> dynamic.CreateResult:
        from cryptography import x509  # slow to import, and only this provider needs it
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import ec

        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, props["host"])])
        valid = (now - timedelta(days=1), now + timedelta(days=50 * 365))
        request = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *valid)
        request = request.add_extension(x509.SubjectAlternativeName([x509.DNSName(props["host"])]), critical=False)
        pem = serialization.Encoding.PEM
        certificate = request.sign(key, hashes.SHA256()).public_bytes(pem)
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        issued = {"bundle": base64.b64encode(certificate).decode(), "pem": (private + certificate).decode()}
        return dynamic.CreateResult(props["host"], props | issued)


class _Certificate(dynamic.Resource, module="gpu-cluster", name="WebhookCertificate"):
    bundle: pulumi.Output[str]
    pem: pulumi.Output[str]


def create_webhook(parent: Component, name: str, images: ImagePullArgs, tolerations: list[Any]) -> pulumi.Resource:
    """Returns what puts it in force."""
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    namespace = k8s.core.v1.Namespace(name, metadata={"name": WEBHOOK_NAMESPACE, "labels": labels}, opts=parent.child())
    here: Any = {"namespace": WEBHOOK_NAMESPACE}
    inside = parent.child(depends_on=[namespace])
    props = {"host": f"{_SERVICE}.{WEBHOOK_NAMESPACE}.svc", "bundle": None, "pem": None}
    certificate = _Certificate(CertificateProvider(), name, props, parent.child(additional_secret_outputs=["pem"]))
    secret = k8s.core.v1.Secret(name, metadata=here, string_data={"tls.pem": certificate.pem}, opts=inside)
    image = images.mirror.image(PYTHON_IMAGE)
    pod = {
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
        "tolerations": tolerations or None,
        "imagePullSecrets": pull_secrets_for(image, f"{name}-login", WEBHOOK_NAMESPACE, images.logins, inside),
        "securityContext": RESTRICTED_POD,
        "containers": [_container(image)],
        "volumes": [{"name": "tls", "secret": {"secretName": secret.metadata.name}}],
    }
    spec: Any = {
        "replicas": 2,
        "selector": {"matchLabels": WEBHOOK_LABEL},
        "template": {"metadata": {"labels": WEBHOOK_LABEL}, "spec": pod},
    }
    deployment = k8s.apps.v1.Deployment(name, metadata=here, spec=spec, opts=inside)
    service = k8s.core.v1.Service(
        name,
        metadata=here | {"name": _SERVICE},
        spec={"selector": WEBHOOK_LABEL, "ports": [{"port": 443, "target_port": _PORT}]},
        opts=parent.child(depends_on=[deployment]),
    )
    templates = [
        ("", "pods", ["CREATE"]),
        ("batch", "jobs", ["CREATE"]),
        ("apps", "statefulsets", ["CREATE", "UPDATE"]),
    ]
    webhook: Any = {
        "name": "default-requests.pulumi-gpu-cluster.local",
        "admission_review_versions": ["v1"],
        "side_effects": "None",
        "client_config": {"service": here | {"name": _SERVICE}, "ca_bundle": certificate.bundle},
        "namespace_selector": {"match_labels": {QUEUED_LABEL: "true"}},
        "rules": [
            {"api_groups": [group], "api_versions": ["v1"], "resources": [resource], "operations": operations}
            for group, resource, operations in templates
        ],
    }
    return k8s.admissionregistration.v1.MutatingWebhookConfiguration(
        name, metadata={"labels": WEBHOOK_LABEL}, webhooks=[webhook], opts=parent.child(depends_on=[service])
    )


def _container(image: str) -> dict[str, Any]:
    source = (files(__package__) / "scripts" / "default_requests.py").read_text()
    env = {"ADDRESS": "0.0.0.0", "PORT": str(_PORT), "PEM_FILE": "/tls/tls.pem"}
    return {
        "name": "webhook",
        "image": image,
        "command": ["python3", "-c", source],
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
        "readinessProbe": {"tcpSocket": {"port": _PORT}},
        "securityContext": RESTRICTED_CONTAINER,
        "volumeMounts": [{"name": "tls", "mountPath": "/tls"}],
    }
