"""A flavor's hardware, what teams are promised of it, and the one safety invariant.

Levels run from the widest down: the topology, the node, sub-node sizes, and last plain counts. At each,
`whole` is how many such shapes in-quota work has left untouched, and `unbound` how many are promised
but not in use. The invariant is that no level is short: its whole shapes cover its own unbound promises
and those of every wider level. Each member works out its part from scratch whenever its host changes.
"""

from __future__ import annotations

from bisect import insort
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from math import inf
from operator import mul
from typing import TYPE_CHECKING

from gpuyard.engine.cluster.cards import cards_of
from gpuyard.engine.cluster.hosts import Classes, Host, Measured, toggle
from gpuyard.engine.matching import NAME, untolerated
from gpuyard.engine.model import CARD, NODE, Amounts, Assignment, Device, Flavor, Fractions, Toleration

if TYPE_CHECKING:
    from gpuyard.engine.cluster.accounts import Account
    from gpuyard.engine.cluster.departments import Branch
    from gpuyard.engine.cluster.jobs import Seat

COUNT = "count"
SMALL = 16
"""On a flavor of up to so many nodes, all are put to the solver and no search is put off."""
SHARED = ("cpu", "memory")
"""What a promised GPU comes with its share of."""


def usual(counts: Mapping[int, int]) -> int:
    """The most common size; of equally common ones, the largest."""
    return max(counts, key=lambda size: (counts[size], size), default=0)


