"""Talks to a Kubernetes API server without Pulumi."""

from ..errors import KubeError
from .client import (
    CRDS,
    NODES,
    Kube,
    Object,
    annotations_of,
    conditions_of,
    edit_node,
    is_terminating,
    label_selector,
    labels_of,
    name_of,
    namespace_of,
    namespaced_name,
    refuses_credentials,
    true_conditions,
    uid_of,
)

__all__ = [
    "CRDS",
    "NODES",
    "Kube",
    "KubeError",
    "Object",
    "annotations_of",
    "conditions_of",
    "edit_node",
    "is_terminating",
    "label_selector",
    "labels_of",
    "name_of",
    "namespace_of",
    "namespaced_name",
    "refuses_credentials",
    "true_conditions",
    "uid_of",
]
