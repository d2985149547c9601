"""Everything that the engine knows."""

from __future__ import annotations

import heapq
from dataclasses import dataclass, replace
from math import inf
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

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
    Reservation,
    Settings,
    Suspicion,
    Taint,
    Task,
    Team,
)
from gpuyard.engine.plan import Plan, ReservationReport
from gpuyard.engine.problem import Solution
from gpuyard.engine.record import Record

if TYPE_CHECKING:
    from gpuyard.engine.cluster.accounts import Account


@dataclass(eq=False)
class Asked:
    """A question that is with the solver."""

    subject: Unit | Account
    """The entitled unit, or else the account whose borrowers want room."""
    team: TeamState
    in_quota: bool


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
