"""What happens to a job by itself: it gets ready, finishes, fails, times out, is suspended or requeued."""

import heapq
from dataclasses import replace
from math import inf

from gpuyard.engine.cluster import seen_pods, suspects
from gpuyard.engine.cluster.jobs import NONE, Job, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.lifecycle import (
    adopted,
    blame,
    elastic,
    gates,
    health,
    idling,
    metering,
    readiness,
    runs,
    time_limits,
    transitions,
)
from gpuyard.engine.lifecycle.health import Health
from gpuyard.engine.model import Pod, PodPhase
from gpuyard.engine.record import Phase, Reason, Stage

_TAKEN_AWAY = (Reason.NODE_LOST, Reason.POD_DELETED, Reason.POD_EVICTED)


def ring_timers(state: State) -> None:
    timers, now = state.timers, state.now
    while timers and (timers[0][0] <= now or not _live(state, timers[0])):
        state.journal.may_pause(0.25)
        at, uid = timer = heapq.heappop(timers)
        if at <= now and _live(state, timer):
            state.jobs[uid].wake_at = inf
            state.stale_jobs[state.jobs[uid]] = None
    if len(timers) > 2 * len(state.jobs) + 1000:
        timers[:] = sorted(timer for timer in timers if _live(state, timer))
    if now >= state.recount_at:
        state.recount_at = inf
        state.stale_pods.update(state.leaving | state.stuck | state.outside)
    state.wakeups.ring(now)


def _live(state: State, timer: tuple[float, str]) -> bool:
    job = state.jobs.get(timer[1])
    return job is not None and job.wake_at == timer[0]


def advance(state: State) -> None:
    """As far as the slice goes."""
    seen_pods.recount(state)
    while state.stale_jobs and not state.spent:
        stale, state.stale_jobs = state.stale_jobs, {}
        for job in stale:
            if state.spent:
                state.stale_jobs[job] = None
            elif state.jobs.get(job.spec.uid) is job:
                state.journal.work += 2 + len(state.pods_of.get(job.spec.uid, ())) // 4
                _advance(state, job)
                state.journal.may_pause(1)
        seen_pods.recount(state)


def _advance(state: State, job: Job) -> None:
    ended = list(job.ended.values())
    pods = health.pods_of(state, job)
    gates.follow_allowances(state, job)
    if job.spec.adopted:
        adopted.heed(state, job, ended, pods)
    refusal, job.refusal = job.refusal, ""
    if _outran_eviction(job, pods):
        message = "all the pods that it needed succeeded before they could be evicted"
        transitions.end(state, job, transitions.COMPLETED, message)
    elif job.gang.started:
        _supervise(state, job, pods)
    elif job.record.failure:
        blame.judge(state, job, pods)
    job.created = job.spare = NONE
    retried = job.spec.retry_token not in ("", job.record.retry_token)
    if retried and job.record.phase is Phase.FAILED and not job.spec.adopted:
        transitions.forgive(state, job)
    if job.record.phase.finished:
        job.wake_at = inf
        return
    if refusal and job.record.phase in (Phase.PENDING, Phase.ADMITTED, Phase.RUNNING):
        transitions.refused_by_api(state, job, refusal)
    if job.spec.retry_token not in ("", job.record.retry_token):
        transitions.forgive(state, job)
    if job.spec.met != job.record.met:
        runs.save(state, job, met=job.spec.met)
    if job.spec.doomed and not job.gang.started:
        transitions.end(state, job, transitions.DOOMED, job.spec.doomed)
    if job.record.phase in (Phase.DEACTIVATED, Phase.FAILED):
        return
    if job.spec.suspend:
        if job.record.phase is not Phase.SUSPENDED:
            transitions.end(state, job, transitions.SUSPENDED, "spec.suspend is true")
    elif job.gang.run is None:
        gates.queue(state, job)
    elif job.gang.started:
        elastic.enlist(state, job)


def _supervise(state: State, job: Job, pods: health.Pods) -> None:
    found: dict[Unit, Health] = {}
    for unit in job.units():
        if unit.run and unit.started:
            if unit.run.stage is Stage.STARTING and unit.run.serial in job.created:
                unit.run = replace(unit.run, stage=Stage.CREATED)
                runs.save(state, job)
            found[unit] = health.examine(state, unit, pods)
    succeeded = [pod for one in found.values() for pod in one.succeeded]
    _note_successes(state, job, succeeded + _late_extras(job, pods))
    gang = found.pop(job.gang)
    if job.record.unbindable and (run := job.gang.run):
        bound = {key for key, pod in pods.items() if pod.bound}
        if all((run.serial, spot.task, spot.replica) in bound for spot in run.spots):
            runs.save(state, job, unbindable=False)
    if job.spec.collective and found:
        elastic.drop_latecomers(state, job, found, pods)
    if not job.spec.adopted and _complete(job):
        message = "all the pods that it needed succeeded"
        transitions.end(state, job, transitions.COMPLETED, message)
    elif time_limits.run_out(state, job) or _end_for_trouble(state, job, gang, list(found.values()), pods):
        return
    elif readiness.in_time(state, job, gang) and not idling.judge(state, job):
        for unit, one in found.items():
            elastic.supervise(state, unit, one)
        state.wake(job, gang.look_at)


