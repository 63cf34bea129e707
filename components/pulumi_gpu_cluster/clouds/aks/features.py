"""Checks the subscription's InfiniBand feature. Every stack shares the feature, so no stack registers it."""

from collections.abc import Iterable

import pulumi
from pulumi_azure_native import features

from ...errors import Problem
from ...spec.pools import GpuPool
from .arm import AzureError, provider_call

NAMESPACE, FEATURE = "Microsoft.ContainerService", "AKSInfinibandSupport"
_WHICH = f"--namespace {NAMESPACE} --name {FEATURE}"


def infiniband_problems(pools: Iterable[GpuPool], parent: pulumi.Resource) -> list[Problem]:
    """Reports each InfiniBand pool if the subscription has not registered the feature.

    Registering later does not fix a pool: the feature decides where its nodes are placed.
    """
    keys = [f"{pool.key}.infiniband" for pool in pools if pool.infiniband]
    if not keys:
        return []
    options = pulumi.InvokeOptions(parent=parent)
    try:
        with provider_call():
            found = features.get_subscription_feature_registration(FEATURE, NAMESPACE, options)
        state = found.properties and found.properties.state
    except AzureError as error:
        if error.status != 404:
            pulumi.warn(f"Azure did not say whether {FEATURE} is registered; check with `az feature show {_WHICH}`")
            return []
        state = "NotRegistered"
    if state == "Registered":
        return []
    fix = (
        f"run `az feature register {_WHICH}`, wait until `az feature show {_WHICH}` says Registered,"
        f" then run `az provider register --namespace {NAMESPACE}`"
    )
    return [Problem(key, f"the subscription's feature {FEATURE} is {state}", fix) for key in keys]
