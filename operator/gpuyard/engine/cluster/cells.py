"""A flavor's hardware, what teams are promised of it, and the one safety invariant.

Levels run from the widest down: the topology, the node, sub-node sizes, and last plain counts. At each,
`whole` is how many such shapes in-quota work has left untouched, and `unbound` how many are promised
but not in use. The invariant is that no level is short: its whole shapes cover its own unbound promises
and those of every wider level. Each member works out its part from scratch whenever its host changes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gpuyard.engine.cluster.hosts import Classes, Host
from gpuyard.engine.matching import untolerated
from gpuyard.engine.model import NODE, Assignment, Device, Flavor, Toleration

if TYPE_CHECKING:
    from gpuyard.engine.cluster.accounts import Account
    from gpuyard.engine.cluster.jobs import Seat

COUNT = "count"
SHARED = ("cpu", "memory")
"""What a sub-node cell has its share of, beside its GPUs."""


def usual(sizes: Iterable[int]) -> int:
    """The most common size; of equally common ones, the largest."""
    counts = Counter(sizes)
    return max(counts, key=lambda size: (counts[size], size), default=0)


@dataclass(slots=True, eq=False)
class Domain:
    """One node, rack, block or the like."""

    key: tuple[str, ...]
    members: list[NodeInFlavor] = field(default_factory=list)
    mask: int = 0
    reach: int = 0
    """Its hosts, and those of other flavors or without GPUs that have the same labels."""
    whole: bool = False


class Pool:
    """All the hardware of one flavor."""

    def __init__(self, flavor: Flavor) -> None:
        self.flavor = flavor
        self.name = flavor.name
        self.resource = flavor.resource
        self.exact = flavor.assignment is not Assignment.COUNT
        self.node_level = len(flavor.topology)
        self.members: list[NodeInFlavor] = []
        self.mask = 0
        self.domains: list[dict[tuple[str, ...], Domain]] = [{} for _ in range(self.node_level + 1)]
        self.accounts: dict[str, Account] = {}
        self.by_free = Classes()
        self.by_unowned = Classes()
        self.by_size = Classes()
        self.free = 0
        self.vacant = 0
        """Hosts with no in-quota work and in no cell."""
        self.guarded: list[int] = []
        """The levels at which some team is promised cells."""

    def shape_levels(self, sub_sizes: Iterable[int]) -> None:
        """Fix the levels and their sizes, once the members are known."""
        node = usual(member.full for member in self.members)
        subs = sorted({size for size in sub_sizes if 0 < size < node}, reverse=True)
        self.levels: list[str | int] = [*(level.name for level in self.flavor.topology), NODE, *subs, COUNT]
        self.nodes_in = [usual(len(d.members) for d in domains.values()) for domains in self.domains]
        self.size = [*(nodes * node for nodes in self.nodes_in), *subs, 1]
        self.count_level = len(self.levels) - 1
        self.whole = [0] * len(self.levels)
        self.unbound = [0] * len(self.levels)
        self.whole_mask = [0] * (self.node_level + 1)

    def level_of(self, shape: str | int) -> int | None:
        if shape == self.size[self.node_level]:
            return self.node_level
        return self.levels.index(shape) if shape in self.levels[:-1] else None

    def need(self, level: int, unbound: list[int]) -> int:
        size = self.size[level] or 1
        return sum(unbound[wider] * (self.size[wider] // size) for wider in range(level)) + unbound[level]

    def slack(self, level: int) -> int:
        return self.whole[level] - self.need(level, self.unbound)

    def slacks(self) -> list[int]:
        """Of each level that a placement can make short. Plain counts alone can't be."""
        if not self.guarded:
            return []
        return [self.slack(level) for level in range(self.guarded[0], len(self.levels))]

    def deepens(self, before: list[int]) -> bool:
        """Whether a level has become short, or shorter, since `slacks` gave `before`."""
        return any(now < min(then, 0) for now, then in zip(self.slacks(), before, strict=True))

    def needed_whole(self, level: int) -> int:
        """The hosts that work of this level must leave alone, because a wider promise needs them."""
        hosts = 0
        if self.guarded:
            for wider in range(self.guarded[0], min(level, self.node_level + 1)):
                if self.slack(wider) <= 0:
                    hosts |= self.whole_mask[wider]
        return hosts


