"""The ledger's ear on the operator's loop. It notes what changed and leaves all the work to the backlog."""

import asyncio
import time
from collections.abc import Callable

from gpuyard.engine.explain.views import View
from gpuyard.engine.plan import Action, ReservationPhase
from gpuyard.engine.record import Stage
from gpuyard.hooks import Stored
from gpuyard.ledger.backlog import Backlog
from gpuyard.ledger.entries import BEAT_SECONDS, Beat, Census, Terms, Window, Windows
from gpuyard.ledger.outsiders import Outsiders


class Recorder:
    """A `hooks.Witness`."""

    def __init__(self, backlog: Backlog, leading: Callable[[], bool]) -> None:
        self._backlog = backlog
        self._leading = leading
        self._holdings: dict[str, object] = {}
        self._reservations: object = None
        self._windows: tuple[Window, ...] | None = None
        self._tree: object = None
        self._outsiders = Outsiders()
        self._beat_at = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def term_began(self, state: View, statuses: Callable[[], list[Stored]]) -> None:
        self._backlog.lapse = self._backlog.lapse or "no operator was recording"
        self._outsiders = Outsiders()
        self._tick(None, statuses)
        self._tick_soon(state, statuses)

    def term_ended(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
            if self._leading():
                self._backlog.add(Beat(time.time()))

    def stored(self, stored: Stored) -> None:
        before, now = self._holdings.pop(stored.uid, None), _holding(stored)
        if now:
            self._holdings[stored.uid] = now
        if now != before or any(one.decision.action is not Action.CLAIM for one in stored.decisions):
            self._backlog.add(stored)

    def cycled(self, state: View) -> None:
        for stored in self._outsiders.changes(state, time.time()):
            self.stored(stored)
        self._note_terms(state)
        self._note_windows(state)

    def _note_terms(self, state: View) -> None:
        """The engine makes a new tree whenever a team or a flavor has been edited."""
        if not state.configuration_changed and (tree := state.tree) is not self._tree:
            prices = tuple((name, flavor.price) for name, flavor in state.flavors.items())
            parents = tuple((name, tree.path(name)) for name in state.teams)
            self._backlog.add(Terms(state.now, prices, parents))
            self._tree = tree

    def _note_windows(self, state: View) -> None:
        if state.configuration_changed or (state.verdicts, state.reservations) == self._reservations:
            return
        self._reservations, active = (dict(state.verdicts), dict(state.reservations)), _active_windows(state)
        if active != self._windows:
            self._backlog.add(Windows(time.time(), active, after_census=self._windows is None))
            self._windows = active

    def _tick_soon(self, state: View, statuses: Callable[[], list[Stored]]) -> None:
        def tick() -> None:
            self._tick_soon(state, statuses)
            self._tick(state, statuses)

        self._timer = asyncio.get_running_loop().call_later(1, tick)

    def _tick(self, state: View | None, statuses: Callable[[], list[Stored]]) -> None:
        now = time.time()
        if not self._leading():
            return
        if self._backlog.wants_census:
            jobs = (*statuses(), *self._outsiders.statuses(now))
            self._backlog.add(Census(now, jobs, self._backlog.lapse))
            self._holdings = {job.uid: holding for job in jobs if (holding := _holding(job))}
            self._reservations, self._windows, self._beat_at = None, None, now
            self._tree = None
            if state:
                self._note_terms(state)
                self._note_windows(state)
        elif abs(now - self._beat_at) >= BEAT_SECONDS:
            self._backlog.add(Beat(now))
            self._beat_at = now


def _holding(stored: Stored) -> object:
    """All in a record that the ledger cares for; None if the job holds nothing."""
    if stored.record is None:
        return None
    runs = [(r.serial, r.entitlement, r.spots) for r in stored.record.runs if r.stage is not Stage.CLAIMED]
    return (runs, stored.record.succeeded, stored.record.idle) if runs else None


def _active_windows(state: View) -> tuple[Window, ...]:
    return tuple(
        Window(
            name,
            spec.team,
            spec.users[0] if len(spec.users) == 1 else "",
            spec.flavor,
            verdict.gpus,
            ",".join(verdict.nodes),
            spec.reason,
            max(spec.created, spec.start or 0),
            spec.end,
        )
        for name, verdict in state.verdicts.items()
        if verdict.phase is ReservationPhase.ACTIVE and (spec := state.reservations.get(name))
    )
