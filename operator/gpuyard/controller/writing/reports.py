"""Keeps the statuses of flavors, teams and reservations current.

Each gets at most one write a second, except that a new verdict on a reservation is written at once.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gpuyard.controller.reading.configuration import Configured, Surroundings
from gpuyard.controller.workqueue import WorkQueue
from gpuyard.controller.writing.events import Events
from gpuyard.controller.writing.statuses import write_status
from gpuyard.engine.explain.views import View
from gpuyard.engine.plan import FlavorReport, ReservationReport
from gpuyard.intake.reports import flavor_status, invalid_status, partly_ignored, team_status
from gpuyard.intake.reservations import reservation_status
from gpuyard.kube import Client, Object

_DEBOUNCE = 1.0
_ALL = ""


def _flavor_report(state: View, surroundings: Surroundings, name: str) -> FlavorReport:
    report = state.flavor_report(name)
    return replace(report, problems=(*surroundings.hardware.problems(name), *report.problems))


class Reports:
    def __init__(self, kube: Client, state: View, surroundings: Surroundings, events: Events | None) -> None:
        self._kube = kube
        self._events = events
        self._state = state
        self._kinds: dict[str, tuple[Configured[Any], Callable[[str, Object, float], Object]]] = {
            "flavor": (
                surroundings.flavors,
                lambda name, obj, now: flavor_status(_flavor_report(state, surroundings, name), obj, now),
            ),
            "team": (
                surroundings.teams,
                lambda name, obj, now: team_status(
                    state.team_report(name), obj, now, surroundings.identity.doubt
                ),
            ),
            "reservation": (
                surroundings.reservations,
                lambda name, obj, now: reservation_status(state.reservation_report(name), obj, now),
            ),
        }
        self._verdicts: dict[str, ReservationReport] = {}
        self.queue = WorkQueue("report", self._report, workers=2)

    def refresh_soon(self) -> None:
        for name, verdict in self._state.verdicts.items():
            if verdict != self._verdicts.get(name):
                self.queue.add(f"reservation/{name}")
        self._verdicts = dict(self._state.verdicts)
        for suspicion in self._state.suspects.values():
            if self._events:
                self._events.accuse(suspicion)
        self.queue.add_later(_ALL, _DEBOUNCE, rank=1)

    async def _report(self, key: str) -> None:
        if key == _ALL:
            for kind, (configured, _) in self._kinds.items():
                for name in configured.by_name:
                    self.queue.add(f"{kind}/{name}")
            return
        if self._state.configuration_changed:
            return  # a cycle is about to run, and asks for all reports again
        kind, _, name = key.partition("/")
        configured, describe = self._kinds[kind]
        if setting := configured.by_name.get(name):
            obj, now = setting.obj, time.time()
            if setting.salvaged:
                status = partly_ignored(describe(name, obj, now), setting.invalid, obj, now)
            elif setting.invalid:
                status = invalid_status(setting.invalid, obj, now)
            else:
                status = describe(name, obj, now)
            if status != obj.get("status") and not await write_status(
                self._kube, configured.feed, obj, status
            ):
                self.refresh_soon()
