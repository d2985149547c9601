"""Disruption budgets, and whether the what-if keeps them.

Healthy pods are counted here, since a budget's own status lags behind the evictions that were just decided.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gpuyard.engine.cluster.hosts import note
from gpuyard.engine.cluster.jobs import Job, Unit
from gpuyard.engine.cluster.teams import TeamState
from gpuyard.engine.cluster.wakeups import AGED, PLACED, Wakeups
from gpuyard.engine.model import Pod

if TYPE_CHECKING:
    from gpuyard.engine.cluster.seen_pods import SeenPod


class Budgets:
    def __init__(
        self, wakeups: Wakeups, jobs: dict[str, Job], pods_of: dict[str, dict[SeenPod, None]]
    ) -> None:
        self._wakeups, self._jobs, self._pods_of = wakeups, jobs, pods_of
        self.needed: dict[str, int] = {}
        """By name, how many of its pods must stay healthy."""
        self._healthy: dict[str, dict[SeenPod, None]] = {}
        self.owner: TeamState | None = None
        """While this team takes its own back, other teams' borrowers have no budgets."""
        self.met = ""
        """The last one that kept a victim."""
        self._awaited = False

    def count(self, seen: SeenPod, pod: Pod, sign: int) -> None:
        if pod.ready and pod.deleted_by is None and not pod.finished:
            for name in pod.budgets:
                note(self._healthy.setdefault(name, {}), seen, sign)
                if not self._healthy[name]:
                    del self._healthy[name]
        self.changed()

    def changed(self) -> None:
        self._wakeups.emit(PLACED)  # With one victim fewer, a greedy search may take a better way.
        if self._awaited:
            self._awaited = False
            self._wakeups.freed(None, in_quota=True)
            self._wakeups.emit(AGED)

    @contextmanager
    def overridden_by(self, team: TeamState) -> Iterator[None]:
        before, self.owner = self.owner, team
        try:
            yield
        finally:
            self.owner = before

    def forbid(self, going: Collection[Unit]) -> bool:
        """Whether a budget keeps those units from going, as well as the what-if's other victims."""
        bound = [u for u in going if self.owner in (None, u.job.team) or u.entitled]
        if name := self.broken(bound, going):
            self.met, self._awaited = name, True
        return bool(name)

    def guards(self, unit: Unit) -> bool:
        """Whether any of its job's pods is under a budget, whatever that allows just now."""
        pods = self._pods_of.get(unit.job.spec.uid, ()) if self.needed else ()
        return any(name in self.needed for seen in pods for name in seen.pod.budgets)

    def broken(self, units: Collection[Unit], going: Collection[Unit]) -> str:
        """A budget of one of the `units` that has too few pods left without those that are `going`."""
        pods = (
            seen for job in {unit.job: None for unit in units} for seen in self._pods_of.get(job.spec.uid, ())
        )
        own = (seen for seen in pods if seen.pod.budgets and self._goes(seen.pod, units))
        for name in {
            name: None for seen in own for name in seen.pod.budgets if seen in self._healthy.get(name, ())
        }:
            if sum(self._stays(seen.pod, going) for seen in self._healthy[name]) < self.needed.get(name, 0):
                return name
        return ""

    def _unit(self, pod: Pod) -> Unit | None:
        job = self._jobs.get(pod.owner.job) if pod.owner else None
        unit = job.extras.get((pod.owner.task, pod.owner.replica), job.gang) if job and pod.owner else None
        return unit if unit and unit.run and pod.owner and unit.run.serial == pod.owner.serial else None

    def _goes(self, pod: Pod, going: Collection[Unit]) -> bool:
        unit = self._unit(pod)
        return unit is not None and (unit in going or unit.job.gang in going)

    def _stays(self, pod: Pod, going: Collection[Unit]) -> bool:
        unit = self._unit(pod)
        seat = next(iter(unit.seats), None) if unit else None
        return pod.owner is None or (seat is not None and seat.replica >= 0 and not self._goes(pod, going))
