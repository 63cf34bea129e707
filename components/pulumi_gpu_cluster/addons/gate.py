"""The readiness gate: `pulumi up` succeeds only once a pool's GPUs can be scheduled."""

from typing import Any

import pulumi
from pulumi import dynamic

from ..catalog.charts import NVIDIA_OPERATOR
from ..component import Component, KubeResource, TextInput, report_problems
from ..diagnosis.gate.expectation import Expectation
from ..diagnosis.gate.repair import OperatorRepair
from ..diagnosis.gate.wait import is_ready, show_progress, wait
from ..kube import refuses_credentials
from ..providers.base import Properties, RepeatedStep, changed
from ..spec.base import Model, Positive
from ..spec.pools import GpuPool
from ..spec.stack import StackSpec
from ._framework.pool_rules import any_pool_problems


class ReadinessGateArgs(Model):
    """The arguments of ReadinessGate."""

    kubeconfig: TextInput
    """The text of the cluster's kubeconfig."""
    pool: GpuPool
    """The pool to wait for."""
    timeout_seconds: Positive = 1800
    """How long to wait for the pool's GPUs to become allocatable, including the driver build."""
    triggers: dict[str, str | int | bool | None] = {}
    """Values, such as the driver's version, whose change makes the gate wait again."""


class ReadinessGate(Component):
    """Waits until a pool's GPUs can be scheduled, so that whatever depends on it starts with usable GPUs.

    Make it depend on the pool's nodes and GPU software. It checks the live cluster in every preview and `up`.
    """

    def __init__(self, name: str, args: ReadinessGateArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        report_problems(any_pool_problems(args.pool), opts)
        super().__init__("gpu-cluster:addons:ReadinessGate", name, None, opts)
        inputs = {
            "expects": Expectation.of(args.pool).model_dump(by_alias=True),
            "timeoutSeconds": args.timeout_seconds,
            "triggers": {key: str(value) for key, value in args.triggers.items()},
        }
        Readiness(ReadinessProvider(), f"{name}-ready", args.kubeconfig, inputs, self.child(protect=False))
        self.register_outputs({})


class Readiness(KubeResource, module="gpu-cluster", name="Readiness"):
    """The dynamic resource behind a ReadinessGate."""


class ReadinessProvider(RepeatedStep):
    """Waits for the pool on create and update, and reports a diff whenever the pool is not ready."""

    def diff(self, _id: str, olds: Properties, news: Properties) -> dynamic.DiffResult:
        if changed(olds, news):
            return dynamic.DiffResult(changes=True)
        return dynamic.DiffResult(changes=not is_ready(news["kubeconfig"], Expectation(**news["expects"])))

    def create(self, props: Properties) -> dynamic.CreateResult:
        kubeconfig, expected = props["kubeconfig"], Expectation(**props["expects"])
        repair = OperatorRepair(kubeconfig, show_progress)
        wait(kubeconfig, expected, props["timeoutSeconds"], show_progress, repair=repair)
        return dynamic.CreateResult(expected.pool, props)

    def delete(self, _id: str, props: Properties) -> None:
        """Warns about rejected credentials: a destroy gets here first, and Pulumi's own later error names no fix."""
        if refuses_credentials(props["kubeconfig"]):
            pulumi.log.warn(
                "the cluster refuses the credentials in the state, so nothing in it can be deleted\n"
                "  fix: set a new kubeconfig, run `gpu-cluster recover`, then run this again"
            )


def driver_triggers(stack: StackSpec, pool: GpuPool) -> dict[str, Any]:
    """Returns values that change when the pool gets another driver, so that the gate and the tests run again."""
    if pool.vendor.name == "amd":
        return {"driver": stack.amd.driver_version or "host"}
    if pool.vendor.name == "nvidia":
        return {"driver": stack.nvidia.version or NVIDIA_OPERATOR.version}
    return {}
