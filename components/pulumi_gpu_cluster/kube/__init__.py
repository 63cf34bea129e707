"""Talks to a Kubernetes API server without Pulumi."""

from ..errors import KubeError
from .client import CRDS, NODES, PODS, Kube, edit_node, refuses_credentials
from .objects import (
    Object,
    annotations_of,
    conditions_of,
    is_terminating,
    label_selector,
    labels_of,
    name_of,
    namespace_of,
    namespaced_name,
    parsing,
    true_conditions,
    uid_of,
)
from .text import one_line, sanitize

__all__ = [
    "CRDS",
    "NODES",
    "PODS",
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
    "one_line",
    "parsing",
    "refuses_credentials",
    "sanitize",
    "true_conditions",
    "uid_of",
]
