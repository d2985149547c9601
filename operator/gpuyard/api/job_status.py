"""GpuJob's status: what users read, and all that the operator needs to resume after a restart.

Stored jobs outlive versions. Fields may be added here, but never renamed, dropped or given a new meaning.
"""

from typing import Literal

from pydantic import Field

from gpuyard.api.fields import Conditions, Model, Time

_Entitlement = Literal["InQuota", "Borrowed"]


class Requeue(Model):
    count: int = 0
    """Consecutive readiness timeouts."""
    at: Time | None = None
    """When the backoff ends."""


class Place(Model):
    run: int | None = None
    """Begins a run with this number: one admission of the gang, or of one replica above the minimum."""
    extra: bool | None = None
    """Whether the run is a replica above the minimum."""
    entitlement: _Entitlement | None = None
    """Whether the run is protected or may be evicted."""
    stage: Literal["Claimed", "Starting", "Created"] | None = None
    """Claimed: its room is held while victims leave or nodes are added. Starting: its pods are being
    created. Created: they were, so a missing one is lost."""
    since: Time | None = None
    """When the run started or, while Claimed, was placed."""
    task: str | None = None
    """The pods' task."""
    flavor: str | None = None
    """The pods' flavor; empty for none."""
    charge: str | None = None
    """The part of the team's quota that pays for the pods; empty for none."""
    node: str | None = None
    """The pods' node, or `<flavor>/new-<number>` for one that has been asked for."""
    replicas: str | None = None
    """The pods' replica numbers, such as `0-3,8`."""
    devices: list[str] = Field(default_factory=list)
    """The devices given to each of the pods by name."""
    fraction: float | None = None
    """The part that each has of its one device; otherwise all of it."""


class Stop(Model):
    reason: str
    """Why, in one word."""
    message: str = ""
    """Why, in a sentence."""
    at: Time
    """When."""
    by: str = ""
    """What took its place."""


class Attempt(Model):
    attempt: int
    """Its number."""
    start: Time
    """When it was admitted."""
    end: Time
    """When it ended."""
    nodes: list[str] = Field(default_factory=list)
    """The first 16 of its gang's nodes."""
    reason: str
    """Why it ended, in one word."""
    message: str = ""
    """Why, in a sentence."""
    by: str = ""
    """What took its place."""


class ArrayStatus(Model):
    succeeded: str = ""
    """The indexes that have succeeded, such as `0-15,17`."""
    failed: str = ""
    """Those that have failed, were deactivated, or whose job was deleted."""
    running: int = 0
    """How many are admitted."""
    issued: str = ""
    """The unfinished ones that have a job."""


class Failure(Model):
    run: int
    """The gang's run."""
    node: str = ""
    """Where the first pod failed."""
    lasted_seconds: float = 0
    """For how long the attempt had run."""


class HeldPlace(Model):
    task: str = ""
    """The task whose pods would go here."""
    node: str = ""
    """The node's name."""
    pods: int = 0
    """How many."""
    flavor: str = ""
    """The flavor whose quota would pay for them."""
    charge: str = ""
    """The part of the quota that would."""
    device: str = ""
    """The card that they would share."""


class HeldRoom(Model):
    places: list[HeldPlace] = Field(default_factory=list)
    """Where its pods would go."""
    start: Time | None = None
    """From when, if that is known."""
    has_quota: bool = False
    """It waits for other teams' work alone."""
    any_cells: bool = False
    """Any cells will do, so other teams are not kept from these."""


class Idle(Model):
    since: Time
    """Since when none of its GPUs has worked."""
    found_at: Time
    """When that was noticed or, if later, when it was warned."""
    action: Literal["Warn", "Demote", "Stop"] | None = None
    """What it was warned of. Absent if its team has no idle policy."""
    demoted: bool = False
    """It only borrows, and is the first to be evicted."""


class ScaleUp(Model):
    since: Time
    """When they were asked for."""
    due: Time
    """When the request is withdrawn."""


class Stockout(Model):
    flavor: str
    """Whose nodes did not come."""
    count: int = 1
    """How often, since the job last started."""
    until: Time
    """When they may be asked for again."""
    message: str = ""
    """What happened."""


