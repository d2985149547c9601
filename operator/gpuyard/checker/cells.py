"""One flavor's quota, added up from the charges on its spots: what is bound, what is owed, what is short."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from math import inf

from gpuyard.checker.hardware import Domain, Pool
from gpuyard.checker.snapshot import Seat, Snapshot
from gpuyard.engine.model import NODE

COUNT = "count"
Shape = str | int


class Account:
    def __init__(self, snapshot: Snapshot, pool: Pool, seats: Iterable[Seat]) -> None:
        self.pool = pool
        self.quotas = {team: q for (team, flavor), q in snapshot.quota.items() if flavor == pool.flavor.name}
        self.owned: Counter[tuple[str, Shape]] = Counter()
        for team, quota in self.quotas.items():
            for shape, count in quota.cells:
                self.owned[team, NODE if shape == pool.node_size else shape] += count
        self.counted: Counter[str] = Counter()
        """GPUs on each team's plain count."""
        self.domains: set[tuple[str, str, Domain]] = set()
        """Bound cells of a node or more: team, level, domain."""
        self.slots: Counter[tuple[str, str, str]] = Counter()
        """GPUs used in bound sub-node cells, by team, node and charge."""
        self.taken: Counter[str] = Counter()
        """GPUs of each node that are in a sub-node cell, on a count, or another scheduler's."""
        self.touched: set[str] = set()
        """Nodes with any in-quota pod, or another scheduler's GPU pod."""
        for pod in snapshot.foreign:
            if pod.node in pool.gpus and (gpus := dict(pod.requests).get(pool.flavor.resource, 0)):
                self.taken[pod.node] += gpus
                self.touched.add(pod.node)
        cards: set[tuple[str, ...]] = set()
        for seat in seats:
            if seat.in_quota and seat.spot.part and seat.flavor == pool.flavor.name:
                self.charge(seat.team, seat.spot.node, seat.spot.charge, int(seat.spot.devices not in cards))
                cards.add(seat.spot.devices)
            elif seat.in_quota:
                self.touched.add(seat.spot.node)
                if seat.flavor == pool.flavor.name or self._in_cell_without_gpus(seat):
                    self.charge(seat.team, seat.spot.node, seat.spot.charge, seat.gpus)

    def _in_cell_without_gpus(self, seat: Seat) -> bool:
        """Such a pod may name no flavor, and still keeps its cell bound."""
        spot = seat.spot
        shape = slot_size(spot.charge) or spot.charge
        return not seat.gpus and spot.node in self.pool.gpus and self.owned[seat.team, shape] > 0

    def copy(self) -> Account:
        other = object.__new__(Account)
        other.pool, other.quotas, other.owned = self.pool, self.quotas, self.owned
        other.counted, other.slots, other.taken = self.counted.copy(), self.slots.copy(), self.taken.copy()
        other.domains, other.touched = set(self.domains), set(self.touched)
        return other

    def charge(self, team: str, node: str, charge: str, gpus: int) -> None:
        self.touched.add(node)
        if charge in self.pool.domain:
            self.domains.add((team, charge, self.pool.domain[charge].get(node, ("", node))))
        elif size := slot_size(charge):
            self.taken[node] += 0 if (team, node, charge) in self.slots else size
            self.slots[team, node, charge] += gpus
        else:
            self.taken[node] += gpus
            self.counted[team] += gpus if charge == COUNT else 0

    def bound(self) -> Counter[tuple[str, Shape]]:
        cells: list[tuple[str, Shape]] = [(team, level) for team, level, _ in self.domains]
        return Counter(cells + [(team, slot_size(charge)) for team, _, charge in self.slots])

    def owners(self) -> dict[str, str]:
        """The nodes inside bound cells of a node or more, with their teams."""
        members = self.pool.members
        return {node: team for team, level, domain in self.domains for node in members[level].get(domain, ())}

    def free_domains(self, level: str) -> list[list[str]]:
        free = self.pool.whole - self.touched - self.owners().keys()
        width = self.pool.width[level]
        return [
            nodes
            for nodes in self.pool.members[level].values()
            if len(nodes) >= width and free.issuperset(nodes)
        ]

    def deficits(self, neighbours: Callable[[str, int], float] = lambda node, size: inf) -> dict[Shape, int]:
        """For each level that is short, by how many GPUs. A node has at most `neighbours` cells of a size."""
        pool, unbound = self.pool, Counter[Shape]()
        for (_, shape), count in (self.owned - self.bound()).items():
            unbound[shape] += count
        short: dict[Shape, int] = {}
        need = 0
        for level in pool.levels:
            need += unbound[level] * pool.gpus_in(level)
            if need:
                short[level] = need - len(self.free_domains(level)) * pool.gpus_in(level)
        owners = self.owners()
        spare = {n: max(0, pool.gpus[n] - self.taken[n]) for n in pool.healthy if n not in owners}
        for size in sorted({shape for _, shape in self.owned if isinstance(shape, int)}, reverse=True):
            need += unbound[size] * size
            short[size] = need - size * int(
                sum(min(gpus // size, neighbours(n, size)) for n, gpus in spare.items())
            )
        need += sum(max(0, quota.gpus - self.counted[team]) for team, quota in self.quotas.items())
        short[COUNT] = need - sum(spare.values())
        return {shape: gpus for shape, gpus in short.items() if gpus > 0}

    @property
    def plain(self) -> bool:
        """Whether the promised shapes exist and tile the hardware, so that deficits are well defined."""
        shapes = {shape for _, shape in self.owned}
        sizes = sorted(shape for shape in shapes if isinstance(shape, int))
        known = all(isinstance(shape, int) or shape in self.pool.levels for shape in shapes)
        chain = zip(sizes, [*sizes[1:], self.pool.node_size], strict=False)
        tiles = all(0 < small <= large and large % small == 0 for small, large in chain)
        return not shapes or (known and tiles and self.pool.regular)


def slot_size(charge: str) -> int:
    """The GPUs of the sub-node cell that a charge names, or 0 if it names none."""
    size, slash, _ = charge.partition("/")
    return int(size) if slash and size.isdecimal() else 0
