"""Fails `pulumi up` for a job with `wait` whose Job is gone and was never seen to succeed."""

import pulumi
from pulumi import dynamic

from ...providers.base import Properties, RepeatedStep


class JobOutcomeProvider(RepeatedStep):
    """Fails with the input `problem`, if any. As a step, it obeys `--target` and `--continue-on-error`."""

    def create(self, props: Properties) -> dynamic.CreateResult:
        if props["problem"]:
            raise pulumi.RunError(props["problem"])
        return dynamic.CreateResult("outcome", props)


class JobOutcome(dynamic.Resource, module="gpu-cluster", name="JobOutcome"):
    """The dynamic resource that reports such a job's failure."""
