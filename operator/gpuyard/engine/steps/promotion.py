"""Promoting a borrower in place, when its team's quota can cover it where it is."""

from bisect import bisect_left
from functools import partial, reduce
from math import inf
from operator import attrgetter, mul, or_

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.cards import cards_of
from gpuyard.engine.cluster.hosts import hosts_in
from gpuyard.engine.cluster.jobs import Order, Seat, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import TeamState
from gpuyard.engine.cluster.wakeups import NODES, OWNED, Wait
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.placing import candidates, charging, seating
from gpuyard.engine.placing.placement import request_for
from gpuyard.engine.placing.request import PodSet, Request
from gpuyard.engine.reshuffle import means, priorities

Topics = tuple[str, ...]


class Promotions:
    """One pass over a team's borrowers, each at its turn in the queue; over none while the last holds."""

    def __init__(self, state: State, team: TeamState) -> None:
        self._state, self._team = state, team
        self._usual = team.topics.quota, team.topics.owning, team.topics.beside
        old = team.unpromoted
        self._last = old and Wait(old.since, (team.topics.queue, *old.topics))
        self.topics = {team.topics.quota, *(old.topics if old and not state.wakeups.over(self._last) else ())}
        """What could lift the refusals so far."""
        self._glances: dict[object, tuple[int, int]] = {}
        self._unseen: dict[Unit, None] | None = None
        self._left: list[Unit] = []
        """Those of them that are worth a look, the next last."""
        self._listed = -1

    def next_between(self, after: Order | None, order: Order | None) -> Order | None:
        """Promote the next one that can be between two places in the queue, and give its own."""
        unseen, wakeups = self._unseen, self._state.wakeups
        if unseen is None:
            if not (self._team.exists and wakeups.over(self._last)):
                return None
            unseen = self._unseen = dict.fromkeys(self._team.borrowers.behind(after)[::-1])
        if self._listed != wakeups.count:
            self._list(unseen)
        left = self._left
        while left and (order is None or left[-1].order < order):
            unit = left.pop()
            del unseen[unit]
            if (wait := unit.unpromoted) is None or wakeups.over(wait):
                if not unit.seats or unit.in_quota:
                    continue
                self._state.journal.may_pause(4)
                use = unit.order.use
                if not (topics := self._at_a_glance(unit) or _promote(self._state, unit)):
                    return unit.order.with_use(use[:])
                wait = unit.unpromoted = wakeups.wait(*topics)
            self.topics.update(wait.topics)
        return None

    def _list(self, unseen: dict[Unit, None]) -> None:
        self._state.journal.may_pause(len(unseen) / 2000)
        hopeful = _hopeful(self._state, self._team) if unseen else None
        self._left = list(unseen if hopeful is None else filter(hopeful.__contains__, unseen))
        self._listed = self._state.wakeups.count
        self.topics.update(() if hopeful is None else self._usual)

    def _at_a_glance(self, unit: Unit) -> Topics:
        """What it has to wait for, if that is plain to see."""
        state, team, seat = self._state, self._team, next(iter(unit.seats))
        account, hold = seat.account, team.hold
        if not unit.job.may_own or (unit.extra and not unit.job.gang.in_quota):
            return self._usual
        booked = team.reserves and any(one.host.claims or one.shape.task.reservation for one in unit.seats)
        if account is None or booked or len(unit.tasks) > 1:
            return self._usual if unit.gpus and not any(one.account for one in unit.seats) else ()
        outranks = priorities.outranked(unit)
        if not outranks and seat.load > account.left:
            return self._usual
        if unit.mask & state.journal.in_cells & ~account.cell_mask:
            return self._usual
        if outranks:
            return self._usual if unit.mask & ~_at_best(account) else ()
        held: object = hold is not None and seat.end > hold.start and not unit.ahead_of(hold.unit)
        held = (held, *(seat.end > claim.start for claim in account.claims)) if team.reserves else held
        key = state.wakeups.count, account, seat.shape.rough if seat.part else seat.gpus, held
        if key not in self._glances:
            podset, request = PodSet(seat.task, seat.shape, 1, account.pool), request_for(state, unit, True)
            usable = candidates.usable(state, request, podset, -1)
            self._glances[key] = usable, _unbound_on(state, request, podset, account)
        usable, unbound = self._glances[key]
        if seat.host.bit & usable:
            return ()
        return (*self._usual, OWNED, NODES) if seat.host.bit & unbound else self._usual


