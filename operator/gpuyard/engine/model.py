"""What the engine is told about the cluster: immutable, hashable values with everything resolved.

Amounts are integers (millicores, bytes, units); times are seconds since the epoch; durations are seconds.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from gpuyard.engine.usage import WEEK, Allowance, IdlePolicy

Amounts = tuple[tuple[str, int], ...]
"""Resource names with their amounts, sorted by name. A pod's requests always include `("pods", 1)`."""

Labels = tuple[tuple[str, str], ...]
"""Keys with their values, sorted by key."""

NODE = "node"
"""The level that every flavor has, below those of its topology."""

PORT = "port/"
"""A host port is a resource such as `port/TCP/8080`, of which every node has one."""

ANYWHERE, ELSEWHERE = "(anywhere)", "(elsewhere)"
"""In place of a `Tie`'s label: all nodes, and all nodes but the other pod's."""

CARD = 1000
"""A *part* is so many thousandths of one GPU, and a *load* any amount of GPUs in that unit."""

SUSPECT_AFTER = 3
"""How many different jobs must have failed on a node, with no success there between."""


class SchedulingClass(StrEnum):
    FLEXIBLE = "Flexible"
    GUARANTEED = "Guaranteed"
    OPPORTUNISTIC = "Opportunistic"


class WithinTeam(StrEnum):
    LAZY = "Lazy"
    IMMEDIATE = "Immediate"
    NEVER = "Never"


class Assignment(StrEnum):
    COUNT = "Count"
    DRA = "DRA"
    VISIBLE_DEVICES = "VisibleDevices"


class Fractions(StrEnum):
    NEVER = "Never"
    WITHIN_TEAM = "WithinTeam"
    ACROSS_TEAMS = "AcrossTeams"


def in_gpus(load: int) -> float:
    """As users see it. A whole number stays an integer."""
    return load / CARD if load % CARD else load // CARD


def total_gpus(amounts: Iterable[float]) -> float:
    """Their sum, with no error from rounding."""
    return in_gpus(sum(round(CARD * gpus) for gpus in amounts))


class PodPhase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class Disruption(StrEnum):
    """What ended a pod from outside, so that its exit code says nothing."""

    OUTSIDE = "Outside"
    """A drain, a preemption, a shutdown or a reboot."""
    PRESSURE = "Pressure"
    """Its kubelet, because the node ran short of something."""
    OWN_USE = "OwnUse"
    """The same, and the pod was using more of it than it had requested."""


@dataclass(frozen=True, slots=True)
class Settings:
    portability: float = 0.6
    """What a start is worth in the reshuffle, against 1 for a job that stays where it is."""
    weight: Literal["gpus", "jobs"] = "gpus"
    node_lost_timeout: float = 300
    stuck_margin: float = 30
    """How long after its grace period a victim that won't exit is planned around."""
    max_borrower_grace: float = 600
    """The longest that a pod which is in the way may take to exit, once somebody waits for its room."""
    unschedulable_timeout: float = 15
    """How long kube-scheduler may refuse a pod, whose view may lag ours, before the gang is placed again."""
    reshuffle: bool = True
    """Off: entitled jobs still take their GPUs back, but nothing is moved and no program is solved."""
    holds: bool = True
    slice: int = 6000
    """How much work a cycle does before it hands over its plan, in units of about one seat taken."""
    observe_only: bool = False
    """What runs is accounted for, and nothing is placed, started or evicted."""
    epoch: float = 0
    """The date at which the caller's clock shows 0, by which budgets' periods begin and end."""


@dataclass(frozen=True, slots=True)
class Taint:
    key: str
    value: str = ""
    effect: str = "NoSchedule"


@dataclass(frozen=True, slots=True)
class Toleration:
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


