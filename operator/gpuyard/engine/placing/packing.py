"""Choosing, among the hosts and cards that cells and topology allow, where a pod strands the fewest GPUs."""

from collections.abc import Callable, Iterator
from itertools import chain, islice

from gpuyard.engine.cluster.hosts import Host, hosts_in
from gpuyard.engine.cluster.jobs import Shape
from gpuyard.engine.cluster.state import State
from gpuyard.engine.model import CARD

EACH, IN_ALL = 2, 96
"""How many hosts are compared: of one make that are equally full, and in all."""
_SCATTER = 2_654_435_761
"""A prime, by which consecutive numbers land far apart."""

Opening = tuple[int, int]
"""What is left of a card, which is a whole CARD if it is empty, and what a pod would take of it."""


def waste(state: State, shape: Shape, host: Host, on: Opening | None = None) -> float:
    """By how much the pod raises what is stranded there."""
    requests, free, found = dict(shape.requests), host.free, 0.0
    cpu, memory = free["cpu"] - requests.get("cpu", 0), free["memory"] - requests.get("memory", 0)
    for resource in host.members:
        if demand := state.demand.get(resource):
            rests = after = _rests(host, resource) if host.cards else []
            gpus = free[resource] - requests.get(resource, 0)
            if on and resource == shape.resource:
                (rest, part), after = on, rests[:]
                if rest in after:
                    after.remove(rest)
                gpus, after = gpus - (rest == CARD), sorted(filter(None, [*after, rest - part]))
            now = demand.stranded(free[resource], free["cpu"], free["memory"], *rests)
            found = found + demand.stranded(gpus, cpu, memory, *after) - now
    return round(found, 6)  # so that equals stay in their order


def _rests(host: Host, resource: str) -> list[int]:
    return sorted([rest for card in host.cards.values() if card.resource == resource and (rest := card.rest)])


def _ample(state: State, shape: Shape, host: Host) -> bool:
    """Whether CPU and memory outlast its GPUs, with the pod and without."""
    requests, free = dict(shape.requests), host.free
    for resource in host.members:
        now = free[resource], free["cpu"], free["memory"]
        then = (
            left - requests.get(name, 0) for name, left in zip((resource, "cpu", "memory"), now, strict=True)
        )
        if (demand := state.demand.get(resource)) and not (demand.ample(*then) and demand.ample(*now)):
            return False
    return True


def least_wasteful(
    state: State, shape: Shape, tiers: Iterator[int], openings: Callable[[Host], set[Opening]], salt: int
) -> Iterator[Host]:
    """The tiers' hosts. Where nobody takes parts, their order stands if the first that has room has ample.

    Among parts, hosts that suit nothing pile up at the front, so the `salt` says where the sample begins.
    """
    hosts = state.layout.hosts
    divided = shape.shares or any(
        one.divided for name, one in state.demand.items() if shape.resource in ("", name)
    )
    later = -1 << salt * _SCATTER % len(hosts) if divided and len(hosts) > IN_ALL else 0

    def roomy(mask: int) -> Iterator[Host]:
        found = (
            chain(hosts_in(hosts, mask & later), hosts_in(hosts, mask & ~later))
            if later
            else hosts_in(hosts, mask)
        )
        return (host for host in found if host.free.fits(shape.requests))

    def least(host: Host) -> float:
        if not shape.shares:
            return waste(state, shape, host)
        return min([waste(state, shape, host, on) for on in openings(host)], default=float("inf"))

    for tier in tiers:
        if (first := next(roomy(tier), None)) is None:
            continue
        rest = chain([tier], tiers)
        if divided or not _ample(state, shape, first):
            masks = list(rest)
            makes = (mask & kind for mask in masks for kind in state.layout.kinds.values() if mask & kind)
            compared = list(islice((host for mask in makes for host in islice(roomy(mask), EACH)), IN_ALL))
            state.journal.work += len(compared) // (2 if divided else 8)
            yield from sorted(compared, key=least)
            rest = chain(masks)
        for mask in rest:
            yield from roomy(mask)
        return
