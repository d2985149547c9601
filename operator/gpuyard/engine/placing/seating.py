"""Seating one pod on one given host, with every check that an admission, a move or a promotion must pass."""

from collections import Counter
from collections.abc import Sequence
from operator import gt

from gpuyard.engine.cluster.cards import cards_of, released
from gpuyard.engine.cluster.cells import SHARED, deepens
from gpuyard.engine.cluster.claims import Claim, ClaimOnNode
from gpuyard.engine.cluster.hosts import Host, Room
from gpuyard.engine.cluster.jobs import Seat
from gpuyard.engine.cluster.state import State
from gpuyard.engine.placing import charging, devices, parts, ties
from gpuyard.engine.placing.request import PodSet, Request


def seat(state: State, request: Request, podset: PodSet, host: Host, sources: Sequence[int]) -> bool:
    """Seat a new pod, if it fits."""
    requests = podset.shape.requests
    if request.prompt and host.leaving and not host.empty_now(request.unit).fits(requests):
        return False
    return host.free.fits(requests) and _charge(state, request, podset, host, sources)


def reseat(state: State, request: Request) -> bool:
    """Charge a placed unit afresh, where it is. If that fails, it is left as it was."""
    seats = list(request.unit.seats)
    if _lacks_quota(request, seats):
        return False
    pods = Counter(seat.host for seat in seats if seat.gpus)
    for sign in (1, -1)[: 1 + (len(seats) > 1)]:
        request.wide_first = sign < 0  # and then the fullest node is first
        seats.sort(key=lambda s: (-s.load, sign * pods[s.host], s.host.rank, s.task, s.replica))
        with state.journal.trial() as trial:
            state.journal.lift(request.unit)
            if trial.keep(all(_recharge(state, request, old) for old in seats)):
                return True
    return False


def _lacks_quota(request: Request, seats: list[Seat]) -> bool:
    """Whether a borrower plainly does, so that it need not be lifted to find that out."""
    account = next((seat.account for seat in seats if seat.account and not seat.in_quota), None)
    if account is None or account.team.reserves:
        return False
    own = (seat for seat in seats if seat.account is account)
    if not (gpus := cards_of(s for s in own if not (s.part and s.host.cards[s.uuid].owners))):
        return False
    if account.total == account.promised[-1]:
        return not request.affords(account, account.pool.count_level, gpus)
    return gpus > account.total - account.in_quota


def _recharge(state: State, request: Request, old: Seat) -> bool:
    podset = PodSet(old.task, old.shape, 1, old.member.pool if old.member else None)
    sources = charging.sources(state, request, podset, old if request.unit.started else None)
    return _charge(state, request, podset, old.host, sources, old)


def _charge(
    state: State,
    request: Request,
    podset: PodSet,
    host: Host,
    sources: Sequence[int],
    old: Seat | None = None,
) -> bool:
    shape, member = podset.shape, host.members.get(podset.shape.resource)
    account = request.unit.job.team.account(member.pool) if member else None
    replica, requests = (old.replica, old.requests) if old else (-1, shape.requests)
    for source in sources:
        for charge in charging.charges(state, request, podset, host, source):
            new = Seat(
                request.unit, podset.task, replica, shape, host, member, account,
                requests, shape.gpus, request.in_quota, request.end, *charge,
            )  # fmt: skip
            with state.journal.trial() as trial:
                if trial.keep(
                    _assign_devices(state, request, new, old, source) and _occupy(state, request, new)
                ):
                    return True
    return False


def _occupy(state: State, request: Request, new: Seat) -> bool:
    host = new.host
    guarded = [m.pool for m in host.members.values() if m.pool.guarded] if new.in_quota else []
    before = [slack for pool in guarded for slack in pool.slacks()]
    owing = _owing(host) if guarded else 0
    state.journal.occupy(new)
    if guarded:
        after = [slack for pool in guarded for slack in pool.slacks()]
        if _owing(host) > owing or deepens(before, after):
            return False
        booked = any(claim.reservation for claim in host.claims)  # what it leaves may count for nothing now
        state.journal.eased |= booked or min(before) < 0 or any(map(gt, after, before))
    return respects_claims(request, new) and (
        not new.unit.job.sociable or ties.spares_holds(state, request, new)
    )


def _owing(host: Host) -> int:
    """By how much the host's bound sub-node cells can't have what they are owed."""
    if not host.subcells:
        return 0
    return sum(max(-host.unowed(resource), 0) for resource in (*host.members, *SHARED))


