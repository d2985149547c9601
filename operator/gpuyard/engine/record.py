"""What the engine has decided about one job: all that must be stored to survive a restart."""

from dataclasses import dataclass
from enum import StrEnum


class Phase(StrEnum):
    PENDING = "Pending"
    ADMITTED = "Admitted"
    RUNNING = "Running"
    SUSPENDED = "Suspended"
    DEACTIVATED = "Deactivated"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"

    @property
    def finished(self) -> bool:
        return self in (Phase.SUCCEEDED, Phase.FAILED)


class Reason(StrEnum):
    WAITING_FOR_QUOTA = "WaitingForQuota"
    WAITING_FOR_NODES = "WaitingForNodes"
    WAITING_FOR_VICTIMS = "WaitingForVictims"
    WAITING_FOR_SCALE_UP = "WaitingForScaleUp"
    WAITING_FOR_PODS = "WaitingForPods"
    WAITING_FOR_VOLUME = "WaitingForVolume"
    WAITING_FOR_JOB = "WaitingForJob"
    DEPENDENCY_FAILED = "DependencyFailed"
    NEVER_FITS = "NeverFits"
    USER_AT_LIMIT = "UserAtLimit"
    BUDGET_SPENT = "BudgetSpent"
    IDLE = "Idle"
    RESERVED = "Reserved"
    INVALID_SPEC = "InvalidSpec"
    PODS_READY_TIMEOUT = "PodsReadyTimeout"
    PREEMPTED = "Preempted"
    MOVED = "Moved"
    NODE_LOST = "NodeLost"
    TIME_LIMIT = "TimeLimit"
    POD_DELETED = "PodDeleted"
    POD_EVICTED = "PodEvicted"
    POD_REFUSED = "PodRefused"
    POD_FAILED = "PodFailed"
    SUSPENDED = "Suspended"
    ADMITTED = "Admitted"
    PODS_READY = "PodsReady"
    COMPLETED = "Completed"
    DELETED = "Deleted"
    OUTSIDE_QUEUE = "OutsideQueue"


class Entitlement(StrEnum):
    IN_QUOTA = "InQuota"
    BORROWED = "Borrowed"


class Stage(StrEnum):
    CLAIMED = "Claimed"
    """Its room is held while victims leave, or nodes are added. It has no pods yet."""
    STARTING = "Starting"
    """Its pods are to be created."""
    CREATED = "Created"
    """Its pods were created, so a missing one is lost."""


@dataclass(frozen=True, slots=True)
class Spot:
    """Where one pod goes."""

    task: str
    replica: int
    node: str
    flavor: str = ""
    """Empty for a pod that is tied to no flavor."""
    charge: str = ""
    """What pays for an in-quota pod: `count`, a level's name, `<gpus>/<slot>` or `reservation:<name>`."""
    devices: tuple[str, ...] = ()
    part: int = 0
    """The thousandths that it has of its one device; 0 for whole ones."""


@dataclass(frozen=True, slots=True)
class Run:
    """One admission of the gang, or of one replica above the minimum."""

    serial: int
    """Unique within the job, and known to its pods."""
    entitlement: Entitlement
    stage: Stage
    since: float
    """When it started or, while Claimed, when it was placed."""
    spots: tuple[Spot, ...]
    extra: bool = False


@dataclass(frozen=True, slots=True)
class Stop:
    """Why the gang last lost its pods."""

    reason: Reason
    message: str
    at: float
    by: str = ""
    """The job or reservation that took its place."""


@dataclass(frozen=True, slots=True)
class Attempt:
    """One that has ended."""

    number: int
    start: float
    nodes: tuple[str, ...]
    end: Stop


@dataclass(frozen=True, slots=True)
class Progress:
    """Of an array, whose indexes are given as ranges. The engine sees only their jobs."""

    succeeded: str = ""
    failed: str = ""
    issued: str = ""
    """Unfinished, and known to have had a job."""
    running: int = 0


