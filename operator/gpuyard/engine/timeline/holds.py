"""A team's first eligible job holds the earliest quota and nodes it can get, so that it can't be starved."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from math import inf, nextafter
from operator import or_

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.cells import COUNT
from gpuyard.engine.cluster.claims import Claim, ClaimOnNode, Hold
from gpuyard.engine.cluster.jobs import Seat, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import EqualJobs, TeamState
from gpuyard.engine.cluster.wakeups import AMONG_PARTS, LABELS, NODES, OWNED, PLACED, PUT_OFF, ROOM, Wait
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.placing import candidates, caps
from gpuyard.engine.record import Held
from gpuyard.engine.timeline.forecast import EVER, forecast, is_owed


def keep(state: State, line: EqualJobs) -> bool:
    """Give the head of a line that must wait its team's hold, if it is time. False if it is not eligible."""
    unit, team, miss = line.head, line.team, line.quota_miss
    if not line.eligible or line.never or unit.extra or miss is None or caps.at_own_limit(unit):
        return False
    if unit.job.record.unbindable:  # it could not evict the borrowers from what it held
        return False
    wakeups = state.wakeups
    if not wakeups.over(line.unholdable):
        return False
    due, old = unit.job.record.queued[0] + team.spec.hold_after, team.hold
    if not state.settings.holds or state.now < due:
        state.wake(unit.job, due if state.settings.holds else inf)
        if old and old.planned is None and not _claims(state, old.unit, old.held):
            runs.drop_hold(state, team)
        elif (
            old and old.planned is None and (behind := old.unit.line) and behind.head is old.unit is not unit
        ):
            keep(state, behind)  # It holds on until this one is due, but its start may be another now.
        return True
    sound = old is not None and old.unit is unit and _stands(state, old)
    has_quota = is_owed(state, unit, miss)
    current = old and sound and (old.held.has_quota == has_quota or state.now < old.start)
    if old and current and not _may_improve(state, old, has_quota):
        return True
    if old:
        old.lift()
        team.hold = None
        state.journal.hosts.update(*(claim.shares for claim in old.claims))
    kept = old.start if old and old.unit is unit and state.now < old.start else inf
    new = _plan(state, unit, has_quota, nextafter(kept, 0) if sound and kept < inf else kept)
    if kept < inf and not (new and new.start > -inf):  # others' ends may keep its start
        new = old if sound else _plan(state, unit, True, kept) or _plan(state, unit, has_quota)
    if new is None:
        any_work = state.claims or all(pool.small for pool in line.pools)  # may change what a search finds
        topics = (ROOM, PLACED) if any_work else (one.topics.quota for one in _rivals(state, line))
        line.unholdable = wakeups.wait(NODES, LABELS, team.topics.caps, *topics)
        if old:
            _lay(state, old)
        if old and old.unit is unit:  # else the job behind it keeps its hold
            runs.drop_hold(state, team)
        return False
    if old and (new.unit, new.held) != (old.unit, old.held):
        runs.hold_lifted(state, old)
    elif not old and any(map(new.outranks, _beside(state, new))):
        wakeups.emit(team.topics.quota, team.topics.caps)
    _lay(state, new)
    new.planned = wakeups.count
    return True


def _beside(state: State, hold: Hold) -> Iterator[Claim]:
    """The claims that could be in its way."""
    if hold.unit.job.sociable:
        return (claim for team in state.team_states.values() if team.hold for claim in team.hold.claims)
    return (claim for own in hold.claims for host in own.shares for claim in host.claims)


def _rivals(state: State, line: EqualJobs) -> Iterator[TeamState]:
    """The other teams that hold nodes which the line could use."""
    hosts = reduce(or_, (candidates.selected(state, shape) for shape, _ in line.kind))
    for team in state.team_states.values():
        for claim in team.hold.claims if team.hold and team is not line.team else ():
            if claim.mask & hosts and not all(share.team_only for share in claim.shares.values()):
                yield team


