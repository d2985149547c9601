"""By when a run's pods must be Ready, and when having been Ready wipes out the job's earlier setbacks."""

from gpuyard.engine.cluster import suspects
from gpuyard.engine.cluster.jobs import Job, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.lifecycle import runs, transitions
from gpuyard.engine.lifecycle.health import Health
from gpuyard.engine.record import Phase, Reason
from gpuyard.engine.wording import admitted_message, duration

STEADY = 60.0
"""How long a container that keeps crashing must stay up before its gang has recovered."""


def deadline(unit: Unit, unready_since: float | None, health: Health) -> tuple[float, float]:
    """By when a run that is not ready must be, and how long it was given.

    Probes get the time that they ask for, but only once: a container that restarts doesn't earn it again.
    """
    assert unit.run is not None
    policy = unit.job.spec.readiness
    since, given = unit.run.since, policy.timeout
    if unready_since is not None:
        since, given = unready_since, policy.recovery_timeout
    if health.probing_until > since + given:
        given = min(health.probing_until - since, given + health.probe_time)
    return since + given, given


def overdue(state: State, job: Job, gang: Health) -> bool:
    """Pods that vanish after their deadline have still timed out, whoever deleted them."""
    record = job.record
    unready = record.phase is Phase.ADMITTED or record.unready_since is not None
    return unready and state.now >= max(job.ready_by, deadline(job.gang, record.unready_since, gang)[0])


def in_time(state: State, job: Job, gang: Health) -> bool:
    """Whether the gang may go on. If not, it has been stopped."""
    if gang.unreachable and not gang.trouble:
        return True
    if gang.unready:
        if job.record.phase is Phase.RUNNING and job.record.unready_since is None:
            runs.save(state, job, unready_since=state.now)
        at, given = deadline(job.gang, job.record.unready_since, gang)
        if state.now >= at:
            _time_out(state, job, gang, given)
            return False
        job.ready_by = at
        state.wake(job, at)
    else:
        _ready(state, job, gang)
    job.notes["pods"] = gang.problem
    if (message := admitted_message(job)) != job.record.message:
        runs.save(state, job, message=message)
    return True


def too_slow(health: Health, given: float) -> str:
    return f"not ready for {duration(round(given, 3))}" + (health.problem and f" ({health.problem})")


def _time_out(state: State, job: Job, gang: Health, given: float) -> None:
    assert job.gang.run is not None
    message = f"{gang.unready} of {len(job.gang.run.spots)} pods were {too_slow(gang, given)}"
    suspects.note_failure(state, job, gang.stuck_on)
    transitions.end(state, job, transitions.NOT_READY, message, gang.stuck_on)


def _ready(state: State, job: Job, gang: Health) -> None:
    record = job.record
    if record.unready_since is not None and gang.crash_looping and state.now < gang.ready_since + STEADY:
        state.wake(job, gang.ready_since + STEADY)
        return
    if record.phase is not Phase.RUNNING or record.unready_since is not None:
        runs.save(state, job, phase=Phase.RUNNING, reason=Reason.PODS_READY, unready_since=None)
    if record.timeouts or record.refusals or record.avoid:
        assert job.gang.run is not None
        lasted = max(gang.ready_since, job.gang.run.since) + job.spec.readiness.recovery_timeout
        if state.now >= lasted:
            transitions.forget(state, job)
        else:
            state.wake(job, lasted)