@dataclass(frozen=True, slots=True)
class Failure:
    """A gang that was stopped for a pod's failure, and is still to be judged."""

    serial: int
    node: str
    """Where the first pod failed."""
    lasted: float
    """For how long the attempt had run."""


@dataclass(frozen=True, slots=True)
class Held:
    """The room that is held for a team's first waiting job."""

    spots: tuple[tuple[Spot, int], ...]
    """Each with how many such pods. Their replica numbers mean nothing."""
    start: float | None = None
    has_quota: bool = True
    """It waits for other teams' work alone."""
    any_cells: bool = False
    """Any cells will do and enough are whole, so that other teams need not be kept from these."""


@dataclass(frozen=True, slots=True)
class Idle:
    """None of a running job's GPUs has worked for a while."""

    since: float
    found: float
    """When that was noticed or, if later, when the job was warned."""
    action: str = ""
    """What it was warned of; empty if its team only counts."""
    demoted: bool = False


@dataclass(frozen=True, slots=True)
class ScaleUp:
    """A claimed gang waits for nodes that don't exist yet."""

    since: float
    due: float


@dataclass(frozen=True, slots=True)
class Stockout:
    """A flavor's nodes were asked for, and did not come."""

    flavor: str
    count: int
    """How often, since the job last started."""
    until: float
    """When they may be asked for again."""
    message: str


@dataclass(frozen=True, slots=True)
class Record:
    """A job's state. Its pods are exactly the unfinished spots of the runs that are not Claimed.

    Any other unfinished pod of the job is to be deleted.
    """

    phase: Phase = Phase.PENDING
    reason: Reason | None = None
    message: str = ""
    team: str = ""
    """Who is charged for its runs."""
    attempt: int = 0
    serial: int = 0
    """The highest serial given to a run so far."""
    runs: tuple[Run, ...] = ()
    """The gang first, then the replicas above the minimum."""
    succeeded: frozenset[tuple[str, int]] = frozenset()
    """The tasks and replicas of this attempt that have succeeded."""
    queued: tuple[float, int] = (0, 0)
    """Its place in the queue: a time, then a sequence number."""
    failures: int = 0
    """Retries spent."""
    restarts: int | None = None
    """Those of them that the last attempt spent on restarts in place."""
    failure: Failure | None = None
    """While this is set, the job is not in the queue."""
    evictions: int = 0
    """How often a kubelet has evicted a pod for what it used."""
    disrupted_at: float | None = None
    """If its own controller counts failures: when it last lost a pod through no fault of its own."""
    timeouts: int = 0
    """Consecutive readiness timeouts."""
    refusals: int = 0
    """Consecutive attempts whose pods were refused, or taken away by someone else."""
    unbindable: bool = False
    """kube-scheduler refused it for a cause that is not known here. It evicts nobody until it is bound."""
    requeue_at: float | None = None
    avoid: tuple[str, ...] = ()
    """Nodes where its pods were refused, failed or stuck, to be tried last."""
    extras_after: float | None = None
    """Until when no replica above the minimum starts, because one went wrong."""
    unready_since: float | None = None
    """Since when a gang that was Ready has not been."""
    time_limit: float | None = None
    """The limit granted to this attempt."""
    expected_start: float | None = None
    held: Held | None = None
    stop: Stop | None = None
    finished_at: float | None = None
    retry_token: str = ""
    attempts: tuple[Attempt, ...] = ()
    met: tuple[str, ...] = ()
    """See `JobSpec.met`."""
    array: Progress | None = None
    overdue: bool = False
    """People with less past use have passed it so often that it now goes first in its priority."""
    idle: Idle | None = None
    scale_up: ScaleUp | None = None
    stockouts: tuple[Stockout, ...] = ()

    @property
    def entitlement(self) -> Entitlement | None:
        admitted = self.runs and self.runs[0].stage is not Stage.CLAIMED
        return self.runs[0].entitlement if admitted else None
