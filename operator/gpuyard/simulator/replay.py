"""The event loop: it submits jobs, runs the engine, and plays the pods, which start and exit at once."""

import heapq
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from math import ceil, inf

from gpuyard.engine.model import Owner, Pod, PodPhase, SchedulingClass
from gpuyard.engine.plan import Action, Plan, ReservationPhase
from gpuyard.engine.record import Phase, Record, Run, Stage
from gpuyard.engine.reshuffle.program import solve
from gpuyard.engine.scheduler import Scheduler
from gpuyard.simulator.audit import Audit
from gpuyard.simulator.cluster import Cluster, Submission
from gpuyard.simulator.outcome import Ending, Fate, Outcome, Stint

SMALL_TRACE = 200
"""Up to so many jobs, the whole cluster is checked at every event."""
_JOBS_PER_STRIDE = 50
"""A job makes two events or more, so a larger trace is checked whole about a hundred times."""
_GANG = -1
_MOST_ROUNDS = 10_000
_LONGEST_PAUSE = 100 * 366 * 86400
"""With nothing running and nothing to come, budgets would still begin anew for ever."""
_ABOUT_CLASS = re.compile(r"(, and a Guaranteed job|; as a Flexible job) .*")
"""The engine's advice on a job's class, which a private replay overrides."""


@dataclass(frozen=True)
class Options:
    private: bool = False
    checkpoint: float = 1800
    """Seconds of work between checkpoints; 0 loses nothing."""
    check_all: bool = False
    expected_starts: bool = False
    """Have the engine explain every wait, and note the first expected start of each job."""


def replay(
    cluster: Cluster,
    jobs: Sequence[Submission],
    options: Options | None = None,
    on_end: Callable[[], None] = lambda: None,
) -> Outcome:
    """`on_end` is called once for each job, when its fate is known."""
    options = options or Options()
    if options.private:  # nobody could borrow what a hold keeps idle, which would flatter sharing
        cluster = replace(cluster, settings=replace(cluster.settings, holds=False))
    stride = 1 if options.check_all or len(jobs) <= SMALL_TRACE else len(jobs) // _JOBS_PER_STRIDE
    parts = _alone(cluster, jobs) if options.private else [(cluster, jobs)]
    done = [_Replay(part, options, stride, on_end).run(theirs) for part, theirs in parts]
    return Outcome(
        cluster,
        options.private,
        sorted((fate for one in done for fate in one.fates), key=lambda fate: fate.job.spec.sequence),
        [finding for one in done for finding in one.findings],
        sum(one.events for one in done),
        sum(one.checked_whole for one in done),
    )


def reservation_notes(cluster: Cluster, jobs: Sequence[Submission]) -> Iterator[str]:
    """Names the reservations that will have no effect on a replay."""
    state = _configured(cluster)
    state.settle(0)
    last = max(job.spec.created + job.duration for job in jobs)
    for one in cluster.reservations:
        report = state.reservation_report(one.name)
        if (one.start or 0) > last or (one.end is not None and one.end <= 0):
            yield f"Reservation {one.name} lies outside the trace's time; date the trace with --start"
        elif report.phase is ReservationPhase.CONFLICT:
            yield f"Reservation {one.name} is in conflict: {report.message}"


def _configured(cluster: Cluster) -> Scheduler:
    state = Scheduler(cluster.settings)
    for node in cluster.nodes:
        state.set_node(node)
    for flavor in cluster.flavors:
        state.set_flavor(flavor)
    for team in cluster.teams:
        state.set_team(team)
    for reservation in cluster.reservations:
        state.set_reservation(reservation)
    return state


def _alone(cluster: Cluster, jobs: Sequence[Submission]) -> Iterator[tuple[Cluster, list[Submission]]]:
    """Each team with no other beside it, and with jobs that start only within its quota."""
    for team in cluster.teams:
        quotas = tuple(replace(quota, borrow_limit=0) for quota in team.quotas)
        theirs = []
        for job in jobs:
            if job.spec.team == team.name:
                scavenges = job.spec.scheduling_class is SchedulingClass.OPPORTUNISTIC
                priority = -1 if scavenges else job.spec.priority
                spec = replace(job.spec, scheduling_class=SchedulingClass.GUARANTEED, priority=priority)
                theirs.append(replace(job, spec=spec))
        reservations = tuple(one for one in cluster.reservations if one.team in ("", team.name))
        yield (
            replace(cluster, teams=(replace(team, quotas=quotas, parent=""),), reservations=reservations),
            theirs,
        )


