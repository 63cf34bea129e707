"""Releases unwanted nodes at the start of a run, since Pulumi deletes last and only on success."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import pulumi

from ..clouds.fleet import Fleet, Nodes
from ..errors import GpuClusterError
from ..spec.pools import GpuPool
from ..spec.stack import StackSpec
from ..state.cli import PulumiStack
from ..state.stored import stack_name
from .bill import Bill, add_hooks
from .history import History

READINESS = "pulumi-python:dynamic/gpu-cluster:Readiness"
_ACCEPTANCE = "pulumi-python:dynamic/gpu-cluster:AcceptanceRun"


class EarlyRelease:
    """Deletes or shrinks pools at the start of `pulumi up`, so that they stop billing even if the run fails.

    The work is done in resource hooks, so a preview, a refresh and a run with `--target` do none of it.
    """

    leaving: dict[str, str]
    """The GPU model of each stored pool that has left the file."""
    successors: dict[str, list[GpuPool]]
    """By leaving pool, the new pools of its model that must be ready before it goes: this may be a rename."""

    def __init__(self, stack: StackSpec, history: History, fleet: Fleet) -> None:
        self._stack, self._history, self._fleet = stack, history, fleet
        self.bill = Bill(fleet, stack)
        self._may_start = asyncio.Event()
        stored = {name: gpu for name, gpu in history.gpu_models.items() if name in fleet.pools}
        self.leaving = {name: gpu for name, gpu in stored.items() if name not in stack.pools}
        new = [pool for pool in stack.all_pools if not history.find(*_last_step(pool))]
        self.successors = {}
        for name, gpu in self.leaving.items():
            same_model = [pool for pool in new if pool.model.name == gpu]
            if same_model and history.find(READINESS, f"{name}-ready"):
                self.successors[name] = same_model
        self._surplus: dict[str, int | None] = {}
        if stack.pools or not stack.cluster.gpu_nodes_only:  # or the operators would have no node to be uninstalled on
            self._surplus = dict.fromkeys(name for name in self.leaving if name not in self.successors)
        for name, pool in stack.gpu_pools.items():
            if name in stored and fleet.pools[name].most > pool.nodes.max:
                self._surplus[name] = pool.nodes.max

    @property
    def waiting_pools(self) -> dict[str, Nodes]:
        """The pools that have left the file, and still run until their successors are ready."""
        return {name: self._fleet.pools[name] for name in self.successors if name in self._fleet.pools}

    def component_arguments(self) -> tuple[dict[str, Any], pulumi.ResourceOptions]:
        """Inputs and options that make an update of the component, which comes before its children, do the release."""
        name = self._history.name
        new = {pool.name: pool for pools in self.successors.values() for pool in pools}
        transformations = [self.bill.log_before_requests(name), *map(self._release_once_ready, new.values())]
        if not self._surplus:
            return {}, pulumi.ResourceOptions(ignore_changes=["release"], transformations=transformations)

        async def release_surplus(_: pulumi.ResourceHookArgs) -> None:
            await self._release(self._surplus)

        pools = {pool: "all nodes" if keep is None else f"all but {keep}" for pool, keep in self._surplus.items()}
        inputs = {"release": {"pools": pools, "asked": datetime.now(UTC).isoformat(timespec="seconds")}}
        hook = pulumi.ResourceHook(f"{name}-release", release_surplus)
        hooks = pulumi.ResourceHookBinding(before_update=[hook])
        return inputs, pulumi.ResourceOptions(hooks=hooks, transformations=transformations)

    @contextmanager
    def start_after_checks(self, parent: pulumi.Resource) -> Iterator[None]:
        """Asks the cloud what runs and logs the bill. Nothing is released if the body raises."""
        self._fleet.ask_cloud(parent)
        self.bill.log()
        try:
            yield
        except BaseException:
            self._surplus.clear()
            raise
        finally:
            self._may_start.set()
        for name, pools in self.successors.items():
            new = " and ".join(pool.name for pool in pools)
            pulumi.warn(
                f"pools.{name} has left the file, but stays and bills until {new} is ready, as this may be a rename\n"
                f"  to release it now: put it back with `nodes: 0`, or remove {new} for one run"
            )

    def _release_once_ready(self, pool: GpuPool) -> pulumi.ResourceTransformation:
        """Makes a new pool's last step release the pools that waited for it."""

        async def release_predecessors(_: pulumi.ResourceHookArgs) -> None:
            waited = [name for name, pools in self.successors.items() if pool in pools]
            for name in waited:
                self.successors[name].remove(pool)
            await self._release({name: None for name in waited if not self.successors[name]})

        hook = pulumi.ResourceHook(f"{self._history.name}-{pool.name}-succeeds", release_predecessors)
        resource_type, role = _last_step(pool)
        last_step = (resource_type, f"{self._history.name}-{role}")
        return add_hooks(
            pulumi.ResourceHookBinding(after_create=[hook]), lambda args: (args.type_, args.name) == last_step
        )

    async def _release(self, surplus: dict[str, int | None]) -> None:
        await self._may_start.wait()
        for name, keep in surplus.items():
            nodes = self._fleet.pools.get(name)
            if nodes and (keep is None or nodes.most > keep):
                await asyncio.to_thread(self._release_pool, name, nodes, keep)

    def _release_pool(self, name: str, nodes: Nodes, keep: int | None) -> None:
        try:
            if keep is None:
                self._check_deletable(name)
            warning = self._fleet.release(name, keep)
            if warning:
                pulumi.warn(warning)
        except GpuClusterError as error:  # Pulumi's own step tries again
            pulumi.warn(f"pools.{name} was not released ahead of the run, and still bills: {error}")
            return
        if keep is None:
            del self._fleet.pools[name]
            self.bill.log(f"Released the pool {name}. ")
        else:
            self._fleet.pools[name] = Nodes(nodes.instance_type, min(nodes.count, keep), keep)
            self.bill.log(f"Shrank the pool {name}. ")

    def _check_deletable(self, name: str) -> None:
        """Only an export shows these options, which the user may have set outside the file."""
        stored = self._history.find(self._fleet.cloud.pool_type, f"{name}-pool")
        resources = json.loads(PulumiStack(stack_name()).pulumi("stack", "export"))["deployment"]["resources"]
        options: dict[str, Any] = next((each for each in resources if stored and each["urn"] == stored.urn), {})
        if options.get("protect") or options.get("retainOnDelete"):
            raise GpuClusterError("the state protects or retains it")


def _last_step(pool: GpuPool) -> tuple[str, str]:
    """The type and role of the resource that exists once the pool is fit for work."""
    return (_ACCEPTANCE, f"{pool.name}-run") if pool.acceptance else (READINESS, f"{pool.name}-ready")