def _hopeful(state: State, team: TeamState) -> set[Unit] | None:
    """The borrowers that run where its quota reaches, or have a right of way. None if that may be all."""
    if team.reserves or team.odd_loans or not team.borrowers:
        return None
    hold = team.hold
    rank = max(priorities.lowest_owner(team), hold.unit.order.rank if hold else -inf)
    ahead = team.borrowers[: bisect_left(team.borrowers, rank, key=attrgetter("order.rank"))]
    found = {unit for unit in ahead if unit.job.spec.may_own}
    found.update(state.claimed if hold else ())
    request = Request(team.borrowers[-1], True, state.now, inf)
    for account in (account for account in team.accounts.values() if account.borrow_mask):
        if (hosts := _reached(request, account)) == -1:
            return None
        for host in hosts_in(state.layout.hosts, hosts & account.borrow_mask):
            found.update([seat.unit for seat in host.seats])
    if hold and team.timed_loans:
        found.update([unit for unit in team.borrowers for seat in unit.seats if seat.end <= hold.start])
    return found


def _reached(request: Request, account: Account) -> int:
    """The hosts on which the smallest pod might be paid for."""
    hosts = account.cell_mask | account.owned_rests().at_least(1)
    for level in range(len(account.promised)):
        hosts |= candidates.payable_at(request, account, level, 1) if account.has_left(level, 1) else 0
    return hosts


def _unbound_on(state: State, request: Request, podset: PodSet, account: Account) -> int:
    """Where its team could use quota that is on no node yet, so that what others are owed matters."""
    levels = (at for at in charging.sources(state, request, podset) if at >= 0 and account.has_left(at, 1))
    return reduce(or_, (candidates.payable(request, podset, at) for at in levels), 0)


def _at_best(account: Account) -> int:
    """The hosts on which the team's quota could pay for a pod, if lower priorities gave theirs up."""
    pool = account.pool
    return -1 if any(account.promised[pool.node_level + 1 :]) else account.cell_mask | pool.vacant


def _promote(state: State, unit: Unit) -> Topics:
    """If it can't be done, what could change that."""
    team = unit.job.team
    if rival := _shut_out_by(request_for(state, unit, True)):
        topics = [rival.topics.quota, team.topics.beside]
    elif not (team.reserves or means.within_reach(state, unit)):
        topics = []
    elif _covers(state, unit) or _takes_quota(state, unit):
        priorities.give_back(state)
        runs.enact(state, priorities.why(unit), unit)
        return ()
    else:
        topics = [OWNED, NODES] if any(map(_depends_on_others, unit.seats)) else []
        if topics and (priorities.outranked(unit) or not all(seat.gpus for seat in unit.seats)):
            topics.append(team.topics.owning)  # Other cells may then be given up, or bound for it to ride in.
    if unit.shares:
        topics += [team.topics.owning, team.topics.beside]
    elif not rival and team.hold and any(one.cells for one in team.hold.claims):
        # Work that is ahead of the holder may keep a cell bound, whose room the hold then can't count on.
        topics.append(team.topics.owning)
    return team.topics.quota, *topics


def _takes_quota(state: State, unit: Unit) -> bool:
    hopeful = bool(unit.gpus) and priorities.outranked(unit)
    if hopeful and unit.job.team.reserves:  # For other teams, `_promote` has asked that.
        hopeful = means.within_reach(state, unit)
    return hopeful and priorities.take_quota(state, unit, partial(_covers, state, unit))


def _shut_out_by(request: Request) -> TeamState | None:
    """Another team whose hold leaves it no room where it runs, whoever of its own team leaves."""
    team = request.unit.job.team
    for seat in request.unit.seats:
        name, host = seat.shape.resource, seat.host
        for claim, share in host.claims.items():
            if not claim.holder or claim.team == team.name or share.team_only or not request.meets(claim):
                continue
            owners = (s for s in host.seats if s.in_quota and s.unit.job.team is not team)
            at = max(claim.start, request.start)
            staying = cards_of(s for s in owners if s.end > at and s.shape.resource == name)
            if share.exclusive or 0 < share.idle(name) > host.capacity[name] - staying - seat.gpus:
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
    return seating.reseat(state, request_for(state, unit, True))
