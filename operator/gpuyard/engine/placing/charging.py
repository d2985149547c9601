"""What can pay for an in-quota pod: a card that is paid for, a reservation, a bound cell, an unbound
cell, the plain count.

A source is one of those, in that order of preference: a level of the pool, or one of the constants.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import count

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.cards import Card
from gpuyard.engine.cluster.cells import Cell, NodeInFlavor, Pool
from gpuyard.engine.cluster.claims import Claim
from gpuyard.engine.cluster.hosts import Host, hosts_in, mask_of
from gpuyard.engine.cluster.jobs import Seat, Shape
from gpuyard.engine.cluster.state import State
from gpuyard.engine.model import CARD
from gpuyard.engine.placing.request import PodSet, Request

JOINED = -4
RESERVED = -1
BOUND = -2
NOTHING = -3
"""For a borrower, and for a pod that no flavor counts."""

Charge = tuple[Cell | None, Claim | None]


def reservations_for(state: State, request: Request, shape: Shape) -> list[Claim]:
    """The open reservations that such a pod may run in."""
    spec, named = request.unit.job.spec, shape.task.reservation
    return [c for c in state.claims.values() if c.start <= request.start < c.end and c.serves(spec, named)]


def sources(state: State, request: Request, podset: PodSet, running: Seat | None = None) -> list[int]:
    """A pod `running` on hardware that its reservation has given up is paid for like any other."""
    if not request.in_quota:
        return [NOTHING]
    found = [JOINED] if podset.shape.shares and podset.pool else []
    if state.claims and (claims := reservations_for(state, request, podset.shape)):
        found.append(RESERVED)
        if podset.shape.task.reservation and not (running and _given_up(claims[0], running)):
            return found
    job = request.unit.job
    if podset.pool is None or not podset.shape.gpus:
        rides = not (podset.shape.gpus or job.gpuless)
        return [*found, BOUND, NOTHING] if rides else [*found, NOTHING]
    pool, account = podset.pool, job.team.account(podset.pool)
    levels = [lv for lv in pool.guarded if account.promised[lv] and pool.size[lv] >= podset.shape.gpus]
    if levels:
        found.append(BOUND)
    if not request.bound_only:
        found.extend(levels if request.wide_first else reversed(levels))
        if account.promised[-1]:
            found.append(pool.count_level)
    return sorted(found, key=lambda source: (account, source) in request.unkept) if request.unkept else found


def _given_up(claim: Claim, seat: Seat) -> bool:
    """One that borrows beside the reserved cards never had them."""
    return not claim.covers(seat) if seat.unit.entitled else not claim.mask & seat.host.bit


def reach(state: State, request: Request, podset: PodSet, source: int) -> int:
    """The hosts where the source might pay for the pod; `charges` has the last word."""
    team, hosts = request.unit.job.team, 0
    if source == RESERVED:
        for claim in reservations_for(state, request, podset.shape):
            hosts |= claim.mask
        return hosts
    if source == NOTHING:
        return ~state.journal.in_cells if request.in_quota else -1
    if podset.pool is None or not podset.shape.gpus:
        for account in team.accounts.values():
            hosts |= account.cell_mask
        return hosts
    pool, account = podset.pool, team.account(podset.pool)
    if source == BOUND:
        return account.cell_mask
    if source == JOINED:
        return _joinable(state, request, account, podset.shape.least(pool))
    if not account.has_left(source, podset.shape.gpus if source == pool.count_level else 1):
        return 0
    hosts = pool.mask & ~state.journal.in_cells
    if source <= pool.node_level:
        damaged_too = state.claims or pool.slack(source) < 0
        hosts = pool.vacant if damaged_too else pool.whole_mask[source]
    return hosts & ~pool.needed_whole(source)


def _joinable(state: State, request: Request, account: Account, least: int) -> int:
    """The hosts of the team's cards that have room, and may stay charged for as long as the request."""
    hosts = account.owned_rests().at_least(least)
    if not (hosts and account.claims):
        return hosts
    if not (account.cells or account.reserved or request.affords(account, account.pool.count_level, 0)):
        return 0
    if not (account.cells or account.reserved or account.timed):  # All are charged for ever, and alike.
        return hosts
    return mask_of(
        card.host
        for host in hosts_in(state.layout.hosts, hosts)
        for card in host.cards.values()
        if card in account.cards
        and CARD - card.owned >= least
        and covers(request, next(iter(card.owners)), card)
    )


