"""What a cycle returns, and what the engine reports about flavors, teams and reservations. Only data."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from gpuyard.engine.model import Amounts, Node, Suspicion, Terms, Toleration
from gpuyard.engine.problem import Problem
from gpuyard.engine.record import Entitlement, Reason, Run


class Action(StrEnum):
    CLAIM = "Claim"
    START = "Start"
    EVICT = "Evict"
    MOVE = "Move"
    """The run stops here, and a Claim follows with its new place."""
    RELEASE = "Release"
    """The run ended for a reason of its own: it finished, failed, or was suspended or deleted."""
    PROMOTE = "Promote"
    DEMOTE = "Demote"


@dataclass(frozen=True, slots=True)
class Decision:
    """Something that happened to one run, for Events, logs and accounts."""

    action: Action
    job: str
    """The job's UID."""
    run: Run
    reason: Reason | None = None
    message: str = ""
    by: str = ""
    """The UID of the job that it was done for."""

    @property
    def takes_quota(self) -> bool:
        """Whether a run that would have gone on in quota no longer does."""
        ends = self.action in (Action.EVICT, Action.MOVE) or (self.action is Action.RELEASE and bool(self.by))
        return self.action is Action.DEMOTE or (ends and self.run.entitlement is Entitlement.IN_QUOTA)


@dataclass(frozen=True, slots=True)
class Question:
    """A reshuffle to solve elsewhere (`reshuffle.program.solve`) and hand back to `Scheduler.answer`."""

    key: int
    problem: Problem


@dataclass(slots=True)
class Plan:
    changed: list[str] = field(default_factory=list)
    """UIDs of the jobs whose record must be stored, and whose pods must then be made to match it."""
    decisions: list[Decision] = field(default_factory=list)
    """In order. A job's record is stored before the pods of a victim that names it in `by` are touched."""
    vet: list[str] = field(default_factory=list)
    """Jobs that would evict someone: try their pods on the API server, then call `Scheduler.vetted`."""
    questions: list[Question] = field(default_factory=list)
    hurry: list[str] = field(default_factory=list)
    """Pods that must be gone by their `SeenPod.cut_at`, whatever their grace periods."""
    set_back: float = 0
    """By how many seconds the clock has gone back since the last cycle."""
    unfinished: bool = False
    """The cycle has spent its slice, or has paused, and `wake_at` is now."""
    wake_at: float | None = None
    """When to run a cycle even if nothing happens."""


@dataclass(frozen=True, slots=True)
class FlavorReport:
    nodes: int
    capacity: int
    healthy: int
    promised: int
    used: float
    short: int
    """Promised GPUs that the healthy hardware can't deliver in the promised shape."""
    problems: tuple[str, ...]
    broken: tuple[str, ...] = ()
    """What is wrong with single nodes. That need not break a promise."""
    suspects: tuple[Suspicion, ...] = ()
    requested: int = 0
    """Nodes that jobs wait for."""


@dataclass(frozen=True, slots=True)
class Purchase:
    """Equal nodes that one job waits for."""

    flavor: str
    nodes: int
    requests: Amounts
    """What each must have room for. That is all its GPUs, so that no node which is in use will do."""
    affinity: Terms
    tolerations: tuple[Toleration, ...]
    may_add: int
    """How many nodes the flavor is below its maximum."""
    idle: int
    """The flavor's nodes on which nothing runs, and which an autoscaler will take for enough."""


class NodeReport(NamedTuple):
    """One node's part in one flavor."""

    node: Node
    gpus: int
    working: int
    sound: bool
    """Whether promises can rely on it."""
    place: tuple[str, ...]
    """Its label for each level of the flavor's topology."""
    reservations: tuple[str, ...]


class Block(NamedTuple):
    """GPUs of one node that are put to one use."""

    use: str
    """quota, borrowed, leaving, claimed, other, reserved, out or free."""
    gpus: float
    team: str = ""
    name: str = ""
    """Of the job, the pod or the reservation."""
    user: str = ""
    since: float | None = None
    until: float | None = None
    devices: tuple[str, ...] = ()
    job: str = ""
    """Its UID, if the block is a seat."""


@dataclass(frozen=True, slots=True)
class QuotaReport:
    flavor: str
    promised: int
    in_quota: float
    borrowed: float
    short: int
    outside: int = 0
    """Those of the GPUs in quota or borrowed that pods outside the queue hold."""


@dataclass(frozen=True, slots=True)
class TeamReport:
    quotas: tuple[QuotaReport, ...]
    running: int
    waiting: int
    problems: tuple[str, ...]
    misplaced: tuple[str, ...] = ()
    """What is wrong with its place in the tree."""
    department: str = ""
    teams: tuple[str, ...] = ()
    """If it is a department: those just below it. Its figures are then those of all that are part of it."""


class ReservationPhase(StrEnum):
    SCHEDULED = "Scheduled"
    ACTIVE = "Active"
    EXPIRED = "Expired"
    CONFLICT = "Conflict"


@dataclass(frozen=True, slots=True)
class ReservationReport:
    phase: ReservationPhase
    nodes: tuple[str, ...] = ()
    gpus: int = 0
    message: str = ""
    blockers: tuple[str, ...] = ()
    """In-quota jobs that are in its way and can't be moved."""
