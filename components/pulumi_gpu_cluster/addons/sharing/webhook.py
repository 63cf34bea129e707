"""Deploys the webhook that works around a bug in Kueue. `in_cluster/sharing_webhook` says when it can be deleted."""

import base64
from datetime import UTC, datetime, timedelta
from typing import Any

import pulumi
import pulumi_kubernetes as k8s
from pulumi import dynamic

from ...catalog.kueue import QUEUED_LABEL, WEBHOOK_LABEL, WEBHOOK_NAMESPACE
from ...component import Component
from ...providers.base import OneTimeStep, Properties
from .._kubernetes.programs import Program, deploy_program
from .._kubernetes.registry_secret import ImagePullArgs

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
    """Declares the webhook with its namespace, certificate and pods. Returns its MutatingWebhookConfiguration."""
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    namespace = k8s.core.v1.Namespace(name, metadata={"name": WEBHOOK_NAMESPACE, "labels": labels}, opts=parent.child())
    here: Any = {"namespace": WEBHOOK_NAMESPACE}
    inside = parent.child(depends_on=[namespace])
    props = {"host": f"{_SERVICE}.{WEBHOOK_NAMESPACE}.svc", "bundle": None, "pem": None}
    certificate = _Certificate(CertificateProvider(), name, props, parent.child(additional_secret_outputs=["pem"]))
    secret = k8s.core.v1.Secret(name, metadata=here, string_data={"tls.pem": certificate.pem}, opts=inside)
    program = Program(
        folder="sharing_webhook",
        namespace=WEBHOOK_NAMESPACE,
        labels=WEBHOOK_LABEL,
        container_name="webhook",
        port=_PORT,
        port_name="https",
        requests={"cpu": "10m", "memory": "32Mi"},
        replicas=2,  # the webhook fails closed. With two, a rollout stops a pod only once a new one is ready.
        env={"PEM_FILE": "/tls/tls.pem"},
        secrets={"tls": secret.metadata.name},
        pod_fields={"terminationGracePeriodSeconds": 1},
    )
    deployment = deploy_program(name, program, images, tolerations, inside)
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
