"""Budgets, past use and idle GPUs: their settings in a VirtualCluster, and the counters in its status."""

from typing import Annotated, Literal

from pydantic import Field

from gpuyard.api.fields import Duration, Model, Time, Timeout

Money = Annotated[float, Field(ge=0, le=10**15)]


class Budget(Model):
    amount: Money
    """What may be spent in a period, in the unit of the flavors' price."""
    period: Literal["Day", "Week", "Month", "Quarter", "Year"] = "Month"
    """In UTC. A week begins on Monday."""
    when_spent: Literal["Borrow", "Wait"] = "Borrow"
    """Until the next period, new work only borrows, after everyone else, or it waits. Nothing is stopped."""


class FairShare(Model):
    half_life: Duration = "7d"
    """After how long a person's past use counts half. 0s orders the queue by age alone."""


class IdlePolicy(Model):
    after: Timeout = "30m"
    """For how long all of a job's GPUs must have done nothing."""
    action: Literal["Warn", "Demote", "Stop"] = "Demote"
    """Each warns first. Demote makes the job a borrower that is evicted first, until it works again. Stop
    deactivates it."""


class BudgetStatus(Model):
    amount: float = 0
    """The budget."""
    spent: float = 0
    """What had been spent at asOf."""
    per_hour: float = 0
    """What running work has added to that each hour since."""
    as_of: Time | None = None
    """When a run last started or stopped, or 80% or 100% was reached."""
    since: Time | None = None
    """When the period began or, if later, the budget was set."""
    resets_at: Time | None = None
    """When the period ends."""


class Hours(Model):
    gpu_hours: float = 0
    """GPU-hours up to asOf."""
    gpus: float = 0
    """GPUs that have added to them since."""
    as_of: Time | None = None
    """When that number last changed."""


class IdleStatus(Hours):
    since: Time | None = None
    """When the month began or, if later, a job was first idle."""
    resets_at: Time | None = None
    """When the month ends."""


class _User(Model):
    user: str = ""
    """The person; empty for all the jobs that name none."""


class PersonStatus(Hours, _User):
    budget: BudgetStatus | None = None
    """What they have spent of their own budget."""
