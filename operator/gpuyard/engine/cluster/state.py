"""Everything that the engine knows."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import inf
from weakref import WeakValueDictionary

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.budgets import Budgets
from gpuyard.engine.cluster.claims import Claim, Hold
from gpuyard.engine.cluster.demand import Demand
from gpuyard.engine.cluster.jobs import Job, Shape, Unit
from gpuyard.engine.cluster.journal import Journal
from gpuyard.engine.cluster.layout import Layout
from gpuyard.engine.cluster.neighbours import Neighbours
from gpuyard.engine.cluster.seen_pods import SeenPod
from gpuyard.engine.cluster.tallies import Draw
from gpuyard.engine.cluster.teams import EqualJobs, Size, TeamState
from gpuyard.engine.cluster.wakeups import Wait, Wakeups
from gpuyard.engine.model import Flavor, JobSpec, Node, Owner, Reservation, Settings, Suspicion, Task, Team
from gpuyard.engine.plan import Plan, ReservationReport
from gpuyard.engine.problem import Solution
from gpuyard.engine.record import Record
from gpuyard.engine.tree import Tree
from gpuyard.engine.usage import Usage


@dataclass(eq=False)
class Asked:
    """A question that is with the solver."""

    subject: Unit | Account
    """The entitled unit, or else the account whose borrowers want room."""
    team: TeamState
    in_quota: bool


@dataclass(slots=True)
class Explanations:
    """Whose messages are out of date."""

    new: dict[Job, None] = field(default_factory=dict)
    restated: dict[Job, None] = field(default_factory=dict)
    reworded: dict[EqualJobs, None] = field(default_factory=dict)
    """Lines whose jobs have yet to get their new words."""
    retried: dict[EqualJobs, None] = field(default_factory=dict)
    """Lines that wait for another reason now."""
    outdated: list[EqualJobs] = field(default_factory=list)
    """Lines whose numbers may have changed."""
    listed: Wait | None = None
    fronts: dict[TeamState, None] = field(default_factory=dict)
    """Teams whose first few jobs may be others."""


@dataclass(slots=True)
class Metering:
    """What the teams' tallies have in common."""

    recalled: dict[str, Usage] = field(default_factory=dict)
    """The stored counters of teams that the next rebuild will see for the first time."""
    left_off: float | None = None
    """When the engine that stored them last ran, if that is known."""
    prices: dict[str, float] = field(default_factory=dict)
    """By flavor. One that is deleted keeps its last."""
    alarms: list[tuple[float, str]] = field(default_factory=list)
    outside: Draw = ()
    outside_counted: int = 0
    any_spent: bool = False


