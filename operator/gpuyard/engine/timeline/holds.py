"""A team's first eligible job holds the earliest quota and nodes it can get, so that it can't be starved.

The same forecast gives the expected start. It runs the ordinary placement in a what-if from which work
has been taken away in the order of its known ends, and then, if need be, work with no known end.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.claims import Claim, ClaimOnNode, Hold
from gpuyard.engine.cluster.hosts import mask_of
from gpuyard.engine.cluster.jobs import Seat, Unit
from gpuyard.engine.cluster.misses import Cause, Miss
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import EqualJobs, TeamState
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.placing import caps, victims
from gpuyard.engine.placing.eligibility import survey
from gpuyard.engine.placing.placement import place, request_for
from gpuyard.engine.placing.request import Request
from gpuyard.engine.reshuffle import priorities

Step = tuple[float, Unit | None]
"""A time, and the unit that is gone by then; with no unit, a reservation begins or ends."""
Forecast = tuple[float, list[Seat]]
"""When a unit can start, and its seats then."""


def keep(state: State, line: EqualJobs) -> bool:
    """Give the head of a line that must wait its team's hold, if it is time. False if it is not eligible."""
    unit, team, miss = line.head, line.team, line.quota_miss
    if not line.eligible or line.never or unit.extra or miss is None or miss.cause is Cause.PERSON:
        return False
    if line.unholdable >= state.any_change:
        return False
    due = _due(unit)
    if not state.settings.holds or state.now < due:
        state.wake(unit.job, due if state.settings.holds else inf)
        return True
    old = team.hold
    if old and old.unit is unit and _current(state, team, old, miss.outside):
        return True
    if old:
        old.lift()
        team.hold = state.restated[old.unit.job] = None
    new = _plan(state, unit, miss.outside)
    if old and old.unit is unit and old.stamp >= state.any_change and state.now < old.start:
        new = new if new and -inf < new.start <= old.start else old
    if new is None and old and old.unit is not unit:  # the job behind it keeps its hold
        old.lay()
        team.hold, line.unholdable = old, state.stamp
        return False
    team.hold = new
    if old and (new is None or new.outline() != old.outline()):
        state.note_freed(team, in_quota=True)
    state.restated[unit.job] = None
    if new is None:
        line.unholdable = state.stamp
        return False
    new.lay()
    new.stamp, new.has_quota = state.stamp, miss.outside
    return True


def restore(state: State) -> None:
    """Lay again the holds that a rebuild has lost, before any team's turn can take their room.

    Each gets the nodes in its record if it can. Of two that want the same, the one that was told the earlier
    start has them.
    """
    state.holds_lost = False
    due = (_first_due(state, team) for team in state.team_states.values() if state.settings.holds)
    units = sorted(
        filter(None, due),
        key=lambda unit: (not unit.job.record.held, unit.job.record.expected_start or inf, unit.order.age),
    )
    if lost := _lay_again(state, units):  # one that was planned beside another may fit only if it comes first
        for unit in units:
            if hold := unit.job.team.hold:
                hold.lift()
                unit.job.team.hold = None
        _lay_again(state, list(dict.fromkeys((*lost, *units))))


def _lay_again(state: State, units: list[Unit]) -> list[Unit]:
    """Returns those that did not get what they had."""
    lost = []
    for unit in units:
        had = mask_of(host for name in unit.job.record.held if (host := state.host_named.get(name)))
        hold = _restored(state, unit, had) if had else None
        told = unit.job.record.expected_start
        lost += [unit] if had and not (hold and told in (None, hold.start)) else []
        if hold := hold or _restored(state, unit, -1):
            hold.lay()
            hold.stamp, unit.job.team.hold = state.stamp, hold
            state.restated[unit.job] = None
    return lost


def _restored(state: State, unit: Unit, within: int) -> Hold | None:
    """The start that it was told stands, if it can still be kept."""
    record, miss = unit.job.record, _refusal(state, unit, within)
    if miss is None:  # its room came free while nobody was looking
        held = record.expected_start is not None or record.held
        return (
            _hold_on(state, unit, _forecast(state, unit, [(state.now, None)], within), True) if held else None
        )
    if (told := record.expected_start) is not None and told > state.now and within != -1:
        steps = [step for step in _steps(state, unit, True) if step[0] <= told]
        if found := _forecast(state, unit, steps, within):
            return _hold_on(state, unit, (told, found[1]), miss.outside)
    return _plan(state, unit, miss.outside, within)


def _due(unit: Unit) -> float:
    return unit.job.record.queued[0] + unit.job.team.spec.hold_after


def _first_due(state: State, team: TeamState) -> Unit | None:
    """A job that has come in ahead of the holder takes the hold over only when its own time comes."""
    for line in sorted(
        team.lines.values(), key=lambda line: (not line.head.job.record.held, line.head.order)
    ):
        survey(state, line)
        if line.eligible and not line.never and not line.head.extra and state.now >= _due(line.head):
            miss = caps.over_cap(state, line.head)
            if miss is None or miss.cause is not Cause.PERSON:
                return line.head
    return None


def _refusal(state: State, unit: Unit, within: int) -> Miss | None:
    """Why it could not start in quota now, with the borrowers gone."""
    request = request_for(state, unit, True)
    request.rule, request.within = victims.borrowers(state.settings, unit), within
    with state.journal.trial():
        return caps.over_cap(state, unit) or place(state, request)