@dataclass(frozen=True, slots=True)
class Requirement:
    """One node selector expression. The key `metadata.name` stands for the node's name."""

    key: str
    operator: str
    values: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Device:
    """A card, or a slice of one, that can be assigned by name."""

    uuid: str
    resource: str
    card: str
    """The index of its card on the node."""
    card_uuid: str = ""
    group: str = ""
    """Devices of one group are near each other."""
    memory: int = 0
    """0 if unknown."""
    divisible: bool = True
    """Whether several pods can be given it at once."""


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    allocatable: Amounts
    capacity: Amounts = ()
    """What it has when nothing is broken; a resource left out is as allocatable."""
    labels: Labels = ()
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    not_ready_since: float | None = None
    devices: tuple[Device, ...] = ()
    """Its inventory, for the flavors that assign exact devices."""
    problem: str = ""
    """Why its description can't be trusted. It takes no new work."""
    broken: str = ""
    """Which of its flavor's `unhealthyConditions` hold. It takes no new work."""
    created: float = 0

    @property
    def healthy(self) -> bool:
        return self.not_ready_since is None and not (self.cordoned or self.problem or self.broken)


def is_prospect(node: str) -> bool:
    """Whether a name is that of a node which a flavor could have, and doesn't: `<flavor>/new-<number>`."""
    return "/" in node


@dataclass(frozen=True, slots=True)
class Suspicion:
    """Several jobs in a row have failed on a node."""

    node: str
    since: float
    until: float


@dataclass(frozen=True, slots=True)
class Level:
    name: str
    label: str


@dataclass(frozen=True, slots=True)
class Autoscale:
    max_nodes: int
    node: Amounts
    """What a new one offers."""
    timeout: float = 900


@dataclass(frozen=True, slots=True)
class Flavor:
    name: str
    resource: str = "nvidia.com/gpu"
    labels: Labels = ()
    tolerations: tuple[Toleration, ...] = ()
    topology: tuple[Level, ...] = ()
    """Levels above the node, widest first."""
    assignment: Assignment = Assignment.COUNT
    pods_per_device: int = 1
    units_per_card: int = 1
    price: float = 1
    """Of one GPU-hour."""
    autoscale: Autoscale | None = None
    fractions: Fractions = Fractions.NEVER


@dataclass(frozen=True, slots=True)
class Quota:
    flavor: str
    gpus: int = 0
    cells: tuple[tuple[str | int, int], ...] = ()
    """Shapes with their counts. A shape is a level's name, or a number of GPUs on one node."""
    borrow_limit: int | None = None


@dataclass(frozen=True, slots=True)
class Team:
    name: str
    quotas: tuple[Quota, ...] = ()
    limits: Amounts = ()
    weight: float = 1
    hold_after: float = 600
    within_team: WithinTeam = WithinTeam.LAZY
    min_runtime: float = 0
    parent: str = ""
    has_namespaces: bool = False
    """Then it can't be a department."""
    half_life: float = WEEK
    """Of its people's past use; 0 orders by age alone."""
    allowance: Allowance | None = None
    personal_allowances: tuple[tuple[str, Allowance | None], ...] = ()
    """By user. That of the empty name is for all who are not listed."""
    idle: IdlePolicy | None = None


@dataclass(frozen=True, slots=True)
class Reservation:
    name: str
    flavor: str
    created: float = 0
    team: str = ""
    """Empty for a maintenance window."""
    users: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    node_count: int = 0
    cards: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Nodes with the cards wanted on each, by index or UUID."""
    start: float | None = None
    end: float | None = None
    reason: str = ""
    lend_idle: bool = False


Terms = tuple[tuple[Requirement, ...], ...]
"""A node selector's terms, of which one must hold."""


@dataclass(frozen=True, slots=True)
class Tie:
    """The pods that bear a mark, and the nodes that have the same value of a label as theirs."""

    mark: str
    label: str
    weight: int = 0
    """For a preferred rule, what each such pod adds to a node's score."""


@dataclass(frozen=True, slots=True)
class Spread:
    mark: str
    label: str
    skew: int = 1
    domains: int = 1
    """With fewer domains than this, an empty one is taken to exist."""
    by_affinity: bool = True
    by_taints: bool = False
    """Whether nodes that the pod's affinity, or their taints, rule out are left out of the count."""


