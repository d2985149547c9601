"""Making room for borrowers: for fairness between teams, or because more work then runs.

Neither can loop. A fair eviction strictly raises the smaller of two teams' shares; a consolidation strictly
raises the weight of what runs, and never lowers the smaller of two shares.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import floor

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import EqualJobs
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.placing import caps, victims
from gpuyard.engine.placing.placement import choices, place, request_for
from gpuyard.engine.placing.request import Part
from gpuyard.engine.reshuffle import contest, greedy
from gpuyard.engine.reshuffle.contest import EPSILON
from gpuyard.engine.reshuffle.question import SMALL, Frame, Undecided, pending, plain, require_vetting
from gpuyard.engine.steps.lending import contested

LINES = 8
"""How many kinds of a team's waiting borrowers are considered at a time."""
COPIES = 128


def rebalance(state: State) -> bool:
    """Make one change, for the team with the lowest share that has one to gain. False if there is none."""
    paused, changed = contested(state), max(state.placed, state.freed)
    accounts = [
        account
        for pool in state.pools.values()
        if pool not in paused
        for account in pool.accounts.values()
        if account.team.lines and account.rebalanced < max(changed, account.team.touched)
    ]
    for account in sorted(accounts, key=lambda account: account.share):
        if pending(state, account):
            continue
        try:
            lines = _lines(state, account)
            if lines and (_even_out(state, account, lines) or _consolidate(state, account, lines)):
                account.put_off.clear()
                return True
        except Undecided:
            account.put_off.clear()
            continue
        account.rebalanced = state.stamp
    return False


def _lines(state: State, account: Account) -> list[EqualJobs]:
    """The first line of each kind of gang that lacks only room."""
    found: dict[object, EqualJobs] = {}
    waiting = [
        ln for ln in account.team.lines.values() if ln.borrow_miss and ln.borrow_miss.outside and ln.gpus
    ]
    for line in sorted(waiting, key=lambda line: line.head.order):
        if account.pool in line.pools and not line.never and line.gpus <= account.headroom:
            spec = line.head.job.spec
            found.setdefault((line.kind, spec.required_level), line)
    return [line for line in found.values() if caps.over_cap(state, line.head) is None][:LINES]


def _gpus_on(account: Account, units: Sequence[Unit]) -> int:
    gone = {*units, *(extra for unit in units if not unit.extra for extra in unit.job.extras.values())}
    return sum(seat.gpus for unit in gone for seat in unit.seats if seat.account is account)


def _shares(state: State) -> dict[Account, float]:
    return {account: account.share for pool in state.pools.values() for account in pool.accounts.values()}


def _even_out(state: State, account: Account, lines: list[EqualJobs]) -> bool:
    pool, share = account.pool, account.share
    spare, hosts = 0, 0
    for other in pool.accounts.values():
        if other is not account and (gpus := _above(other, share + EPSILON)) > 0:
            spare, hosts = spare + gpus, hosts | other.borrow_mask
    if not spare:
        return False

    def allows(unit: Unit, chosen: Sequence[Unit]) -> bool:
        if unit.in_quota or unit.run is None or unit.job.team is account.team:
            return False
        theirs = unit.job.team.account(pool)
        lost = _gpus_on(theirs, [unit, *chosen])
        return 0 < lost <= _above(theirs, share + EPSILON) and greedy.settled_in(state, unit)

    for line in lines:
        if line.gpus > pool.free + spare or not _worth_a_try(state, account, "fair", line, spare):
            continue
        unit, before = line.head, _shares(state)
        rule = victims.Rule(state.settings, allows, hosts, thorough=False)
        with state.journal.trial():
            if greedy.make_room(state, unit, False, rule, pool):
                continue
            greedy.settle(state, unit)
            if _fair(account, before, strictly=True):
                require_vetting(state, unit)
                name, winner = unit.job.spec.name, account.team.name
                why = f"its GPUs went to {name}, because team {winner} had borrowed less for its weight"
                runs.enact(state, why, unit)
                return True
    return False


def _worth_a_try(state: State, account: Account, purpose: str, line: EqualJobs, spare: int = 0) -> bool:
    pool = account.pool
    if len(pool.members) <= SMALL or account in state.answers:
        return True
    return state.worth_a_try(account, purpose, line, spare, pool.free, max(pool.by_free, default=0))


def _above(account: Account, share: float) -> int:
    """How many borrowed GPUs the account can lose and still have that share."""
    return floor(account.borrowed - share * account.team.weight + EPSILON / 1000)


def _fair(winner: Account, before: dict[Account, float], strictly: bool) -> bool:
    """Whether the smaller share of the winner and each team that lost rose, or at least did not fall."""
    for loser, share in before.items():
        if loser.share < share and loser.team is not winner.team:
            mine = winner.team.account(loser.pool)
            rise = min(loser.share, mine.share) - min(share, before.get(mine, 0))
            if rise < (EPSILON / 1000 if strictly else -EPSILON):
                return False
    return True