class NodeInFlavor:
    """One host's part in one pool."""

    def __init__(self, host: Host, pool: Pool, devices: tuple[Device, ...]) -> None:
        self.host = host
        self.pool = pool
        self.devices = devices
        self.gpus = host.capacity[pool.resource]
        self.full = (
            self.gpus if pool.exact else max(self.gpus, dict(host.node.capacity).get(pool.resource, 0))
        )
        self.domains: list[Domain | None] = []
        """By level, down to its own node; None where it lacks the label."""
        self.free = self.unowned = 0
        self._vacant = False
        self._shapes: list[int] = []

    def refresh_free(self) -> None:
        pool, host = self.pool, self.host
        free = max(host.free[pool.resource], 0) if host.node.healthy else 0
        if free != self.free:
            pool.by_free.move(host.bit, self.free, free)
            pool.free += free - self.free
            self.free = free

    def refresh(self) -> None:
        pool, host = self.pool, self.host
        self.refresh_free()
        unowned = max(host.unowned[pool.resource], 0) if host.node.healthy else 0
        if unowned != self.unowned:
            pool.by_unowned.move(host.bit, self.unowned, unowned)
            self.unowned = unowned
        vacant = not host.owner_seats and host.cell is None
        spare = self._spare()
        subs = pool.size[pool.node_level + 1 : -1]
        shapes = [*(self._subcells(size, spare) for size in subs), spare]
        for offset, count in enumerate(shapes):
            pool.whole[pool.node_level + 1 + offset] += count - (self._shapes[offset] if self._shapes else 0)
        self._shapes = shapes
        whole = vacant and spare >= pool.size[pool.node_level] and not self.shared
        changed = self._mark(pool.node_level, whole)
        if vacant != self._vacant:
            pool.vacant ^= host.bit
            self._vacant = vacant
        elif not changed:
            return
        for level in range(pool.node_level):
            if domain := self.domains[level]:
                intact = (domain.mask & pool.whole_mask[pool.node_level]).bit_count()
                self._mark(level, intact >= pool.nodes_in[level] and domain.mask & pool.vacant == domain.mask)

    @property
    def sound(self) -> bool:
        """Whether promises can rely on it. A taint named after the resource is one that GPU pods tolerate."""
        node, flavor = self.host.node, self.pool.flavor
        if not node.healthy or not node.taints:
            return node.healthy
        return not untolerated(node.taints, (*flavor.tolerations, Toleration(flavor.resource, "Exists")))

    @property
    def shared(self) -> bool:
        """Whether a pod that gpuyard can't remove holds some of its GPUs."""
        return self.host.base[self.pool.resource] < self.gpus

    def _mark(self, level: int, whole: bool) -> bool:
        domain = self.domains[level]
        if domain is None or domain.whole == whole:
            return False
        domain.whole = whole
        self.pool.whole[level] += 1 if whole else -1
        self.pool.whole_mask[level] ^= domain.mask
        return True

    def _spare(self) -> int:
        """GPUs that are left to keep unbound promises with."""
        host = self.host
        if host.cell or not self.unowned or not self.sound:
            return 0
        spare = host.unowed(self.pool.resource) if host.subcells else self.unowned
        for claim, share in host.claims.items():
            if claim.reservation:
                if share.whole or share.exclusive:
                    return 0
                spare -= share.idle(self.pool.resource)
        return max(spare, 0)

    def _subcells(self, size: int, spare: int) -> int:
        count = spare // size
        for resource in SHARED if count else ():
            if (share := self.share(resource, size)) > 0:
                count = min(count, max(self.host.unowed(resource), 0) // share)
        if count and (blocks := self.blocks(size)):
            taken = self.owed_devices()
            count = min(count, sum(taken.isdisjoint(block) for block in blocks))
        return count

    def share(self, resource: str, gpus: int) -> int:
        """How much of a resource goes with that many of its GPUs."""
        if resource == self.pool.resource:
            return gpus
        return self.host.base[resource] * gpus // max(self.gpus, 1) if resource in SHARED else 0

    def blocks(self, size: int) -> list[tuple[str, ...]]:
        """The sets of neighbouring devices that can be a cell of that size; none unless they are exact."""
        if not self.devices or self.pool.flavor.pods_per_device > 1:
            return []
        groups: dict[str, list[str]] = {}
        for device in self.devices:
            groups.setdefault(device.group, []).append(device.uuid)
        rows = list(groups.values())
        if max(map(len, rows)) < size:
            rows = [[device.uuid for device in self.devices]]
        return [tuple(row[at : at + size]) for row in rows for at in range(0, len(row) - size + 1, size)]

    def owed_devices(self) -> set[str]:
        host = self.host
        taken = {uuid for seat in host.seats if seat.in_quota for uuid in seat.devices}
        taken.update(uuid for seen in host.fixed for uuid in seen.devices)
        taken.update(uuid for cell in host.subcells for uuid in cell.devices)
        taken.update(uuid for share in host.claims.values() for uuid in share.devices)
        return taken


@dataclass(slots=True, eq=False)
class Cell:
    """One promised shape on particular hardware. It is bound while it has seats."""

    account: Account
    level: int
    key: Hashable
    members: list[NodeInFlavor]
    label: str
    """As `Spot.charge` has it."""
    devices: tuple[str, ...] = ()
    seats: dict[Seat, None] = field(default_factory=dict)
    gpus: int = 0

    @property
    def room(self) -> int:
        return self.account.pool.size[self.level] - self.gpus

    @property
    def end(self) -> float:
        return max(seat.end for seat in self.seats)

    def idle(self, resource: str) -> int:
        """What a sub-node cell is owed and does not use."""
        share = self.members[0].share(resource, self.account.pool.size[self.level])
        used = sum(amount for seat in self.seats for name, amount in seat.requests if name == resource)
        return max(share - used, 0)
