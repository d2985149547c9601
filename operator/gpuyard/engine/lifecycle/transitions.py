"""Every way in which an attempt ends, and what each costs the job."""

from dataclasses import dataclass, replace
from typing import Literal

from gpuyard.engine.cluster.jobs import Job
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.wakeups import PLACED
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.model import Readiness
from gpuyard.engine.plan import Action
from gpuyard.engine.record import Phase, Reason, Record, Stage, Stop
from gpuyard.engine.wording import duration

AVOIDED = 16
REVIVE = "set the annotation gpuyard.io/retry to a new value to try again"
_BRIEF = Readiness(backoff_base=5, backoff_max=300)


@dataclass(frozen=True, slots=True)
class Transition:
    reason: Reason
    phase: Phase = Phase.PENDING
    counter: Literal["", "failures", "refusals", "evictions", "timeouts"] = ""
    """The field of the record that counts it."""
    pauses_from: int = 0
    """The count from which the job pauses, each time twice as long; 0 for never."""
    deactivates: bool = False
    """It pauses by the job's own policy, goes to the back of the queue, and at last waits for a person."""
    to_back: bool = False
    refunds: bool = False
    """The retries that restarts in place took in this attempt are given back."""
    avoids: bool = False
    """The node is tried last from now on."""
    judged: bool = True
    """It is a verdict on pods that ran, and so is the job's last stop even if they are gone."""
    action: Action = Action.RELEASE


# fmt: off
COMPLETED       = Transition(Reason.COMPLETED, Phase.SUCCEEDED)
FAILED          = Transition(Reason.POD_FAILED, Phase.FAILED)
OUT_OF_TIME     = Transition(Reason.TIME_LIMIT, Phase.FAILED)
SLICE_OVER      = Transition(Reason.TIME_LIMIT, to_back=True)
SLICE_UNUSED    = Transition(Reason.TIME_LIMIT, counter="refusals", pauses_from=2, to_back=True)
DOOMED          = Transition(Reason.DEPENDENCY_FAILED, Phase.FAILED)
REJECTED        = Transition(Reason.USER_AT_LIMIT, Phase.FAILED)
IDLE            = Transition(Reason.IDLE, Phase.DEACTIVATED, action=Action.EVICT)
SUSPENDED       = Transition(Reason.SUSPENDED, Phase.SUSPENDED, judged=False)
SENT_BACK       = Transition(Reason.SUSPENDED, to_back=True, judged=False)
PODS_GONE       = Transition(Reason.POD_DELETED, judged=False)
NO_NODES        = Transition(Reason.WAITING_FOR_SCALE_UP, judged=False)
REFUSED_BY_API  = Transition(Reason.INVALID_SPEC, counter="refusals", pauses_from=1, judged=False)
ACCUSED         = Transition(Reason.POD_FAILED)
RETRY           = Transition(Reason.POD_FAILED, counter="failures", pauses_from=1, avoids=True)
RETRY_AT_ONCE   = Transition(Reason.POD_FAILED, counter="failures", avoids=True)
RETRY_ELSEWHERE = Transition(Reason.POD_FAILED, avoids=True)
NODE_LOST       = Transition(Reason.NODE_LOST, refunds=True)
DELETED         = Transition(Reason.POD_DELETED, counter="refusals", pauses_from=2, refunds=True)
PUSHED_OUT      = Transition(Reason.POD_DELETED, counter="refusals", pauses_from=2, refunds=True, avoids=True)
REFUSED_BY_NODE = Transition(Reason.POD_REFUSED, counter="refusals", pauses_from=2, refunds=True, avoids=True)
USED_TOO_MUCH   = Transition(Reason.POD_EVICTED, counter="evictions", pauses_from=2, deactivates=True,
                             refunds=True, avoids=True)
NOT_READY       = Transition(Reason.PODS_READY_TIMEOUT, counter="timeouts", pauses_from=1, deactivates=True,
                             avoids=True, action=Action.EVICT)
# fmt: on