@dataclass(frozen=True, slots=True)
class Volume:
    name: str = field(compare=False)
    """As messages show it. Jobs whose volumes are in the same places are equals."""
    terms: Terms = ()


@dataclass(frozen=True, slots=True)
class Ties:
    """What ties a pod to volumes and other pods. A *mark* stands for a selector, or a claim, of any pod's."""

    marks: tuple[str, ...] = ()
    """Those that it bears."""
    shuns: tuple[Tie, ...] = ()
    seeks: tuple[Tie, ...] = ()
    """They all have one mark."""
    spreads: tuple[Spread, ...] = ()
    volumes: tuple[Volume, ...] = ()
    leanings: tuple[Tie, ...] = ()
    preferred: tuple[tuple[int, tuple[Requirement, ...]], ...] = ()
    """Node selector terms, with their weights."""

    @property
    def sociable(self) -> bool:
        """Whether it has to do with other pods."""
        return bool(self.marks or self.shuns or self.seeks or self.spreads or self.leanings)


@dataclass(frozen=True, slots=True)
class Task:
    name: str
    requests: Amounts
    """The whole cost of one pod, its GPUs and host ports included."""
    resource: str = ""
    """Which of the requests is its GPUs; empty if it has none."""
    replicas: int = 1
    min_replicas: int = 1
    flavors: tuple[str, ...] = ()
    """In order of preference; empty for any that the team may use."""
    affinity: Terms = ()
    """Node selector and required node affinity as terms, of which one must hold; empty for any node."""
    tolerations: tuple[Toleration, ...] = ()
    ties: Ties | None = None
    limits: Amounts = ()
    """One pod's `cpu` and `memory` limits, which is what personal limits count."""
    reservation: str = ""
    part: int = 0
    gpu_memory: int = 0
    """With one of these two, a pod takes only so much of the one GPU in its requests."""

    @property
    def gpus(self) -> int:
        return dict(self.requests).get(self.resource, 0)

    @property
    def shares(self) -> bool:
        return bool(self.part or self.gpu_memory) and self.gpus == 1

    @property
    def load(self) -> int:
        """Of one pod. One that asks for memory counts as a whole GPU until its card is known."""
        return self.part if self.part and self.shares else CARD * self.gpus

    def part_of(self, memory: int) -> int:
        """What it takes of a card with that much memory. More than a CARD if it doesn't fit."""
        return self.part or -(-CARD * self.gpu_memory // (memory or 1))


@dataclass(frozen=True, slots=True)
class Readiness:
    timeout: float = 300
    recovery_timeout: float = 300
    backoff_base: float = 60
    backoff_max: float = 3600
    backoff_limit: int = 5


@dataclass(frozen=True, slots=True)
class JobSpec:
    uid: str
    name: str
    """As messages show it: `namespace/name`."""
    team: str
    tasks: tuple[Task, ...]
    created: float = 0
    sequence: int = 0
    """Orders jobs that were created in the same second."""
    scheduling_class: SchedulingClass = SchedulingClass.FLEXIBLE
    priority: int = 0
    pod_priority: int = 0
    """That of its PriorityClass, which ranks jobs of equal `priority`."""
    portability: float = 0.6
    time_limit: float | None = None
    inherits_time_limit: bool = False
    """Then a shorter limit binds only later attempts: an edit of its team must not end a running job."""
    requeues: bool = False
    """At its time limit it is queued again."""
    grace: float = 30
    """The longest grace period of its pods."""
    max_retries: int = 0
    suspend: bool = False
    required_level: str = ""
    preferred_level: str = ""
    success_tasks: tuple[str, ...] = ()
    collective: bool = False
    """Its replicas train together, so one that has not started when the others succeed is not needed."""
    readiness: Readiness = Readiness()
    retry_token: str = ""
    """A new value reactivates a deactivated job, and restarts a failed one."""
    user: str = ""
    user_limits: Amounts = ()
    """Its person's limits on `gpus`, `cpu` and `memory`."""
    reject_at_limit: bool = False
    invalid: str = ""
    """Why it can't be admitted as written. If it already runs, it runs on."""
    lacks: Literal["", "Pods", "Volume", "Job"] = ""
    """It is `invalid` only for want of this, which may yet come."""
    lacks_until: float | None = None
    """By when the jobs that it waits for will have ended, if that is known."""
    met: tuple[str, ...] = ()
    """Its dependencies that hold. They are kept in its record, since those jobs may be deleted."""
    doomed: str = ""
    """Why a dependency can no longer hold."""
    service: bool = False
    """Its pods are replaced and never finish."""
    in_quota_for: float | None = None
    """A service's time limit, after which it borrows."""
    surge: bool = False
    """It replaces a pod that still runs. It may borrow whatever its class, and is promoted first."""
    adopted: bool = False
    """Another controller makes, replaces and judges its pods; see `lifecycle.adopted`."""
    counts_failures: bool = False
    """That controller has a limit of its own for failed pods, which disruptions must not use up."""
    followers: tuple[str, ...] = ()
    """Its tasks whose pods come only when others have finished, and so are not late until then."""
    family: str = ""
    """The same for the jobs that are single pods of one controller."""
    needs_vetting: bool = True
    """Whether the caller must vouch for its pods (`Plan.vet`) before anyone is evicted for it."""
    labels: Labels = field(default=(), compare=False)
    """For the accounts alone."""

    @property
    def standing(self) -> int:
        """The higher goes first in its team."""
        return (self.priority << 33) + self.pod_priority

    @property
    def may_own(self) -> bool:
        return self.scheduling_class is not SchedulingClass.OPPORTUNISTIC


@dataclass(frozen=True, slots=True)
class Owner:
    """Which pod of which run (`record.Run.serial`) of which job a pod is."""

    job: str
    serial: int
    task: str
    replica: int


@dataclass(frozen=True, slots=True)
class Pod:
    """A pod of ours, or anyone's pod that is bound to a node."""

    name: str
    """`namespace/name`."""
    node: str
    """Where it is bound or, if it is ours, pinned."""
    requests: Amounts
    owner: Owner | None = None
    phase: PodPhase = PodPhase.PENDING
    bound: bool = True
    ready: bool = False
    ready_since: float = 0
    started_at: float | None = None
    """When its main containers last started."""
    outcome: PodPhase | None = None
    """Whether its main containers have succeeded or failed, if they have while others run on."""
    ended_at: float = 0
    """When the first of them failed, or the last succeeded."""
    crashes: int = 0
    """How often a container that its kubelet restarts in place has failed."""
    pulling: bool = False
    """Its containers are being made, and nothing is known to be wrong."""
    probe_time: float = 0
    probing_until: float = 0
    """How long its probes ask for before it is Ready, and when that ends for the containers now running."""
    deleted_by: float | None = None
    """If it is terminating, when its grace period ends."""
    refused_since: float | None = None
    """Since when kube-scheduler finds it unschedulable; or, if it failed, when its kubelet refused it."""
    disruption: Disruption | None = None
    problem: str = ""
    """Its own error: a bad image, an exit code, the scheduler's message."""
    devices: tuple[str, ...] = ()
    """The UUIDs that it holds, if known."""
    part: int = 0
    """If it has only so much of its one device."""
    team: str = ""
    """The team that is charged for its GPUs if no job is."""
    ties: Ties | None = None
    """Its marks, and whom it shuns. While it has a seat, its task's count instead."""
    budgets: tuple[str, ...] = ()
    """The disruption budgets that cover it."""
    placeholder: bool = False
    """It only keeps its node from being scaled down, and goes when anyone needs the room."""

    @property
    def finished(self) -> bool:
        return self.phase in (PodPhase.SUCCEEDED, PodPhase.FAILED)
