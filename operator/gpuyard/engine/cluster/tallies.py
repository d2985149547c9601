"""A team's running counters: its people's past use, what it has borrowed, spent and left idle.

A counter is read anew only when its rate changes, so it is not written while nothing starts or stops.
"""

from __future__ import annotations

from dataclasses import replace
from math import inf
from typing import NamedTuple

from gpuyard.engine.usage import (
    HOUR,
    LEVELS,
    UNUSED,
    WEEK,
    Allowance,
    PersonalUsage,
    Reading,
    Usage,
    period_around,
)

BY_MONTH = Allowance(inf)
_DIGITS = 9
_NOTHING = Reading()
_FORGOTTEN = 0.01
"""GPU-hours of recent use below which someone who has been away for a half-life counts as new."""


class Meter:
    """It fades with its `half_life`. With none it is a plain sum."""

    __slots__ = ("half_life", "rate", "reading")

    def __init__(self, half_life: float = 0) -> None:
        self.half_life, self.reading = half_life, _NOTHING
        self.rate = 0.0
        """The reading's, once it is settled."""

    def value(self, now: float) -> float:
        return self.reading.recent(now, self.half_life) if self.half_life else self.reading.total(now)

    def settle(self, now: float) -> None:
        self.rate = round(self.rate, _DIGITS)
        if self.rate != self.reading.rate:
            self.read(now)

    def read(self, now: float, more: float = 0, least: float = 0) -> None:
        old, value = self.reading, max(round(self.value(now) + more, _DIGITS), least)
        self.reading = Reading(value, self.rate, now, old.since, old.until)


class Purse(Meter):
    """It starts again with each period of its allowance."""

    __slots__ = ("allowance", "owner", "tally")

    def __init__(self, tally: Tally, owner: str, allowance: Allowance, now: float) -> None:
        super().__init__()
        self.tally, self.owner, self.allowance = tally, owner, allowance
        self.reading = Reading(at=now, since=now)

    @property
    def spent(self) -> bool:
        return self.reading.value >= self.allowance.amount

    @property
    def due(self) -> float:
        """When it must be turned next."""
        levels = (level * self.allowance.amount for level in LEVELS)
        ahead = (self._reaches(amount) for amount in levels if amount > self.reading.value)
        return min(self.reading.until, next(ahead, inf))

    def _reaches(self, amount: float) -> float:
        """To the microsecond, or one that runs out just as a job ends might seem to last past that."""
        reading = self.reading
        hours = (amount - reading.value) / reading.rate if reading.rate > 0 else inf
        return round(reading.at + hours * HOUR, 6)

    def turn(self, now: float, epoch: float) -> None:
        """Begin the period that `now` is in, and read it if it has passed a level."""
        old = self.reading
        start, end = (at - epoch for at in period_around(self.allowance.period, now + epoch))
        if old.since < start:
            since = start if old.at < start else now  # else its period was edited, and the parts are unknown
            self.reading = Reading(0, old.rate, since, since, end)
        elif old.until != end:
            self.reading = replace(old, since=min(old.since, now), until=end)
        for amount in (level * self.allowance.amount for level in LEVELS):
            if self.reading.value < amount and self._reaches(amount) <= now:
                self.read(now, least=amount)


class Bar(NamedTuple):
    """A spent allowance."""

    waits: bool
    until: float
    owner: str
    amount: float


class Person:
    __slots__ = ("listed", "purse", "use", "weight")

    def __init__(self, half_life: float) -> None:
        self.use = Meter(half_life)
        self.purse: Purse | None = None
        self.weight = [UNUSED]
        """It is part of the `Order` of each of their units that wants quota, so one change moves them all."""
        self.listed = 0
        """How many those are."""


class Tally:
    def __init__(self, name: str) -> None:
        self.name = name
        self.persons: dict[str, Person] = {}
        self.named = False
        """Whether any of its jobs has had a user."""
        self.allowances: dict[str, Allowance | None] = {}
        self.purse: Purse | None = None
        self.idle: Purse | None = None
        self.borrowing = Meter(WEEK)
        self.passes = 0
        self.due = inf
        self.kept = 0
        """How many persons were left when they were last pruned."""

    def purses(self) -> list[Purse]:
        personal = (person.purse for person in self.persons.values())
        return list(filter(None, (self.purse, self.idle, *personal)))

    def meters(self) -> list[Meter]:
        return [self.borrowing, *(person.use for person in self.persons.values()), *self.purses()]

    def prune(self, now: float) -> None:
        def matters(person: Person) -> bool:
            use, purse = person.use, person.purse
            lately = use.reading.value > 0 and now < use.reading.at + use.half_life
            spends = purse is not None and bool(purse.reading.value or purse.reading.rate)
            return bool(person.listed or use.reading.rate or lately or spends) or use.value(now) >= _FORGOTTEN

        self.persons = {user: person for user, person in self.persons.items() if matters(person)}
        self.kept = len(self.persons)

    def stored(self) -> Usage:
        people = []
        for user, person in sorted(self.persons.items()) if self.named else ():
            use, spending = _unless_empty(person.use), _unless_empty(person.purse)
            people += [PersonalUsage(user, use or _NOTHING, spending)] if use or spending else []
        borrowing = _unless_empty(self.borrowing) or _NOTHING
        spending = self.purse.reading if self.purse else None
        return Usage(spending, _unless_empty(self.idle), borrowing, tuple(people), self.passes)


def _unless_empty(meter: Meter | None) -> Reading | None:
    return meter.reading if meter and (meter.reading.value or meter.reading.rate) else None


Draw = tuple[tuple[Meter, float], ...]
"""The meters that something runs on, each with its rate."""