@dataclass(slots=True)
class _Process:
    """The pods of one run."""

    part: int
    """The replica above the minimum that it is, or _GANG."""
    start: float
    gpus: int
    pods: list[str]
    over: bool = False


@dataclass(slots=True)
class _Active:
    fate: Fate
    processes: dict[int, _Process] = field(default_factory=dict)
    """By the serial of their run."""
    saved: dict[int, float] = field(default_factory=dict)
    """Seconds of work in each part's last checkpoint."""


class _Replay:
    def __init__(self, cluster: Cluster, options: Options, stride: int, on_end: Callable[[], None]) -> None:
        self.cluster, self.options, self.stride, self.on_end = cluster, options, stride, on_end
        self.state = _configured(cluster)
        self.now = 0.0
        self.active: dict[str, _Active] = {}
        self.pods: dict[str, dict[str, Pod]] = {}
        self.exits: list[tuple[float, int, _Active, _Process]] = []
        self.order = count()
        self.finished: list[str] = []
        """Deleted with the next event, which saves a cycle."""
        self.explains = options.expected_starts or stride == 1
        self.budgeted = [team.name for team in cluster.teams if team.allowance or team.personal_allowances]
        self.audit = Audit(cluster, self.pods, self.explains)

    def run(self, jobs: Sequence[Submission]) -> Outcome:
        fates = [Fate(job) for job in sorted(jobs, key=lambda job: (job.spec.created, job.spec.sequence))]
        coming, exits = deque(fates), self.exits
        wake_at, busy_at, events, idle = inf, 0.0, 0, 0
        while coming or self.active:
            while exits and exits[0][3].over:
                heapq.heappop(exits)
            due = min(coming[0].job.spec.created if coming else inf, exits[0][0] if exits else inf)
            idle = idle + 1 if due == inf else 0
            busy_at = self.now if due < inf else busy_at
            if (
                min(due, wake_at) == inf
                or idle > _MOST_ROUNDS
                or (idle and wake_at > busy_at + _LONGEST_PAUSE)
            ):
                break
            self.now = min(due, wake_at)
            while exits and exits[0][0] <= self.now:
                self._succeed(*heapq.heappop(exits)[2:])
            while coming and coming[0].job.spec.created <= self.now:
                self._submit(coming.popleft())
            wake_at = self._schedule(whole=events % self.stride == 0)
            events += 1
        self._give_up()
        findings = list(self.audit.findings.values())
        return Outcome(self.cluster, False, fates, findings, events, ceil(events / self.stride))

    def _submit(self, fate: Fate) -> None:
        spec = fate.job.spec
        self.active[spec.uid], self.pods[spec.uid] = _Active(fate), {}
        self.state.set_job(spec)
        self.audit.note(spec, self.state.record(spec.uid))

    def _schedule(self, whole: bool) -> float:
        """Run the engine until it waits for no pod to exit. Returns when it wants to run again."""
        while self.finished:
            self.state.remove_job(self.finished.pop())
        for _ in range(_MOST_ROUNDS):
            plan = self.state.settle(self.now, solve)
            uids = [uid for uid in plan.changed if uid in self.active]
            changed = [(self.active[uid].fate.job.spec, self.state.record(uid)) for uid in uids]
            self.audit.usage = {name: self.state.usage(name) for name in self.budgeted} if whole else {}
            self.audit.step(self.now, changed, plan.decisions, whole)
            self._count_stops(plan)
            freed = [self._apply(self.active[spec.uid], record) for spec, record in changed]
            wake_at = inf if plan.wake_at is None else plan.wake_at
            if not any(freed) and wake_at > self.now:
                break
        else:
            raise RuntimeError(f"the engine does not come to rest at {self.now:.0f} s: {plan.decisions[-4:]}")
        if self.explains:
            self._explain()
        if whole:
            self.audit.settled(self.now)
        return wake_at

    def _count_stops(self, plan: Plan) -> None:
        """A claim that is given up before it has pods costs nothing, and is not counted."""
        for decision in plan.decisions:
            if decision.action in (Action.EVICT, Action.MOVE):
                job = self.active[decision.job]
                process = job.processes.get(decision.run.serial)
                if process and not process.over:
                    job.fate.moves += decision.action is Action.MOVE
                    job.fate.evictions += decision.action is Action.EVICT

    def _apply(self, job: _Active, record: Record) -> bool:
        """Make the job's pods match its record, and say whether any that were running have exited."""
        uid, freed = job.fate.job.spec.uid, False
        wanted = {run.serial: run for run in record.runs if run.stage is not Stage.CLAIMED}
        for serial in [serial for serial in job.processes if serial not in wanted]:
            process = job.processes.pop(serial)
            if not process.over:
                self._stop(job, process, for_good=record.phase.finished)
                freed = True
            for name in process.pods:
                del self.pods[uid][name]
                self.state.remove_pod(name)
        for serial, run in wanted.items():
            if serial not in job.processes:
                self._start(job, run)
        if record.phase.finished:
            job.fate.ending = Ending.SUCCEEDED if record.phase is Phase.SUCCEEDED else Ending.TIME_LIMIT
            job.fate.finished, job.fate.worked = self.now, job.saved.get(_GANG, 0)
            self.finished.append(uid)
            self.audit.forget(uid)
            del self.active[uid], self.pods[uid]
            self.on_end()
        return freed

    def _start(self, job: _Active, run: Run) -> None:
        fate, spec = job.fate, job.fate.job.spec
        tasks = {task.name: task for task in spec.tasks}
        part = run.spots[0].replica if run.extra else _GANG
        process = job.processes[run.serial] = _Process(part, self.now, 0, [])
        for spot in run.spots:
            name, task = f"{spec.uid}/{run.serial}-{spot.task}-{spot.replica}", tasks[spot.task]
            owner = Owner(spec.uid, run.serial, spot.task, spot.replica)
            self._set(spec.uid, Pod(name, spot.node, task.requests, owner, PodPhase.RUNNING, ready=True))
            process.pods.append(name)
            process.gpus += task.gpus
        self.state.pods_created(spec.uid, run.serial)
        if fate.started is None:
            fate.started = self.now
        end = self.now + (fate.job.duration - job.saved.get(part, 0))
        heapq.heappush(self.exits, (end, next(self.order), job, process))

    def _succeed(self, job: _Active, process: _Process) -> None:
        if not process.over:
            uid = job.fate.job.spec.uid
            process.over, job.saved[process.part] = True, job.fate.job.duration
            job.fate.stints.append(Stint(process.start, self.now, process.gpus))
            for name in process.pods:
                self._set(uid, replace(self.pods[uid][name], phase=PodPhase.SUCCEEDED, ready=False))

    def _stop(self, job: _Active, process: _Process, for_good: bool) -> None:
        ran, every = self.now - process.start, self.options.checkpoint
        lost = ran % every if every and not for_good else 0
        process.over = True
        job.saved[process.part] = job.saved.get(process.part, 0) + ran - lost
        job.fate.stints.append(Stint(process.start, self.now, process.gpus, lost))

    def _set(self, uid: str, pod: Pod) -> None:
        self.pods[uid][pod.name] = pod
        self.state.set_pod(pod)

    def _explain(self) -> None:
        for uid in self.state.explain(self.now):
            fate, record = self.active[uid].fate, self.state.record(uid)
            self.audit.note(fate.job.spec, record)
            if fate.started is None and fate.expected_start is None:
                fate.expected_start = record.expected_start

    def _give_up(self) -> None:
        """Nothing runs and nothing more will come, so whoever still waits would wait for ever."""
        self._explain()
        for uid, job in self.active.items():
            message = self.state.record(uid).message
            if self.options.private:
                message = _ABOUT_CLASS.sub(", and no job borrows in a private replay", message)
            job.fate.message = message
            self.on_end()
