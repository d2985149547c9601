"""Everything that the engine knows. Setters only take note; the next cycle does the work."""

from __future__ import annotations

import heapq
from dataclasses import dataclass, replace
from math import inf
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakValueDictionary

from gpuyard.engine.cluster import seen_pods
from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.claims import Claim, Hold
from gpuyard.engine.cluster.hosts import Host
from gpuyard.engine.cluster.jobs import Job, Shape, Unit
from gpuyard.engine.cluster.journal import Journal
from gpuyard.engine.cluster.seen_pods import SeenPod
from gpuyard.engine.cluster.teams import EqualJobs, TeamState
from gpuyard.engine.model import (
    Flavor,
    JobSpec,
    Node,
    Owner,
    Pod,
    Reservation,
    Settings,
    Suspicion,
    Taint,
    Task,
    Team,
)
from gpuyard.engine.plan import Plan, ReservationReport
from gpuyard.engine.problem import Solution
from gpuyard.engine.record import Reason, Record

if TYPE_CHECKING:
    from gpuyard.engine.cluster.accounts import Account

VETTED_FOR = 30.0
T = TypeVar("T")


@dataclass(slots=True)
class Asked:
    """A question that is with the solver."""

    subject: Unit | Account
    """The entitled unit, or else the account whose borrowers want room."""
    team: TeamState
    in_quota: bool


def _note_end(job: Job, owner: Owner, before: Pod | None, pod: Pod) -> None:
    """A pod may be gone before the next cycle looks, so the job keeps how it ended."""
    if before and seen_pods.finished(before):
        return
    if seen_pods.finished(pod) and (pod.deleted_by is None or pod.disruption):
        job.ended[owner] = pod
    elif pod.deleted_by is not None and job.gang.run and job.gang.run.serial == owner.serial:
        job.pod_removed = True


