"""GpuJob's spec: the work that a user asks for."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, WithJsonSchema

from gpuyard.api.fields import (
    DNS_LABEL,
    PRESERVE,
    Bytes,
    Count,
    Model,
    Name,
    Rule,
    ShortName,
    distinct,
    matches,
)
from gpuyard.api.indexes import INDEXES, INDEXES_FORM, spans
from gpuyard.api.names import MAX_DEPENDENCIES, MAX_INDEXES, MAX_PODS, MAX_PRIORITY, MAX_TASK_NAME, MAX_TASKS
from gpuyard.api.people import User
from gpuyard.api.policy import JobPolicy

TaskName = Annotated[str, Field(max_length=MAX_TASK_NAME), DNS_LABEL]
KindName = Annotated[str, Field(max_length=63, pattern="^[A-Z][A-Za-z0-9]*$")]
_Replicas = Annotated[int, Field(ge=1, le=MAX_PODS)]


class Topology(Model):
    required: ShortName | None = None
    """A level, such as node or rack: the gang starts only within one of them."""
    preferred: ShortName | None = None
    """A level to fit the gang within if there is room."""


class Task(Model):
    name: TaskName
    """Names its pods, which are reachable as `<task>-<replica>.<job>`."""
    replicas: _Replicas = 1
    """How many pods."""
    min_replicas: _Replicas | None = None
    """How many it needs to start; otherwise all. The minimums of all tasks are the gang. Each replica above
    them starts, borrows and is evicted on its own."""
    flavors: Annotated[list[Name], Field(max_length=16)] = Field(default_factory=list)
    """The flavors that it may run on, in order of preference; otherwise any that the team may use."""
    reservation: Name | None = None
    """A Reservation of its team. Its pods run there and nowhere else, and wait for it to begin."""
    gpu_fraction: Annotated[float, Field(ge=0.001, le=1)] | None = None
    """Each pod takes only this part of the one GPU that its template asks for, such as 0.25. Digits beyond
    the third are dropped. It needs a flavor with devices.fractions."""
    gpu_memory: Bytes | None = None
    """The same, for as much of the card as has this memory, such as 10Gi."""
    template: Annotated[dict[str, Any], WithJsonSchema({"type": "object", PRESERVE: True})]
    """A pod template. Its resources say how many GPUs a pod takes. restartPolicy defaults to Never."""


CheckedTask = Annotated[
    Task,
    Rule(
        "minReplicas must not exceed replicas",
        "!has(self.minReplicas) || self.minReplicas <= self.replicas",
        lambda task: (task.min_replicas or 1) <= task.replicas,
    ),
    Rule(
        "give gpuFraction or gpuMemory, not both",
        "!has(self.gpuFraction) || !has(self.gpuMemory)",
        lambda task: task.gpu_fraction is None or task.gpu_memory is None,
    ),
]


def _indexes(text: str) -> str:
    spans(text)
    return text


class Array(Model):
    indexes: Annotated[
        str, Field(max_length=65_536), matches(INDEXES, INDEXES_FORM), AfterValidator(_indexes)
    ]
    """Such as `0-199` or `1,3,10-20:2`, where 2 is a step. It can't be changed."""
    max_parallel: Annotated[int, Field(ge=1, le=MAX_INDEXES)] | None = None
    """How many indexes may run at once; otherwise as many as fit."""


class Dependency(Model):
    job: Name
    """A GpuJob of this namespace, which may be an array. One that doesn't exist yet is waited for."""
    condition: Literal["Succeeded", "Failed", "Finished"] = "Succeeded"
    """How it must end. If it ends otherwise, this job fails with DependencyFailed."""