def _lay(state: State, hold: Hold) -> None:
    job = hold.unit.job
    hold.lay()
    job.team.hold = state.holds[job] = hold
    sharing = any(account.cards for account in job.team.accounts.values())  # Its forecasts have more steps.
    hold.improves_at = state.now + (AMONG_PARTS if sharing else PUT_OFF)
    state.words.restated[job] = None


def _stands(state: State, hold: Hold, *topics: str) -> bool:
    return hold.planned is not None and not state.wakeups.over(Wait(hold.planned, topics))


def _may_improve(state: State, hold: Hold, has_quota: bool) -> bool:
    team = hold.unit.job.team
    if hold.start == -inf and not team.timed:
        return False
    own = team.topics.caps if team.limits else team.topics.quota
    if _stands(state, hold, own, *((OWNED, NODES) if has_quota else ())):
        return False
    small = all(pool.small for pool in hold.unit.line.pools) if hold.unit.line else True
    if small or state.now >= hold.improves_at or state.now >= hold.start > -inf:
        return True
    state.wake(hold.unit.job, hold.improves_at)
    return False


def doubt(state: State, hosts: int, only_choosy: bool = False) -> None:
    """Those hosts have changed. Holds on them are planned again, and so are all where little is to spare."""
    for team in state.team_states.values():
        if (hold := team.hold) and (line := hold.unit.line) and (line.choosy or not only_choosy):
            spare = (p.slack(at) * p.size[at] for p in line.pools for at, n in enumerate(p.unbound) if n)
            tight = not only_choosy and min(spare, default=inf) < line.gpus
            if tight or any(claim.mask & hosts for claim in hold.claims):
                hold.planned = None
                state.touch(team)


def restore(state: State, trusted: bool) -> None:
    """Lay the holds that the records name, if they still make sense. If not `trusted`, plan them again."""
    for job in list(state.holds):
        held = job.record.held if job.gang.line and state.settings.holds and not job.team.hold else None
        if held and (hold := _claims(state, job.gang, held)):
            hold.planned = state.wakeups.count if trusted else None
            _lay(state, hold)


def record(state: State) -> None:
    """Store each hold, so that it is laid again after a restart."""
    changed, state.holds = state.holds, {}
    for job, hold in changed.items():
        if (held := hold and hold.held) != job.record.held:
            runs.save(state, job, held=held)


def put_first(state: State, team: TeamState, unit: Unit | None) -> None:
    """Only a team's first job and its holder have an expected start."""
    for other in (team.first, unit, team.hold and team.hold.unit) if team.first is not unit else ():
        if other:
            state.words.restated[other.job] = None
    team.first = unit


def expected_start(state: State, unit: Unit) -> float | None:
    team = unit.job.team
    if team.hold and team.hold.unit is unit:
        start = team.hold.start
    else:
        miss = unit.line.quota_miss if unit.line and team.first is unit else None
        found = forecast(state, unit, miss.outside, EVER) if miss else None
        start = found[0] if found and not any(s.host.bit & state.layout.prospects for s in found[1]) else inf
    return start if state.now < start < inf and not (unit.job.at_others_mercy or team.shares_limits) else None


def _plan(state: State, unit: Unit, has_quota: bool, until: float = inf) -> Hold | None:
    if not (found := forecast(state, unit, has_quota, until)):
        return None
    start, seats = found
    tied = bool(unit.job.ties) or any(seat.shape.task.affinity for seat in seats)
    choosy = tied or unit.job.spec.required_level
    in_use = start < inf and any(map(_awaited, seats))  # no other cell will do
    pools = {seat.cell.account.pool for seat in seats if seat.cell}
    scarce = any(pool.short_of_cells or pool.flavor.autoscale for pool in pools)
    flavors = ((seat, seat.cell.account.pool.name if seat.cell else "") for seat in seats)
    spots = Counter(
        replace(seat.spot(flavor), replica=0, devices=seat.devices if seat.part else (), part=0)
        for seat, flavor in flavors
    )
    any_cells = not (choosy or scarce or in_use)
    unsure = any_cells and any(s.cell and not s.cell.account.unbound[s.cell.level] for s in seats)
    if unsure and (old := unit.job.record.held) and old.start and start <= old.start and not old.any_cells:
        # It has held these very nodes all along, so it need not lose its date.
        unsure = any_cells = not {spot.node for spot in spots} <= {spot.node for spot, _ in old.spots}
    unsure |= unit.job.team.shares_limits or any(seat.host.bit & state.layout.prospects for seat in seats)
    unsure |= unit.job.at_others_mercy or (unit.job.gpuless and any(map(_on_a_share, seats)))
    unsure |= tied and any(seat.cell and seat.cell.damaged for seat in seats)  # A whole one may replace it.
    known = start if state.now < start < inf and not unsure else None  # nothing keeps such a cell for it
    return _claims(state, unit, Held(tuple(spots.items()), known, has_quota, any_cells))


