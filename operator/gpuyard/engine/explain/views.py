"""What callers may read of the engine."""

from __future__ import annotations

from typing import Any

from gpuyard.engine.cluster.state import State
from gpuyard.engine.explain import report
from gpuyard.engine.model import JobSpec
from gpuyard.engine.plan import FlavorReport, ReservationReport, TeamReport
from gpuyard.engine.record import Record


class View:
    def __init__(self, state: State) -> None:
        self._state = state

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._state, name)

    def record(self, uid: str) -> Record:
        job = self._state.jobs[uid]
        pending = self._state.new_specs.get(job)
        return pending[1] if pending and pending[1] else job.stored()

    def spec(self, uid: str) -> JobSpec:
        state = self._state
        job = state.jobs[uid]
        return state.new_specs[job][0] if job in state.new_specs else job.spec

    def flavor_report(self, name: str) -> FlavorReport:
        return report.flavor_report(self._state, name)

    def team_report(self, name: str) -> TeamReport:
        return report.team_report(self._state, name)

    def reservation_report(self, name: str) -> ReservationReport:
        return report.reservation_report(self._state, name)

    def outsiders(self) -> list[report.Outsider]:
        return report.outsiders(self._state)