def _consolidate(state: State, account: Account, lines: list[EqualJobs]) -> bool:
    settings, pool, team = state.settings, account.pool, account.team
    if not settings.reshuffle or (settings.weight == "gpus" and not pool.free):
        return False
    spare = {other: max(_above(other, account.share), 0) for other in pool.accounts.values()}
    most = pool.free + account.borrowed + sum(spare.values())
    if settings.weight == "gpus" and settings.portability < 1:
        most = min(most, floor(pool.free / (1 - settings.portability)))  # beyond it, more stops than starts
    options = ((line, _parts(state, account, line)) for line in lines if line.kind[0][0].gpus)
    wanted = (
        (line, parts, most // (parts[0].shape.gpus * parts[0].count)) for line, parts in options if parts
    )
    waiting = [(line.units[: min(copies, COPIES)], parts) for line, parts, copies in wanted if copies]
    if settings.weight == "gpus":
        waiting = [
            (units, parts) for units, parts in waiting if contest.ceiling(state, units[0], parts) > EPSILON
        ]
    waiting = [w for w in waiting if w[0][0].line and _worth_a_try(state, account, "gain", w[0][0].line)]
    if not waiting:
        return False
    before, top = _shares(state), min(units[0].order.rank for units, _ in waiting)

    def may_stop(unit: Unit) -> bool:
        if unit.in_quota or not greedy.settled_in(state, unit):
            return False
        if unit.job.team is team:
            return unit.order.rank >= top
        theirs = unit.job.team.account(pool)
        return _gpus_on(theirs, [unit]) <= _above(theirs, before[account])

    def may_move(unit: Unit) -> bool:
        return (not unit.in_quota or unit.job.team is team) and greedy.movable(state, unit)

    def allows(unit: Unit, _: Sequence[Unit]) -> bool:
        return unit.run is not None and (may_move(unit) or may_stop(unit))

    def valid(started: list[Unit]) -> bool:
        return greedy.settle(state, started[0]) and _gains(state, account, started, before)

    budgets = {f"limit/{name}": max(limit - team.used[name], 0) for name, limit in team.limits.items()}
    budgets |= {f"share/{other.team.name}": gpus for other, gpus in spare.items() if other is not account}
    rule = victims.Rule(settings, allows, moves_owners=True, thorough=False)
    has_plan = any(_greedy(state, account, units[0], rule, waiting, before) for units, _ in waiting)
    if has_plan or len(pool.members) <= SMALL:
        frame = Frame(
            account, team, False, [w for w in waiting if plain(w[0][0])] or waiting, may_stop, may_move
        )
        frame.budgets = budgets
        has_plan = contest.improve(state, frame, has_plan, valid)
    if has_plan:
        started = [unit for unit in state.journal.before() if unit.run is None and unit.seats]
        for unit in started:
            require_vetting(state, unit)
        runs.enact(state, f"room was made for {started[0].job.spec.name}, so that more work runs", started[0])
    return has_plan


def _parts(state: State, account: Account, line: EqualJobs) -> list[Part]:
    options = choices(state, request_for(state, line.head, False))
    return next((parts for parts in options if parts[0].pool is account.pool), [])


def _greedy(
    state: State,
    account: Account,
    unit: Unit,
    rule: victims.Rule,
    waiting: list[tuple[list[Unit], list[Part]]],
    before: dict[Account, float],
) -> bool:
    """Make room for one unit, and start as many more as then fit."""
    with state.journal.trial() as trial:
        if greedy.make_room(state, unit, False, rule, account.pool) or not greedy.settle(state, unit):
            return False
        started = [unit]
        for units, _ in waiting:
            for other in (other for other in units if other is not unit):
                if caps.over_cap(state, other) or place(state, request_for(state, other, False)):
                    break
                started.append(other)
        return trial.keep(_gains(state, account, started, before))


def _gains(state: State, account: Account, started: list[Unit], before: dict[Account, float]) -> bool:
    lowest = max(unit.order.rank for unit in started)
    touched = state.journal.before()
    gangs = (unit.job.gang for unit in started if unit.extra)
    if any(gang in touched and (not gang.seats or runs.moved(touched[gang], gang)) for gang in gangs):
        return False  # A replica above the minimum would go with the gang that it displaced.
    for victim, old in greedy.unseated(state).items():
        if old[0].in_quota or not greedy.settled_in(state, victim):
            return False
        if victim.job.team is account.team and victim.order.rank < lowest:
            return False
    if any(caps.beyond(unit) for unit in started):
        return False
    return greedy.worth(state) > EPSILON and _fair(account, before, strictly=False)
