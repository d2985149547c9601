"""When, and where, a waiting unit could start in quota.

The ordinary placement is run in a what-if from which work has been taken away in the order of its known
ends, and then, if need be, work with no known end.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from math import inf

from gpuyard.engine.cluster.jobs import Seat, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.placing import victims
from gpuyard.engine.placing.placement import place
from gpuyard.engine.placing.request import Request
from gpuyard.engine.reshuffle import greedy, priorities

Step = tuple[float, Unit | None]
"""A time, and the unit that is gone by then; with no unit, a reservation begins or ends."""
Forecast = tuple[float, list[Seat]]
"""When a unit can start, and its seats then."""


def forecast(state: State, unit: Unit, has_quota: bool, known_ends: bool = False) -> Forecast | None:
    """What its own team gives back is surer than what others do, so that is tried first."""
    for other_teams in (True,) if has_quota else (False, True):
        steps = [step for step in _steps(state, unit, other_teams) if step[0] < inf or not known_ends]
        if found := _forecast(state, unit, steps):
            return found
    return None


def _steps(state: State, unit: Unit, other_teams: bool) -> list[Step]:
    """What will give way, soonest first. Of work with no known end, the team's own on the emptiest nodes."""
    team, now = unit.job.team, state.now
    lower = set(priorities.lower_owners(state, unit))
    units = [
        *team.owners,
        *(one for one in team.borrowers if team.limits or not victims.gives_way(one, unit)),
    ]
    if other_teams:
        units += [one for rival in state.team_states.values() if rival is not team for one in rival.owners]
    state.journal.work += len(units) // 8
    keyed: list[tuple[float, bool, int, int, Unit | None]] = []
    for other in units:
        for seat in other.seats:
            where = other.job.team is not team, -seat.member.unowned if seat.member else 0, seat.host.index
            if other in lower:
                keyed.append((now, *where, other))
            if other not in lower or team.limits:
                keyed.append((max(seat.end, now), *where, other))
            break
    edges = {at for claim in state.claims.values() for at in (claim.start, claim.end) if now < at < inf}
    keyed += [(at, False, 0, 0, None) for at in sorted(edges)]
    return [(entry[0], entry[4]) for entry in sorted(keyed, key=lambda entry: entry[:4])]


def _forecast(state: State, unit: Unit, steps: list[Step]) -> Forecast | None:
    """The first step after which the unit fits in quota, with its seats then."""
    journal, job = state.journal, unit.job
    trials = [journal.trial()]  # one after each step that is taken
    best: Forecast | None = None
    rule = replace(victims.borrowers(state.settings, unit), priced=False)

    def fits(taken: int) -> bool:
        nonlocal best
        while taken < len(steps) and steps[taken][0] == steps[taken - 1][0] < inf:
            taken += 1  # What ends at one instant goes together: a released cell is owed again.
        del trials[taken + 1 :]
        trials[-1].undo()
        for _, other in steps[len(trials) - 1 : taken]:
            if other:
                journal.lift(other)
            trials.append(journal.trial())
        at = steps[taken - 1][0]
        start = at if at < inf else state.now
        request = Request(unit, True, start, job.end_from(start, job.spec.time_limit), rule)
        request.undated, request.foreseen = start == state.now, start if start > state.now else -inf
        for seat, _ in journal.entries:
            request.near |= seat.host.bit
        if job.team.limits and _limited(state, unit, at):
            return False
        # What its own team gives back comes first, since other hardware may be owed to others meanwhile.
        request.within = request.near if job.spec.required_level else 0
        if not request.within or place(state, request):
            request.within = -1
            if place(state, request):
                return False
        if not greedy.within_borrow_limit(state, unit, rule):
            return False
        best = (at, list(unit.seats))
        return True

    with trials[0]:
        _first(_too_few(state, unit, steps), len(steps), fits)
    return best


def _limited(state: State, unit: Unit, at: float) -> bool:
    """Lower priorities give up their quota at once, but count against the team's limits until they end."""
    team = unit.job.team
    used = team.used + Counter(unit.demand())
    for seat, _ in state.journal.entries:
        used.update(dict(seat.requests) if seat.unit.job.team is team and seat.end > at else {})
    return any(used[name] > limit for name, limit in team.limits.items() if unit.demand().get(name))


def _too_few(state: State, unit: Unit, steps: list[Step]) -> int:
    """How many steps surely leave its team too little quota."""
    team, pools = unit.job.team, unit.line.pools if unit.line else []
    short = unit.gpus - sum(team.account(pool).total - team.account(pool).in_quota for pool in pools)
    for taken, (_, other) in enumerate([] if team.reserves else steps):
        short -= other.gpus if other and other.job.team is team else 0
        if short <= 0:
            return taken
    return 0


def _first(low: int, most: int, holds: Callable[[int], bool]) -> None:
    """Try numbers above `low`, up to `most`, so that the last one that holds is the lowest."""
    high, step = min(low + 1, most), 1
    while high > low and not holds(high):
        step *= 2
        low, high = high, min(high + step, most)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
