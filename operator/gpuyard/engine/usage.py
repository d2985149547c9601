"""Past use and budgets, as values: what a team is allowed, and the counters that its status stores."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from math import expm1, inf, log, log2
from typing import Literal

HOUR = 3600.0
WEEK = 7 * 24 * HOUR
LEVELS = (0.8, 1.0)
"""The parts of a budget at which its owner is told."""
UNUSED = -1e300
"""The `Reading.weight` of someone who has used nothing."""
_LN_2 = log(2)
_MONTHS = {"Month": 1, "Quarter": 3, "Year": 12}

Period = Literal["Day", "Week", "Month", "Quarter", "Year"]


@dataclass(frozen=True, slots=True)
class Allowance:
    """A `budget`. In the engine, that word is taken by disruption budgets."""

    amount: float
    period: Period = "Month"
    waits: bool = False
    """Once it is spent, new work does not even borrow."""


@dataclass(frozen=True, slots=True)
class IdlePolicy:
    after: float = 600
    action: Literal["", "Warn", "Demote", "Stop"] = ""
    """With none, idleness is only counted."""

    @property
    def notice(self) -> float:
        """Seconds from the warning to the action."""
        return min(self.after / 4, 300)


@dataclass(frozen=True, slots=True)
class Reading:
    """A counter. It stood at `value` at the time `at`, and has grown by `rate` an hour from then on."""

    value: float = 0
    rate: float = 0
    at: float = 0
    since: float = 0
    until: float = inf
    """For one that starts again with each period: when it began to count, and when the period ends."""

    def total(self, now: float) -> float:
        return self.value + self.rate * max(now - self.at, 0) / HOUR

    def recent(self, now: float, half_life: float) -> float:
        """The total, with each part of it halved for every `half_life` of its age."""
        mean_life = half_life / _LN_2
        faded = -expm1((self.at - now) / mean_life) if now > self.at else 0
        return self.value * (1 - faded) + self.rate * mean_life / HOUR * faded

    def weight(self, now: float, half_life: float) -> float:
        """Orders people: recent GPU-hours, and an hour more for each GPU that they hold.

        It is a logarithm from which the fading is taken out, so it stands still for one who holds nothing.
        """
        at = max(now, self.at) if self.rate else self.at
        hours = self.recent(at, half_life) + self.rate
        return log2(hours) + at / half_life if hours > 0 else UNUSED


@dataclass(frozen=True, slots=True)
class PersonalUsage:
    user: str
    use: Reading = Reading()
    spending: Reading | None = None


@dataclass(frozen=True, slots=True)
class Usage:
    """A team's counters. Those of a department include all its teams'."""

    spending: Reading | None = None
    idle: Reading | None = None
    """GPU-hours of this month."""
    borrowing: Reading = Reading()
    people: tuple[PersonalUsage, ...] = ()
    passes: int = 0
    """How often past use has let a job pass the oldest, since one was last put first for that."""


def period_around(period: Period, at: float) -> tuple[float, float]:
    """Its start and end, in UTC. A week begins on Monday."""
    day = datetime.fromtimestamp(at, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    if months := _MONTHS.get(period):
        first = day.year * 12 + (day.month - 1) // months * months
        start, end = (datetime(n // 12, n % 12 + 1, 1, tzinfo=UTC) for n in (first, first + months))
    else:
        start = day - timedelta(day.weekday() if period == "Week" else 0)
        end = start + timedelta(7 if period == "Week" else 1)
    return start.timestamp(), end.timestamp()
