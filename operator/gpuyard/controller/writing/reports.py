"""Keeps the statuses of flavors, teams and reservations current.

Each gets at most one write a second, except that a new verdict on a reservation is written at once.
"""

import time
from dataclasses import replace

from gpuyard.api import names
from gpuyard.controller.reading.configuration import Configuration
from gpuyard.controller.reading.idleness import Idleness
from gpuyard.controller.workqueue import WorkQueue
from gpuyard.controller.writing.blockers import Blockers
from gpuyard.controller.writing.statuses import write_status
from gpuyard.controller.writing.writer import Context, Writer
from gpuyard.engine.plan import ReservationReport
from gpuyard.intake import usage
from gpuyard.intake.lenient import mapping
from gpuyard.intake.reports import flavor_status, invalid_status, partly_ignored, team_status
from gpuyard.intake.reservations import reservation_status
from gpuyard.kube import Object

_DEBOUNCE = 1.0
_ALL = ""


class Reports(Writer):
    def __init__(self, context: Context, configuration: Configuration, idleness: Idleness) -> None:
        super().__init__(context)
        self._configuration = configuration
        self._idleness = idleness
        self._verdicts: dict[str, ReservationReport] = {}
        self._blockers = Blockers(context)
        self.queue = WorkQueue("report", self._report, workers=2)

    def refresh_soon(self) -> None:
        for name, verdict in self._state.verdicts.items():
            if verdict != self._verdicts.get(name):
                self.queue.add(f"{names.RESERVATION_KIND}/{name}")
        self._verdicts = dict(self._state.verdicts)
        for suspicion in () if self._state.settings.observe_only else self._state.suspects.values():
            self._events.accuse(suspicion)
        self.queue.add_later(_ALL, _DEBOUNCE, rank=1)

    async def _report(self, key: str) -> None:
        if key == _ALL:
            self._blockers.forget_the_deleted()
            for one in self._configuration.settings:
                self.queue.add(one)
        # After a change a cycle is about to run, and asks for all reports again.
        elif (setting := self._configuration.settings.get(key)) and not self._state.configuration_changed:
            kind, _, name = key.partition("/")
            obj, now = setting.obj, time.time()
            if setting.salvaged:
                status = partly_ignored(self._status(kind, name, obj, now), setting.invalid, obj, now)
            elif setting.invalid:
                stored = mapping(obj, "status") if kind == names.TEAM_KIND else {}
                counters = {key: value for key, value in stored.items() if key in usage.FIELDS}
                status = invalid_status(setting.invalid, obj, now) | counters
            else:
                status = self._status(kind, name, obj, now)
            feed = self._configuration.configured[kind]
            if status != obj.get("status") and not await write_status(self._kube, feed, obj, status):
                self.refresh_soon()

    def _status(self, kind: str, name: str, obj: Object, now: float) -> Object:
        if kind == names.TEAM_KIND:
            return self._team_status(name, obj, now)
        if kind == names.RESERVATION_KIND:
            verdict = self._state.reservation_report(name)
            self._blockers.tell(name, verdict.blockers)
            return reservation_status(verdict, obj, now)
        report = self._state.flavor_report(name)
        problems = (*self._configuration.hardware.problems(name), *report.problems)
        return flavor_status(replace(report, problems=problems), obj, now)

    def _team_status(self, name: str, obj: Object, now: float) -> Object:
        state, report = self._state, self._state.team_report(name)
        status = team_status(report, obj, now, self._configuration.identity.doubt, self._idleness.trouble)
        status |= usage.usage_status(state.usage(name), state.teams[name], now)
        owner = f"{'department' if report.teams else 'team'} {name}"
        if not state.settings.observe_only:
            for notice in usage.budget_notices(owner, mapping(obj, "status"), status):
                self._events.warn_team(obj, notice)
        return status
