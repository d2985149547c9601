"""All that keeps an unfinished job out of its team's queue. A gate says whether it is shut, and why."""

from collections.abc import Callable
from math import inf

from gpuyard.engine.cluster.jobs import OVERDUE, Job
from gpuyard.engine.cluster.state import State
from gpuyard.engine.lifecycle import metering, runs, transitions
from gpuyard.engine.record import Phase, Reason
from gpuyard.engine.wording import moment

_BACKS_OFF_AFTER = {
    Reason.PODS_READY_TIMEOUT: "a readiness timeout",
    Reason.POD_FAILED: "a failure",
    Reason.POD_EVICTED: "an eviction by a kubelet",
    Reason.POD_DELETED: "the loss of a pod",
    Reason.POD_REFUSED: "a refused pod",
    Reason.TIME_LIMIT: "a time limit that ended before it was Ready",
}


def _awaits_verdict(state: State, job: Job) -> bool:
    if job.record.failure and job.record.reason is None:  # it was resumed, and `blame` has the words
        state.stale_jobs[job] = None
    return job.record.failure is not None


def _backs_off(state: State, job: Job) -> bool:
    record, until = job.record, job.record.requeue_at
    if until is None:
        return False
    if until <= state.now:
        runs.save(state, job, requeue_at=None, queued=min(record.queued, (state.now, record.queued[1])))
        return False
    if record.reason is None:  # it was resumed
        stop = record.stop
        reason = stop.reason if stop and stop.reason in _BACKS_OFF_AFTER else Reason.POD_REFUSED
        message = f"it backs off until {moment(until)}, after {_BACKS_OFF_AFTER[reason]}"
        runs.save(state, job, reason=reason, message=f"{message}; {transitions.REVIVE} now")
    state.wake(job, until)
    return True


def _invalid(state: State, job: Job) -> bool:
    if shut := bool(job.spec.invalid or not job.gang.tasks):
        state.words.new[job] = None
    return shut


def _barred(state: State, job: Job) -> bool:
    if job.barred:
        state.words.new[job] = None
    return job.barred


GATES: tuple[Callable[[State, Job], bool], ...] = (_awaits_verdict, _backs_off, _invalid, _barred)


def follow_allowances(state: State, job: Job) -> None:
    """When one is spent or begins anew, its waiting units leave their lines, to be put into others."""
    if (bar := metering.bar_of(state, job)) == job.bar:
        return
    job.bar = bar
    for unit in job.units():
        if unit.line:
            runs.leave_queue(state, unit)
    if job.gang.run:
        state.wakeups.freed(job.team.topics, in_quota=True)
        state.touch(job.team)


def _follow_stockouts(state: State, job: Job) -> None:
    """While a flavor is paused for it, it is in a line of its own."""
    paused = tuple(one for one in job.record.stockouts if one.until > state.now)
    if paused != job.stockouts:
        job.stockouts = paused
        if job.gang.line:
            _refile(state, job)
    for one in paused:
        state.wake(job, one.until)


def _refile(state: State, job: Job) -> None:
    """Move a waiting gang to the line where it now belongs. It keeps its hold."""
    job.team.delist(job.gang)
    runs.join_queue(state, job.gang)


def queue(state: State, job: Job) -> None:
    """Put a job that has no run, and is neither suspended nor deactivated, in line if no gate is shut."""
    if job.record.phase is not Phase.PENDING:
        runs.save(state, job, phase=Phase.PENDING, reason=None, message="")
    follow_allowances(state, job)
    if job.stockouts or job.record.stockouts:
        _follow_stockouts(state, job)
    if any(gate(state, job) for gate in GATES):
        return
    if job.gang.line is None:
        runs.join_queue(state, job.gang)
    else:
        if job.record.overdue and job.gang.order.use != OVERDUE:
            _refile(state, job)
            metering.reordered(state, job.team)
        state.touch(job.team, owning=False)
        if (job.record.expected_start or inf) <= state.now:
            state.words.restated[job] = None
        else:
            state.wake(job, job.record.expected_start or inf)
