"""Clearing reserved hardware in time for its window: borrowers are evicted, in-quota work is moved."""

from gpuyard.engine.cluster.claims import Claim, ClaimOnNode
from gpuyard.engine.cluster.hosts import Host
from gpuyard.engine.cluster.jobs import Seat, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.wakeups import AGED, LABELS, NODES, PLACED, ROOM, WINDOWS
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.placing import seating
from gpuyard.engine.placing.placement import request_for
from gpuyard.engine.reshuffle import greedy
from gpuyard.engine.reshuffle.policy import Policy
from gpuyard.engine.reshuffle.room import make_room
from gpuyard.engine.wording import claim_text


def enforce(state: State) -> None:
    if not state.wakeups.over(state.enforced):
        return
    state.enforced = state.wakeups.wait(PLACED, ROOM, NODES, LABELS, AGED, WINDOWS)
    for name, claim in state.claims.items():
        if claim.start <= state.now:
            _welcome_owners(state, claim)
        for unit in state.journal.paced(intruders(claim), 4):
            due = claim.due(unit.job.spec)
            if state.now < due:
                state.wakeups.emit_at(due, WINDOWS)
            elif unit.seats:
                make_room(state, _Clearing(state, unit, name))


def _welcome_owners(state: State, claim: Claim) -> None:
    """Its owners' jobs that were already there become its own, and give their quota back."""
    seats = [seat for host in claim.shares for seat in host.seats if not seat.claim and claim.mask & host.bit]
    units = {s.unit: None for s in seats if claim.serves(s.unit.job.spec, s.shape.task.reservation)}
    for unit in state.journal.paced(units, 4):
        if not unit.job.may_own or (unit.extra and not unit.job.gang.in_quota):
            continue
        inside = sum(bool(seat.claim) for seat in unit.seats)
        with state.journal.trial():
            charged = seating.reseat(state, request_for(state, unit, True))
            if charged and sum(bool(seat.claim) for seat in unit.seats) > inside:
                runs.enact(state)


class _Clearing(Policy):
    def __init__(self, state: State, intruder: Unit, reservation: str) -> None:
        super().__init__(state, intruder, intruder.in_quota)
        self.reservation, self.forced = reservation, not intruder.in_quota

    def propose(self) -> bool:
        state, unit = self.state, self.unit
        if not self.in_quota:
            state.journal.lift_whole(unit)
            return True
        moves = greedy.movable(state, unit) and greedy.relocate(state, unit, old := state.journal.lift(unit))
        return moves and runs.moved(old, unit) and greedy.settle(state, unit)

    def why(self, winner: Unit) -> str:
        return claim_text(self.state.claims[self.reservation])


def intruders(claim: Claim) -> list[Unit]:
    """The work that would still be on the reserved hardware at its start, and has no right to be."""
    found = (_intruders(claim, host, share) for host, share in claim.shares.items() if claim.mask & host.bit)
    return list(dict.fromkeys(unit for units in found for unit in units))


def _intruders(claim: Claim, host: Host, share: ClaimOnNode) -> list[Unit]:
    staying = [seat for seat in host.seats if seat.claim is not claim and seat.end > claim.start]
    seats = [seat for seat in staying if not claim.serves(seat.unit.job.spec, seat.shape.task.reservation)]
    left_over = [seat for seat in seats if seat.claim and seat.claim.end <= claim.start]
    seats = [seat for seat in seats if not seat.claim and (seat.in_quota or not claim.lends)]
    if share.whole or share.devices:
        return [seat.unit for seat in seats if share.whole or not share.devices.isdisjoint(seat.devices)]
    found = []
    others = [c for c in host.claims if c.reservation and c is not claim and c.start <= claim.start < c.end]
    for resource, gpus in share.amounts.items():
        there = [seat for seat in seats if seat.shape.resource == resource]
        there.sort(key=_first_to_go)
        lingering = sum(seat.gpus for seat in left_over if seat.shape.resource == resource)
        for seat in there[:]:
            used = sum(one.gpus for one in there if one.in_quota or not seat.in_quota)
            used += 0 if seat.in_quota else lingering
            if used + gpus + sum(_kept_from(seat, other, resource) for other in others) > host.base[resource]:
                found.append(seat.unit)
                there.remove(seat)
    return found


def _first_to_go(seat: Seat) -> tuple[object, ...]:
    """Borrowers, then what can be moved, the youngest first."""
    unit, order = seat.unit, seat.unit.order
    rooted = not unit.job.spec.portability or (seat.in_quota and unit.extra)
    return seat.in_quota, rooted, -order.queued, -order.sequence, -order.replica


def _kept_from(seat: Seat, claim: Claim, resource: str) -> int:
    share = claim.shares[seat.host]
    open_to_it = not seat.in_quota and claim.lets_in(seat.unit.job.spec, seat.shape.task.reservation)
    in_use = share.amounts.get(resource, 0) - share.idle(resource)
    return in_use + (0 if open_to_it else claim.unused(seat, resource))
