"""Taking in new, edited and deleted jobs."""

from dataclasses import replace
from itertools import islice
from math import inf

from gpuyard.engine.cluster.demand import Demand
from gpuyard.engine.cluster.jobs import Job, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.wakeups import CONFIG
from gpuyard.engine.lifecycle import runs, starts, time_limits
from gpuyard.engine.model import JobSpec, Task, Ties
from gpuyard.engine.record import Reason, Record, Stage, Stop


def take_in(state: State) -> None:
    """As far as one slice goes."""
    most = state.settings.slice // 4
    removed, state.removed = state.removed[:most], state.removed[most:]
    for job in removed:
        runs.stop(state, job.gang, Stop(Reason.DELETED, "the job was deleted", state.now))
        for pending in (state.stale_jobs, state.words.new, state.words.restated, state.judging, state.holds):
            pending.pop(job, None)
        state.changed.pop(job.spec.uid, None)
        state.neighbours.count(job, job.ties.values(), -1)
        del job.gang  # They refer to each other, and would wait for a full collection.
        if state.vetting.pop(job, None):
            state.touch(job.team)
    for job in list(islice(state.new_specs, most)):
        respecify(state, job)


def respecify(state: State, job: Job) -> None:
    state.journal.work += 3
    (spec, record), old, first_sight = state.new_specs.pop(job), job.spec, not job.shapes
    for unit in job.units():
        runs.leave_queue(state, unit)
    if record or first_sight:
        _restore(state, job, record or job.record)
    elif (job.record.refusals or job.record.unbindable) and _own_terms(spec) != _own_terms(old):
        runs.save(state, job, requeue_at=None, avoid=(), unbindable=False)
    job.spec = spec
    _tie(state, job)
    if recount := bool(job.gang.seats) and _terms(spec) != _terms(old):
        state.stale_layout = True
    elif not job.gang.started and any(seat.end > job.gang.end(state.now) for seat in job.gang.seats):
        time_limits.retime(state, job, job.gang.end(state.now), check=False)
    job.shapes = {task.name: state.shape(task) for task in spec.tasks}
    job.shares = any(shape.shares for shape in job.shapes.values())
    for task in (task for task in spec.tasks if first_sight and task.gpus):
        demand = state.demand.get(task.resource) or state.demand.setdefault(task.resource, Demand())
        demand.learn(task, min(job.loads(job.shapes[task.name])))
    largest = sorted(
        spec.tasks,
        key=lambda task: (
            -task.gpus,
            task.shares,
            -task.load,
            -task.gpu_memory,
            -dict(task.requests).get("cpu", 0),
        ),
    )
    job.gang.tasks = tuple((task.name, task.min_replicas) for task in largest if task.min_replicas)
    job.extras = {key: unit for key, unit in job.extras.items() if unit.run}
    for unit in job.units():
        if unit.run:
            runs.join_queue(state, unit)
    if (
        job.gang.seats
        and not (job.gang.started or recount)
        and (spec.time_limit or inf) > (old.time_limit or inf)
    ):
        starts.drop_if_overrunning(state, job.gang)
    # A move starts a placed job as it now is, so any edit may make a move possible.
    if job.gang.seats or (spec.standing, spec.in_quota_for) != (old.standing, old.in_quota_for):
        state.wakeups.freed(job.team.topics, in_quota=True)
    if job.gang.run and (spec.portability, spec.standing) != (old.portability, old.standing):
        state.wakeups.emit(CONFIG)
    state.most_portable = max(state.most_portable, spec.portability)
    state.stale_jobs[job] = None


def _tie(state: State, job: Job) -> None:
    ties = {task.name: task.ties for task in job.spec.tasks if task.ties}
    if ties != job.ties and job.gang.seats:
        state.wakeups.freed(None, in_quota=True)
    state.neighbours.count(job, job.ties.values(), -1)
    job.ties, job.volume_hosts, job.sociable = ties, {}, any(one.sociable for one in ties.values())
    state.neighbours.count(job, ties.values(), 1)


def _own_terms(spec: JobSpec) -> list[Task]:
    """Its tasks, less the marks that other pods' rules give them."""
    return [replace(task, ties=replace(task.ties or Ties(), marks=())) for task in spec.tasks]


def _terms(spec: JobSpec) -> tuple[object, ...]:
    """What a job's seats were counted by."""
    return spec.user, spec.grace, spec.scheduling_class


def _restore(state: State, job: Job, record: Record) -> None:
    """Believe a stored record. Its runs get their seats when the layout is rebuilt."""
    if record.runs or job.gang.run:
        state.stale_layout = True
    for unit in job.units():
        state.claimed.pop(unit, None)
    queued = record.queued if record.queued != (0, 0) else job.record.queued
    job.record, job.gang, job.extras = record, Unit(job, ()), {}
    job.update(queued=queued)
    has_gang = record.runs and record.runs[0].spots and not record.runs[0].extra
    for run in record.runs if has_gang and not record.phase.finished else ():
        unit = job.gang
        if run.extra and run.spots:
            spot = run.spots[0]
            unit = job.extras[spot.task, spot.replica] = Unit(job, ((spot.task, 1),), spot.replica)
        unit.run = unit.run or run
        if run.stage is Stage.CLAIMED:
            state.claimed[unit] = None
    job.team = state.team(record.team if job.gang.run else job.spec.team)
    state.stale_pods.update(state.pods_of.get(job.spec.uid, {}))
