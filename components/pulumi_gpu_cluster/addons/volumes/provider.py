"""A volume's claim in Pulumi's state. The Kubernetes provider would replace it for an edit, and so delete its data."""

from contextlib import suppress

import pulumi
from pulumi import contains_unknowns, dynamic

from ...component import KubeResource
from ...errors import Refusal
from ...kube import Kube, KubeError
from ...providers.base import Properties, Provider, changed
from . import claim as claims
from .claim import Claim
from .keys import spelt

CLAIM_TYPE = "pulumi-python:dynamic/gpu-cluster:VolumeClaim"


class VolumeClaimProvider(Provider):
    """Never replaces a claim, and deletes one only where its owner has made sure that no edit asks for that."""

    def create(self, props: Properties) -> dynamic.CreateResult:
        claim = Claim(**props["claim"])
        with Kube(props["kubeconfig"]) as kube:
            claims.provide(kube, claim, props["owner"], props["seconds"])
        return dynamic.CreateResult(claim.name, props)

    def diff(self, _id: str, olds: Properties, news: Properties) -> dynamic.DiffResult:
        is_in_order = False
        with suppress(KubeError), Kube(olds["kubeconfig"], timeout=10) as kube:  # the update asks again
            if not contains_unknowns(news["claim"]):
                _refuse_loss(kube, olds, news)
                is_in_order = claims.is_in_order(kube, Claim(**olds["claim"]))
        return dynamic.DiffResult(bool({*changed(olds, news)} - {"owner", "seconds"}) or not is_in_order)

    def update(self, _id: str, olds: Properties, news: Properties) -> dynamic.UpdateResult:
        old, new = Claim(**olds["claim"]), Claim(**news["claim"])
        with Kube(news["kubeconfig"]) as kube:
            _refuse_loss(kube, olds, news)
            if claims.find(kube, old):  # it is ours, even if the stack has been renamed
                news = news | {"owner": olds["owner"]}
            else:
                pulumi.log.warn(f"{old.key}: its claim is gone, so the stack makes a new, empty one")
            claims.provide(kube, new, news["owner"], news["seconds"])
        return dynamic.UpdateResult(news)

    def delete(self, _id: str, props: Properties) -> None:
        """Never fails, since on AKS the GPU pools go later, with the cluster."""
        claim = Claim(**props["claim"])
        subject = f"{claim.key} ({spelt(claim.gib)})"
        price = f", about ${props['monthlyPrice']:,.2f} a month" if props.get("monthlyPrice") else ""
        how = props["removal"] or f"set its PersistentVolume's reclaim policy to Delete, and run {claim.delete_command}"
        if claim.keep or not props["deletes"]:
            with suppress(KubeError), Kube(props["kubeconfig"], timeout=10) as kube:
                claims.set_reclaim_policy(kube, claim)
            if claim.keep:
                pulumi.log.warn(f"{subject} stays and bills{price}, as it has `keep`\n  to delete it: {how}")
            else:
                pulumi.log.warn(f"{subject} stays and bills{price}\n  to delete it: {claim.delete_command}")
            return
        try:
            with Kube(props["kubeconfig"], timeout=10) as kube:
                volume = claims.remove(kube, claim)
            reason = volume and f"its PersistentVolume {volume} is still there"
        except KubeError as error:
            reason = f"the cluster did not delete its claim: {error}"
        if reason and not props["cloudDeletes"]:
            pulumi.log.warn(f"{subject} may bill on{price}, as {reason}\n  to delete it: {how}")


def _refuse_loss(kube: Kube, olds: Properties, news: Properties) -> None:
    if problem := claims.loss(kube, Claim(**olds["claim"]), Claim(**news["claim"])):
        raise Refusal(problem)


class VolumeClaim(KubeResource, module="gpu-cluster", name="VolumeClaim"):
    """The dynamic resource behind a Volume."""
