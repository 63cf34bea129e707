"""One run of a job, and what the state holds of a job's latest run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self

from ...kube import Object, annotations_of, name_of, true_conditions
from ...spec.base import Values
from ...state.stored import StoredResource, stored_resources
from .unmarked import was_made_from
from .written import digest

COMPONENT_TYPE = "gpu-cluster:addons:GpuJob"
RUN = "pulumi-gpu-cluster/run"
"""The annotation with a Job's run id. A change to it, and to nothing else, replaces the Job."""
WAIT_SECONDS = "pulumi.com/timeoutSeconds"
_JOB, _STASH = "kubernetes:batch/v1:Job", "pulumi:index:Stash"


def stored_jobs() -> list[StoredResource]:
    """The GpuJobs in the state, with their Jobs and records."""
    kinds = (COMPONENT_TYPE, _JOB, _STASH)
    return [each for each in stored_resources() if each.type in kinds and COMPONENT_TYPE in each.urn]


def is_placeholder(job: Object) -> bool:
    """Whether the Job only stands in for one that was deleted, and starts no pod."""
    return bool(job["spec"].get("completions") == 0)


@dataclass(frozen=True)
class Run:
    """One run of a job. The component's output `run` holds these fields."""

    id: str
    """`token/digest/serial`: the token and the settings that it began with, and the count of the job's Jobs."""
    token: str = ""
    """The id of the resource that `--replace` replaces, which a run may have begun without."""
    job: str = ""
    """The name of the Job that the outcome is of."""
    outcome: Literal["", "awaited", "failed", "succeeded"] = ""
    """`awaited` means that `pulumi up` waited, and saw no end."""

    @classmethod
    def of(cls, run_id: str) -> Self:
        return cls(run_id, run_id.split("/")[0])

    @property
    def digest(self) -> str:
        return self.id.split("/")[1]

    @property
    def serial(self) -> int:
        return int(self.id.split("/")[2])

    @property
    def annotation(self) -> str | None:
        """The value of RUN. The Jobs of releases up to 0.2.0 have none, and the serial 0."""
        return self.id if self.serial else None

    def seen_in(self, job: Object | None) -> Self:
        """The run with the outcome that this Job shows, if the Job is its own."""
        if not job or is_placeholder(job) or annotations_of(job).get(RUN) != self.annotation:
            return self
        conditions, outcome = true_conditions(job), self.outcome if self.job in ("", name_of(job)) else ""
        if "Complete" in conditions:
            outcome = "succeeded"
        elif "Failed" in conditions:
            outcome = "failed"
        elif not outcome and WAIT_SECONDS in annotations_of(job):
            outcome = "awaited"
        return replace(self, job=name_of(job), outcome=outcome)


class Past:
    """What the state held of one job when this `pulumi up` began. After a rename by alias, the token finds it."""

    outputs: Values
    """The component's."""
    job: Object | None
    """The Job as Pulumi last saw it."""
    awaited: str
    """The id of the last run that `pulumi up` set out to wait for, if any."""
    latest: Run | None
    """None if the job has never run."""
    next_serial: int
    """The serial of the next Job."""
    is_replaced: bool
    """Whether `--replace` has asked for another run since the latest began."""

    def __init__(self, state: list[StoredResource], urn: str, token: str, settings: Values, waits: bool) -> None:
        self._state, self._urn, self._token = state, urn, token
        own = next((each.outputs for each in state if each.urn == urn), None)
        self.outputs = own or self._renamed(lambda outputs: f"{(outputs.get('run') or {}).get('token')}/")
        self.job = self._child(_JOB, "job") or self._renamed_job()
        attempt = (self._child(_STASH, "awaited") or self._renamed(lambda outputs: outputs.get("input"))).get("input")
        self.awaited = attempt if attempt and attempt != self.outputs.get("skipped") else ""
        has_token = bool(self._child(_STASH, "job"))

        runs = self._runs()
        if not runs and (self.job or self.outputs.get("name")):  # an earlier release ran it
            is_edited = self.job and not was_made_from(self.job, settings)
            runs = [Run.of(f"/{'earlier' if is_edited else digest(settings)}/0")]
        elif not runs and waits and own is not None and not has_token:  # and there, its wait failed
            runs = [Run(f"/{digest(settings)}/0", outcome="awaited")]
        latest = max(runs, key=lambda run: run.serial, default=None)
        if latest and not latest.outcome and latest.id == self.awaited:
            latest = replace(latest, outcome="awaited")
        self.latest = latest.seen_in(self.job) if latest else None
        self.next_serial = 1 + max(latest.serial if latest else 0, Run.of(attempt).serial if attempt else 0)
        tokens = {run.token for run in runs if latest and run.id == latest.id and run.token}
        self.is_replaced = has_token and bool(tokens) and token not in tokens

    def has_unmarked(self, settings: Values) -> bool:
        """Whether an earlier release made any Job from these settings."""
        return any(RUN not in annotations_of(job) and was_made_from(job, settings) for job in self._jobs())

    def _runs(self) -> list[Run]:
        """From each place that names one. Any of them can be lost or behind: by a refresh, a failure or `--target`."""
        runs = [Run(**self.outputs["run"])] if self.outputs.get("run") else []
        if self.awaited:
            runs.append(Run.of(self.awaited))
        if self.job and RUN in annotations_of(self.job) and not (runs and is_placeholder(self.job)):
            runs.append(Run.of(annotations_of(self.job)[RUN]))
        return runs

    def _child(self, kind: str, role: str) -> Values | None:
        *types, name = self._urn.split("::", 3)
        urn = f"{'::'.join(types)}${kind}::{name}-{role}"
        return next((each.outputs for each in self._state if each.urn == urn), None)

    def _jobs(self) -> Iterator[Object]:
        return (each.outputs for each in self._state if each.type == _JOB and "spec" in each.outputs)

    def _is_own(self, run_id: object) -> bool:
        return bool(self._token) and str(run_id).startswith(f"{self._token}/")

    def _renamed(self, run_id: Callable[[Values], object]) -> Values:
        return next((each.outputs for each in self._state if self._is_own(run_id(each.outputs))), {})

    def _renamed_job(self) -> Object | None:
        name = self.outputs.get("name")
        found = (job for job in self._jobs() if name_of(job) == name or self._is_own(annotations_of(job).get(RUN)))
        return next(found, None)