class State:
    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self.now = 0.0
        self.plan = Plan()

        # What it was told.
        self.nodes: dict[str, Node] = {}
        self.flavors: dict[str, Flavor] = {}
        self.teams: dict[str, Team] = {}
        self.reservations: dict[str, Reservation] = {}
        self.jobs: dict[str, Job] = {}
        self.pods: dict[str, SeenPod] = {}
        self.pods_of: dict[str, dict[SeenPod, None]] = {}
        self.seated: dict[Owner, SeenPod] = {}
        self.aside: set[str] = set()
        self.suspects: dict[str, Suspicion] = {}
        self.failures_on: dict[str, dict[str, float]] = {}
        """By node, the last few jobs that failed there since a success, and when."""

        # What the next cycle has to look at.
        self.stale_layout = True
        self.holds_lost = False
        self.stale_nodes: dict[str, None] = {}
        self.stale_pods: dict[SeenPod, None] = {}
        self.stale_jobs: dict[Job, None] = {}
        self.new_specs: dict[Job, tuple[JobSpec, Record | None]] = {}
        self.removed: list[Job] = []
        self.timers: list[tuple[float, str]] = []
        self.recount_at = self.relayout_at = self.retry_at = inf

        # The layout, rebuilt when the configuration changes.
        self.journal = Journal()
        self.hosts: list[Host] = []
        self.host_named: dict[str, Host] = {}
        self.pools: dict[str, Pool] = {}
        self.team_states: dict[str, TeamState] = {}
        self.healthy = self.with_gpus = self.with_fixed_gpus = 0
        self.tainted: dict[tuple[Taint, ...], int] = {}
        self.labelled: dict[str, dict[str, int]] = {}
        self.claims: dict[str, Claim] = {}
        """The reservations that stand and have not ended."""
        self.verdicts: dict[str, ReservationReport] = {}
        self.reserved_nodes: dict[str, tuple[str, ...]] = {}

        # Work in progress.
        self.claimed: dict[Unit, None] = {}
        self.leaving: dict[SeenPod, None] = {}
        self.stuck: dict[SeenPod, None] = {}
        self.outside: dict[SeenPod, None] = {}
        """The GPU pods outside the queue that are charged to a team."""
        self.outside_changed = 0
        self.overdrawn = False
        """A pod holds GPUs that quota was not charged for, so all must be counted again."""
        self.extending: dict[Job, None] = {}
        self.holders: dict[Job, Hold | None] = {}
        """The jobs whose records name held nodes, with the hold that those are from."""
        self.judging: dict[Job, None] = {}
        self.changed: dict[str, None] = {}
        self.vetting: dict[Job, Unit] = {}
        self.asked: dict[int, Asked] = {}
        self.answers: dict[Unit | Account, tuple[Asked, Solution | None]] = {}
        self.unexplained: dict[Job, None] = {}
        self.retried: dict[EqualJobs, None] = {}
        self.reworded = 0
        self.to_reword: list[EqualJobs] = []
        self.restated: dict[Job, None] = {}
        self.node_kinds: dict[str, list[tuple[Host, int]]] = {}
        self.most_portable = 0.0
        self.putting_off: dict[Account, None] = {}
        self._shapes: WeakValueDictionary[Task, Shape] = WeakValueDictionary()

        # Stamps from one counter: a refusal stands until something that it depends on has a later one.
        self.stamp = self.nodes_changed = self.any_change = self.quota_freed = self.freed = self.placed = 0
        self.enforced = self.lent = -1

    def set_node(self, node: Node) -> None:
        old = self.nodes.get(node.name)
        if old == node:
            return
        self.nodes[node.name] = node
        health = {name: getattr(node, name) for name in ("taints", "cordoned", "not_ready_since", "broken")}
        if old and replace(old, **health) == node and not self.reservations:
            self.stale_nodes[node.name] = None
        else:
            self.stale_layout = True

    def remove_node(self, name: str) -> None:
        self._configure(self.nodes, name, None)
        self.failures_on.pop(name, None)
        self.suspects.pop(name, None)

    def suspect(self, suspicion: Suspicion) -> None:
        """A suspicion that was stored before a restart."""
        self.suspects.setdefault(suspicion.node, suspicion)

    def set_flavor(self, flavor: Flavor) -> None:
        self._configure(self.flavors, flavor.name, flavor)

    def remove_flavor(self, name: str) -> None:
        self._configure(self.flavors, name, None)

    def set_team(self, team: Team) -> None:
        self._configure(self.teams, team.name, team)

    def remove_team(self, name: str) -> None:
        self._configure(self.teams, name, None)

    def set_reservation(self, reservation: Reservation, nodes: tuple[str, ...] = ()) -> None:
        """`nodes` are those that it was last reported to have; they count only at first sight."""
        self.reserved_nodes.setdefault(reservation.name, nodes)
        self._configure(self.reservations, reservation.name, reservation)

    def remove_reservation(self, name: str) -> None:
        self.reserved_nodes.pop(name, None)
        self._configure(self.reservations, name, None)

    def _configure(self, objects: dict[str, T], name: str, value: T | None) -> None:
        if objects.get(name) != value:
            self.stale_layout = True
            if value is None:
                del objects[name]
            else:
                objects[name] = value

    def set_job(self, spec: JobSpec, record: Record | None = None) -> None:
        """Pass the stored record at first sight, or to overrule the engine's; None keeps the engine's."""
        job = self.jobs.get(spec.uid)
        if job is None:
            self.aside.discard(spec.uid)
            record = record or Record(retry_token=spec.retry_token)
            if record.queued == (0, 0):
                record = replace(record, queued=(spec.created, spec.sequence))
            job = self.jobs[spec.uid] = Job(spec, record, self.team(spec.team))
        elif job in self.new_specs:
            record = record or self.new_specs[job][1]
        elif record is None and replace(spec, sequence=job.spec.sequence) == job.spec:
            return
        self.new_specs[job] = (spec, record)

    def set_aside(self, uid: str) -> None:
        """Instead of `set_job`: nothing is decided about the job, and its pods keep their room."""
        self.aside.add(uid)
        self.stale_pods.update(self.pods_of.get(uid, {}))

    def remove_job(self, uid: str) -> None:
        self.aside.discard(uid)
        if job := self.jobs.pop(uid, None):
            self.new_specs.pop(job, None)
            self.removed.append(job)

    def set_pod(self, pod: Pod) -> None:
        seen = self.pods.get(pod.name)
        if seen and seen.pod == pod:
            return
        if seen and seen.pod.owner != pod.owner:
            self.remove_pod(pod.name)
            seen = None
        before = seen.pod if seen else None
        if seen is None:
            seen = self.pods[pod.name] = SeenPod(pod)
        seen.pod = pod
        self.stale_pods[seen] = None
        if pod.owner:
            self.pods_of.setdefault(pod.owner.job, {})[seen] = None
            if job := self.jobs.get(pod.owner.job):
                self.stale_jobs[job] = None
                _note_end(job, pod.owner, before, pod)

    def remove_pod(self, name: str) -> None:
        seen = self.pods.pop(name, None)
        if seen is None:
            return
        self.stale_pods.pop(seen, None)
        seen_pods.forget(self, seen)
        if owner := seen.pod.owner:
            if self.seated.get(owner) is seen:
                del self.seated[owner]
            del self.pods_of[owner.job][seen]
            if not self.pods_of[owner.job]:
                del self.pods_of[owner.job]
            if job := self.jobs.get(owner.job):
                self.stale_jobs[job] = None
                if seen.pod.bound:
                    _note_end(job, owner, seen.pod, replace(seen.pod, deleted_by=self.now))

    def pods_created(self, uid: str, serial: int) -> None:
        """All the pods of that run exist, and `set_pod` has been told of them."""
        if job := self.jobs.get(uid):
            job.created.add(serial)
            self.stale_jobs[job] = None

    def pods_refused(self, uid: str, message: str) -> None:
        """The API server refused a pod of the job, which lets go of everything and backs off."""
        if job := self.jobs.get(uid):
            job.refusal = message or "the API server refused a pod"
            self.stale_jobs[job] = None

    def release(self, uid: str, serial: int, spots: list[tuple[str, int]]) -> None:
        """These tasks and replicas of an adopted job's run will get no further pod. One must remain."""
        if job := self.jobs.get(uid):
            job.spare.update((serial, *spot) for spot in spots)
            self.stale_jobs[job] = None

    def requeue(self, uid: str, serial: int, reason: Reason, message: str) -> None:
        """That run of an adopted job can't go on."""
        if job := self.jobs.get(uid):
            job.recall = (serial, reason, message)
            self.stale_jobs[job] = None

    def may_replace(self, uid: str) -> bool:
        """Whether an adopted job's next pod may take a vacant spot. If not, a cycle decides where it goes."""
        job = self.jobs.get(uid)
        if job is None or not (job.retry_unplaced or job.ended):
            return True
        job.retry_asked, self.stale_jobs[job] = True, None
        return False

    def finish(self, uid: str, succeeded: bool, message: str) -> None:
        """The controller of an adopted job has judged it."""
        if job := self.jobs.get(uid):
            job.outcome = (succeeded, message)
            self.stale_jobs[job] = None

    def vetted(self, uid: str, error: str = "") -> None:
        """The answer to `Plan.vet`."""
        job = self.jobs.get(uid)
        if job and self.vetting.pop(job, None):
            job.vetted_until = -inf if error else self.now + VETTED_FOR
            job.team.touched = self.tick()
            if error:
                self.pods_refused(uid, error)

    def answer(self, key: int, solution: Solution | None) -> None:
        """The answer to a `Question`; None if the solver was late, failed or found nothing."""
        if frame := self.asked.pop(key, None):
            self.answers[frame.subject] = (frame, solution)
            frame.team.touched = self.tick()

    def record(self, uid: str) -> Record:
        job = self.jobs[uid]
        pending = self.new_specs.get(job)
        return pending[1] if pending and pending[1] else job.stored()

    def spec(self, uid: str) -> JobSpec:
        job = self.jobs[uid]
        return self.new_specs[job][0] if job in self.new_specs else job.spec

    # The rest is for the engine's own use.

    def team(self, name: str) -> TeamState:
        team = self.team_states.get(name)
        if team is None:
            team = self.team_states[name] = TeamState(name)
        return team

    def shape(self, task: Task) -> Shape:
        key = replace(task, name="", replicas=1, min_replicas=1)
        shape = self._shapes.get(key)
        if shape is None:
            shape = self._shapes[key] = Shape(key)
        return shape

    def alike(self, host: Host, label: str) -> int:
        """The hosts that have the same value of a label as this one."""
        if label not in self.labelled:
            masks = self.labelled[label] = {}
            for other in self.hosts:
                if label in other.labels:
                    masks[other.labels[label]] = masks.get(other.labels[label], 0) | other.bit
        return self.labelled[label][host.labels[label]] if label in host.labels else 0

    def tick(self) -> int:
        self.stamp += 1
        return self.stamp

    def note_freed(self, team: TeamState | None, in_quota: bool) -> None:
        self.freed = self.tick()
        if in_quota:
            self.quota_freed = self.freed
        if team:
            team.freed = self.freed

    def note_any_change(self) -> None:
        """Anything may have become possible."""
        self.any_change = self.quota_freed = self.freed = self.tick()

    def worth_a_try(self, account: Account, purpose: str, line: EqualJobs, *prospects: int) -> bool:
        self.putting_off[account] = None
        return account.put_off.worth_a_try(purpose, line.kind, self.now, *prospects)

    def wake(self, job: Job, at: float) -> None:
        if at < job.wake_at:
            job.wake_at = at
            heapq.heappush(self.timers, (at, job.spec.uid))