def charges(state: State, request: Request, podset: PodSet, host: Host, source: int) -> Iterator[Charge]:
    shape, team = podset.shape, request.unit.job.team
    if source == RESERVED:
        for claim in reservations_for(state, request, shape):
            share = claim.shares.get(host)
            if share and (share.whole or 0 < shape.gpus <= share.idle(shape.resource)):
                yield None, claim
    elif source == JOINED:
        owners = (next(iter(card.owners)) for card in host.cards.values() if card.owners)
        serving = reservations_for(state, request, shape)
        confined = shape.task.reservation and any(claim.mask & host.bit for claim in serving)
        claims = [*serving, *([] if confined else [None])]
        yield from {(s.cell, s.claim): None for s in owners if s.unit.job.team is team and s.claim in claims}
    elif source == NOTHING:
        if not request.in_quota or shape.gpus or (host.cell is None and _own_share(request, shape, host)):
            yield None, None
    elif source == BOUND:
        for cell in [host.cell] if host.cell else sorted(host.subcells, key=lambda cell: cell.room):
            account = cell.account
            fits = not shape.gpus or (account.pool is podset.pool and cell.room >= shape.gpus)
            if account.team is team and fits and request.affords(account, cell.level, 1, cell.key):
                yield cell, None
    elif podset.pool and host.cell is None:
        account = team.account(podset.pool)
        if source == podset.pool.count_level:
            if request.affords(account, source, shape.gpus):
                yield None, None
            return
        for cell in new_cells(account, host.members[shape.resource], source):
            if _sound(cell, request) and request.affords(account, source, 1, cell.key):
                yield cell, None


def covers(request: Request, seat: Seat, card: Card | None) -> bool:
    """Whether the seat's quota lasts as long as the request. `card` is its own, if others pay for that."""
    if seat.cell:
        return request.affords(seat.cell.account, seat.cell.level, 1, seat.cell.key)
    if seat.in_quota and seat.account and not seat.claim:
        return request.affords(seat.account, seat.account.pool.count_level, seat.gpus, card)
    return True


def _own_share(request: Request, shape: Shape, host: Host) -> bool:
    team = request.unit.job.team.name
    for member in host.members.values() if request.unit.job.gpuless else ():
        pool, worth = member.pool, member.worth(shape.requests)
        if worth and team in beyond_their_share(pool, pool.without_gpus + Counter({team: worth})):
            return False
    return True


def beyond_their_share(pool: Pool, used: Counter[str]) -> set[str]:
    """A job without GPUs is in quota beside its team's idle GPUs, and those that nobody is promised."""
    idle = {name: 1000 * pool.accounts[name].unbound[-1] for name in used if name in pool.accounts}
    beyond = used - Counter(idle)
    if not beyond or beyond.total() <= 1000 * pool.slack(pool.count_level):
        return set()
    promised = {name for name, account in pool.accounts.items() if account.promised[-1]}
    return {name for name in beyond if promised - {name}}


def new_cells(account: Account, member: NodeInFlavor, level: int, slot: int | None = None) -> Iterator[Cell]:
    """The cells of a level that could be bound around a host; of a sub-node size, only `slot` if given."""
    pool, host = account.pool, member.host
    if level <= pool.node_level:
        domain = member.domains[level]
        if domain and domain.mask & pool.vacant == domain.mask:
            yield Cell(account, level, (level, domain.key), domain.members, str(pool.levels[level]))
        return
    size = pool.size[level]
    labels = {cell.label for cell in host.subcells if cell.account.pool is pool}
    if blocks := member.blocks(size):
        owed = member.owed_devices(fixed=slot is None)  # a cell that was bound stays so beside a stuck pod
        borrowed = {uuid for seat in host.seats for uuid in seat.devices}
        free = [at for at, block in enumerate(blocks) if owed.isdisjoint(block) and slot in (None, at)]
        slots = sorted(free, key=lambda at: len(borrowed.intersection(blocks[at])))
    else:
        slots = [next(n for n in count() if f"{size}/{n}" not in labels) if slot is None else slot]
    for at in slots:
        if (label := f"{size}/{at}") not in labels:
            yield Cell(account, level, (host.name, label), [member], label, blocks[at] if blocks else ())


def _sound(cell: Cell, request: Request) -> bool:
    """A team gets damaged hardware for a cell only when there is too little that is whole."""
    pool = cell.account.pool
    if cell.level > pool.node_level:
        return True
    domain = cell.members[0].domains[cell.level]
    if (domain and domain.whole) or pool.slack(cell.level) < 0:
        return True
    for member in cell.members:
        for claim in member.host.claims:
            own = claim.account is cell.account and cell.key in claim.cells
            if claim.reservation and request.meets(claim) and not own:
                request.in_the_way += (claim,)
                return False
    return not cell.damaged
