"""The `people` of a VirtualCluster: who is in which group, and what each person may use."""

from typing import Annotated, Literal

from pydantic import Field

from gpuyard.api.fields import Count, Model, Quantity, Rule, ShortName, distinct, keyed_by
from gpuyard.api.names import MAX_PRIORITY
from gpuyard.api.usage import Budget

User = Annotated[str, Field(min_length=1, max_length=253)]


class PersonalLimits(Model):
    gpus: Count | None = None
    """GPUs of all flavors."""
    cpu: Quantity | None = None
    """The sum of the containers' CPU limits."""
    memory: Quantity | None = None
    """The sum of the containers' memory limits."""


class PodDefaults(Model):
    cpu: Quantity | None = None
    """The CPU limit of a container that has none."""
    memory: Quantity | None = None
    """The memory limit of a container that has none."""


class Terms(Model):
    priority: Annotated[int, Field(ge=0, le=MAX_PRIORITY)] | None = None
    """The default and the highest priority of a person's jobs. Otherwise 0 and the team's maxPriority."""
    limits: PersonalLimits | None = None
    """What one person may use at once, over all their jobs in this team."""
    pod_defaults: PodDefaults | None = None
    """Fills the limits that a container leaves out. A container that requests more gets its request."""
    workspace: Quantity | None = None
    """The size of a volume at /workspace, one for each person and namespace. It is never deleted."""
    budget: Budget | None = None
    """What one person may spend in this team."""


class _Named(Model):
    name: ShortName
    """The group's name."""
    members: Annotated[list[User], Field(max_length=4096)] = Field(default_factory=list)
    """User names as the API server knows them. Someone in several groups belongs to the first."""


class _OnePerson(Model):
    user: User
    """The user name."""


class Group(Terms, _Named):
    pass


class Override(Terms, _OnePerson):
    pass


class People(Model):
    at_limit: Literal["Queue", "Reject"] = "Queue"
    """Whether a job that would pass its person's limit waits or fails. A controller's pods always wait."""
    default_group: ShortName | None = None
    """The group of those who are listed in none. Without it they need an override to submit."""
    groups: Annotated[list[Group], Field(max_length=64), distinct("name")] = Field(default_factory=list)
    """Kinds of people, such as students."""
    overrides: Annotated[list[Override], Field(max_length=4096), *keyed_by("user")] = Field(
        default_factory=list
    )
    """Exceptions for one person. Each value that is stated replaces that of their group."""


CheckedPeople = Annotated[
    People,
    Rule(
        "defaultGroup must be the name of one of the groups",
        "!has(self.defaultGroup) || (has(self.groups) && self.groups.exists(g, g.name == self.defaultGroup))",
        lambda people: people.default_group in (None, *(group.name for group in people.groups)),
    ),
]
