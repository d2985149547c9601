"""Judging reservations, oldest first, and laying a claim for each one that stands."""

from __future__ import annotations

from math import inf

from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.claims import Claim, ClaimOnNode
from gpuyard.engine.cluster.hosts import Host, mask_of
from gpuyard.engine.cluster.state import State
from gpuyard.engine.model import Reservation
from gpuyard.engine.plan import ReservationPhase, ReservationReport
from gpuyard.engine.record import Entitlement
from gpuyard.engine.timeline import reservation_costs
from gpuyard.engine.wording import count, window_text


class Conflict(Exception):
    pass


def arrange(state: State) -> None:
    state.verdicts = {}
    for spec in sorted(state.reservations.values(), key=lambda spec: (spec.created, spec.name)):
        if spec.end is not None and spec.end <= state.now:
            state.verdicts[spec.name] = ReservationReport(ReservationPhase.EXPIRED, message="it has ended")
            continue
        claim = Claim(spec.team, -inf if spec.start is None else spec.start, spec.end or inf, spec)
        state.relayout_at = min(state.relayout_at, claim.start if claim.start > state.now else claim.end)
        try:
            _judge(state, spec, claim)
        except Conflict as conflict:
            state.verdicts[spec.name] = ReservationReport(ReservationPhase.CONFLICT, message=str(conflict))
            state.reserved_nodes[spec.name] = ()
            continue
        claim.lay()
        state.claims[spec.name] = claim
        state.verdicts[spec.name] = verdict = _verdict(state, spec, claim)
        state.reserved_nodes[spec.name] = verdict.nodes
        reservation_costs.deduct(claim, state.now)
        for host in claim.shares:
            host.refresh()


def _judge(state: State, spec: Reservation, claim: Claim) -> None:
    pool = state.pools.get(spec.flavor)
    if pool is None and (spec.flavor or spec.team or not spec.nodes):
        raise Conflict(f"spec.flavor: there is no flavor {spec.flavor}")
    if spec.team and spec.team not in state.teams:
        raise Conflict(f"spec.virtualCluster: there is no team {spec.team}")
    rivals = [other for other in state.claims.values() if other.start < claim.end and claim.start < other.end]
    for name in spec.nodes:
        if host := _host(state, spec, name, pool, any_flavor=not spec.team):
            claim.shares[host] = ClaimOnNode(whole=True)
    if pool:
        for name, cards in spec.cards:
            if host := _host(state, spec, name, pool, any_flavor=False):
                claim.shares[host] = _cards(host, pool, cards)
        for host in _any_nodes(state, spec, pool, claim, rivals) if spec.node_count else ():
            claim.shares[host] = ClaimOnNode(whole=True)
    claim.mask = mask_of(claim.shares)
    for rival in rivals:
        for host in claim.shares:
            if _overlap(claim, rival, host) and rival.reservation:
                other = f"reservation {rival.reservation.name} ({window_text(rival)})"
                raise Conflict(f"it overlaps the older {other} on node {host.name}")
    if pool and spec.team:
        claim.account = state.team(spec.team).account(pool)
        if claim.account.quota is None:
            raise Conflict(f"team {spec.team} has no quota that lists the flavor {pool.name}")
        if shortage := reservation_costs.pay(claim, rivals):
            raise Conflict(shortage)


def _host(state: State, spec: Reservation, name: str, pool: Pool | None, any_flavor: bool) -> Host | None:
    """None for a node that it was confirmed with and that has gone since: the rest of it stands."""
    host = state.host_named.get(name)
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
        named = {
            device.card for device in member.devices if card in (device.card, device.card_uuid, device.uuid)
        }
        if not named:
            known = ", ".join(dict.fromkeys(device.card for device in member.devices))
            raise Conflict(f"node {host.name} has no {pool.name} card {card}; it has {known}")
        indexes |= named
    gpus = sum(device.card in indexes for device in member.devices) * flavor.pods_per_device
    return ClaimOnNode(
        {pool.resource: gpus}, frozenset(d.uuid for d in host.node.devices if d.card in indexes)
    )


def _any_nodes(state: State, spec: Reservation, pool: Pool, claim: Claim, rivals: list[Claim]) -> list[Host]:
    """Healthy nodes first; of those, the ones it already has, then the ones with least work in the way.

    Maintenance keeps its nodes whatever their health, since it is what takes them out of use.
    """
    taken = 0
    for rival in rivals:
        taken |= rival.mask
    free = [member for member in pool.members if not taken & member.host.bit]
    if len(free) < spec.node_count:
        others = ", ".join(
            rival.reservation.name for rival in rivals if rival.reservation and rival.mask & pool.mask
        )
        raise Conflict(
            f"it needs {count(spec.node_count, pool.name + ' node')}, but there are only {len(free)}"
            + (f" beside those of the older {others}" if others else "")
        )
    had, size = state.reserved_nodes.get(spec.name, ()), pool.size[pool.node_level]

    def cost(host: Host) -> tuple[object, ...]:
        member = host.members[pool.resource]
        staying = [seat for seat in host.seats if seat.end > claim.start and seat.unit.run]
        owners = [s for s in staying if s.unit.run and s.unit.run.entitlement is Entitlement.IN_QUOTA]
        sound = member.sound and member.gpus >= size and not member.shared
        sound |= not spec.team and host.name in had
        fixed = sum(seat.gpus for seat in owners if not seat.unit.job.spec.portability)
        return not sound, host.name not in had, fixed, sum(s.gpus for s in owners), len(staying), host.index

    return sorted((member.host for member in free), key=cost)[: spec.node_count]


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
    pool = state.pools.get(spec.flavor)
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
    return ReservationReport(
        phase, tuple(sorted(gone | {host.name for host in hosts})), gpus, "; ".join(notes)
    )
