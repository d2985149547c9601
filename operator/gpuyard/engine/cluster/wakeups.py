"""The one rule for trying again: a refusal names the topics that could lift it, and waits for one."""

from __future__ import annotations

import heapq
from collections.abc import Hashable, Iterable
from math import inf
from typing import Any, NamedTuple

CONFIG = "config"
"""Anything may be different. Every wait ends with it."""
HARDWARE = "hardware"
"""A node has come or gone, or has other resources."""
NODES = "nodes"
"""The same, or it has become healthy or unhealthy, or has other taints."""
LABELS = "labels"
ROOM = "room"
"""Work has left a node."""
OWNED = "owned"
"""In-quota work has, or a hold."""
PLACED = "placed"
AGED = "aged"
"""A run that was in somebody's way has had its team's `minRuntime`."""
WINDOWS = "windows"
"""It is time to clear hardware for a reservation."""

GRANT, LEND = "grant", "lend"
"""The steps that sleep team by team."""

PUT_OFF = 60.0
"""Seconds after which a costly search that found nothing is repeated, if anything has changed since."""
AMONG_PARTS = 300.0
"""The same where cards are shared, for gathering parts and for bringing an expected start forward."""


class TeamTopics(NamedTuple):
    quota: str
    """It has got quota back."""
    caps: str
    """The same, or one of its borrowers has left."""
    queue: str
    """One of its jobs has come, gone, changed or had an answer."""
    owning: str
    """The same, but not for a job that only joins or leaves the queue, or begins to borrow."""
    beside: str
    """In-quota work has left a node, or a cell, on which it borrows."""
    later: str
    """A search that it has put off is due."""
    above: tuple[str, ...]
    """The `caps` of those of its departments that have any."""

    @classmethod
    def of(cls, team: str) -> TeamTopics:
        topics: list[Any] = [f"{topic}/{team}" for topic in cls._fields[:-1]]
        return cls._make([*topics, ()])


class Wait(NamedTuple):
    since: int
    topics: tuple[str, ...] = ()


class Wakeups:
    def __init__(self) -> None:
        self.count = 0
        """Grows with every event."""
        self.awake: dict[str, dict[str, None]] = {GRANT: {}, LEND: {}}
        """By step, the names of the teams that it has to look at."""
        self.raised = {CONFIG: 0}
        self._sleepers: dict[str, dict[tuple[str, str], None]] = {}
        self._alarms: list[tuple[float, str]] = []
        self._alarm_at: dict[str, float] = {}

    def emit(self, *topics: str) -> None:
        self.count += 1
        for topic in topics:
            self.raised[topic] = self.count
            for step, team in self._sleepers.pop(topic, ()):
                self.awake[step][team] = None
        if CONFIG in topics:
            self.raised, self._sleepers = {CONFIG: self.count}, {}

    def touch(self, team: str, *topics: str) -> None:
        self.emit(*topics)
        for teams in self.awake.values():
            teams[team] = None

    def freed(self, team: TeamTopics | None, in_quota: bool) -> None:
        own = (team.caps, team.quota) if team and in_quota else (team.caps,) if team else ()
        self.emit(ROOM, *own, *(team.above if team else ()), *([OWNED] if in_quota else []))

    def wait(self, *topics: str) -> Wait:
        return tuple.__new__(Wait, (self.count, topics))  # in half the time

    def over(self, wait: Wait | None) -> bool:
        if wait is None:
            return True
        since, topics = wait
        if since == self.count:
            return False
        raised = self.raised
        if raised[CONFIG] > since:
            return True
        for topic in topics:  # noqa: SIM110 (three times as fast as any())
            if raised.get(topic, 0) > since:
                return True
        return False

    def sleep(self, step: str, team: str, wait: Wait) -> None:
        if self.over(wait):
            self.awake[step][team] = None
        for topic in (CONFIG, *wait.topics):
            self._sleepers.setdefault(topic, {})[step, team] = None

    def emit_at(self, time: float, topic: str) -> None:
        """Only a topic's earliest time is kept: whoever it wakes too soon asks again."""
        if time < self._alarm_at.get(topic, inf):
            self._alarm_at[topic] = time
            heapq.heappush(self._alarms, (time, topic))

    def ring(self, now: float) -> None:
        while self.next_alarm <= now:
            time, topic = heapq.heappop(self._alarms)
            if self._alarm_at.get(topic) == time:
                del self._alarm_at[topic]
                self.emit(topic)

    @property
    def next_alarm(self) -> float:
        return self._alarms[0][0] if self._alarms else inf


class PutOff:
    """One team's costly searches on one large flavor that found nothing, by purpose and size of gang."""

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._searches: dict[tuple[str, Hashable], tuple[float, tuple[int, ...], Wait | None]] = {}
        self._inherited: dict[Hashable, float] = {}
        self._since = 0

    def inherit(self, wakeups: Wakeups, sizes: Iterable[Hashable], now: float) -> None:
        """Jobs that waited before a rebuild have had their search, so that the rebuild stops nobody."""
        self._inherited, self._since = dict.fromkeys(sizes, now + PUT_OFF), wakeups.count

    def due(
        self,
        wakeups: Wakeups,
        now: float,
        purpose: str,
        size: Hashable,
        *prospects: int,
        pause: float = PUT_OFF,
    ) -> bool:
        """Whether its time has come, or there is more to be had than last time. Counts as a try."""
        if wakeups.raised.get(AGED, 0) > self._since:
            self.clear()
        self._since = wakeups.count
        key, unchanged = (purpose, size), wakeups.wait(PLACED, ROOM, NODES, LABELS)
        until, best, stands = self._searches.get(key, (self._inherited.get(size, now), prospects, None))
        better = tuple(map(max, prospects, best))
        if now >= until or better != best:
            self._searches[key] = (
                (until, better, unchanged) if now < until else (now + pause, prospects, unchanged)
            )
            return True
        self._searches[key] = until, best, stands
        if wakeups.over(stands):
            wakeups.emit_at(until, self._topic)
        return False

    def clear(self) -> None:
        self._searches.clear()
        self._inherited.clear()
