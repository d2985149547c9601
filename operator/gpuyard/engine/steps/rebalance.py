"""Choosing the waiting borrowers for whom room is sought."""

from __future__ import annotations

from math import floor

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import EqualJobs
from gpuyard.engine.placing import caps
from gpuyard.engine.placing.placement import choices, request_for
from gpuyard.engine.placing.request import Part
from gpuyard.engine.reshuffle import shares
from gpuyard.engine.reshuffle.borrowing import Consolidate, EvenOut
from gpuyard.engine.reshuffle.question import SMALL, pending
from gpuyard.engine.reshuffle.room import EPSILON, ceiling, make_room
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
    for account in sorted(accounts, key=shares.share):
        if pending(state, account):
            continue
        lines = _lines(state, account)
        made = _even_out(state, account, lines) if lines else False
        if made is False and lines:
            made = _consolidate(state, account, lines)
        if made is False:
            account.rebalanced = state.stamp
        else:
            account.put_off.clear()
        if made:
            return True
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


def _even_out(state: State, account: Account, lines: list[EqualJobs]) -> bool | None:
    others, hosts = shares.spare(account, shares.share(account) + EPSILON), 0
    for other in others:
        hosts |= other.borrow_mask
    spare = sum(others.values())
    for line in lines if spare else ():
        if line.gpus <= account.pool.free + spare and _worth_a_try(state, account, "fair", line, spare):
            made = make_room(state, EvenOut(state, line.head, account, hosts))
            if made is not False:
                return made
    return False


def _worth_a_try(state: State, account: Account, purpose: str, line: EqualJobs, spare: int = 0) -> bool:
    pool = account.pool
    if len(pool.members) <= SMALL or account in state.answers:
        return True
    return state.worth_a_try(account, purpose, line, spare, pool.free, max(pool.by_free, default=0))


def _consolidate(state: State, account: Account, lines: list[EqualJobs]) -> bool | None:
    settings, pool = state.settings, account.pool
    if not settings.reshuffle or (settings.weight == "gpus" and not pool.free):
        return False
    spare = shares.spare(account, shares.share(account))
    most = pool.free + account.borrowed + sum(spare.values())
    if settings.weight == "gpus" and settings.portability < 1:
        most = min(most, floor(pool.free / (1 - settings.portability)))  # beyond it, more stops than starts
    options = ((line, _parts(state, account, line)) for line in lines if line.kind[0][0].gpus)
    wanted = (
        (line, parts, most // (parts[0].shape.gpus * parts[0].count)) for line, parts in options if parts
    )
    waiting = [(line.units[: min(copies, COPIES)], parts) for line, parts, copies in wanted if copies]
    if settings.weight == "gpus":
        waiting = [(units, parts) for units, parts in waiting if ceiling(state, units[0], parts) > EPSILON]
    waiting = [w for w in waiting if w[0][0].line and _worth_a_try(state, account, "gain", w[0][0].line)]
    return make_room(state, Consolidate(state, account, waiting)) if waiting else False


def _parts(state: State, account: Account, line: EqualJobs) -> list[Part]:
    options = choices(state, request_for(state, line.head, False))
    return next((parts for parts in options if parts[0].pool is account.pool), [])
