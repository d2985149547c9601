"""Running the engine so that work which can't be left and begun again may pause where it is.

A search for one gang's place is such work, and so is enacting it. Until that cycle has ended the engine
hears only of new jobs, and those of other teams may pass it.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from math import inf

from greenlet import greenlet

from gpuyard.engine.cluster.state import State
from gpuyard.engine.cycle import hand_over
from gpuyard.engine.plan import Plan
from gpuyard.engine.steps import passing

FIRST, LATER = 1.25, 0.5
"""After how many slices of work it pauses, and pauses again. A cycle that can end by itself gets to do so."""


class Runner:
    """It is no part of the `State`, or a paused stack would keep itself alive."""

    def __init__(self) -> None:
        self._paused: greenlet | None = None
        self.backlog: deque[Callable[[], None]] = deque()
        """What the engine has been told meanwhile."""

    def run(self, state: State, work: Callable[[], Plan]) -> Plan:
        """One slice of the work. Work that has paused goes on in its place, and then the backlog."""
        state.paused, news = False, bool(self.backlog)
        if state.journal.passable if self._paused else news:
            self._let_others_pass(state)
        plan = hand_over(state) if news and self._paused is None else self._go_on(state, work)
        for _ in range(0 if self._paused else min(len(self.backlog), state.settings.slice)):
            self.backlog.popleft()()
        state.paused = bool(self._paused or self.backlog)
        if plan.unfinished or state.paused or news:
            plan.unfinished, plan.wake_at = True, state.now
        return plan

    def _go_on(self, state: State, work: Callable[[], Plan]) -> Plan:
        journal, running, self._paused = state.journal, self._paused, None
        if running:
            journal.pause_at = journal.work + LATER * state.settings.slice
        else:
            state.pods_untold, journal.hosts, journal.teams = False, set(), set()
            running, journal.work, journal.pause_at = greenlet(work), 0, FIRST * state.settings.slice
        try:
            plan: Plan | None = running.switch()
        finally:
            journal.pause_at = inf
        if plan is None:
            self._paused = running
        return plan or hand_over(state)

    def _let_others_pass(self, state: State) -> None:
        """The paused work may refuse on what it saw before, so whatever that emits is emitted again later."""
        wakeups, since = state.wakeups, state.wakeups.count
        passing.serve(state)
        if wakeups.count > since:
            self.backlog.append(partial(wakeups.emit, *(t for t, at in wakeups.raised.items() if at > since)))
