"""Promoting a borrower in place, when its team's quota can cover it where it is."""

from collections.abc import Iterator
from functools import partial
from operator import mul

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.jobs import Order, Seat, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import TeamState
from gpuyard.engine.cluster.wakeups import NODES, OWNED, Wait
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.placing import candidates, charging, seating
from gpuyard.engine.placing.placement import request_for
from gpuyard.engine.placing.request import Part, Request
from gpuyard.engine.reshuffle import means, priorities


class Promotions:
    """One pass over a team's borrowers, in order; over none, if the last pass still holds."""

    def __init__(self, state: State, team: TeamState) -> None:
        self._state = state
        old, own = team.unpromoted, team.topics
        due = old is None or state.wakeups.over(Wait(old.since, (own.queue, *old.topics)))
        self.topics = {own.quota, own.beside, *(old.topics if old and not due else ())}
        self._hopefuls = _hopefuls(state, team, self.topics) if due else iter(())
        self.next = next(self._hopefuls, None)

    def before(self, order: Order | None) -> Iterator[bool]:
        """Yields after each promotion."""
        while self.next and (order is None or self.next.order < order):
            if promote(self._state, self.next):
                yield True
            elif self.next.unpromoted:
                self.topics.update(self.next.unpromoted.topics)
            self.next = next(self._hopefuls, None)


def _hopefuls(state: State, team: TeamState, topics: set[str]) -> Iterator[Unit]:
    """All but those that a glance rules out. Adds the topics that could change its answer."""
    glances: dict[object, int] = {}
    lowest, wakeups = priorities.lowest_owner(team), state.wakeups
    for unit in list(team.borrowers) if team.exists else ():
        seat = next(iter(unit.seats), None)
        if seat is None:
            continue
        if not wakeups.over(unit.unpromoted):
            yield unit  # Its turn may come only after its wait has ended.
            continue
        account, outranks, hold = seat.account, unit.order.rank < lowest, team.hold
        booked = team.reserves and any(one.host.claims or one.shape.task.reservation for one in unit.seats)
        if account is None or booked or len(unit.parts) > 1:
            yield unit
        elif outranks or seat.gpus <= account.total - account.in_quota:
            held: object = hold is not None and seat.end > hold.start and unit.order > hold.unit.order
            held = (held, *(seat.end > claim.start for claim in account.claims)) if team.reserves else held
            hosts = glances.get(key := (wakeups.count, account, outranks or (seat.gpus, held)))
            if hosts is None:
                part, request = Part(seat.task, seat.shape, 1, account.pool), request_for(state, unit, True)
                topics.update(() if outranks or not _binds(state, request, part) else (OWNED, NODES))
                hosts = _at_best(state, account) if outranks else candidates.usable(state, request, part, -1)
                glances[key] = hosts
            if seat.host.bit & hosts and not (outranks and unit.mask & ~hosts):
                yield unit


def _binds(state: State, request: Request, part: Part) -> bool:
    """Whether its team has quota that is on no node yet, so that what others are owed matters."""
    account = request.unit.job.team.account(part.pool) if part.pool else None
    levels = (level for level in charging.sources(state, request, part) if level >= 0)
    return any(account and account.has_left(at, 1) and candidates.payable(request, part, at) for at in levels)


def _at_best(state: State, account: Account) -> int:
    """The hosts on which the team's quota could pay for a pod, if lower priorities gave theirs up."""
    pool = account.pool
    shared = any(account.promised[pool.node_level + 1 :])
    return account.cell_mask | (~state.journal.in_cells if shared else pool.vacant)


def promote(state: State, unit: Unit) -> bool:
    job, team = unit.job, unit.job.team
    if not job.may_own or not state.wakeups.over(unit.unpromoted):
        return False
    uncounted = unit.gpus and not any(seat.account for seat in unit.seats)
    if unit.in_quota or not unit.seats or uncounted or (unit.extra and not job.gang.in_quota):
        return False
    if rival := _shut_out_by(request_for(state, unit, True)):
        topics = [rival.topics.quota]
    elif not (team.reserves or means.within_reach(state, unit)):
        # Work that is ahead of the holder may keep a cell bound, whose room the hold then can't count on.
        topics = [team.topics.queue] if team.hold and any(one.cells for one in team.hold.claims) else []
    elif _covers(state, unit) or _takes_quota(state, unit):
        priorities.give_back(state)
        runs.enact(state, priorities.why(unit), unit)
        return True
    else:
        topics = [OWNED, NODES] if any(map(_depends_on_others, unit.seats)) else []
        if topics and (priorities.outranked(unit) or not all(seat.gpus for seat in unit.seats)):
            topics.append(team.topics.queue)  # Other cells may then be given up, or bound for it to ride in.
    unit.unpromoted = state.wakeups.wait(team.topics.quota, *topics)
    return False


def _takes_quota(state: State, unit: Unit) -> bool:
    hopeful = bool(unit.gpus) and priorities.outranked(unit)
    if hopeful and unit.job.team.reserves:  # For other teams, `promote` has asked that.
        hopeful = means.within_reach(state, unit)
    return hopeful and priorities.take_quota(state, unit, partial(_covers, state, unit))


def _shut_out_by(request: Request) -> TeamState | None:
    """Another team whose hold leaves it no room where it runs, whoever else leaves."""
    for seat in request.unit.seats:
        name = seat.shape.resource
        for claim, share in seat.host.claims.items():
            foreign = claim.team != seat.unit.job.team.name and not share.team_only
            full = share.exclusive or share.idle(name) > seat.host.base[name] - seat.gpus
            if claim.holder and foreign and full and request.meets(claim):
                return claim.holder.job.team
    return None


def _depends_on_others(seat: Seat) -> bool:
    """Whether another team's work could be what keeps quota from covering the seat."""
    host, account, team = seat.host, seat.account, seat.unit.job.team
    hosts = [member.host for member in host.cell.members] if host.cell else [host]
    if account is None or len(host.members) > 1 or any(c.team != team.name for h in hosts for c in h.claims):
        return True
    if host.cell:
        return host.cell.account is not account
    pool = account.pool
    wide, in_cell = any(account.promised[: pool.node_level]), account.total > account.promised[-1]
    tight = any(gpus < seat.unit.gpus for gpus in map(mul, pool.slacks()[::-1], pool.size[::-1]))
    return bool(wide or tight or team.reserves or host.subcells or (in_cell and host.owner_seats))


def _covers(state: State, unit: Unit) -> bool:
    request = request_for(state, unit, True)
    account = next((seat.account for seat in unit.seats if seat.account), None)
    if account and not unit.job.team.reserves:
        gpus = sum(seat.gpus for seat in unit.seats if seat.account is account)
        on_count = account.total == account.promised[-1]
        held = on_count and not request.affords(account, account.pool.count_level, gpus)
        if held or gpus > account.total - account.in_quota:
            return False
    return seating.reseat(state, request)
