"""The engine as its callers see it. Setters only take note; the next cycle does the work."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from math import inf
from typing import Concatenate, ParamSpec, TypeVar

from gpuyard.engine.cluster import seen_pods
from gpuyard.engine.cluster.jobs import Job
from gpuyard.engine.cluster.seen_pods import SeenPod
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cycle import cycle
from gpuyard.engine.explain.reasons import explain
from gpuyard.engine.explain.views import View
from gpuyard.engine.lifecycle import replacing
from gpuyard.engine.model import (
    Flavor,
    JobSpec,
    Node,
    Owner,
    Pod,
    Reservation,
    Settings,
    Suspicion,
    Task,
    Team,
)
from gpuyard.engine.pausing import Runner
from gpuyard.engine.plan import Plan
from gpuyard.engine.problem import Problem, Solution
from gpuyard.engine.record import Reason, Record, Spot
from gpuyard.engine.usage import Usage

VETTED_FOR = 30.0
Solver = Callable[[Problem], Solution | None]
T = TypeVar("T")
P = ParamSpec("P")
Setter = Callable[Concatenate["Scheduler", P], None]


def _after_a_pause(setter: Setter[P]) -> Setter[P]:
    @wraps(setter)
    def tell(self: Scheduler, /, *args: P.args, **kwargs: P.kwargs) -> None:
        if self._state.paused:
            self._runner.backlog.append(partial(setter, self, *args, **kwargs))
        else:
            setter(self, *args, **kwargs)

    return tell


class Scheduler(View):
    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__(State(settings))
        self._runner = Runner()

    def cycle(self, now: float) -> Plan:
        """Decide what can be decided now. The engine counts the decisions as carried out."""
        return self._runner.run(self._state, partial(cycle, self._state, now))

    def explain(self, now: float, limit: int | None = None) -> list[str]:
        """Refresh up to `limit` waiting jobs' reasons, new jobs first. Returns the UIDs that changed.

        Call it after a cycle, and again for as long as it returns any. With a `limit` it may leave the
        engine `paused`, and the next cycles then finish it.
        """
        state = self._state
        if state.paused:
            return []
        if limit is None:
            return explain(state, now)
        return self._runner.run(state, lambda: Plan(explain(state, now, limit), unfinished=True)).changed

    def settle(self, now: float, solve: Solver | None = None) -> Plan:
        """Cycle until all is decided, vouching for every job and solving in place. For offline use."""
        total = Plan()
        while True:
            plan = self.cycle(now)
            total.changed += plan.changed
            total.decisions += plan.decisions
            total.wake_at = plan.wake_at
            for uid in plan.vet:
                self.vetted(uid)
            for question in plan.questions:
                self.answer(question.key, solve(question.problem) if solve else None)
            if not (plan.vet or plan.questions or plan.unfinished):
                total.changed = list(dict.fromkeys(total.changed))
                return total

    def copy(self, settings: Settings) -> Scheduler:
        """A new engine that is told the same objects and records."""
        state, copy = self._state, Scheduler(settings)
        for node in state.nodes.values():
            copy.set_node(node)
        for flavor in state.flavors.values():
            copy.set_flavor(flavor)
        for team in state.teams.values():
            copy.set_team(team, self.usage(team.name))
        for name, reservation in state.reservations.items():
            copy.set_reservation(reservation, state.reserved_nodes.get(name, ()))
        for uid in self.jobs:
            copy.set_job(self.spec(uid), self.record(uid))
        for suspicion in state.suspects.values():
            copy.suspect(suspicion)
        for name, healthy in state.budgets.needed.items():
            copy.set_budget(name, healthy)
        for uid in state.aside:
            copy.set_aside(uid)
        for pod in self.pods():
            copy.set_pod(pod)
        return copy

    def set_node(self, node: Node) -> None:
        if self._state.paused and self._state.nodes.get(node.name) != node:
            self._keep_off(node.name)
        self._set_node(node)

    def _keep_off(self, node: str) -> None:
        """No job that passes in this pause goes there."""
        if host := self._state.layout.named.get(node):
            self._state.journal.hosts.add(host)

    @_after_a_pause
    def _set_node(self, node: Node) -> None:
        state = self._state
        if state.nodes.get(node.name) != node:
            state.nodes[node.name], state.stale_nodes[node.name] = node, None

    def remove_node(self, name: str) -> None:
        self._keep_off(name)
        self._remove_node(name)

    @_after_a_pause
    def _remove_node(self, name: str) -> None:
        state = self._state
        if state.nodes.pop(name, None):
            state.stale_nodes[name] = None
        state.failures_on.pop(name, None)
        state.suspects.pop(name, None)

    @_after_a_pause
    def suspect(self, suspicion: Suspicion) -> None:
        """A suspicion that was stored before a restart."""
        self._state.suspects.setdefault(suspicion.node, suspicion)

    @_after_a_pause
    def set_flavor(self, flavor: Flavor) -> None:
        self._configure(self._state.flavors, flavor.name, flavor)

    @_after_a_pause
    def remove_flavor(self, name: str) -> None:
        self._configure(self._state.flavors, name, None)

    @_after_a_pause
    def set_team(self, team: Team, usage: Usage | None = None) -> None:
        """`usage` is what its status stores, and counts only at first sight."""
        if team.name not in self._state.teams:
            self._state.metering.recalled[team.name] = usage or Usage()
        self._configure(self._state.teams, team.name, team)

    @_after_a_pause
    def remove_team(self, name: str) -> None:
        self._state.metering.recalled.pop(name, None)
        self._configure(self._state.teams, name, None)

    def take_over(self, left_off: float) -> None:
        """Before the first cycle: when the engine that stored the counters is last known to have run."""
        self._state.metering.left_off = left_off

    def displaced(self, uid: str, serial: int) -> None:
        """Before the first cycle: a decision took that run's quota, and its record is older than that."""
        self._state.displaced.append((uid, serial))

    @_after_a_pause
    def set_reservation(self, reservation: Reservation, nodes: tuple[str, ...] = ()) -> None:
        """`nodes` are those that it was last reported to have; they count only at first sight."""
        self._state.reserved_nodes.setdefault(reservation.name, nodes)
        self._configure(self._state.reservations, reservation.name, reservation)

    @_after_a_pause
    def remove_reservation(self, name: str) -> None:
        self._state.reserved_nodes.pop(name, None)
        self._configure(self._state.reservations, name, None)

    @_after_a_pause
    def set_budget(self, name: str, healthy: int) -> None:
        """How many of the pods that a disruption budget covers must stay healthy; 0 removes it."""
        budgets = self._state.budgets
        if budgets.needed.pop(name, 0) != healthy:
            budgets.changed()
        if healthy:
            budgets.needed[name] = healthy

    def _configure(self, objects: dict[str, T], name: str, value: T | None) -> None:
        if objects.get(name) != value:
            self._state.stale_layout = True
            if value is None:
                del objects[name]
            else:
                objects[name] = value

    def set_job(self, spec: JobSpec, record: Record | None = None) -> None:
        """Pass the stored record at first sight, or to overrule the engine's; None keeps the engine's.

        In a pause, only a job that no cycle has seen yet is noted at once. Don't withdraw and set one there.
        """
        state = self._state
        job = state.jobs.get(spec.uid)
        if state.paused and (spec.uid in state.aside or (job and (job.shapes or job not in state.new_specs))):
            self._runner.backlog.append(partial(self.set_job, spec, record))
            return
        if job is None:
            state.aside.discard(spec.uid)
            record = record or Record(retry_token=spec.retry_token)
            if record.queued == (0, 0):
                record = replace(record, queued=(spec.created, spec.sequence))
            job = state.jobs[spec.uid] = Job(spec, record, state.team(spec.team))
        elif job in state.new_specs:
            record = record or state.new_specs[job][1]
        elif record is None and replace(spec, sequence=job.spec.sequence) == job.spec:
            return
        state.new_specs[job] = (spec, record)

    @_after_a_pause
    def set_aside(self, uid: str) -> None:
        """Instead of `set_job`: nothing is decided about the job, and its pods keep their room."""
        state = self._state
        state.aside.add(uid)
        state.stale_pods.update(state.pods_of.get(uid, {}))

    @_after_a_pause
    def remove_job(self, uid: str) -> None:
        state = self._state
        state.aside.discard(uid)
        if job := state.jobs.pop(uid, None):
            state.new_specs.pop(job, None)
            state.removed.append(job)

    def set_pod(self, pod: Pod) -> None:
        if self._state.paused:
            known = self.pod(pod.name)
            self._state.pods_untold |= bool(pod.owner and not (known and known.owner))
            if not (self._expected(pod) or (known and known.node == pod.node and not pod.owner)):
                self._keep_off(pod.node)
        self._set_pod(pod)

    def _expected(self, pod: Pod) -> bool:
        job = self._state.jobs.get(pod.owner.job) if pod.owner else None
        return bool(pod.owner and job and job.gang.run and job.gang.run.serial == pod.owner.serial)

    @_after_a_pause
    def _set_pod(self, pod: Pod) -> None:
        state = self._state
        seen = state.pods.get(pod.name)
        if seen and seen.pod == pod:
            return
        if seen and seen.pod.owner != pod.owner:
            self.remove_pod(pod.name)
            seen = None
        before = seen.pod if seen else None
        if seen is None:
            seen = state.pods[pod.name] = SeenPod(pod)
        seen.pod = pod
        seen_pods.restate(state, seen, before, pod)
        state.stale_pods[seen] = None
        if pod.owner:
            state.pods_of.setdefault(pod.owner.job, {})[seen] = None
            if job := self._stale(pod.owner.job):
                _note_end(job, pod.owner, before, pod)

    @_after_a_pause
    def remove_pod(self, name: str) -> None:
        state = self._state
        seen = state.pods.pop(name, None)
        if seen is None:
            return
        state.stale_pods.pop(seen, None)
        state.strays.pop(seen, None)
        seen_pods.restate(state, seen, seen.pod, None)
        seen_pods.forget(state, seen)
        if owner := seen.pod.owner:
            if state.seated.get(owner) is seen:
                del state.seated[owner]
            del state.pods_of[owner.job][seen]
            if not state.pods_of[owner.job]:
                del state.pods_of[owner.job]
            if (job := self._stale(owner.job)) and seen.pod.bound:
                _note_end(job, owner, seen.pod, replace(seen.pod, deleted_by=state.now))

    def _stale(self, uid: str) -> Job | None:
        """The job, which the next cycle will look at."""
        if job := self._state.jobs.get(uid):
            self._state.stale_jobs[job] = None
        return job

    @_after_a_pause
    def pods_created(self, uid: str, serial: int) -> None:
        """All the pods of that run exist, and `set_pod` has been told of them."""
        if job := self._stale(uid):
            job.created |= {serial}

    @_after_a_pause
    def observe_gpus(self, uid: str, idle: bool) -> None:
        """Whether all of a running job's GPUs have been idle for its `idle_after`, up to now."""
        job = self._state.jobs.get(uid)
        if job and job.gang.started and (idle or job.record.idle):
            job.seen_idle, self._state.stale_jobs[job] = idle, None

    @_after_a_pause
    def pods_refused(self, uid: str, message: str) -> None:
        """The API server refused a pod of the job, which lets go of everything and backs off."""
        if job := self._stale(uid):
            job.refusal = message or "the API server refused a pod"

    @_after_a_pause
    def release(self, uid: str, serial: int, spots: list[tuple[str, int]]) -> None:
        """These tasks and replicas of an adopted job's run will get no further pod. One must remain."""
        if job := self._stale(uid):
            job.spare |= {(serial, *spot) for spot in spots}

    @_after_a_pause
    def requeue(self, uid: str, serial: int, reason: Reason, message: str) -> None:
        """That run of an adopted job can't go on."""
        if job := self._stale(uid):
            job.recall = (serial, reason, message)

    def may_replace(self, uid: str) -> bool:
        """Whether an adopted job's next pod may take a vacant spot. If not, a cycle decides where it goes."""
        job = self._state.jobs.get(uid)
        if job is None or not (job.retry_unplaced or job.ended or self.paused):
            return True
        self._ask_to_replace(uid)
        return False

    @_after_a_pause
    def _ask_to_replace(self, uid: str) -> None:
        if job := self._stale(uid):
            job.retry_asked = True

    def fits_in_place(self, uid: str, spot: Spot, new: Task) -> bool:
        """Whether a pod of another size or placement may take a vacant spot of an adopted gang.

        Don't ask while it is `recounting`.
        """
        job = self._state.jobs.get(uid)
        return job is not None and replacing.fits_in_place(self._state, job, spot, new)

    @_after_a_pause
    def finish(self, uid: str, succeeded: bool, message: str) -> None:
        """The controller of an adopted job has judged it."""
        if job := self._stale(uid):
            job.outcome = (succeeded, message)

    @_after_a_pause
    def scale_up_failed(self, uid: str, flavor: str, message: str) -> None:
        """The job's nodes of that flavor won't come, so it need not wait for the timeout."""
        if (job := self._stale(uid)) and job.record.scale_up:
            job.no_nodes = flavor, message

    @_after_a_pause
    def scale_up_delayed(self, uid: str, message: str) -> None:
        """What the autoscaler says meanwhile."""
        if (job := self._stale(uid)) and job.record.scale_up:
            job.notes["nodes"] = message

    @_after_a_pause
    def vetted(self, uid: str, error: str = "") -> None:
        """The answer to `Plan.vet`."""
        state = self._state
        job = state.jobs.get(uid)
        if job and state.vetting.pop(job, None):
            job.vetted_until = -inf if error else state.now + VETTED_FOR
            state.touch(job.team)
            if error:
                self.pods_refused(uid, error)

    @_after_a_pause
    def answer(self, key: int, solution: Solution | None) -> None:
        """The answer to a `Question`; None if the solver was late, failed or found nothing."""
        state = self._state
        if frame := state.asked.pop(key, None):
            state.answers[frame.subject] = (frame, solution)
            state.touch(frame.team)


def _note_end(job: Job, owner: Owner, before: Pod | None, pod: Pod) -> None:
    """A pod may be gone before the next cycle looks, so the job keeps how it ended."""
    if before and before.finished:
        return
    if pod.finished and (pod.deleted_by is None or pod.disruption):
        job.ended[owner] = pod
    elif pod.deleted_by is not None and job.gang.run and job.gang.run.serial == owner.serial:
        job.pod_removed = True
