"""Putting off costly searches on large flavors, until there is more to be had or a set time has come."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from math import inf

PUT_OFF = 60.0
"""Seconds after which a search that found nothing is repeated, if it has been asked for since."""


class PutOff:
    """One team's searches on one flavor that found nothing."""

    def __init__(self) -> None:
        self._searches: dict[Hashable, tuple[float, tuple[int, ...]]] = {}
        self._inherited: dict[Hashable, float] = {}
        self.due = inf
        """When the first of those that were asked for again is to be made."""

    def inherit(self, kinds: Iterable[Hashable], now: float) -> None:
        """Jobs that waited before a rebuild have had their search, so that the rebuild stops nobody."""
        self._inherited = dict.fromkeys(kinds, now + PUT_OFF)

    def worth_a_try(self, purpose: str, kind: Hashable, now: float, *prospects: int) -> bool:
        """Whether its time has come, or there is more to be had than last time. Counts as a try."""
        until, best = self._searches.get((purpose, kind), (self._inherited.get(kind, now), prospects))
        better = tuple(map(max, prospects, best))
        self._searches[purpose, kind] = (now + PUT_OFF, prospects) if now >= until else (until, better)
        if now < until and better == best:
            self.due = min(self.due, until)
            return False
        return True

    def clear(self) -> None:
        self._searches.clear()
        self._inherited.clear()