class JobSpec(JobPolicy):
    virtual_cluster: Name | None = None
    """The team that is charged. It may be left out where only one serves the namespace."""
    user: User | None = None
    """Whose job it is: the submitter's user name. A team with people requires it. It can't be changed."""
    priority: Annotated[int, Field(ge=-1, le=MAX_PRIORITY)] | None = None
    """Its rank within the team; otherwise its person's, or 0. -1 is short for the class Opportunistic."""
    max_retries: Count = 0
    """Restarts after its own failure: of the gang or, under restartPolicy OnFailure, of containers in place.
    Evictions, moves and lost nodes spend none."""
    on_time_limit: Literal["Fail", "Requeue"] | None = None
    """Requeue sends it to the back of its priority at its time limit, and spends no retry. Otherwise Fail."""
    array: Array | None = None
    """Runs the tasks once for each index, as a job of its own. It can't be added or removed."""
    after: Annotated[list[Dependency], Field(max_length=MAX_DEPENDENCIES)] = Field(default_factory=list)
    """It joins the queue when all these hold."""
    suspend: bool = False
    """True stops its pods and takes it out of the queue."""
    topology: Topology | None = None
    """How close together its pods must be; otherwise as close as possible."""
    framework: Literal["PyTorch", "TensorFlow"] | None = None
    """PyTorch sets torchrun's `PET_*` and `MASTER_*` variables; TensorFlow sets `TF_CONFIG`."""
    success_tasks: Annotated[list[TaskName], Field(max_length=MAX_TASKS)] = Field(default_factory=list)
    """The job succeeds, and its other pods are stopped, when these tasks have; otherwise when all have."""
    ttl_seconds_after_finished: Annotated[int, Field(ge=0, le=2**31 - 1)] | None = None
    """The job is deleted this long after it finishes; otherwise it is kept."""
    adopted: KindName | None = None
    """Set by the operator on the GpuJob that it makes for another workload: Pod, Gang, or a kind such as Job
    or JobSet. The rest of the spec then follows that workload, and edits are undone. It can't be changed."""
    tasks: Annotated[
        list[CheckedTask],
        Field(min_length=1, max_length=MAX_TASKS),
        distinct("name"),
        Rule(
            f"a job may have at most {MAX_PODS} pods over all its tasks",
            f"self.map(t, t.replicas).sum() <= {MAX_PODS}",
            lambda tasks: sum(task.replicas for task in tasks) <= MAX_PODS,
        ),
    ]
    """Its groups of identical pods."""


CheckedJobSpec = Annotated[
    JobSpec,
    Rule(
        "user can't be changed; submit a new job",
        "has(self.user) ? has(oldSelf.user) && self.user == oldSelf.user : !has(oldSelf.user)",
        lambda _: True,  # a file has no earlier version
    ),
    Rule(
        "adopted can't be changed",
        "has(self.adopted) ? has(oldSelf.adopted) && self.adopted == oldSelf.adopted : !has(oldSelf.adopted)",
        lambda _: True,
    ),
    Rule(
        "array.indexes can't be changed; submit a new job",
        "has(self.array) ? has(oldSelf.array) && self.array.indexes == oldSelf.array.indexes"
        " : !has(oldSelf.array)",
        lambda _: True,
    ),
    Rule(
        "successTasks must name tasks of this job",
        "!has(self.successTasks) || self.successTasks.all(n, self.tasks.exists(t, t.name == n))",
        lambda spec: set(spec.success_tasks) <= {task.name for task in spec.tasks},
    ),
    Rule(
        "priority -1 is short for Opportunistic, so it can't go with schedulingClass Guaranteed",
        "!has(self.priority) || self.priority >= 0"
        " || !has(self.schedulingClass) || self.schedulingClass != 'Guaranteed'",
        lambda spec: spec.priority != -1 or spec.scheduling_class != "Guaranteed",
    ),
]

FIXED_ONCE_PLACED = (
    "tasks",
    "virtualCluster",
    "schedulingClass",
    "topology",
    "framework",
    "successTasks",
    "after",
)
"""The fields that can't change while the job holds a placement, or after it has finished."""
