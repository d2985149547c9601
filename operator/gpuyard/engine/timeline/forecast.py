"""When, and where, a waiting unit could start in quota.

The ordinary placement is run in a what-if from which work has been taken away in the order of its known
ends, and then, if need be, work with no known end.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from math import inf, nextafter
from operator import itemgetter
from typing import NamedTuple

from gpuyard.engine.cluster import prospects
from gpuyard.engine.cluster.hosts import mask_of
from gpuyard.engine.cluster.jobs import Seat, Unit
from gpuyard.engine.cluster.misses import Miss
from gpuyard.engine.cluster.state import State
from gpuyard.engine.placing import victims
from gpuyard.engine.placing.placement import place
from gpuyard.engine.placing.request import Request
from gpuyard.engine.reshuffle import greedy, means, priorities

Forecast = tuple[float, list[Seat]]
"""When a unit can start, and its seats then."""
EVER = nextafter(inf, 0)
"""Later than any known end."""
FEW = 32
"""How many jobs are weighed where any will do."""
_ORDER = itemgetter(0, 1, 2, 3)


class Step(NamedTuple):
    """Of work with no known end, the team's own goes first, and that on the emptiest nodes."""

    at: float
    foreign: bool
    fullness: int
    host: int
    unit: Unit | None
    """What is gone by then. With none, a reservation begins or ends, or its own hold is due."""


_STEP: Callable[[tuple[object, ...]], Step] = partial(tuple.__new__, Step)
"""`Step._make`, in a third of the time."""


def is_owed(state: State, unit: Unit, miss: Miss) -> bool:
    """Whether only other teams keep it waiting, so that it may hold hardware against them.

    Another team's hold does not count where its own team's cells would refuse it anyway. Its own hold would
    outrank that one, it would then meet only its own team, and so it would lose the right that it just got.
    """
    if not (miss.outside and miss.claim and any(one.cells for one in unit.job.team.accounts.values())):
        return miss.outside
    rule = replace(victims.borrowers(state, unit), priced=False)
    with state.journal.uncounted(), state.journal.trial():
        anyway = place(state, Request(unit, True, state.now, unit.end(state.now), rule, ignore_holds=True))
    return anyway is None or anyway.outside


def forecast(state: State, unit: Unit, has_quota: bool, until: float = inf) -> Forecast | None:
    """Its own team's ends are surer than others', so they are tried first or, `until` a time, alone."""
    team, now = unit.job.team, state.now
    if until == inf and not has_quota and (found := _any_gpu(state, unit)):
        return found
    guarded = state.budgets.guards
    lower = list(filterfalse(guarded, priorities.lower_owners(state, unit)))
    higher = team.owners if team.limits else filterfalse(set(lower).__contains__, team.owners)
    staying = (
        one for one in team.borrowers if team.limits or guarded(one) or not victims.gives_way(one, unit)
    )
    own = _steps(state, unit, lower, until, now) + _steps(state, unit, [*higher, *staying], until)
    edges = {at for claim in state.claims.values() for at in (claim.start, claim.end) if now < at < inf}
    if (held := unit.job.record.held) and held.start and now < held.start:
        edges.add(held.start)  # The end that gave it that date may have come forward, into another's hold.
    own = sorted([*own, *(Step(at, False, 0, 0, None) for at in sorted(edges) if at <= until)], key=_ORDER)
    may_buy = until >= EVER  # Nothing says when a node will come, so it can't keep a date.
    if (fewest := _fewest(state, unit, own)) is None:
        return None
    if not has_quota and ((found := _forecast(state, unit, own, fewest, may_buy)) or until < EVER):
        return found
    rivals = (one for one in state.team_states.values() if (one.timed or until == inf) and one is not team)
    others = _steps(state, unit, [one for rival in rivals for one in rival.owners], until)
    steps = sorted(own + others, key=_ORDER)
    return _forecast(state, unit, steps, _fewest(state, unit, steps) or 0, may_buy)


def _any_gpu(state: State, unit: Unit) -> Forecast | None:
    """Where no start can be known and one GPU will do, a few of a large team's jobs stand for all."""
    team = unit.job.team
    dated = team.timed or team.timed_loans or team.odd_loans or team.reserves or priorities.outranked(unit)
    if dated or unit.gpus != 1 or len(team.owners) <= FEW:
        return None
    steps = sorted(_steps(state, unit, team.owners[-FEW:], inf), key=_ORDER)
    return _forecast(state, unit, steps, 0, may_buy=False)


def _steps(state: State, waiting: Unit, units: list[Unit], until: float, by: float = inf) -> list[Step]:
    """Each gives way at its end, or `by` then."""
    state.journal.work += len(units) // 8
    now, team, claimed, steps = state.now, waiting.job.team, state.claimed, []
    leaving = (seen for seen in state.leaving if not seen.pod.placeholder)
    clear = max([now, *(seen.pod.deleted_by or seen.unwanted_until for seen in leaving)])
    for unit in state.journal.paced(units, 0.1):
        for seat in unit.seats:
            end = _end_of_claimed(seat, clear, waiting) if unit in claimed else seat.end
            if end <= until or by <= until:
                at = by if by < end else end if end > now else now
                fullness = -seat.member.unowned if seat.member else 0
                steps.append((at, unit.job.team is not team, fullness, seat.host.index, unit))
            break
    return list(map(_STEP, steps))


