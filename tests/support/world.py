"""A cluster in virtual time around the real engine: pods are simulated, and every cycle is checked."""

import copy
import itertools
import math
import sys
from collections import Counter
from dataclasses import dataclass, replace

from gpuyard.checker import Snapshot, check_holds, check_settled, check_state, check_step
from gpuyard.engine.explain.views import View
from gpuyard.engine.model import Flavor, Node, Owner, Pod, PodPhase, Reservation, Settings, Team, Ties
from gpuyard.engine.plan import Action
from gpuyard.engine.record import Entitlement, Phase, Stage
from gpuyard.engine.reshuffle.program import solve
from gpuyard.engine.scheduler import Scheduler
from tests.engine.builders import amounts, flavor, job

KINDS = {Node: "node", Flavor: "flavor", Team: "team", Reservation: "reservation"}
ENDED = (PodPhase.SUCCEEDED, PodPhase.FAILED)
NEVER = math.inf
START = 1_000_000.0


class BrokenPromise(AssertionError):
    def __init__(self, violations):
        super().__init__("\n".join(map(str, violations)))
        self.violations = violations


@dataclass(frozen=True)
class Behaviour:
    """How a job's pods act."""

    ready: bool = True
    stops_in: float = 0
    dies_as: PodPhase | None = None
    """The phase that a deleted pod shows before it goes."""
    refused: str = ""
    """The API server's error for its last pod."""
    vet_error: str = ""
    budget: str = ""
    """The disruption budget that covers them."""
    unschedulable: tuple[str, ...] = ()
    """The nodes on which kube-scheduler refuses them."""


def solve_fully(problem):
    """With time to spare, so that a busy machine gives the same answers."""
    return solve(problem, time_limit=20)