def _end_for_trouble(state: State, job: Job, gang: Health, extras: list[Health], pods: health.Pods) -> bool:
    """Any trouble in the gang ends the attempt. Of a replica above the minimum, only a failure does."""
    if gang.trouble and not gang.failed:
        if gang.trouble.reason is Reason.POD_DELETED and readiness.overdue(state, job, gang):
            return False
        if gang.trouble.reason is Reason.POD_REFUSED and gang.trouble.by_kubelet:
            suspects.note_failure(state, job, gang.trouble.node)
        blame.disrupted(state, job, gang.trouble)
        return True
    everyone = [gang, *extras]
    failures = [one.trouble for one in everyone if one.trouble and one.failed]
    crashed = max((one.crashed for one in everyone if one.crashed), key=lambda pod: pod.crashes, default=None)
    failure = min(failures, key=lambda one: one.at) if failures else blame.count_restarts(state, job, crashed)
    if failure is None and gang.unreachable and job.first_failure:
        failure = health.failure(job, job.first_failure)
    if failure is None:
        return False
    taken = (one.trouble for one in extras if one.trouble and one.trouble.reason in _TAKEN_AWAY)
    if excuse := next(taken, None):
        blame.disrupted(state, job, excuse)
    else:
        blame.accuse(state, job, failure, pods)
    return True


def _note_successes(state: State, job: Job, succeeded: list[tuple[str, int]]) -> None:
    if not succeeded:
        return
    lingering = any(seen.pod.outcome for seen in state.pods_of.get(job.spec.uid, ()))
    done = job.record.succeeded.union(succeeded)
    runs.save(state, job, succeeded=done)
    for unit in job.units():
        for seat in [seat for seat in unit.seats if (seat.task, seat.replica) in done]:
            state.journal.vacate(seat)
            unit.unpromoted = None
            if not job.spec.adopted:
                suspects.note_success(state, seat.host.name)
    state.journal.commit()
    for unit in job.units():
        metering.count(state, unit)
    state.touch(job.team)
    state.stale_pods.update(state.pods_of.get(job.spec.uid, {}) if lingering else {})


def _complete(job: Job) -> bool:
    """Whether the deciding tasks' replicas have all succeeded; in a collective job, all that ran."""
    started = (unit.run for unit in job.units() if unit.run and unit.started)
    pods = [(spot.task, spot.replica) for run in started for spot in run.spots]
    if not job.spec.collective:
        pods += [(task.name, n) for task in job.spec.tasks for n in range(task.min_replicas, task.replicas)]
    deciding = [pod for pod in pods if pod[0] in job.spec.success_tasks] or pods
    return job.record.succeeded.issuperset(deciding)


def _ran_to_its_end(pod: Pod) -> bool:
    return pod.phase is PodPhase.SUCCEEDED and pod.deleted_by is None and not pod.disruption


def _late_extras(job: Job, pods: health.Pods) -> list[tuple[str, int]]:
    """This attempt's replicas above the minimum that succeeded, even if their eviction was under way."""
    gang = job.gang.run
    if gang is None or gang.serial == job.record.serial or job.spec.adopted:
        return []
    done = (key[1:] for key, pod in pods.items() if key[0] > gang.serial and _ran_to_its_end(pod))
    return [replica for replica in done if replica not in job.record.succeeded]


def _outran_eviction(job: Job, pods: health.Pods) -> bool:
    """Whether a gang that was to be evicted or moved did all its work before it was told to stop."""
    spec, stop = job.spec, job.record.stop
    evicted = stop and stop.reason in (Reason.PREEMPTED, Reason.MOVED)
    evicted = evicted or (stop and stop.reason is Reason.TIME_LIMIT and spec.requeues)
    if not evicted or spec.adopted or job.record.phase.finished:
        return False
    current = job.gang.run.serial if job.gang.run else inf
    done = {key for key, pod in pods.items() if key[0] < current and _ran_to_its_end(pod)}
    if not done:
        return False
    tasks = [task for task in spec.tasks if task.name in spec.success_tasks] or spec.tasks
    gang = [(task.name, n) for task in tasks for n in range(task.min_replicas)]
    extras = {(task.name, n) for task in tasks for n in range(task.min_replicas, task.replicas)}
    return (
        bool(gang)
        and (spec.collective or extras <= {key[1:] for key in done})
        and any(all((serial, *pod) in done for pod in gang) for serial in {key[0] for key in done})
    )
