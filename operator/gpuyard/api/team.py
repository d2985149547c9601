"""VirtualCluster: one team's share."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from gpuyard.api.fields import (
    Conditions,
    Count,
    Duration,
    LabelKey,
    LabelValue,
    Model,
    Name,
    Quantity,
    Rule,
    ShortName,
    Timeout,
    distinct,
)
from gpuyard.api.names import MAX_PRIORITY
from gpuyard.api.people import CheckedPeople
from gpuyard.api.policy import JobDefaults
from gpuyard.api.usage import Budget, BudgetStatus, FairShare, Hours, IdlePolicy, IdleStatus, PersonStatus

_RESOURCE = re.compile(
    r"cpu|memory|pods|ephemeral-storage|hugepages-\w+|(?!requests\.|limits\.|count/)\S+/\S+"
)


def _resource(name: str) -> str:
    """CEL can't check this: it has no access to a map whose values have no type."""
    if not _RESOURCE.fullmatch(name):
        raise ValueError(f"{name} is not a resource; use names such as cpu, memory, pods or nvidia.com/gpu")
    return name


class Expression(Model):
    key: LabelKey
    """The label's key."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label relates to the values."""
    values: Annotated[list[LabelValue], Field(max_length=256)] = Field(default_factory=list)
    """The values, for In and NotIn."""


CheckedExpression = Annotated[
    Expression,
    Rule(
        "In and NotIn need values; Exists and DoesNotExist take none",
        "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
        lambda e: (e.operator in ("In", "NotIn")) == bool(e.values),
    ),
]


class Selector(Model):
    match_labels: Annotated[dict[str, LabelValue], Field(max_length=32)] = Field(default_factory=dict)
    """Labels that must all be there."""
    match_expressions: Annotated[list[CheckedExpression], Field(max_length=32)] = Field(default_factory=list)
    """Expressions that must all hold."""


class Cell(Model):
    level: ShortName | None = None
    """A whole `node`, or a whole level of the flavor's topology."""
    gpus: Annotated[int, Field(ge=1, le=1024)] | None = None
    """That many GPUs on one node."""
    count: Count = 1
    """How many cells of this shape."""


CheckedCell = Annotated[
    Cell,
    Rule(
        "a cell has either a level or gpus, such as {level: node, count: 2} or {gpus: 2, count: 1}",
        "has(self.level) != has(self.gpus)",
        lambda cell: (cell.level is None) != (cell.gpus is None),
    ),
]


class Quota(Model):
    flavor: Name
    """The name of a ResourceFlavor."""
    gpus: Count = 0
    """A number of GPUs, with no promise of shape."""
    cells: Annotated[list[CheckedCell], Field(max_length=16)] = Field(default_factory=list)
    """Shapes that the team can always get, on top of gpus."""
    borrow_limit: Count | None = None
    """The most GPUs that it may use beyond its quota. Leave it out for no limit."""


class Preemption(Model):
    within_team: Literal["Lazy", "Immediate", "Never"] = "Lazy"
    """How a higher priority takes quota from a lower one. Lazy turns the victim into a borrower, which runs
    on until its GPUs are needed; Immediate evicts it; Never lets it be."""
    min_runtime: Duration = "0s"
    """A new run is not moved or rebalanced away before this."""


class TeamSpec(Model):
    parent: Name | None = None
    """The VirtualCluster that is its department. That can have a parent too, but no namespaces or cells."""
    namespaces: Annotated[list[ShortName], Field(max_length=1024)] = Field(default_factory=list)
    """Namespaces that may submit jobs to this team."""
    namespace_selector: Selector | None = None
    """Further namespaces that may submit, by label. An empty selector means all."""
    quotas: Annotated[list[Quota], Field(max_length=64), distinct("flavor")] = Field(default_factory=list)
    """Its share of each flavor, in order of preference. An unlisted flavor is off limits."""
    limits: Annotated[dict[Annotated[str, AfterValidator(_resource)], Quantity], Field(max_length=32)] = (
        Field(default_factory=dict)
    )
    """Caps on the requests of all its running work, borrowed included, such as cpu, memory and pods."""
    weight: Annotated[float, Field(gt=0, le=1_000_000)] = 1
    """Its share of the GPUs that are lent out, relative to the others with the same parent."""
    max_priority: Annotated[int, Field(ge=0, le=MAX_PRIORITY)] = MAX_PRIORITY
    """The highest priority that its jobs may ask for."""
    max_time_limit: Timeout | None = None
    """The longest timeLimit that its jobs may ask for. It caps jobDefaults.timeLimit, and is the limit of a
    job that has no other. Leave it out for no maximum."""
    hold_after: Duration = "10m"
    """How long its first job in line waits before it holds the earliest quota and nodes that it can get."""
    preemption: Preemption = Preemption()
    """How its jobs make room for each other."""
    job_defaults: JobDefaults | None = None
    """Settings for the jobs that leave them out."""
    people: CheckedPeople | None = None
    """Limits, priorities and defaults for each person. Jobs must then give spec.user."""
    fair_share: FairShare = FairShare()
    """How its people's past use orders jobs of one priority."""
    budget: Budget | None = None
    """What it may spend, with all its teams if it is a department."""
    idle: IdlePolicy | None = None
    """What happens to a job whose GPUs do nothing. Otherwise its department's holds. It needs the operator's
    --prometheus-url."""


class QuotaStatus(Model):
    flavor: str
    """The flavor's name."""
    promised: int
    """GPUs in its quota, cells included."""
    in_quota: float
    """GPUs that it uses within the quota."""
    borrowed: float
    """GPUs that it borrows."""
    outside_queue: int = 0
    """Those of the two that are held by pods which bypass the queue."""
    short: int
    """Promised GPUs that the healthy hardware can't deliver in the promised shape."""


class TeamStatus(Model):
    observed_generation: int | None = None
    """The generation of the spec that this status describes."""
    quotas: list[QuotaStatus] = Field(default_factory=list)
    """Its GPUs, by flavor."""
    promised: int | None = None
    """GPUs in all its quotas."""
    in_quota: float | None = None
    """GPUs that it uses within its quotas."""
    borrowed: float | None = None
    """GPUs that it borrows, of all flavors."""
    short: int | None = None
    """Promised GPUs, of all flavors, that can't be delivered."""
    running: int | None = None
    """Jobs that are admitted."""
    waiting: int | None = None
    """Jobs in its queue. One that is suspended, backs off or has an invalid field is in none."""
    teams: list[str] = Field(default_factory=list)
    """Those whose parent it is. With any it is a department, and its figures include theirs."""
    budget: BudgetStatus | None = None
    """What it has spent of its budget."""
    idle: IdleStatus | None = None
    """What its idle jobs have held this month."""
    borrowing: Hours | None = None
    """What it has borrowed lately, halved for each week of its age. This breaks ties between equal shares."""
    people: list[PersonStatus] = Field(default_factory=list)
    """Each person's recent use, faded by fairShare.halfLife."""
    passes: int = 0
    """How often past use has let a job pass the oldest, since one was last put first for that."""
    message: str = ""
    """What is wrong, with numbers."""
    conditions: Conditions = Field(default_factory=list)
    """Ready: the spec is in force. PromisesKept: the hardware covers its quotas. With people,
    IdentityVerified: the policy that ties spec.user to the submitter is in force. With idle, IdleWatched:
    Prometheus answers."""
