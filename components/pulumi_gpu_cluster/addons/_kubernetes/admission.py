"""Rules for pods that the API server enforces by itself, so that no outage of a webhook can refuse or miss one."""

from collections.abc import Mapping
from typing import Any

import pulumi
import pulumi_kubernetes as k8s

_CONTAINERS = (
    "dyn(object.spec.containers) + dyn(object.spec.?initContainers.orValue([])) "
    "+ dyn(object.spec.?ephemeralContainers.orValue([]))"
)


def pod_policy(
    name: str, rules: Mapping[str, str], namespaces: list[Any], opts: pulumi.ResourceOptions, **variables: str
) -> pulumi.Resource:
    """Declares a policy for new pods in the namespaces that match these label expressions, and returns its binding.

    `rules` maps each refusal's message to the CEL expression that must hold. An expression may use
    `variables.containers`.
    """
    every_pod: Any = {"api_groups": [""], "api_versions": ["v1"]}
    policy = k8s.admissionregistration.v1.ValidatingAdmissionPolicy(
        f"{name}-policy",
        spec={
            "match_constraints": {
                "resource_rules": [
                    every_pod | {"operations": ["CREATE"], "resources": ["pods"]},
                    every_pod | {"operations": ["UPDATE"], "resources": ["pods/ephemeralcontainers"]},
                ]
            },
            "variables": [
                {"name": key, "expression": value} for key, value in {"containers": _CONTAINERS, **variables}.items()
            ],
            "validations": [
                {"expression": expression, "message": message, "reason": "Forbidden"}
                for message, expression in rules.items()
            ],
        },
        opts=opts,
    )
    return k8s.admissionregistration.v1.ValidatingAdmissionPolicyBinding(
        f"{name}-policy-binding",
        spec={
            "policy_name": policy.metadata.name,
            "validation_actions": ["Deny"],
            "match_resources": {"namespace_selector": {"match_expressions": namespaces}},
        },
        opts=opts,
    )


def named(operator: str, *namespaces: str) -> dict[str, Any]:
    """Returns a label expression that selects namespaces by name. `operator` is `In` or `NotIn`."""
    return {"key": "kubernetes.io/metadata.name", "operator": operator, "values": sorted(namespaces)}