class World:
    """Every method that changes something also runs the scheduler until it is quiet, unless `paused`."""

    def __init__(self, *objects, solver=solve_fully, **settings):
        self.settings = Settings(**settings)
        self.solver = solver
        self.now = START
        self.objects = {kind: {} for kind in KINDS.values()}
        self.specs, self.behaviours, self.pods = {}, {}, {}
        self.budgets = {}
        self.stored = {}
        """The records as the API server would have them: only what the engine said had changed."""
        self.exits = {}
        self.decisions, self.unanswered = [], []
        self.writes, self.created = Counter(), Counter()
        self.paused = self.slow_solver = False
        self.wake_at = self.settled = None
        self.verdicts = {}
        """The reservations' statuses, as last written."""
        self.usage = {}
        """The counters in the teams' statuses."""
        self.meanwhile = []
        """What happens after each of the next slices that leave work unfinished."""
        self.sequence = 0
        self.state = Scheduler(self.settings)
        objects = _flatten(objects)
        self.put(objects, [] if any(isinstance(o, Flavor) for o in objects) else flavor())

    def put(self, *objects):
        """Create or replace nodes, flavors, teams and reservations, all at one instant."""
        for value in _flatten(objects):
            self.objects[KINDS[type(value)]][value.name] = value
            getattr(self.state, f"set_{KINDS[type(value)]}")(value)
        self.run()

    def remove(self, kind, name, then=()):
        del self.objects[kind][name]
        self.usage = {team: usage for team, usage in self.usage.items() if (kind, name) != ("team", team)}
        getattr(self.state, f"remove_{kind}")(name)
        for pod in [pod for pod in self.pods.values() if kind == "node" and pod.node == name]:
            self._drop(pod.name)
        self.put(then)

    def set_budget(self, name, healthy):
        self.budgets = self.budgets | {name: healthy}
        self.state.set_budget(name, healthy)
        self.run()

    def edit_node(self, name, **changes):
        self.put(replace(self.objects["node"][name], **changes))

    def submit(self, name, team, *tasks, pods=None, **fields):
        self.sequence += 1
        spec = replace(job(name, team, *tasks, **fields), created=self.now, sequence=self.sequence)
        self.specs[name], self.behaviours[name] = spec, pods or Behaviour()
        self.state.set_job(spec)
        self.run()

    def edit(self, name, **changes):
        self.specs[name] = replace(self.specs[name], **changes)
        self.state.set_job(self.specs[name])
        self.run()

    def delete(self, *names):
        for name in names:
            self.stored.pop(name, None)
            self.state.remove_job(name)
            for pod in self.pods_of(name):
                self._terminate(pod)
            del self.specs[name]
        self.run()

    def change_pods(self, pods, **changes):
        for pod in pods:
            self._set(replace(pod, **changes))
        self.run()

    def finish(self, *names, task=None, phase=PodPhase.SUCCEEDED):
        pods = [pod for name in names for pod in self.pods_of(name) if task in (None, pod.owner.task)]
        self.change_pods(pods, phase=phase, ready=False)

    def bare_pod(self, name, node, gpus, **fields):
        self.change_pods([Pod(name, node, amounts(gpus=gpus, pods=1), phase=PodPhase.RUNNING, **fields)])

    def remove_pods(self, *names):
        for name in names:
            self._drop(name)
        self.run()

    def advance(self, seconds):
        """Let time pass. The scheduler runs only when it asked to, or when a pod exits."""
        end = self.now + seconds
        while (due := min([self.wake_at or NEVER, *self.exits.values()])) <= end:
            self.now = max(self.now, due)
            self.run()
        self.now, count = end, len(self.decisions)
        self.run()
        assert not self.decisions[count:], f"the scheduler slept through {self.decisions[count:]}"

    def observe(self, *names, idle=True):
        """Report on the GPUs of those jobs."""
        for name in names:
            self.state.observe_gpus(name, idle)
        self.run()

    def restart(self, order=list, left_off=None):
        """Lose the engine's memory, and list everything to a new one in the given order."""
        self.state, self.unanswered = self.fresh_engine(order), []
        if left_off is not None:
            self.state.take_over(left_off)
        self.run()

    def crash(self, older, applied=False, decided=()):
        """Restart with these records in place of the newest. The others may have been `applied` first.

        As in the operator, a newer record in quota names the runs that the `decided` took quota from.
        Records that contradict each other break promises, so the checks resume once the new engine is quiet.
        """
        self.stored = {name: record for name, record in self.stored.items() if name not in older}
        kept = {one.job for one in decided if one.run.entitlement is Entitlement.IN_QUOTA} - older.keys()
        displaced = [one for one in decided if kept and one.takes_quota and one.job in older]
        if applied:
            self._start_pods()
        self.stored |= {name: record for name, record in older.items() if record}
        self.state, self.unanswered, self.paused, self.settled = self.fresh_engine(), [], False, None
        for one in displaced:
            self.state.displaced(one.job, one.run.serial)
        plan = self.state.settle(self.now, self.solver)
        self.decisions += plan.decisions
        self._store(plan.changed)
        self.run()

    def fresh_engine(self, order=list):
        state = Scheduler(self.settings)
        calls = [(f"set_{kind}", value) for kind, values in self.objects.items() for value in values.values()]
        calls = [call + self._status(call[1]) for call in calls]
        calls += [("set_job", spec, self.stored.get(name)) for name, spec in self.specs.items()]
        calls += [("set_budget", *entry) for entry in self.budgets.items()]
        for method, *arguments in order(calls + [("set_pod", pod) for pod in self.pods.values()]):
            getattr(state, method)(*arguments)
        for suspicion in self.state.suspects.values():
            state.suspect(suspicion)
        return state

    def fork(self):
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 20_000))  # hosts, seats and jobs form long chains
        records = [self[name] for name in self.specs]
        values = [*self.specs.values(), *self.pods.values(), *self.behaviours.values(), *records]
        values += [*self.stored.values(), *(run for record in records for run in record.runs), self.settled]
        values += [value for kind in self.objects.values() for value in kind.values()]
        values += self.usage.values()
        values += [task for spec in self.specs.values() for task in spec.tasks]
        memo = {id(self.decisions): [], **{id(value): value for value in values}}
        shapes = self.state._state._shapes  # a copy of a weak dictionary would share its values
        memo[id(shapes)] = type(shapes)(copy.deepcopy(dict(shapes), memo))
        memo[id(self.state)] = twin = Scheduler()
        View.__init__(twin, copy.deepcopy(self.state._state, memo))
        return copy.deepcopy(self, memo)

    def answer(self):
        """Deliver what a slow solver was asked."""
        questions, self.unanswered, self.slow_solver = self.unanswered, [], False
        for question in questions:
            self.state.answer(question.key, self.solver(question.problem))
        self.run()

    def run(self):
        if self.paused:
            return
        for _ in range(200):
            self._reap()
            plan = self.cycle()
            busy = self.apply()
            if not (busy or plan.changed or plan.decisions or plan.vet or plan.questions):
                break
        else:
            raise AssertionError(f"promise 6: it does not settle: {_brief(self.decisions)}")
        self._store(self.state.explain(self.now))
        if not self.unanswered:
            earlier, self.settled = self.settled, self.snapshot()
            self._require(check_settled(self.settled) + check_holds(earlier or self.settled, self.settled))
        again = self.state.cycle(self.now)
        while self.state.paused and not (again.changed or again.decisions):
            again = self.state.cycle(self.now)
        assert not (again.changed or again.decisions or self.state.explain(self.now)), f"promise 6: {again}"
        assert again.wake_at is None or again.wake_at > self.now, "the scheduler would spin"
        self.wake_at = again.wake_at
        records = {name: self[name] for name in self.specs}
        assert self.unanswered or self.stored == records, "a record changed unannounced"

    def cycle(self):
        """One checked cycle, whose records are stored but whose pods are not yet touched."""
        before = self.snapshot()
        plan = self.state.cycle(self.now)
        most = 100 + 20 * sum(task.replicas for spec in self.specs.values() for task in spec.tasks)
        slices = itertools.count()
        while plan.unfinished:
            endless = len(plan.decisions) > most or next(slices) * self.settings.slice > 1000 * most
            assert not endless, f"promise 6: it does not settle: {_brief(plan.decisions)}"
            if self.meanwhile:
                self.paused, paused = True, self.paused
                self.meanwhile.pop(0)()
                self.paused = paused
            earlier, plan = plan, self.state.cycle(self.now)
            for name in ("changed", "decisions", "vet", "questions"):
                getattr(plan, name)[:0] = getattr(earlier, name)
        self.verdicts = {name: self.state.verdicts[name] for name in self.objects["reservation"]}
        self.usage = {name: self.state.usage(name) for name in self.objects["team"]}
        after = self.snapshot()
        self.decisions += plan.decisions
        self._require(check_step(before, after, plan.decisions) + check_state(after))
        self._store(plan.changed)
        for name in plan.vet:
            self.state.vetted(name, self.behaviours[name].vet_error)
        for question in plan.questions:
            if self.slow_solver:
                self.unanswered.append(question)
            else:
                self.state.answer(question.key, self.solver(question.problem) if self.solver else None)
        return plan

    def decide(self):
        """Cycles until every question is answered. No pod is touched."""
        while (plan := self.cycle()).vet or plan.questions:
            pass

    def apply(self):
        """Make the pods match the stored records, and say whether that took anything."""
        busy = False
        for pod in self.snapshot().leaving:
            if pod.deleted_by is None:
                self._terminate(pod)
                busy = True
        for name, resident in self.state._state.pods.items():
            if (resident.pod.deleted_by or 0) > resident.cut_at:
                self._set(replace(resident.pod, deleted_by=resident.cut_at))
                self.exits[name] = (
                    resident.cut_at if resident.cut_at < self.exits[name] < NEVER else self.exits[name]
                )
                busy = True
        return self._start_pods() or busy

    def _start_pods(self):
        starting = [
            (name, record, run)
            for name, record in self.stored.items()
            for run in record.runs
            if run.stage is Stage.STARTING
        ]
        for one in starting:
            self._create(*one)
        return bool(starting)

    def snapshot(self):
        nodes, flavors, teams, reservations = (tuple(values.values()) for values in self.objects.values())
        jobs = tuple((spec, self[name]) for name, spec in self.specs.items())
        pods = tuple(self.pods.values())
        return Snapshot(
            self.now,
            self.settings,
            nodes,
            flavors,
            teams,
            reservations,
            jobs,
            pods,
            self.verdicts,
            self.budgets,
            self.usage,
        )

    def __getitem__(self, name):
        return self.state.record(name)

    def pods_of(self, name):
        """The job's unfinished pods that are not being deleted, by task and replica."""
        pods = [p for p in self.pods.values() if p.owner and p.owner.job == name and p.phase not in ENDED]
        return sorted(
            (p for p in pods if p.deleted_by is None), key=lambda p: (p.owner.task, p.owner.replica)
        )

    def where(self, name):
        return [pod.node for pod in self.pods_of(name)]

    def status(self, name):
        """`InQuota` or `Borrowed` for a running job, the reason for a waiting one, else the phase."""
        record = self[name]
        return {Phase.RUNNING: record.entitlement, Phase.PENDING: record.reason}.get(
            record.phase, record.phase
        )

    def statuses(self, *names):
        return [self.status(name) for name in names]

    @property
    def running(self):
        return {name for name in self.specs if self[name].phase is Phase.RUNNING}

    @property
    def borrowed(self):
        return {name for name in self.specs if self[name].entitlement is Entitlement.BORROWED}

    @property
    def evicted(self):
        return [d.job for d in self.decisions if d.action is Action.EVICT and d.by]

    @property
    def moved(self):
        return [d.job for d in self.decisions if d.action is Action.MOVE]

    def flavor_report(self, name="k80"):
        return self.state.flavor_report(name)

    def team_report(self, name):
        return self.state.team_report(name)

    def reservation(self, name):
        return self.state.reservation_report(name)

    def devices(self, name):
        return [uuid for run in self[name].runs for spot in run.spots for uuid in spot.devices]

    def _status(self, value):
        if isinstance(value, Team):
            return (self.usage.get(value.name),)
        known = isinstance(value, Reservation) and value.name in self.verdicts
        return (self.verdicts[value.name].nodes,) if known else ()

    def _require(self, violations):
        if violations:
            raise BrokenPromise(violations)

    def _store(self, names):
        for name in names:
            if name in self.specs:
                self.stored[name] = self[name]
                self.writes[name] += 1

    def _create(self, name, record, run):
        behaviour, tasks = self.behaviours[name], {task.name: task for task in self.specs[name].tasks}
        for spot in run.spots:
            if behaviour.refused and spot is run.spots[-1]:
                self.state.pods_refused(name, behaviour.refused)
                return
            pod = f"ns/{name}-{run.serial}-{spot.task}-{spot.replica}"
            if pod not in self.pods and (spot.task, spot.replica) not in record.succeeded:
                owner = Owner(name, run.serial, spot.task, spot.replica)
                new = Pod(pod, spot.node, tasks[spot.task].requests, owner, PodPhase.RUNNING, ready=True)
                new = replace(
                    new, devices=spot.devices, part=spot.part, ready_since=self.now, started_at=self.now
                )
                ties = tasks[spot.task].ties
                new = replace(new, ties=ties and Ties(ties.marks, ties.shuns))
                new = replace(new, budgets=(behaviour.budget,) if behaviour.budget else ())
                if spot.node in behaviour.unschedulable:
                    unbound = {"phase": PodPhase.PENDING, "ready": False, "bound": False}
                    new = replace(new, **unbound, refused_since=self.now, problem="a plugin says no")
                stuck = replace(new, phase=PodPhase.PENDING, ready=False, problem="ImagePullBackOff")
                self._set(new if behaviour.ready else stuck)
                self.created[name] += 1
        self.state.pods_created(name, run.serial)

    def _terminate(self, pod):
        behaviour, spec = self.behaviours[pod.owner.job], self.specs.get(pod.owner.job)
        self._set(replace(pod, deleted_by=self.now + (spec.grace if spec else 30), ready=False))
        node = self.objects["node"].get(pod.node)
        silent = node is not None and node.not_ready_since is not None
        self.exits[pod.name] = NEVER if silent else self.now + behaviour.stops_in

    def _reap(self):
        for name in [name for name, at in self.exits.items() if at <= self.now]:
            pod = self.pods[name]
            if phase := self.behaviours[pod.owner.job].dies_as:
                self._set(replace(pod, phase=phase))
                self.cycle()
            self._drop(name)

    def _set(self, pod):
        self.pods[pod.name] = pod
        self.state.set_pod(pod)

    def _drop(self, name):
        del self.pods[name]
        self.exits.pop(name, None)
        self.state.remove_pod(name)


def _flatten(values):
    return [
        one for value in values for one in (_flatten(value) if isinstance(value, list | tuple) else [value])
    ]


def _brief(decisions):
    return [f"{d.action} {d.job} {[spot.node for spot in d.run.spots]} {d.by}" for d in decisions[-10:]]
