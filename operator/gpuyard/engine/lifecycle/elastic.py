"""Replicas above a task's minimum, which wait, start and stop one by one while their gang runs."""

from math import inf

from gpuyard.engine.cluster.jobs import Job, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.lifecycle import readiness, runs, transitions
from gpuyard.engine.lifecycle.health import Health, Pods
from gpuyard.engine.record import Reason, Stop

JOINED_IN = 120.0
"""Seconds that a replica of a collective job may need to join its peers."""
_LAST_WORD = 10.0
"""For how many seconds the failure of one that may not have joined waits for the news that they are done."""


def enlist(state: State, job: Job) -> None:
    """Put in line the replicas that may start. None may join a collective task that has begun to end."""
    tasks = [task for task in job.spec.tasks if task.replicas > task.min_replicas]
    if not tasks and not job.extras:
        return
    assert job.gang.run is not None
    taken = {(spot.task, spot.replica) for spot in job.gang.run.spots} | job.record.succeeded
    replicas = [(task.name, n) for task in tasks for n in range(task.min_replicas, task.replicas)]
    ending = {task for task, _ in job.record.succeeded if job.spec.collective}
    if ending and job.record.succeeded.issuperset((spot.task, spot.replica) for spot in job.gang.run.spots):
        ending = {task.name for task in tasks}
    paused = job.extras_paused(state.now) or bool(job.spec.invalid) or job.barred
    wanted = {key: None for key in replicas if key not in taken and key[0] not in ending and not paused}
    existing = set(replicas)
    for key, unit in list(job.extras.items()):
        if unit.run and (key not in existing or key in job.record.succeeded) and not job.spec.invalid:
            runs.stop(state, unit, Stop(Reason.COMPLETED, "the replica is no longer needed", state.now))
        if unit.run is None and key not in wanted:
            runs.leave_queue(state, job.extras.pop(key))
    for key in wanted:
        unit = job.extras.get(key) or job.extras.setdefault(key, Unit(job, ((key[0], 1),), key[1]))
        if unit.run is None and unit.line is None:
            runs.join_queue(state, unit)
    if job.extras_paused(state.now):
        state.wake(job, job.record.extras_after or inf)


def drop_latecomers(state: State, job: Job, found: dict[Unit, Health], pods: Pods) -> None:
    """A collective job doesn't depend on a replica that came too late to join: it would fail or hang.

    Takes such replicas out of `found`, having stopped them or set a time to look again.
    """
    gang = job.gang.run
    assert gang is not None
    peers = [pods.get((gang.serial, spot.task, spot.replica)) for spot in gang.spots]
    done = all((spot.task, spot.replica) in job.record.succeeded for spot in gang.spots)
    ended = max((pod.ended_at for pod in peers if pod), default=0) if done else state.now
    for unit, health in list(found.items()):
        assert unit.run is not None
        spot = unit.run.spots[0]
        pod = pods.get((unit.run.serial, spot.task, spot.replica))
        started = pod.started_at if pod and pod.started_at is not None else inf
        if (spot.task, spot.replica) in job.record.succeeded or started < ended - JOINED_IN:
            continue
        if done:
            until = ended + job.spec.readiness.recovery_timeout
            if health.trouble or started >= ended or state.now >= until:
                runs.stop(state, unit, Stop(Reason.COMPLETED, "its peers have finished", state.now))
                until = inf
        elif health.failed and pod and state.now < pod.ended_at + _LAST_WORD:
            until = pod.ended_at + _LAST_WORD
        else:
            continue
        del found[unit]
        state.wake(job, until)


def supervise(state: State, unit: Unit, health: Health) -> None:
    """A replica that is lost or never gets ready goes alone, and the gang runs on."""
    job = unit.job
    assert unit.run is not None
    if not health.unready:
        unit.ready_until = inf
    elif unit.ready_until == inf:
        unit.ready_until = state.now
    deadline, timeout = readiness.deadline(unit, unit.ready_until, health)
    reason, message = (health.trouble.reason, health.trouble.message) if health.trouble else (None, "")
    if reason is None and health.unready and state.now >= deadline:
        reason = Reason.PODS_READY_TIMEOUT
        message = f"a replica was {readiness.too_slow(health, timeout)}"
    if reason is None:
        state.wake(job, min(health.look_at, deadline) if health.unready else health.look_at)
        return
    if reason in (Reason.PODS_READY_TIMEOUT, Reason.POD_REFUSED, Reason.POD_EVICTED):
        transitions.pause_extras(state, job, message)
    runs.stop(state, unit, Stop(reason, message, state.now))