def end(state: State, job: Job, how: Transition, message: str, node: str = "") -> None:
    """End the attempt, if there is one, and put the job where the table says."""
    old, now, phase = job.record, state.now, how.phase
    policy = job.spec.readiness if how.deactivates else _BRIEF
    n = getattr(old, how.counter) + 1 if how.counter else 0
    steps = n - how.pauses_from + 1 if how.pauses_from else 0
    pause = _backoff(policy, steps)
    if how.deactivates and (n > policy.backoff_limit or _backoff(policy, steps - 1) >= policy.backoff_max):
        message += f"; deactivated at {how.counter.removesuffix('s')} {n}: {REVIVE}"
        pause, phase = 0, Phase.DEACTIVATED
    elif how.deactivates or how.counter == "failures":
        noun, most = ("requeue", policy.backoff_limit) if how.deactivates else ("retry", job.spec.max_retries)
        message += f"; {noun} {n} of {most}" + (f" comes after {duration(pause)}" if pause else "")
    cause = Stop(how.reason, message, now)
    runs.stop(state, job.gang, cause, how.action)
    if old.attempts and old.attempts[-1].end == old.stop and _is_verdict(old, how):
        last = old.attempts[-1]
        job.update(attempts=(*old.attempts[:-1], replace(last, end=replace(cause, at=last.end.at))))
    job.update(phase=phase, **({how.counter: n} if how.counter else {}))
    if phase.finished:
        job.update(stop=old.stop, succeeded=old.succeeded, failure=None, finished_at=now)
    elif how.judged:
        job.update(stop=cause)
    if how.phase is not Phase.PENDING:
        job.update(expected_start=None)
    if pause:
        job.update(requeue_at=now + pause)
    if how.to_back or (how.deactivates and pause):
        job.update(queued=(now + pause, old.queued[1]))
    if how.avoids and node:
        job.update(avoid=(*(other for other in old.avoid if other != node), node)[-AVOIDED:])
    if how.refunds:
        job.update(failures=max(old.failures - (old.restarts or 0), 0), restarts=None)
        if job.spec.counts_failures and how is not REFUSED_BY_NODE:
            job.update(disrupted_at=now)


def _is_verdict(old: Record, how: Transition) -> bool:
    """Whether it says how the last attempt really ended, which was stopped before that was known."""
    late = how is COMPLETED or (old.stop is not None and old.stop.reason is Reason.POD_FAILED)
    return late and how.judged and how not in (DOOMED, REJECTED) and not old.entitlement


def _backoff(policy: Readiness, n: int) -> float:
    return min(policy.backoff_base * 2.0 ** min(n - 1, 64), policy.backoff_max) if n > 0 else 0


def refused_by_api(state: State, job: Job, message: str) -> None:
    """A gang lets go of everything. If only replicas above the minimum were being made, only they do."""
    job.vetted_until = float("-inf")
    if job.gang.run is None or job.gang.run.stage is not Stage.CREATED:
        end(state, job, REFUSED_BY_API, message)
        return
    pause_extras(state, job, message)
    for unit in job.extras.values():
        if unit.run and unit.run.stage is not Stage.CREATED:
            runs.stop(state, unit, Stop(Reason.INVALID_SPEC, message, state.now))


def pause_extras(state: State, job: Job, why: str) -> None:
    job.notes["extras"] = why
    runs.save(state, job, extras_after=state.now + job.spec.readiness.backoff_base)


def forget(state: State, job: Job) -> None:
    """The job has shown that it can run. Evictions for its own use stay counted, as they may take hours."""
    if job.record.avoid and job.extras:
        state.wakeups.emit(PLACED)  # A greedy search for its other replicas may now take another way.
    runs.save(state, job, timeouts=0, refusals=0, avoid=())


def forgive(state: State, job: Job) -> None:
    """A new retry token ends a failure, a deactivation or a backoff."""
    runs.save(state, job, retry_token=job.spec.retry_token, unbindable=False, stockouts=())
    if job.record.phase is Phase.FAILED:
        job.update(finished_at=None, succeeded=frozenset(), failures=0, refusals=0, restarts=None)
        job.update(phase=Phase.DEACTIVATED, reason=None, message="")
    if job.record.phase is Phase.DEACTIVATED or job.record.requeue_at is not None:
        queued = (state.now, job.record.queued[1])
        runs.save(state, job, phase=Phase.PENDING, timeouts=0, evictions=0, requeue_at=None, queued=queued)