def _on_a_share(seat: Seat) -> bool:
    """Whether it counts on its team's idle GPUs, which no hold keeps for it."""
    accounts = (account for member in seat.host.members.values() for account in member.pool.accounts.values())
    return any(account.promised[-1] and account.team is not seat.unit.job.team for account in accounts)


def _awaited(seat: Seat) -> bool:
    """Whether its team has a cell there now, or in-quota work is on nodes that would be the cell's alone."""
    cell = seat.cell
    members = cell.members if cell and cell.level <= cell.account.pool.node_level else ()
    bound = bool(cell and cell.account.cell_mask & seat.host.bit)
    return bound or any(one.in_quota for m in members for one in m.host.seats if one.gpus)


def _claims(state: State, unit: Unit, held: Held) -> Hold | None:
    """None if the nodes, the job or its team's quota are no longer as that needs them."""
    hold, team = Hold(unit, held), unit.job.team
    claims: dict[Account | None, Claim] = {}
    cards: set[tuple[str, ...]] = set()
    for spot, pods in held.spots:
        host, shape = state.layout.named.get(spot.node), unit.job.shapes.get(spot.task)
        pool = state.layout.pools.get(spot.flavor)
        if not (host and shape and host.bit & candidates.accepting(state, shape, pool, prospects=-1)):
            return None
        if not host.bit & candidates.with_volumes(state, unit.job, spot.task):
            return None
        if reserved := spot.charge.startswith("reservation:"):
            pool = None  # Its quota is paid already, and other teams are kept away.
        account = team.account(pool) if pool else None
        claim = claims.setdefault(account, Claim(team.name, hold.start, holder=unit, account=account))
        in_cell = spot.charge not in ("", COUNT)
        team_only = reserved or (in_cell and held.any_cells) or (held.start is None and not held.has_quota)
        share = claim.shares.setdefault(host, ClaimOnNode(team_only=team_only))
        claim.mask |= host.bit
        for name, amount in shape.requests:
            share.amounts[name] = share.amounts.get(name, 0) + amount * pods
        gpus = shape.gpus * pods
        if shape.shares:  # Parts hold their cards whole.
            gpus = int((spot.node, *spot.devices) not in cards)
            cards.add((spot.node, *spot.devices))
            share.amounts[shape.resource] = share.amounts.get(shape.resource, 0) + gpus
        if pool and not in_cell:
            claim.amounts[pool.count_level] = claim.amounts.get(pool.count_level, 0) + gpus
        elif pool:
            (level, slot), member = pool.cell_named(spot.charge), host.members[pool.resource]
            domain = member.domains[level] if level is not None and level <= pool.node_level else None
            if level is None or (level <= pool.node_level and domain is None):
                return None
            claim.cells[(level, domain.key) if domain else (host.name, spot.charge)] = level
            share.in_cells[spot.charge] = share.in_cells.get(spot.charge, 0) + gpus
            if slot is not None and not team_only and slot < len(blocks := member.blocks(pool.size[level])):
                share.blocks[spot.charge] = blocks[slot]
            for other in domain.members if domain else ():
                claim.shares.setdefault(other.host, ClaimOnNode(team_only=team_only)).exclusive = True
                claim.mask |= other.host.bit
    for account, claim in claims.items():
        needed = Counter(claim.cells.values()) + Counter(claim.amounts)
        if account and any(account.promised[level] < amount for level, amount in needed.items()):
            return None
    hold.claims = list(claims.values())
    return hold if claims else None