def _assign_devices(state: State, request: Request, new: Seat, old: Seat | None, source: int) -> bool:
    """Whoever has to leave them is unseated. A pod that runs already must be able to keep its own."""
    host, member, cell = new.host, new.member, new.cell
    if old:
        new.devices, new.part = old.devices, old.part
        if old.part and not parts.payable(request, new, host.cards.get(old.uuid), source):
            return False
    if not (member and member.devices):
        return True
    allowed = {device.uuid for device in member.devices}
    if cell and cell.devices:
        allowed &= set(cell.devices)
    elif request.in_quota:
        allowed -= {uuid for other in host.subcells for uuid in other.devices}
    for other, share in host.claims.items():
        if share.devices and other is new.claim:
            allowed &= share.devices
        elif share.devices and _keeps_out(request, new, other):
            allowed -= share.devices
            request.in_the_way += (other,)
        elif (
            share.blocks
            and not allowed.isdisjoint(kept := share.blocked(new))
            and _keeps_out(request, new, other)
        ):
            allowed -= kept
            request.in_the_way += (other,)
    if old:
        return allowed.issuperset(new.devices)
    if new.shape.shares:
        victims = parts.choose(state, request, new, allowed, source)
    else:
        new.devices, victims = devices.choose(request, member, new.gpus, allowed)
    for victim in victims:
        state.journal.lift_whole(victim)
    return bool(new.devices) and allowed.issuperset(new.devices)


def _keeps_out(request: Request, new: Seat, claim: Claim) -> bool:
    if claim is new.claim or not request.meets(claim):
        return False
    job, named = request.unit.job.spec, new.shape.task.reservation
    return request.in_quota or (request.start >= claim.due(job) and not claim.lets_in(job, named))


def respects_claims(request: Request, new: Seat) -> bool:
    """Whether a seat that has been taken leaves every hold and reservation on its host what it needs."""
    cell, team = new.cell, new.unit.job.team.name
    for member in cell.members if cell and cell is new.host.cell else ():
        for claim, share in member.host.claims.items():
            shut = claim.holder and (not share.team_only if claim.team != team else not claim.holder.gpus)
            if shut and request.meets(claim):
                request.in_the_way += (claim,)  # the cell would shut the holder out, whatever room it left
                return False
    for claim, share in new.host.claims.items():
        if _keeps_out(request, new, claim) and not _leaves_room(request, new, claim, share):
            request.in_the_way += (claim,)
            return False
    return True


def _leaves_room(request: Request, new: Seat, claim: Claim, share: ClaimOnNode) -> bool:
    host, own = new.host, claim.team == new.unit.job.team.name
    if share.team_only and not own:
        return True
    in_its_cell = own and (claim.reservation or (new.cell and new.cell.key in claim.cells))
    if share.whole or (share.exclusive and new.in_quota and not in_its_cell):
        return False
    if share.devices:
        return share.devices.isdisjoint(new.devices)
    if share.blocks and not share.blocked(new).isdisjoint(new.devices):
        return False
    at = max(claim.start, request.start)
    if in_its_cell and (cell := new.cell) and cell.label in share.in_cells:
        gone = sum(released(other, at) for other in cell.seats)
        if cell.room + gone < share.in_cells[cell.label]:
            return False
    room = Room(host.unowned if new.in_quota else host.free)
    cells = host.subcells if new.in_quota and claim.holder else ()
    shut = [c for c in cells if not (c.ends_by(at) or (c.account is claim.account and c.key in claim.cells))]
    for other in host.seats:
        if (other.in_quota and other.end <= at) if new.in_quota else other.end <= claim.start:
            room.add(() if other.cell in shut else other.requests, 1)
            if other.part and other.in_quota and other.cell not in shut:
                room[other.shape.resource] += released(other, at)
    for other_claim, other_share in host.claims.items():
        if other_claim.start <= at and _keeps_out(request, new, other_claim):
            room.add(tuple((name, other_claim.unused(new, name)) for name in other_share.amounts), -1)
    needed = [name for name, _ in new.requests] + [new.shape.resource] * bool(new.part)
    for name in needed if new.in_quota and claim.holder and not share.team_only else ():
        room[name] -= _rest_of_its_cells(claim, host, at, name)
    return all(room[n] >= sum(one.idle(n) for one in shut) for n in needed if n in share.amounts)


def _rest_of_its_cells(hold: Claim, host: Host, at: float, resource: str) -> int:
    """A sub-node cell can be bound only whole, however little of it the holder uses."""
    if (account := hold.account) is None:
        return 0
    pool, share = account.pool, hold.shares[host]
    levels = (pool.cell_named(label)[0] or 0 for label in share.in_cells)
    sizes = (pool.size[level] for level in levels if level > pool.node_level)
    whole = sum(host.members[pool.resource].share(resource, size) for size in sizes)
    bound = (cell for cell in host.subcells if cell.account is account and cell.key in hold.cells)
    staying = sum(
        dict(seat.requests).get(resource, 0) for cell in bound for seat in cell.seats if seat.end > at
    )
    return max(whole - staying - share.idle(resource), 0)
