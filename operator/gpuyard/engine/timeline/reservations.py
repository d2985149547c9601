"""Judging reservations, oldest first, and laying a claim for each one that stands."""

from math import inf

from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.claims import Claim, ClaimOnNode
from gpuyard.engine.cluster.hosts import Host, mask_of
from gpuyard.engine.cluster.state import State
from gpuyard.engine.model import Reservation
from gpuyard.engine.plan import ReservationPhase, ReservationReport
from gpuyard.engine.timeline import reservation_costs
from gpuyard.engine.timeline.reservation_nodes import Conflict, any_nodes
from gpuyard.engine.wording import count, window_text


def arrange(state: State) -> None:
    for claim in _judge_all(state).values():
        assert claim.reservation is not None
        claim.lay()
        state.claims[claim.reservation.name] = claim
        if claim.account:
            claim.account.team.reserves = True
        reservation_costs.deduct(claim, state.now)
        for host in claim.shares:
            host.refresh()


def judge_again(state: State) -> list[tuple[Claim, Claim]] | None:
    """After a change of nodes: the claims that differ, each with what it should be.

    None if a reservation stands that did not or the other way round, or takes more of its team's quota.
    """
    judged = _judge_all(state)
    if judged.keys() != state.claims.keys():
        return None
    pairs = [(old, judged[name]) for name, old in state.claims.items()]
    pairs = [(a, b) for a, b in pairs if a.differences(b) or (a.amounts, a.cells) != (b.amounts, b.cells)]
    return None if any(reservation_costs.dearer(new, old) for old, new in pairs) else pairs


def amend(state: State, claim: Claim, new: Claim) -> None:
    """No seat may be charged to a part that changes."""
    hosts = claim.differences(new)
    claim.lift()
    claim.shares = {host: (new if host in hosts else claim).shares[host] for host in new.shares}
    claim.mask, claim.cells, claim.amounts = new.mask, new.cells, new.amounts
    claim.lay()
    reservation_costs.deduct(claim, state.now)
    for host in hosts:
        host.refresh()
    state.wakeups.freed(claim.account.team.topics if claim.account else None, in_quota=True)


def _judge_all(state: State) -> dict[str, Claim]:
    claims: dict[str, Claim] = {}
    verdicts = state.verdicts = {}
    for spec in sorted(state.reservations.values(), key=lambda spec: (spec.created, spec.name)):
        if spec.end is not None and spec.end <= state.now:
            verdicts[spec.name] = ReservationReport(ReservationPhase.EXPIRED, message="it has ended")
            continue
        claim = Claim(spec.team, -inf if spec.start is None else spec.start, spec.end or inf, spec)
        state.relayout_at = min(state.relayout_at, claim.start if claim.start > state.now else claim.end)
        try:
            rivals = [one for one in claims.values() if one.start < claim.end and claim.start < one.end]
            _judge(state, spec, claim, rivals)
            claims[spec.name], verdicts[spec.name] = claim, _verdict(state, spec, claim)
        except Conflict as conflict:
            verdicts[spec.name] = ReservationReport(ReservationPhase.CONFLICT, message=str(conflict))
        state.reserved_nodes[spec.name] = verdicts[spec.name].nodes
    return claims


def _judge(state: State, spec: Reservation, claim: Claim, rivals: list[Claim]) -> None:
    pool = state.layout.pools.get(spec.flavor)
    if pool is None and (spec.flavor or spec.team or not spec.nodes):
        raise Conflict(f"spec.flavor: there is no flavor {spec.flavor}")
    if spec.team and spec.team not in state.teams:
        raise Conflict(f"spec.virtualCluster: there is no team {spec.team}")
    for name in spec.nodes:
        if host := _host(state, spec, name, pool, any_flavor=not spec.team):
            claim.shares[host] = ClaimOnNode(whole=True)
    if pool:
        for name, cards in spec.cards:
            if host := _host(state, spec, name, pool, any_flavor=False):
                claim.shares[host] = _cards(host, pool, cards)
        claim.account = state.team(spec.team).account(pool) if spec.team else None
        if claim.account and claim.account.quota is None:
            raise Conflict(f"team {spec.team} has no quota that lists the flavor {pool.name}")
        if spec.node_count:
            claim.shares = any_nodes(state, spec, pool, claim, rivals)
    claim.mask = mask_of(claim.shares)
    for rival in rivals:
        for host in claim.shares:
            if _overlap(claim, rival, host) and rival.reservation:
                other = f"reservation {rival.reservation.name} ({window_text(rival)})"
                raise Conflict(f"it overlaps the older {other} on node {host.name}")
    if claim.account:
        if shortage := reservation_costs.pay(claim, rivals):
            raise Conflict(shortage)
        reservation_costs.relieve(claim, rivals, state.now)