def _end_of_claimed(seat: Seat, clear: float, waiting: Unit) -> float:
    """It starts when all victims have gone; but if it was let in to end before a held start, only in time."""
    unit, held, end = seat.unit, waiting.job.record.held, seat.unit.end(clear)
    ahead = unit.job.team is waiting.job.team and unit.ahead_of(waiting)
    return min(end, held.start) if held and held.start and seat.end <= held.start and not ahead else end


def _forecast(state: State, unit: Unit, steps: list[Step], fewest: int, may_buy: bool) -> Forecast | None:
    """The first step after which the unit fits in quota, with its seats then."""
    journal, job = state.journal, unit.job
    trials = [journal.trial()]  # one after each step that is taken
    best: Forecast | None = None
    rule = replace(victims.borrowers(state, unit), priced=False)
    held = state.layout.mask(spot.node for spot, _ in job.record.held.spots) if job.record.held else 0
    mixed = (account for account in job.team.accounts.values() if sum(map(bool, account.promised)) > 1)
    unkept = {(a, at) for a in mixed for at in a.pool.guarded if a.promised[at] and not a.unbound[at]}
    pools = unit.line.pools if may_buy and unit.line and unit.gpus and state.layout.prospects else ()
    growing = mask_of(host for pool in pools for host in prospects.open_to(state, job, pool))

    def fits(taken: int) -> bool:
        nonlocal best
        while taken < len(steps) and steps[taken].at == steps[taken - 1].at < inf:
            taken += 1  # What ends at one instant goes together: a released cell is owed again.
        del trials[taken + 1 :]
        trials[-1].undo()
        for step in journal.paced(steps[len(trials) - 1 : taken], 0):
            if step.unit:
                journal.lift(step.unit)
            trials.append(journal.trial())
        at = steps[taken - 1].at
        start = at if at < inf else state.now
        request = Request(unit, True, start, job.end_from(start, job.spec.time_limit), rule, unkept=unkept)
        request.foreseen = start if start > state.now else -inf
        freed = mask_of(seat.host for seat, _ in journal.entries)
        own = mask_of(
            seat.host for seat, _ in journal.entries if seat.cell and seat.unit.job.team is job.team
        )
        request.near = held & freed or own or freed
        if job.team.limits and _limited(state, unit, at):
            return False
        # What its own team gives back comes first, since other hardware may be owed to others meanwhile.
        placed = _place(state, request, freed if job.spec.required_level else 0)
        if not placed and growing:
            request.prospects = growing | (freed & state.layout.prospects)
            placed = _place(state, request, 0)
        if not (placed and greedy.within_borrow_limit(state, unit, rule)):
            return False
        best = (at, list(unit.seats))
        return True

    with trials[0], state.budgets.overridden_by(job.team):
        _first(max(fewest - 1, 0), len(steps), fits)
    return best


def _place(state: State, request: Request, first: int) -> bool:
    """On the `first` hosts, or else anywhere."""
    for hosts in filter(None, (first, -1)):
        request.within = hosts
        if place(state, request) is None:
            return True
    # A pod on the plain count can spoil the only node on which the next could have had a cell.
    unkept, request.unkept = request.unkept, ()
    return bool(unkept) and place(state, request) is None


def _limited(state: State, unit: Unit, at: float) -> bool:
    """Lower priorities give up their quota at once, but count against the team's limits until they end."""
    team = unit.job.team
    used = team.used + Counter(unit.demand())
    for seat, _ in state.journal.entries:
        used.update(dict(seat.use) if seat.unit.job.team is team and seat.end > at else {})
    return any(used[name] > limit for name, limit in team.limits.items() if unit.demand().get(name))


def _fewest(state: State, unit: Unit, steps: list[Step]) -> int | None:
    """How many of the steps its quota needs at least; None if all are too few."""
    fewest = _first(0, len(steps), lambda taken: _payable(state, unit, steps[:taken]))
    return fewest if fewest < len(steps) or _payable(state, unit, steps) else None


def _payable(state: State, unit: Unit, steps: list[Step]) -> bool:
    """False if those steps plainly leave its team too little quota."""
    state.journal.may_pause(len(steps) / 8)
    seats = {seat for step in steps if step.unit and not step.foreign for seat in step.unit.seats}
    return unit.job.team.reserves or not unit.gpus or means.payable(state, unit, seats)


def _first(low: int, most: int, holds: Callable[[int], bool]) -> int:
    """The lowest number above `low` that holds, which is the last that did; `most` if none does."""
    high, step = min(low + 1, most), 1
    while high > low and not holds(high):
        step *= 2
        low, high = high, min(high + step, most)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
