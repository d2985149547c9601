"""Choosing, among the hosts that cells and topology allow, the one where a pod strands the fewest GPUs."""

from collections.abc import Iterator
from itertools import chain, islice

from gpuyard.engine.cluster.hosts import Host, hosts_in
from gpuyard.engine.cluster.jobs import Shape
from gpuyard.engine.cluster.state import State

EACH, IN_ALL = 2, 96
"""How many hosts are compared: of one make that are equally full, and in all."""


def least_wasteful(state: State, shape: Shape, tiers: Iterator[int]) -> Iterator[Host]:
    """The tiers' hosts. Their own order stands if CPU and memory are ample on the first that has room."""
    hosts, requests = state.layout.hosts, dict(shape.requests)
    cpu, memory = requests.get("cpu", 0), requests.get("memory", 0)

    def roomy(mask: int) -> Iterator[Host]:
        return (host for host in hosts_in(hosts, mask) if host.free.fits(shape.requests))

    def waste(host: Host, unless_ample: bool = False) -> float | None:
        found = None
        for resource in host.members:
            now = host.free[resource], host.free["cpu"], host.free["memory"]
            then = now[0] - requests.get(resource, 0), now[1] - cpu, now[2] - memory
            demand = state.demand.get(resource)
            if demand and not (unless_ample and demand.ample(*then) and demand.ample(*now)):
                found = (found or 0) + demand.stranded(*then) - demand.stranded(*now)
        return found

    for tier in tiers:
        if (first := next(roomy(tier), None)) is None:
            continue
        rest = chain([tier], tiers)
        if waste(first, unless_ample=True) is not None:
            masks = list(rest)
            makes = (mask & kind for mask in masks for kind in state.layout.kinds.values() if mask & kind)
            compared = list(islice((host for mask in makes for host in islice(roomy(mask), EACH)), IN_ALL))
            state.journal.work += len(compared) // 8
            yield from sorted(compared, key=lambda host: waste(host) or 0)
            rest = chain(masks)
        for mask in rest:
            yield from roomy(mask)
        return