def record(state: State) -> None:
    """Store each hold's nodes, from which it is laid again after a restart."""
    before = state.holders
    state.holders = {team.hold.unit.job: team.hold for team in state.team_states.values() if team.hold}
    for job in before | state.holders:
        hold = state.holders.get(job)
        if hold is None or hold is not before.get(job):
            nodes = hold.nodes if hold else ()
            if nodes != job.record.held:
                runs.save(state, job, held=nodes)


def put_first(state: State, team: TeamState, unit: Unit | None) -> None:
    """Only a team's first job and its holder have an expected start."""
    for other in (team.first, unit, team.hold and team.hold.unit) if team.first is not unit else ():
        if other:
            state.restated[other.job] = None
    team.first = unit


def release(state: State, team: TeamState) -> None:
    put_first(state, team, None)
    if team.hold:
        team.hold.lift()
        team.hold = None
        state.note_freed(team, in_quota=True)


def _current(state: State, team: TeamState, hold: Hold, has_quota: bool) -> bool:
    if hold.stamp < state.any_change or hold.has_quota != has_quota:
        return False
    if hold.start == -inf and not team.timed:
        return True
    return hold.stamp >= (state.quota_freed if has_quota else team.freed)


def expected_start(state: State, unit: Unit) -> float | None:
    team = unit.job.team
    if team.hold and team.hold.unit is unit:
        start = team.hold.start
    elif team.first is unit:
        found = _forecast(state, unit, [step for step in _steps(state, unit, True) if step[0] < inf])
        start = found[0] if found else -inf
    else:
        return None
    return start if start > state.now else None


def _plan(state: State, unit: Unit, has_quota: bool, within: int = -1) -> Hold | None:
    found = None if has_quota else _forecast(state, unit, _steps(state, unit, False), within)
    return _hold_on(
        state, unit, found or _forecast(state, unit, _steps(state, unit, True), within), has_quota
    )


def _hold_on(state: State, unit: Unit, found: Forecast | None, has_quota: bool) -> Hold | None:
    if found is None:
        return None
    start, seats = found
    hold = Hold(unit, start if state.now < start < inf else -inf, has_quota)
    claims: dict[Account | None, Claim] = {}
    for seat in seats:
        if not seat.claim:
            account = seat.cell.account if seat.cell else seat.account
            claim = claims.setdefault(
                account, Claim(unit.job.team.name, hold.start, holder=unit, account=account)
            )
            _add(hold, claim, seat)
    hold.claims = list(claims.values())
    return hold


def _add(hold: Hold, claim: Claim, seat: Seat) -> None:
    """Other teams need no keeping away from a sure cell, nor from nodes that it has no quota for yet."""
    choosy = hold.unit.job.spec.required_level or seat.shape.task.affinity
    placed_anywhere = seat.cell and not choosy and seat.cell.account.pool.slack(seat.cell.level) >= 0
    team_only = bool(placed_anywhere) or (hold.start == -inf and not hold.has_quota)
    share = claim.shares.setdefault(seat.host, ClaimOnNode(team_only=team_only))
    share.exclusive |= seat.cell is not None and seat.cell.level <= seat.cell.account.pool.node_level
    claim.mask |= seat.host.bit
    for name, amount in seat.requests:
        share.amounts[name] = share.amounts.get(name, 0) + amount
    if seat.cell:
        claim.cells[seat.cell.key] = seat.cell.level
    elif seat.account:
        level = seat.account.pool.count_level
        claim.amounts[level] = claim.amounts.get(level, 0) + seat.gpus


def _steps(state: State, unit: Unit, other_teams: bool) -> list[Step]:
    """What will give way, soonest first. Of work with no known end, the team's own on the emptiest nodes."""
    team, now = unit.job.team, state.now
    lower = set(priorities.lower_owners(state, unit))
    units = [*team.owners, *(team.borrowers if team.limits else ())]
    if other_teams:
        units += [
            other for rival in state.team_states.values() if rival is not team for other in rival.owners
        ]
    keyed: list[tuple[float, bool, int, int, Unit | None]] = []
    for other in units:
        for seat in other.seats:
            end = now if other in lower else max(seat.end, now)
            emptiness = -seat.member.unowned if seat.member else 0
            keyed.append((end, other.job.team is not team, emptiness, seat.host.index, other))
            break
    edges = {at for claim in state.claims.values() for at in (claim.start, claim.end) if now < at < inf}
    keyed += [(at, False, 0, 0, None) for at in sorted(edges)]
    return [(entry[0], entry[4]) for entry in sorted(keyed, key=lambda entry: entry[:4])]


def _forecast(state: State, unit: Unit, steps: list[Step], within: int = -1) -> Forecast | None:
    """The first step after which the unit fits in quota, with its seats then."""
    journal, job = state.journal, unit.job
    trials = [journal.trial()]  # one after each step that is taken
    best: Forecast | None = None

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
        request = Request(
            unit,
            True,
            start,
            job.end_from(start, job.spec.time_limit),
            victims.borrowers(state.settings, unit),
        )
        request.within = within
        for seat, _ in journal.entries:
            request.near |= seat.host.bit
        limited = any(job.team.used[n] + a > job.team.limits.get(n, inf) for n, a in unit.demand().items())
        if limited or place(state, request):
            return False
        best = (at, list(unit.seats))
        return True

    with trials[0]:
        _first(len(steps), fits)
    return best


def _first(most: int, holds: Callable[[int], bool]) -> None:
    """Try numbers up to `most` so that the last one that holds is the lowest, trying low ones first."""
    low, high = 0, min(1, most)
    while high > low and not holds(high):
        low, high = high, min(2 * high, most)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