class State:
    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self.now = 0.0
        self.plan = Plan()
        self.wakeups = Wakeups()
        self.journal = Journal(self.wakeups, few=self.settings.slice // 100)
        self.paused = False
        """In the midst of a what-if, or of enacting one."""
        self.pods_untold = False
        """A job got a pod in a pause. Nothing starts until that is counted, as it may be a victim's."""
        self.layout = Layout()
        self.words = Explanations()

        # What it was told.
        self.nodes: dict[str, Node] = {}
        self.prospects: dict[str, Node] = {}
        self.flavors: dict[str, Flavor] = {}
        self.teams: dict[str, Team] = {}
        self.reservations: dict[str, Reservation] = {}
        self.jobs: dict[str, Job] = {}
        self.pods: dict[str, SeenPod] = {}
        self.pods_of: dict[str, dict[SeenPod, None]] = {}
        self.seated: dict[Owner, SeenPod] = {}
        self.strays: dict[SeenPod, None] = {}
        """The pods on nodes that are not known."""
        self.aside: set[str] = set()
        self.neighbours = Neighbours()
        self.budgets = Budgets(self.wakeups, self.jobs, self.pods_of)
        self.demand: dict[str, Demand] = {}
        """By GPU resource."""
        self.suspects: dict[str, Suspicion] = {}
        self.failures_on: dict[str, dict[str, float]] = {}
        """By node, the last few jobs that failed there since a success, and when."""

        # What the next cycle has to look at.
        self.stale_layout = True
        self.rebuilds = 0
        self.rebuilding: Iterator[None] | None = None
        self.overdrawn = False
        """A pod holds GPUs that quota was not charged for, so all must be counted again."""
        self.stale_nodes: dict[str, None] = {}
        self.stale_pods: dict[SeenPod, None] = {}
        self.stale_jobs: dict[Job, None] = {}
        self.new_specs: dict[Job, tuple[JobSpec, Record | None]] = {}
        self.removed: list[Job] = []
        self.displaced: list[tuple[str, int]] = []
        """UIDs and serials of runs that lost their quota before a restart, unknown to their records."""
        self.timers: list[tuple[float, str]] = []
        self.recount_at = self.relayout_at = inf

        # Teams and reservations.
        self.team_states: dict[str, TeamState] = {}
        self.tree = Tree(())
        self.metering = Metering()
        self.idlers: dict[Job, None] = {}
        """The jobs that are demoted for being idle."""
        self.claims: dict[str, Claim] = {}
        """The reservations that stand and have not ended."""
        self.verdicts: dict[str, ReservationReport] = {}
        self.reserved_nodes: dict[str, tuple[str, ...]] = {}
        self.holds: dict[Job, Hold | None] = {}
        """The jobs whose hold has changed in this cycle."""
        self.holds_lost = False
        self.lack_room: dict[Size, dict[TeamState, None]] = {}
        """The teams that would borrow, by the size of gang for which there is no room."""
        self.lent: Wait | None = None
        self.grown: Wait | None = None
        self.enforced: Wait | None = None
        self.served = -1
        """The count of wakeups at which all steps last had their turn."""

        # Work in progress.
        self.claimed: dict[Unit, None] = {}
        self.leaving: dict[SeenPod, None] = {}
        self.stuck: dict[SeenPod, None] = {}
        self.outside: dict[SeenPod, None] = {}
        """The GPU pods outside the queue that are charged to a team."""
        self.outside_changed = 0
        self.extending: dict[Job, None] = {}
        self.judging: dict[Job, None] = {}
        self.changed: dict[str, None] = {}
        self.vetting: dict[Job, Unit] = {}
        self.asked: dict[int, Asked] = {}
        self.answers: dict[Unit | Account, tuple[Asked, Solution | None]] = {}
        self.questions = 0
        self.most_portable = 0.0
        self._shapes: WeakValueDictionary[Task, Shape] = WeakValueDictionary()

    @property
    def spent(self) -> bool:
        return self.journal.work > self.settings.slice

    @property
    def behind(self) -> bool:
        """Whether it has yet to take in something that it was told of jobs or the configuration."""
        return any((self.stale_layout, self.stale_nodes, self.rebuilding, self.new_specs, self.removed))

    def team(self, name: str) -> TeamState:
        return self.team_states.get(name) or self.team_states.setdefault(name, TeamState(name))

    def touch(self, team: TeamState, owning: bool = True) -> None:
        self.wakeups.touch(team.name, team.topics.queue, *([team.topics.owning] if owning else []))
        self.words.fronts[team] = None

    def awake(self, step: str) -> list[TeamState]:
        """The teams that the step has to look at, which are asleep for it from now on."""
        names, self.wakeups.awake[step] = self.wakeups.awake[step], {}
        return [team for name in names if (team := self.team_states.get(name))]

    def shape(self, task: Task) -> Shape:
        key = replace(task, name="", replicas=1, min_replicas=1, ties=None)
        if (shape := self._shapes.get(key)) is None:
            shape = self._shapes[key] = Shape(key)
            rough = replace(key, requests=((task.resource, task.gpus),) if task.gpus else (), limits=())
            shape.rough = shape if rough == key else self.shape(rough)
        return shape

    def wake(self, job: Job, at: float) -> None:
        if at < job.wake_at:
            job.wake_at = at
            heapq.heappush(self.timers, (at, job.spec.uid))