class Displaced(Model):
    job: str
    """Its UID."""
    run: int
    """The number of the run."""
    version: str
    """The job's resourceVersion. With any other, this entry is out of date."""


class Bookkeeping(Model):
    last_run: int = 0
    """The highest number given to a run so far."""
    queued_at: Time | None = None
    """Its place in the queue."""
    sequence: int = 0
    """Orders jobs that were queued at the same time."""
    succeeded: dict[str, str] = Field(default_factory=dict)
    """The replica numbers that have succeeded in this attempt, by task."""
    refusals: int = 0
    """Consecutive attempts whose pods were refused, or taken away by someone else."""
    unbindable: bool = False
    """kube-scheduler refused its pods for an unknown cause, so it evicts nobody until it has been bound."""
    evictions: int = 0
    """How often a kubelet has evicted a pod for what it used."""
    restarts: int | None = None
    """The retries that the last attempt spent on restarting containers in place."""
    failure: Failure | None = None
    """A failure that is judged when the gang's other pods have stopped."""
    disrupted_at: Time | None = None
    """For a Job: when it last lost a pod through no fault of its own."""
    avoid: list[str] = Field(default_factory=list)
    """Nodes where its pods were refused, failed or stuck, to be tried last."""
    extras_after: Time | None = None
    """Until when no replica above the minimum starts, because one went wrong."""
    unready_since: Time | None = None
    """Since when a gang that was Ready has not been."""
    granted_seconds: float | None = None
    """How long this attempt may run."""
    planned_start: Time | None = None
    """When the scheduler reckons that it can start."""
    held: HeldRoom | None = None
    """While it waits: the room that is held for it."""
    met: list[str] = Field(default_factory=list)
    """The entries of `after` that were seen to hold, as `job:condition`."""
    overdue: bool = False
    """People with less past use have passed it so often that it now goes first in its priority."""
    scale_up: ScaleUp | None = None
    """While it waits for new nodes."""
    stockouts: list[Stockout] = Field(default_factory=list)
    """The flavors that could not get nodes for it."""
    displaced: list[Displaced] = Field(default_factory=list)
    """Other jobs' runs that had lost their quota when this was written, before their own statuses said so."""
    retry_token: str = ""
    """The value of the annotation gpuyard.io/retry that was last acted on."""


class JobStatus(Model):
    observed_generation: int | None = None
    """The generation of the spec that this status describes."""
    phase: (
        Literal["Pending", "Admitted", "Running", "Suspended", "Deactivated", "Succeeded", "Failed"] | None
    ) = None
    """Where it is in its life. Admitted becomes Running when the whole gang is Ready."""
    reason: str = ""
    """Why it is in this phase, in one word."""
    message: str = ""
    """The binding constraint, with numbers and what would help."""
    virtual_cluster: str = ""
    """The team that is charged for it."""
    entitlement: _Entitlement | None = None
    """While admitted: InQuota is protected from other teams, and Borrowed may be evicted."""
    attempt: int = 0
    """Admissions so far."""
    failures: int = 0
    """Retries spent, of maxRetries."""
    expected_start: Time | None = None
    """While it waits: when time limits and reservations let it start. Absent when that can't be derived."""
    requeue: Requeue | None = None
    """Its backoff."""
    last_stop: Stop | None = None
    """Why the gang last lost its pods."""
    attempts: list[Attempt] = Field(default_factory=list)
    """The last ten that have ended."""
    array: ArrayStatus | None = None
    """How far an array has come. It ends Failed if any index has."""
    idle: Idle | None = None
    """While it runs and its GPUs do nothing."""
    finished_at: Time | None = None
    """When it succeeded or failed."""
    conditions: Conditions = Field(default_factory=list)
    """Admitted, PodsReady, Evicted and Finished."""
    placement: list[Place] = Field(default_factory=list)
    """Where its pods go, node by node, the gang first. An entry leaves out extra, entitlement, stage, since,
    task, flavor and charge where they are the same as in the entry before."""
    scheduler: Bookkeeping | None = None
    """The operator's own notes, from which it resumes after a restart. Scripts should not rely on them."""
