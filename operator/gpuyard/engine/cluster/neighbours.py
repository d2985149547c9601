"""Who bears which mark and who shuns it, so that a rule between pods costs only the pods that it concerns.

Jobs are listed, not their seats, so every what-if is seen without being counted here.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

from gpuyard.engine.cluster.hosts import Host, note
from gpuyard.engine.cluster.jobs import Job, Unit
from gpuyard.engine.model import Ties

if TYPE_CHECKING:
    from gpuyard.engine.cluster.seen_pods import Role, SeenPod


class Neighbour(NamedTuple):
    """A seat, or a pod that has none."""

    host: Host
    ties: Ties
    name: str
    unit: Unit | None = None
    pod: SeenPod | None = None


class Neighbours:
    def __init__(self) -> None:
        self._bearing: dict[str, dict[Job | SeenPod, None]] = {}
        self._shunning: dict[str, dict[Job | SeenPod, None]] = {}

    @property
    def in_use(self) -> bool:
        return bool(self._bearing)

    def count(self, who: Job | SeenPod, ties: Collection[Ties], sign: int) -> None:
        for index, marks in (
            (self._bearing, {mark for one in ties for mark in one.marks}),
            (self._shunning, {tie.mark for one in ties for tie in one.shuns}),
        ):
            for mark in marks:
                note(index.setdefault(mark, {}), who, sign)
                if not index[mark]:
                    del index[mark]

    def bearing(self, mark: str, role: Role) -> Iterator[Neighbour]:
        """All seats, and the pods of that role."""
        return (one for one in _placed(self._bearing.get(mark, {}), role) if mark in one.ties.marks)

    def shunning(self, mark: str, role: Role) -> Iterator[Neighbour]:
        return _placed(self._shunning.get(mark, {}), role)


def _placed(listed: dict[Job | SeenPod, None], role: Role) -> Iterator[Neighbour]:
    for who in listed:
        if isinstance(who, Job):
            for unit in who.units():
                for seat in unit.seats:
                    if ties := who.ties.get(seat.task):
                        yield Neighbour(seat.host, ties, f"job {who.spec.name}", unit)
        elif who.role is role and who.host and who.pod.ties:
            yield Neighbour(who.host, who.pod.ties, f"pod {who.pod.name}", pod=who)
