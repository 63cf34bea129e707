"""Node Feature Discovery rules that label nodes by their PCI devices."""

from collections.abc import Sequence

import pulumi
import pulumi_kubernetes as k8s

from ...spec.base import Values

RULES = "/apis/nfd.k8s-sigs.io/v1alpha1/nodefeaturerules"


def pci_rule(
    name: str,
    rule_name: str,
    labels: dict[str, str],
    vendor: str,
    devices: Sequence[str],
    opts: pulumi.ResourceOptions,
    also: Sequence[Values] = (),
) -> "k8s.apiextensions.CustomResource":
    """Declares a NodeFeatureRule that labels each node which has one of these PCI devices and matches `also`."""
    ids = {"vendor": {"op": "In", "value": [vendor]}, "device": {"op": "In", "value": list(devices)}}
    features = [{"feature": "pci.device", "matchExpressions": ids}, *also]
    return k8s.apiextensions.CustomResource(
        name,
        api_version="nfd.k8s-sigs.io/v1alpha1",
        kind="NodeFeatureRule",
        metadata={"name": rule_name},
        spec={"rules": [{"name": rule_name, "labels": labels, "matchFeatures": features}]},
        opts=opts,
    )


def pci_devices(rule: Values) -> set[str]:
    """Returns the devices that a rule made by `pci_rule` matches, each as vendor:device."""
    ids = rule["matchFeatures"][0]["matchExpressions"]
    return {f"{vendor}:{device}" for vendor in ids["vendor"]["value"] for device in ids["device"]["value"]}
