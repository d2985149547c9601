"""What a team's quota could pay for at best, if some of its work gave that quota up.

These are upper bounds, by GPUs alone, that spare hopeless searches. `charging` has the last word.
"""

from bisect import bisect_right
from collections.abc import Callable
from math import inf
from operator import attrgetter, countOf

from gpuyard.engine.cluster.accounts import Account, Means
from gpuyard.engine.cluster.cells import Cell, Pool
from gpuyard.engine.cluster.claims import Claim
from gpuyard.engine.cluster.jobs import Seat, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.placing import candidates, charging
from gpuyard.engine.placing.placement import pools_for, request_for
from gpuyard.engine.placing.request import Request
from gpuyard.engine.reshuffle.priorities import outranked

_RANK, _GPUS = attrgetter("order.rank"), attrgetter("gpus")


def within_reach(state: State, unit: Unit, hosts: int = -1, roughly: bool = False) -> bool:
    """False if it plainly can't have quota on those hosts, or where it runs, even from lower priorities.

    A queue is served from the top, and what a higher priority can't reach, no lower one can. So the means
    that were last worked out are asked first, and `roughly` they alone.
    """
    team, request = unit.job.team, request_for(state, unit, True)
    if not unit.gpus or (team.reserves and charging.reservations_for(state, request, unit.kind[0][0])):
        return True
    owners, hosts, inexact = team.owners, unit.mask or hosts, False
    staying = bisect_right(owners, unit.order.rank, key=_RANK) if outranked(unit) else len(owners)

    def fresh(account: Account, hold: Claim | None) -> Means:
        gone = {seat for other in owners[staying:] for seat in other.seats if not seat.claim}
        found = _means(account, hold, state.now, gone)
        account.means[hold is None] = (state.wakeups.count, state.now, hold), staying, found
        return found

    def recalled(account: Account, hold: Claim | None) -> Means:
        nonlocal inexact
        when, stayed, found = account.means.get(hold is None, (None, 0, []))
        if when != (state.wakeups.count, state.now, hold) or stayed > staying:
            return fresh(account, hold)
        inexact |= stayed < staying
        return found

    if not _enough(state, request, hosts, recalled):
        return False
    return roughly or not inexact or _enough(state, request, hosts, fresh)


def payable(state: State, unit: Unit, gone: set[Seat]) -> bool:
    """False if even the quota of those seats plainly can't pay for it."""
    request = Request(unit, True, state.now, inf, ignore_holds=True)
    hosts = candidates.with_volumes(state, unit.job, unit.parts[0][0])
    return _enough(state, request, hosts, lambda account, hold: _means(account, hold, state.now, gone))


def _enough(
    state: State, request: Request, hosts: int, means: Callable[[Account, Claim | None], Means]
) -> bool:
    """For its largest pods."""
    unit, job, (task, lacking) = request.unit, request.unit.job, request.unit.parts[0]
    shape, pools = job.shapes[task], unit.line.pools if unit.line and len(unit.parts) == 1 else None
    if unit.seats:
        own = [seat.member.pool for seat in unit.seats if seat.task == task and seat.member]
        pools, lacking = list(dict.fromkeys(own)), len(own)
    for pool in filter(None, pools_for(state, job, shape)) if pools is None else pools:
        account = job.team.account(pool)
        hold = next((one for one in account.claims if one.holder and request.meets(one)), None)
        lacking -= sum([gpus // shape.gpus for gpus, where in means(account, hold) if where & hosts])
    return lacking <= 0


def _means(account: Account, hold: Claim | None, now: float, gone: set[Seat]) -> Means:
    """Without the seats that are `gone`, for work that has to leave the team's hold what it needs."""
    pool, at = account.pool, max(hold.start, now) if hold else now
    freed = [seat for seat in gone if seat.account is account]
    if account.total - account.in_quota + sum([seat.gpus for seat in freed]) <= 0:
        return []
    count = max(account.promised[-1] - account.used[-1], 0) + sum([s.gpus for s in freed if not s.cell])
    if account.total != account.promised[-1]:
        return [(count, -1), *_in_cells(account, hold if hold and hold.cells else None, at, gone)]
    if hold:
        ending = sum([seat.gpus for seat in account.timed if seat.end <= at and seat not in gone])
        count += min(ending - hold.amounts.get(pool.count_level, 0), 0)
    return [(max(count, 0), -1)]


def _in_cells(account: Account, hold: Claim | None, at: float, gone: set[Seat]) -> Means:
    """The room in bound cells, the cells that could be bound, and the room beside the holder."""
    pool, held = account.pool, hold.cells if hold else {}
    unbound = [max(promised - used, 0) for promised, used in zip(account.promised, account.used, strict=True)]
    spare = [promised - countOf(held.values(), level) for level, promised in enumerate(account.promised)]
    roomy, in_held, thinned = [], {}, {seat.cell for seat in gone}
    for cell in account.cells.values():
        seats = cell.seats.keys() - gone if cell in thinned else cell.seats
        room = pool.size[cell.level] - (sum(map(_GPUS, seats)) if cell in thinned else cell.gpus)
        if not seats:
            unbound[cell.level] += 1
        elif held and cell.key in held:
            in_held[cell.key] = max(room, 0)
        else:
            for seat in seats if hold else ():
                if seat.end > at:
                    spare[cell.level] -= 1
                    break
            if room > 0:
                roomy.append((room, cell))
    found = [
        (room, cell.members[0].host.bit if len(cell.members) == 1 else -1)
        for room, cell in roomy
        if not hold or spare[cell.level] > 0 or not _awaited(cell, hold, at)
    ]
    for level in range(pool.count_level):
        found += [(pool.size[level], -1)] * (min(unbound[level], spare[level]) if hold else unbound[level])
    if hold:
        now = sum(in_held.get(key, pool.size[level] if unbound[level] else 0) for key, level in held.items())
        found.append((min(now, _left_by(hold, pool)), hold.mask))
    return found


def _left_by(hold: Claim, pool: Pool) -> int:
    """The GPUs of its cells that the holder won't use."""
    needs = sum(share.amounts.get(pool.resource, 0) for share in hold.shares.values())
    needs -= hold.amounts.get(pool.count_level, 0)
    return max(sum(pool.size[level] for level in hold.cells.values()) - needs, 0)


def _awaited(cell: Cell, hold: Claim, at: float) -> bool:
    """Whether the hold counts on the release of a cell like this one, and this one would be released."""
    anyway = cell.account.team.reserves or cell.account.outlasts(cell, hold, at)
    return cell.level in hold.cells.values() and not anyway