def deepens(before: list[int], after: list[int]) -> bool:
    """Whether a level has become short, or shorter, between two calls of `Pool.slacks`."""
    return min(after) < 0 and any(now < min(then, 0) for now, then in zip(after, before, strict=True))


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
        self.tops: list[Account | Branch] = []
        """The teams and departments that are part of no department."""
        self.by_free = Classes()
        self.by_unowned = Classes()
        self.by_size = Classes()
        self.by_full = Classes()
        self.free = 0
        self.shares = self.exact and flavor.fractions is not Fractions.NEVER
        self.mixes = self.shares and flavor.fractions is Fractions.ACROSS_TEAMS
        self.grain = 1 if self.shares else CARD
        """The least load that a pod can have."""
        self.by_memory = Classes()
        """The hosts that have a card of that size which can be shared. An unknown size is 1."""
        self.rests = Measured(self._rest_on)
        """Hosts by the most that is left on one of their shared cards."""
        self.loans = Measured(self._least_loan_on)
        """Hosts by the load of their smallest borrower, as of the last decision."""
        self.rest = self.sharing = 0
        """What is left on all the cards that have parts, and their hosts."""
        self.vacant = 0
        """Hosts with no in-quota work and in no cell."""
        self.without_gpus: Counter[str] = Counter()
        """By team, the `NodeInFlavor.worth` of the in-quota pods of its jobs that have no GPUs."""
        self.guarded: list[int] = []
        """The levels at which some team is promised cells."""
        self.evened, self.evens_at = inf, -inf
        """The last eviction of a round that evens out a large flavor's shares, and when the next begins."""
        self.gathered = -inf
        """When a large flavor was last searched for parts that could move together."""

    def _rest_on(self, host: Host) -> int:
        return max([card.rest for card in host.cards.values() if card.resource == self.resource], default=0)

    def _least_loan_on(self, host: Host) -> int:
        member = host.members.get(self.resource)
        return min([s.unit.load for s in host.seats if s.member is member and not s.in_quota], default=0)

    @property
    def small(self) -> bool:
        return len(self.members) <= SMALL

    @property
    def idle(self) -> int:
        """As a load."""
        return CARD * self.free + self.rest

    def keys(self, labels: dict[str, str]) -> list[tuple[str, ...]]:
        """A host's domain at each level, or () where a label is missing. Blocks may reuse rack names."""
        values = [labels.get(level.label, "") for level in self.flavor.topology]
        wide = (tuple(values[: at + 1]) if value else () for at, value in enumerate(values))
        return [*wide, (labels[NAME],)]

    def usual_shapes(self) -> list[int]:
        """The nodes in a domain of each level above the node, and last the GPUs in a node."""
        nodes = [usual(Counter(len(d.members) for d in domains.values())) for domains in self.domains[:-1]]
        return [*nodes, usual({gpus: mask.bit_count() for gpus, mask in self.by_full.items()})]

    def shape_levels(self, sub_sizes: Iterable[int]) -> None:
        """Fix the levels and their sizes, once the members are known."""
        self.shapes = self.usual_shapes()
        node = self.shapes[-1]
        subs = sorted({size for size in sub_sizes if 0 < size < node}, reverse=True)
        self.levels: list[str | int] = [*(level.name for level in self.flavor.topology), NODE, *subs, COUNT]
        self.nodes_in = [*self.shapes[:-1], 1 if node else 0]
        self.size = [*(nodes * node for nodes in self.nodes_in), *subs, 1]
        self.count_level = len(self.levels) - 1
        self._taken_by = [
            [*(wide // (size or 1) for wide in self.size[:at]), 1] for at, size in enumerate(self.size)
        ]
        """By level, how many of it go into one of each wider level, and last into one of its own."""
        self.whole = [0] * len(self.levels)
        self.unbound = [0] * len(self.levels)
        self.whole_mask = [0] * (self.node_level + 1)

    def level_of(self, shape: str | int) -> int | None:
        if shape == self.size[self.node_level]:
            return self.node_level
        return self.levels.index(shape) if shape in self.levels[:-1] else None

    def cell_named(self, label: str) -> tuple[int | None, int | None]:
        """The level and the slot of a `Spot.charge`."""
        size, _, slot = label.partition("/")
        level = self.level_of(int(size) if size.isdecimal() and slot else label)
        return level, int(slot) if slot.isdecimal() else None

    def mark(self, domain: Domain, level: int, whole: bool) -> bool:
        """Returns whether that is news."""
        if domain.whole == whole:
            return False
        domain.whole = whole
        self.whole[level] += 1 if whole else -1
        self.whole_mask[level] ^= domain.mask
        return True

    def judge(self, domain: Domain, level: int) -> None:
        intact = (domain.mask & self.whole_mask[self.node_level]).bit_count()
        self.mark(domain, level, intact >= self.nodes_in[level] and domain.mask & self.vacant == domain.mask)

    def need(self, level: int, unbound: list[int]) -> int:
        return sum(map(mul, unbound, self._taken_by[level]))

    def slack(self, level: int) -> int:
        return self.whole[level] - self.need(level, self.unbound)

    def slacks(self) -> list[int]:
        """Of each level that a placement can make short. Plain counts alone can't be."""
        if not self.guarded:
            return []
        return [self.slack(level) for level in range(self.guarded[0], len(self.levels))]

    @property
    def short_of_cells(self) -> bool:
        return any(slack < 0 for slack in self.slacks())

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

    __slots__ = (
        "_shapes", "_vacant", "devices", "domains", "free", "full", "gpus", "host", "pool", "unowned",
    )  # fmt: skip

    def __init__(self, host: Host, pool: Pool, devices: tuple[Device, ...]) -> None:
        self.host = host
        self.pool = pool
        self.devices = devices
        self.gpus = host.capacity[pool.resource]
        self.full = max(self.gpus, 0 if pool.exact else dict(host.node.capacity).get(pool.resource, 0))
        self.domains: list[Domain | None] = []
        """By level, down to its own node; None where it lacks the label."""
        self.free = self.unowned = 0
        self._vacant = False
        self._shapes: dict[int, int] = {}
        insort(pool.members, self, key=lambda member: member.host.rank)
        pool.mask |= host.bit
        pool.by_size.move(host.bit, 0, self.gpus)
        pool.by_full.move(host.bit, 0, self.full)
        self._count_cards()
        for level, key in enumerate(pool.keys(host.labels)):
            domain = pool.domains[level].setdefault(key, Domain(key)) if key else None
            self.domains.append(domain)
            if domain:
                pool.mark(domain, level, False)
                domain.members.append(self)
                domain.mask |= host.bit

    def _count_cards(self) -> None:
        for memory in {one.memory or 1 for one in self.devices if one.divisible} if self.pool.shares else ():
            toggle(self.pool.by_memory, memory, self.host.bit)

    def leave(self) -> None:
        """Its host is out of use already, and so counts for nothing."""
        pool, bit = self.pool, self.host.bit
        pool.members.remove(self)
        pool.mask ^= bit
        pool.vacant &= ~bit
        pool.by_size.move(bit, self.gpus, 0)
        pool.by_full.move(bit, self.full, 0)
        self._count_cards()
        own = (one for account in pool.accounts.values() for one in (account.rests, account.owned_rests))
        for measured in (pool.rests, pool.loans, *(own if pool.shares else ())):
            measured.forget(self.host)
        for level, domain in enumerate(self.domains):
            if domain:
                pool.mark(domain, level, False)
                domain.members.remove(self)
                domain.mask ^= bit
                if domain.members:
                    pool.judge(domain, level)
                else:
                    del pool.domains[level][domain.key]

    def refresh_free(self) -> None:
        pool, host = self.pool, self.host
        free = left if host.healthy and (left := host.free[pool.resource]) > 0 else 0
        if free != self.free:
            pool.by_free.move(host.bit, self.free, free)
            pool.free += free - self.free
            self.free = free

    def refresh(self) -> None:
        pool, host = self.pool, self.host
        self.refresh_free()
        unowned = left if host.healthy and (left := host.unowned[pool.resource]) > 0 else 0
        if unowned != self.unowned:
            pool.by_unowned.move(host.bit, self.unowned, unowned)
            self.unowned = unowned
        vacant = not host.owner_seats and host.cell is None
        spare = self._spare()
        for level in range(pool.node_level + 1, pool.count_level + 1):
            count = spare if level == pool.count_level else self._subcells(pool.size[level], spare)
            pool.whole[level] += count - self._shapes.get(level, 0)
            self._shapes[level] = count
        whole = vacant and spare >= pool.size[pool.node_level] and not self.shared
        own = self.domains[-1]
        changed = own and pool.mark(own, pool.node_level, whole)
        if vacant != self._vacant:
            pool.vacant ^= host.bit
            self._vacant = vacant
        elif not changed:
            return
        for level in range(pool.node_level):
            if domain := self.domains[level]:
                pool.judge(domain, level)

    @property
    def sound(self) -> bool:
        """Whether promises can rely on it. A taint named after the resource is one that GPU pods tolerate."""
        node, flavor = self.host.node, self.pool.flavor
        if not self.host.healthy or not node.taints:
            return self.host.healthy
        return not untolerated(node.taints, (*flavor.tolerations, Toleration(flavor.resource, "Exists")))

    @property
    def shared(self) -> bool:
        """Whether a pod that gpuyard can't remove holds some of its GPUs."""
        return self.host.base[self.pool.resource] < self.gpus

    @property
    def intact(self) -> bool:
        return self.gpus >= self.pool.size[self.pool.node_level] and self.sound and not self.shared

    def _spare(self) -> int:
        """GPUs that are left to keep unbound promises with."""
        host = self.host
        if host.cell or not self.unowned or not self.sound or (host.claims and host.reserved):
            return 0
        spare = host.unowed(self.pool.resource) if host.subcells else self.unowned
        for claim, share in host.claims.items():
            spare -= share.idle(self.pool.resource) if claim.reservation else 0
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

    def worth(self, requests: Amounts) -> int:
        """How many thousandths of a GPU have that much CPU and memory for their share."""
        has = self.host.capacity
        shares = (-(-1000 * self.gpus * amount // has[n]) for n, amount in requests if n in SHARED and has[n])
        return max(shares, default=0)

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

    def owed_devices(self, fixed: bool = True) -> set[str]:
        host = self.host
        taken = {uuid for seat in host.seats if seat.in_quota for uuid in seat.devices}
        taken.update(uuid for seen in host.fixed for uuid in seen.devices if fixed)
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
    def damaged(self) -> bool:
        pool = self.account.pool
        return (
            self.level <= pool.node_level and sum(m.intact for m in self.members) < pool.nodes_in[self.level]
        )

    def ends_by(self, at: float) -> bool:
        for seat in self.seats:  # noqa: SIM110 (three times as fast as all())
            if seat.end > at:
                return False
        return True

    def idle(self, resource: str) -> int:
        """What a sub-node cell is owed and does not use."""
        share = self.members[0].share(resource, self.account.pool.size[self.level])
        used = sum(amount for seat in self.seats for name, amount in seat.requests if name == resource)
        if self.members[0].host.cards and resource == self.account.pool.resource:
            used += cards_of(seat for seat in self.seats if seat.part)
        return max(share - used, 0)
