"""Choosing between the greedy plan and the solver's."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.placing import victims
from gpuyard.engine.placing.request import Part
from gpuyard.engine.reshuffle import greedy
from gpuyard.engine.reshuffle.question import SMALL, Frame, ask, plain, replay

EPSILON = 1e-6


def improve(state: State, frame: Frame, has_plan: bool, valid: Callable[[list[Unit]], bool]) -> bool:
    """Leave the better of greedy's plan, which is the current what-if, and the solver's. False if neither.

    Raises Undecided, with the what-if undone, when the solver has yet to be asked.
    """
    journal = state.journal
    units, parts = frame.waiting[0]
    if not state.settings.reshuffle or not all(plain(group[0]) for group, _ in frame.waiting):
        return has_plan
    entries, gain = journal.entries[:], greedy.worth(state) if has_plan else -inf
    journal.undo()
    answer = state.answers.pop(frame.subject, None)
    if answer is None:
        small = parts[0].pool is not None and len(parts[0].pool.members) <= SMALL
        alone = len(frame.waiting) == 1 and (len(units) == 1 or state.settings.weight == "gpus")
        if (has_plan or small) and not (alone and gain >= ceiling(state, units[0], parts) - EPSILON):
            for seat, _ in entries:
                frame.touched |= seat.host.bit
            ask(state, frame)
    elif (solution := answer[1]) is not None:
        assert isinstance(answer[0], Frame)
        with journal.trial() as trial:
            started = replay(state, answer[0], solution)
            if started and valid(started) and greedy.worth(state) > gain + EPSILON:
                return trial.keep()
    journal.redo(entries)
    return has_plan


def ceiling(state: State, unit: Unit, parts: list[Part]) -> float:
    """The most that starting the unit can gain, given how many GPUs must be cleared and how many stopped."""
    settings, lead = state.settings, parts[0]
    start = victims.weight(settings, unit.gpus) * settings.portability
    if lead.pool is None or not lead.shape.gpus:
        return start
    gpus, wanted, cleared = lead.shape.gpus, lead.count - lead.pool.by_free.pods(lead.shape.gpus, -1), 0
    for size in sorted(lead.pool.by_free, key=lambda size: -(size % gpus)):
        pods = min(max(wanted, 0), lead.pool.by_free[size].bit_count())
        cleared += pods * (gpus - size % gpus)
        wanted -= pods
    cleared += max(wanted, 0) * gpus
    stopped = max(gpus * lead.count - lead.pool.free, 0)
    if settings.weight == "jobs":
        return start - (1 if stopped else 1 - state.most_portable if cleared else 0)
    return start - stopped - max(cleared - stopped, 0) * (1 - state.most_portable)
