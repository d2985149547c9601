"""What a team's quota could pay for at best, if some of its work gave that quota up.

These are upper bounds, by GPUs alone, that spare hopeless searches. `charging` has the last word.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from math import inf
from operator import attrgetter, countOf

from gpuyard.engine.cluster.accounts import Account, Means
from gpuyard.engine.cluster.cards import Card
from gpuyard.engine.cluster.cells import Cell, Pool
from gpuyard.engine.cluster.claims import Claim
from gpuyard.engine.cluster.jobs import Seat, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.wakeups import HARDWARE
from gpuyard.engine.model import CARD
from gpuyard.engine.placing import candidates, charging
from gpuyard.engine.placing.placement import pools_for, request_for
from gpuyard.engine.placing.request import Request
from gpuyard.engine.reshuffle.priorities import outranked

_RANK = attrgetter("order.rank")

Leftovers = dict[tuple[Cell | None, bool], Means]
"""What is left of shared cards, by their cell and by whether they are released in time for the hold."""
Emptied = dict[Cell | None, int]
"""The GPUs that are given back, by their cell."""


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
        wait = state.wakeups.wait(team.topics.quota, team.topics.owning, HARDWARE)
        account.means[hold is None] = wait, _as_of(hold, state.now), staying, found
        return found

    def recalled(account: Account, hold: Claim | None) -> Means:
        nonlocal inexact
        wait, terms, stayed, found = account.means.get(hold is None, (None, None, 0, []))
        if stayed > staying or state.wakeups.over(wait) or terms != _as_of(hold, state.now):
            return fresh(account, hold)
        inexact |= stayed < staying
        return found

    if not _enough(state, request, hosts, recalled):
        return False
    return roughly or not inexact or _enough(state, request, hosts, fresh)


def _as_of(hold: Claim | None, now: float) -> tuple[Claim, float] | None:
    return (hold, max(hold.start, now)) if hold else None


def payable(state: State, unit: Unit, gone: set[Seat]) -> bool:
    """False if even the quota of those seats plainly can't pay for it."""
    request = Request(unit, True, state.now, inf, ignore_holds=True)
    hosts = candidates.with_volumes(state, unit.job, unit.tasks[0][0])
    return _enough(state, request, hosts, lambda account, hold: _means(account, hold, state.now, gone))


