"""The ways in which an attempt ends through no failure of its own, and what each costs the job."""

from __future__ import annotations

from typing import Any

from gpuyard.engine.cluster import suspects
from gpuyard.engine.cluster.jobs import Job
from gpuyard.engine.cluster.state import State
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.lifecycle.health import Health, Trouble
from gpuyard.engine.model import Disruption
from gpuyard.engine.plan import Action
from gpuyard.engine.record import Phase, Reason, Stage, Stop
from gpuyard.engine.wording import duration, moment

REFUSAL_BACKOFF = (5.0, 300.0)
"""The first and the longest pause after a pod is refused or taken away."""
AVOIDED = 16
_REVIVE = "set the annotation gpuyard.io/retry to a new value to try again"
_BACKS_OFF_AFTER = {
    Reason.PODS_READY_TIMEOUT: "a readiness timeout",
    Reason.POD_FAILED: "a failure",
    Reason.POD_EVICTED: "an eviction by a kubelet",
    Reason.POD_DELETED: "the loss of a pod",
    Reason.POD_REFUSED: "a refused pod",
}


def backoff(base: float, longest: float, n: int) -> float:
    return min(base * 2.0 ** min(n - 1, 64), longest) if n > 0 else 0


def finish(state: State, job: Job, phase: Phase, reason: Reason, message: str) -> None:
    kept: dict[str, Any] = {
        "stop": job.record.stop,
        "succeeded": job.record.succeeded,
        "expected_start": None,
        "failure": None,
    }
    runs.stop(state, job.gang, Stop(reason, message, state.now), phase=phase, finished_at=state.now, **kept)


def requeue(
    state: State, job: Job, cause: Stop, pause: float, node: str = "", evict: bool = False, **fields: Any
) -> None:
    """End the attempt, if it still runs. The next comes after the pause, and tries the node last."""
    if node:
        fields["avoid"] = (*(other for other in job.record.avoid if other != node), node)[-AVOIDED:]
    fields |= {"requeue_at": state.now + pause if pause else None, "stop": cause}
    runs.stop(state, job.gang, cause, Action.EVICT if evict else Action.RELEASE, **fields)


def disrupted(state: State, job: Job, trouble: Trouble) -> None:
    """No retry is spent, and those that restarts in place took in this attempt are given back."""
    record, cause = job.record, Stop(trouble.reason, trouble.message, state.now)
    runs.save(state, job, failures=max(record.failures - (record.restarts or 0), 0), restarts=None)
    if job.spec.counts_failures and trouble.reason is not Reason.POD_REFUSED:
        runs.save(state, job, disrupted_at=state.now)
    if trouble.reason is Reason.NODE_LOST:
        requeue(state, job, cause, 0)
    elif trouble.reason is Reason.POD_EVICTED:
        _back_off(state, job, trouble, "evictions", pause_after=2)
    else:
        at_fault = trouble.reason is Reason.POD_REFUSED or trouble.disruption is Disruption.PRESSURE
        pause = backoff(*REFUSAL_BACKOFF, record.refusals)
        requeue(state, job, cause, pause, trouble.node if at_fault else "", refusals=record.refusals + 1)


def timed_out(state: State, job: Job, health: Health, timeout: float) -> None:
    assert job.gang.run is not None
    message = (
        f"{health.unready} of {len(job.gang.run.spots)} pods were not ready for {duration(round(timeout, 3))}"
    )
    message += f" ({health.problem})" if health.problem else ""
    suspects.note_failure(state, job, health.stuck_on)
    _back_off(state, job, Trouble(Reason.PODS_READY_TIMEOUT, message, health.stuck_on), "timeouts", 1)


def _back_off(state: State, job: Job, trouble: Trouble, counter: str, pause_after: int) -> None:
    """Count one more. From the `pause_after`th on the job pauses, ever longer, until it is deactivated."""
    policy, n = job.spec.readiness, getattr(job.record, counter) + 1
    delays, steps = (policy.backoff_base, policy.backoff_max), n - pause_after + 1
    fields: dict[str, Any] = {counter: n}
    pause, message = backoff(*delays, steps), trouble.message
    if n > policy.backoff_limit or backoff(*delays, steps - 1) >= policy.backoff_max:
        message += f"; deactivated at {counter.removesuffix('s')} {n}: {_REVIVE}"
        pause, fields["phase"] = 0, Phase.DEACTIVATED
    else:
        message += f"; requeue {n} of {policy.backoff_limit}"
        if pause:
            message += f" comes after {duration(pause)}"
            fields["queued"] = (state.now + pause, job.record.queued[1])
    cause = Stop(trouble.reason, message, state.now)
    requeue(
        state, job, cause, pause, trouble.node, evict=trouble.reason is Reason.PODS_READY_TIMEOUT, **fields
    )


def refused_by_api(state: State, job: Job, message: str) -> None:
    """A gang lets go of everything. If only replicas above the minimum were being made, only they do."""
    n = job.record.refusals + 1
    again = state.now + backoff(*REFUSAL_BACKOFF, n)
    cause = Stop(Reason.INVALID_SPEC, message, state.now)
    job.vetted_until = float("-inf")
    if job.gang.run is None or job.gang.run.stage is not Stage.CREATED:
        runs.stop(state, job.gang, cause, refusals=n, requeue_at=again)
        return
    pause_extras(state, job, message)
    for unit in job.extras.values():
        if unit.run and unit.run.stage is not Stage.CREATED:
            runs.stop(state, unit, cause)


def pause_extras(state: State, job: Job, why: str) -> None:
    job.notes["extras"] = why
    runs.save(state, job, extras_after=state.now + job.spec.readiness.backoff_base)


def remind(state: State, job: Job, until: float) -> None:
    """For a job that was resumed in the middle of a backoff."""
    stop = job.record.stop
    reason = stop.reason if stop and stop.reason in _BACKS_OFF_AFTER else Reason.POD_REFUSED
    message = f"it backs off until {moment(until)}, after {_BACKS_OFF_AFTER[reason]}; {_REVIVE} now"
    runs.save(state, job, reason=reason, message=message)


def forget(state: State, job: Job) -> None:
    """The job has shown that it can run. Evictions for its own use stay counted, as they may take hours."""
    runs.save(state, job, timeouts=0, refusals=0, avoid=())


def forgive(state: State, job: Job) -> None:
    """A new retry token ends a deactivation or a backoff."""
    runs.save(state, job, retry_token=job.spec.retry_token)
    if job.record.phase is Phase.DEACTIVATED or job.record.requeue_at is not None:
        queued = (state.now, job.record.queued[1])
        runs.save(state, job, phase=Phase.PENDING, timeouts=0, evictions=0, requeue_at=None, queued=queued)