def _host(state: State, spec: Reservation, name: str, pool: Pool | None, any_flavor: bool) -> Host | None:
    """None for a node that it was confirmed with and that has gone since: the rest of it stands."""
    host = state.layout.named.get(name) if name in state.nodes else None
    if host and (pool is None or pool.mask & host.bit):
        return host
    if name in state.reserved_nodes.get(spec.name, ()):
        return host if any_flavor else None
    raise Conflict(f"node {name} is not of the flavor {spec.flavor}" if host else f"there is no node {name}")


def _cards(host: Host, pool: Pool, cards: tuple[str, ...]) -> ClaimOnNode:
    member, flavor = host.members[pool.resource], pool.flavor
    if not pool.exact:
        has = member.full // flavor.units_per_card
        if len(set(cards)) > has or any(card.isdecimal() and int(card) >= has for card in cards):
            raise Conflict(
                f"node {host.name} has {count(has, 'card')}, numbered from 0, and no card {max(cards)}"
            )
        return ClaimOnNode({pool.resource: len(set(cards)) * flavor.units_per_card})
    indexes = set()
    for card in cards:
        named = {one.card for one in member.devices if card in (one.card, one.card_uuid, one.uuid)}
        if not named:
            known = ", ".join(dict.fromkeys(device.card for device in member.devices))
            raise Conflict(f"node {host.name} has no {pool.name} card {card}; it has {known}")
        indexes |= named
    gpus = sum(device.card in indexes for device in member.devices) * flavor.pods_per_device
    return ClaimOnNode(
        {pool.resource: gpus}, frozenset(d.uuid for d in host.node.devices if d.card in indexes)
    )


def _overlap(claim: Claim, rival: Claim, host: Host) -> bool:
    if not rival.mask & host.bit or not claim.reservation or not rival.reservation:
        return False
    mine, theirs = claim.shares[host], rival.shares[host]
    if mine.whole or theirs.whole or mine.devices & theirs.devices:
        return True
    cards = dict(rival.reservation.cards).get(host.name, ())
    return not set(dict(claim.reservation.cards).get(host.name, ())).isdisjoint(cards)


def _verdict(state: State, spec: Reservation, claim: Claim) -> ReservationReport:
    hosts = [host for host in claim.shares if claim.mask & host.bit]
    pool = state.layout.pools.get(spec.flavor)
    members = (member for host in hosts for member in host.members.values() if pool in (None, member.pool))
    gpus = sum(reservation_costs.gpus_in(claim, member.host, member.pool) for member in members)
    gone = {*spec.nodes, *dict(spec.cards)} - {host.name for host in hosts}
    notes = [f"{count(gpus, 'GPU')} on {count(len(hosts), 'node')}, {window_text(claim)}"]
    if spec.cards and pool and not pool.exact:
        notes.append(
            f"{pool.name} assigns by count, so this is each card's worth on its node, not that very card"
        )
    if down := sorted(gone | {host.name for host in hosts if not host.node.healthy and spec.team}):
        notes.append(f"out of use now: {', '.join(down)}")
    phase = ReservationPhase.SCHEDULED if claim.start > state.now else ReservationPhase.ACTIVE
    nodes = tuple(sorted(gone | {host.name for host in hosts}))
    return ReservationReport(phase, nodes, gpus, "; ".join(notes))