def _enough(
    state: State, request: Request, hosts: int, means: Callable[[Account, Claim | None], Means]
) -> bool:
    """For its largest pods."""
    unit, job, (task, lacking) = request.unit, request.unit.job, request.unit.tasks[0]
    shape, pools = job.shapes[task], unit.line.pools if unit.line and len(unit.tasks) == 1 else None
    if unit.seats:
        own = [seat.member.pool for seat in unit.seats if seat.task == task and seat.member]
        pools, lacking = list(dict.fromkeys(own)), len(own)
    for pool in filter(None, pools_for(state, job, shape)) if pools is None else pools:
        account = job.team.account(pool)
        hold = next((one for one in account.claims if one.holder and request.meets(one)), None)
        least = shape.least(pool)
        lacking -= sum(
            [load // least for load, where in means(account, hold) if load >= least and where & hosts]
        )
    return lacking <= 0


def _means(account: Account, hold: Claim | None, now: float, gone: set[Seat]) -> Means:
    """Without the seats that are `gone`, for work that has to leave the team's hold what it needs."""
    pool, at = account.pool, max(hold.start, now) if hold else now
    freed = [seat for seat in gone if seat.account is account]
    if account.left <= 0 and account.left + sum([seat.part or CARD * seat.gpus for seat in freed]) <= 0:
        return []
    rests: Leftovers = defaultdict(list)
    emptied: Emptied = defaultdict(int)
    thinned = set[Card]()
    for seat in freed:
        emptied[seat.cell] += seat.shape.whole
        if seat.part:
            thinned.add(seat.host.cards[seat.devices[0]])
    for card in account.cards:
        owned, end = card.owned, card.end
        if card in thinned:
            owned, end = 0, -inf
            for seat in card.owners:
                if seat not in gone:
                    owned, end = owned + seat.part, seat.end if seat.end > end else end
            if not owned:
                emptied[card.cell] += 1
                continue
        if owned < CARD or end <= at:
            rests[card.cell, end <= at].append((CARD - owned, card.host.bit))
    count = max(account.promised[-1] - account.used[-1], 0) + emptied[None]
    lasting, passing = rests.get((None, False), []), rests.get((None, True), [])
    if account.total != account.promised[-1]:
        in_cells = _in_cells(account, hold if hold and hold.cells else None, at, gone, rests, emptied)
        return [(CARD * count, -1), *lasting, *passing, *in_cells]
    spare = count + 1
    if hold:
        ending = sum([seat.shape.whole for seat in account.timed if seat.end <= at and seat not in gone])
        spare = count + ending + len(passing) - hold.amounts.get(pool.count_level, 0)
    return [(CARD * min(count, spare), -1), *lasting, *(passing if spare else ())] if spare >= 0 else []


def _in_cells(
    account: Account, hold: Claim | None, at: float, gone: set[Seat], rests: Leftovers, emptied: Emptied
) -> Means:
    """The room in bound cells, the cells that could be bound, and the room beside the holder."""
    pool, held = account.pool, hold.cells if hold else {}
    unbound = [max(promised - used, 0) for promised, used in zip(account.promised, account.used, strict=True)]
    spare = [promised - countOf(held.values(), level) for level, promised in enumerate(account.promised)]
    found: Means = []
    roomy, in_held, thinned, shared = [], {}, {seat.cell for seat in gone}, {cell for cell, _ in rests}
    for cell in account.cells.values():
        room = pool.size[cell.level] - cell.gpus + emptied.get(cell, 0)
        if cell in thinned and gone.issuperset(cell.seats):
            unbound[cell.level] += 1
        elif held and cell.key in held:
            in_held[cell.key] = max(room, 0)
            if hold and room + _released(cell, gone, at, rests) >= _needs(hold, cell):
                found += [*rests.get((cell, False), ()), *rests.get((cell, True), ())]
        else:
            for seat in cell.seats if hold else ():
                if seat.end > at and seat not in gone:
                    spare[cell.level] -= 1
                    break
            if room > 0 or cell in shared:
                roomy.append((room, cell))
    for room, cell in roomy:
        if not hold or spare[cell.level] > 0 or not _awaited(cell, hold, at):
            found += [
                (CARD * max(room, 0), cell.members[0].host.bit if len(cell.members) == 1 else -1),
                *rests.get((cell, False), ()),
                *rests.get((cell, True), ()),
            ]
    for level in range(pool.count_level):
        found += [(CARD * pool.size[level], -1)] * (
            min(unbound[level], spare[level]) if hold else unbound[level]
        )
    if hold:
        now = sum(in_held.get(key, pool.size[level] if unbound[level] else 0) for key, level in held.items())
        found.append((CARD * min(now, _left_by(hold, pool)), hold.mask))
    return found


def _released(cell: Cell, gone: set[Seat], at: float, rests: Leftovers) -> int:
    whole = sum([seat.shape.whole for seat in cell.seats if seat.end <= at and seat not in gone])
    return whole + len(rests.get((cell, True), ()))


def _needs(hold: Claim, cell: Cell) -> int:
    """The least that a join must leave the holder in a cell of its."""
    shares = (hold.shares.get(member.host) for member in cell.members)
    return min((share.in_cells.get(cell.label, 0) if share else 0 for share in shares), default=0)


def _left_by(hold: Claim, pool: Pool) -> int:
    """The GPUs of its cells that the holder won't use."""
    needs = sum(share.amounts.get(pool.resource, 0) for share in hold.shares.values())
    needs -= hold.amounts.get(pool.count_level, 0)
    return max(sum(pool.size[level] for level in hold.cells.values()) - needs, 0)


def _awaited(cell: Cell, hold: Claim, at: float) -> bool:
    """Whether the hold counts on the release of a cell like this one, and this one would be released."""
    anyway = cell.account.team.reserves or cell.account.outlasts(cell, hold, at)
    return cell.level in hold.cells.values() and not anyway
