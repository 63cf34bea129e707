"""Talks to a Kubernetes API server without Pulumi."""

from ..errors import KubeError
from .client import (
    CRDS,
    NODES,
    Kube,
    Object,
    conditions_of,
    edit_node,
    label_selector,
    labels_of,
    name_of,
    refuses_credentials,
    true_conditions,
)

__all__ = [
    "CRDS",
    "NODES",
    "Kube",
    "KubeError",
    "Object",
    "conditions_of",
    "edit_node",
    "label_selector",
    "labels_of",
    "name_of",
    "refuses_credentials",
    "true_conditions",
]
