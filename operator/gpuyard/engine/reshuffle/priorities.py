"""A higher priority taking its team's quota from lower ones."""

from bisect import bisect_right
from collections.abc import Callable
from math import inf

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.cells import Cell
from gpuyard.engine.cluster.jobs import Seat, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import TeamState
from gpuyard.engine.model import WithinTeam
from gpuyard.engine.placing import charging, seating
from gpuyard.engine.placing.placement import pools_for, request_for
from gpuyard.engine.placing.request import Request


def lowest_owner(team: TeamState) -> float:
    """The place in the order, by priority alone, of the last in-quota work that quota may be taken from."""
    allowed = team.spec.within_team is not WithinTeam.NEVER
    return team.owners[-1].order.rank if allowed and team.owners else -inf


def outranked(unit: Unit) -> bool:
    """Whether the unit's team has in-quota work that it may take quota from."""
    return unit.order.rank < lowest_owner(unit.job.team)


def why(unit: Unit) -> str:
    return f"{unit.job.spec.name}, of priority {unit.job.spec.priority}, took its quota"


def lower_owners(state: State, unit: Unit) -> list[Unit]:
    """Those that hold quota which the unit could use and may take."""
    if not outranked(unit):
        return []
    job = unit.job
    pools = {pool for task, _ in unit.parts for pool in pools_for(state, job, job.shapes[task])}
    found = []
    for other in reversed(job.team.owners):
        if other.order.rank <= unit.order.rank:
            break
        if any(seat.member and seat.member.pool in pools for seat in other.seats):
            found.append(other)
    return found


def within_reach(state: State, unit: Unit, hosts: int = -1) -> bool:
    """False if it plainly can't have quota on those hosts even from lower priorities."""
    team, request = unit.job.team, request_for(state, unit, True)
    request.within = hosts
    if not unit.gpus or not outranked(unit) or any(_shut_out(request, seat) for seat in unit.seats):
        return False
    if team.reserves and charging.reservations_for(state, request, unit.kind[0][0]):
        return True
    lower = team.owners[bisect_right(team.owners, unit.order.rank, key=lambda other: other.order.rank) :]
    return payable(state, request, [seat for other in lower for seat in other.seats if not seat.claim])


def payable(state: State, request: Request, given_up: list[Seat]) -> bool:
    """False if even those seats' quota plainly can't pay for its largest pods, or not where they are."""
    unit, job, (task, wanted) = request.unit, request.unit.job, request.unit.parts[0]
    shape, own = job.shapes[task], [seat for seat in unit.seats if seat.task == task]
    pools = {seat.member.pool for seat in own if seat.member} if unit.seats else pools_for(state, job, shape)
    pods = (_pods(request, job.team.account(pool), given_up, shape.gpus) for pool in pools if pool)
    return sum(pods) >= (len(own) if unit.seats else wanted)


def _shut_out(request: Request, seat: Seat) -> bool:
    """Whether another team's hold leaves it no room there, whoever else leaves."""
    host, name, team = seat.host, seat.shape.resource, seat.unit.job.team.name
    room = host.base[name] - seat.gpus
    holds = ((c, s) for c, s in host.claims.items() if c.holder and c.team != team and not s.team_only)
    return any(request.meets(c) for c, s in holds if s.exclusive or s.idle(name) > room)


def _pods(request: Request, account: Account, given_up: list[Seat], gpus: int) -> int:
    """At most how many pods of that size it could pay for without those seats, beside its team's hold."""
    pool, rank, hosts = account.pool, request.unit.order.rank, request.unit.mask or request.within
    freed: dict[Cell | None, int] = {}
    for seat in given_up:
        if seat.account is account:
            freed[seat.cell] = freed.get(seat.cell, 0) + seat.gpus
    left = [max(promised - used, 0) for promised, used in zip(account.promised, account.used, strict=True)]
    left[-1] += freed.get(None, 0)
    if account.total - account.in_quota + sum(freed.values()) < gpus:
        return 0
    hold = next((one for one in account.claims if one.holder and request.meets(one)), None)
    if hold and account.total == account.promised[-1]:
        gone, at = {seat for seat in given_up if seat.account is account}, max(hold.start, request.start)
        ending = sum([seat.gpus for seat in account.timed if seat.end <= at and seat not in gone])
        return max(left[-1] + min(ending - hold.amounts.get(pool.count_level, 0), 0), 0) // gpus
    hold, later, pods = hold if hold and hold.cells else None, account.promised[:], 0
    for cell in account.cells.values():
        kept = cell.gpus - freed.get(cell, 0)
        left[cell.level] += not kept
        if hold and cell.key in hold.cells:
            continue
        if kept and (len(cell.members) > 1 or cell.members[0].host.bit & hosts):
            pods += max(pool.size[cell.level] - kept, 0) // gpus
        if hold and kept:
            later[cell.level] -= any(s.end > hold.start and s.unit.order.rank <= rank for s in cell.seats)
    if hold:
        for level in hold.cells.values():
            later[level] -= 1
        held = sum(share.amounts.get(pool.resource, 0) for share in hold.shares.values())
        held -= hold.amounts.get(pool.count_level, 0)
        pods += max(sum(pool.size[level] for level in hold.cells.values()) - held, 0) // gpus
    cells = zip(left[:-1], later, pool.size, strict=False)
    return pods + left[-1] // gpus + sum(max(min(now, then), 0) * (size // gpus) for now, then, size in cells)


def take_quota(state: State, unit: Unit, attempt: Callable[[], bool]) -> bool:
    """Demote lower priorities in the what-if until `attempt` succeeds, or change nothing.

    The lowest priority goes first even if it is the larger, since a higher one would only take its quota
    in turn. Within one priority, the fewest GPUs that are enough, then the youngest run.
    """
    lower = lower_owners(state, unit)
    accounts = {seat.account for other in lower for seat in other.seats if seat.account}
    short = unit.gpus - sum(account.total - account.in_quota for account in accounts)
    lower.sort(key=lambda u: (-u.order.rank, not u.extra, u.gpus < short, abs(u.gpus - short), _youth(u)))
    taken = 0
    with state.journal.trial() as trial:
        while taken < len(lower):
            enough = max(2 * taken, 1)
            while taken < len(lower) and (taken < enough or short > 0):
                short -= lower[taken].gpus
                state.journal.demote(lower[taken])
                taken += 1
            if attempt():
                return trial.keep()
    return False


def demoted(state: State) -> list[Unit]:
    before = state.journal.before().items()
    return [unit for unit, old in before if old and old[0].in_quota and unit.seats and not unit.in_quota]


def give_back(state: State) -> list[Unit]:
    """Return their quota to those demoted in the what-if that can have it; the others are returned."""
    left = []
    for unit in sorted(demoted(state), key=lambda u: (u.order.rank, u.extra, -u.gpus, -_youth(u))):
        request = request_for(state, unit, True)
        request.ignore_holds = True
        if (unit.extra and not unit.job.gang.in_quota) or not seating.reseat(state, request):
            left.append(unit)
    return left


def _youth(unit: Unit) -> float:
    return -unit.run.since if unit.run else 0
