"""Choosing the nodes of a reservation that asks for a number of them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.claims import Claim, ClaimOnNode
from gpuyard.engine.cluster.hosts import Host, hosts_in, mask_of
from gpuyard.engine.cluster.state import State
from gpuyard.engine.model import Reservation
from gpuyard.engine.timeline import reservation_costs
from gpuyard.engine.wording import count

SEEN = 64
"""Of the nodes with no in-quota work, how many are compared for a reservation that needs more."""
Shares = dict[Host, ClaimOnNode]


class Conflict(Exception):
    pass


def any_nodes(state: State, spec: Reservation, pool: Pool, claim: Claim, rivals: list[Claim]) -> Shares:
    """Healthy nodes first; of those, the ones it already has, then the ones with least work in the way.

    Maintenance keeps its nodes whatever their health, since it is what takes them out of use. Whether a
    reservation stands must not depend on what happens to run, so new nodes need a plain choice to pay too.
    """
    free = pool.mask & ~mask_of(host for rival in rivals for host in rival.shares if rival.mask & host.bit)
    free &= ~state.layout.prospects
    if free.bit_count() < spec.node_count:
        others = reservation_costs.names_on(pool, rivals)
        raise Conflict(
            f"it needs {count(spec.node_count, pool.name + ' node')}, but there are only {free.bit_count()}"
            + (f" beside those of the older {others}" if others else "")
        )
    had = state.layout.mask(state.reserved_nodes.get(spec.name, ())) & free

    def sound(host: Host) -> bool:
        return host.members[pool.resource].intact or (not spec.team and bool(had & host.bit))

    def cost(host: Host) -> tuple[object, ...]:
        staying = [seat for seat in host.seats if seat.end > claim.start and seat.unit.run]
        owners = [seat for seat in staying if seat.unit.entitled]
        fixed = sum(seat.gpus for seat in owners if not seat.unit.job.spec.portability)
        in_the_way = fixed, sum(seat.gpus for seat in owners), len(staying)
        return not sound(host), not had & host.bit, in_the_way, host.rank

    def pays(hosts: list[Host]) -> bool:
        return not reservation_costs.pay(replace(claim, shares=_whole(hosts), cells={}, amounts={}), rivals)

    near = list(filter(sound, hosts_in(state.layout.hosts, had)))
    vacant = filter(sound, hosts_in(state.layout.hosts, free & pool.vacant & ~had))
    near += islice(vacant, SEEN if len(near) < spec.node_count else 0)
    hosts = near if len(near) >= spec.node_count else hosts_in(state.layout.hosts, free)
    best = sorted(hosts, key=cost)[: spec.node_count]
    if spec.team and (mask_of(best) & ~had or not pays(best)):
        plain = [hosts for kept in (had, 0) for hosts in _plain_choices(pool, free, kept, spec.node_count)]
        if not ((paid := next(filter(pays, plain), None)) and pays(best)):
            best = paid or plain[0]
    return _whole(best)


def _plain_choices(pool: Pool, free: int, had: int, wanted: int) -> Iterator[list[Host]]:
    """Neighbours: beside what other reservations have, or else away from it."""
    racks = pool.domains[-2].values() if pool.node_level else ()
    cut = sum(rack.mask for rack in racks if rack.mask & ~free)
    for side in (cut, ~cut):
        tiers = (had, free & ~had & side, free & ~had & ~side)
        members = (m for tier in tiers if tier for m in pool.members if m.host.bit & tier and m.intact)
        damaged = (m for tier in tiers if tier for m in pool.members if m.host.bit & tier and not m.intact)
        yield [member.host for member in islice(chain(members, damaged), wanted)]


def _whole(hosts: list[Host]) -> Shares:
    """Within a rack, they are paid for in this order."""
    return {host: ClaimOnNode(whole=True) for host in sorted(hosts, key=lambda host: host.rank)}
