"""Nodes as the engine sees them, and sets of them.

A set of hosts is an integer with one bit per host, so that "healthy, in this rack, with 4 GPUs free"
is a few ANDs however large the cluster is. After a rebuild, neighbours have adjacent bits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from gpuyard.engine.matching import NAME
from gpuyard.engine.model import PORT, Amounts, Node

if TYPE_CHECKING:
    from gpuyard.engine.cluster.cards import Card
    from gpuyard.engine.cluster.cells import Cell, NodeInFlavor
    from gpuyard.engine.cluster.claims import Claim, ClaimOnNode
    from gpuyard.engine.cluster.jobs import Seat, Unit
    from gpuyard.engine.cluster.seen_pods import SeenPod

HOSTNAME = "kubernetes.io/hostname"
K = TypeVar("K")


class Room(dict[str, int]):
    """Amounts of a node's resources."""

    def __missing__(self, resource: str) -> int:
        return 1 if resource.startswith(PORT) else 0

    def fits(self, requests: Amounts) -> bool:
        for resource, amount in requests:  # noqa: SIM110 (three times as fast as all())
            if self[resource] < amount:
                return False
        return True

    def add(self, requests: Amounts, sign: int) -> None:
        for resource, amount in requests:
            self[resource] += sign * amount


class Host:
    __slots__ = (
        "base", "bit", "capacity", "cards", "cell", "claims", "fixed", "free", "healthy", "index", "labels",
        "leaving", "members", "name", "node", "owner_seats", "rank", "seats", "subcells", "unowned",
    )  # fmt: skip

    def __init__(
        self, node: Node, index: int, capacity: dict[str, int], rank: tuple[tuple[int, str], ...]
    ) -> None:
        self.node = node
        self.name = node.name
        self.index = index
        self.bit = 1 << index
        self.rank = rank
        self.healthy = node.healthy
        self.labels = labels_of(node)
        self.capacity = Room(capacity)
        self.base = Room(capacity)
        """Less what gpuyard can't remove: other schedulers' pods, and victims that won't exit."""
        self.unowned = Room(capacity)
        """Less in-quota work too: what would be free with all borrowers gone."""
        self.free = Room(capacity)
        """Less borrowers too. Pods that are leaving are already counted as gone."""
        self.seats: dict[Seat, None] = {}
        self.owner_seats = 0
        """In-quota seats, but for those in a reservation."""
        self.cards: dict[str, Card] = {}
        self.fixed: dict[SeenPod, None] = {}
        self.leaving: dict[SeenPod, None] = {}
        self.members: dict[str, NodeInFlavor] = {}
        """Its place in the pool of each of its GPU resources."""
        self.cell: Cell | None = None
        """The cell, of a node or wider, that it is bound in."""
        self.subcells: dict[Cell, None] = {}
        self.claims: dict[Claim, ClaimOnNode] = {}

    @property
    def reserved(self) -> bool:
        """Whether a reservation keeps all of it from other teams."""
        return any(c.reservation and (share.whole or share.exclusive) for c, share in self.claims.items())

    @property
    def divided(self) -> bool:
        """Whether sub-node cells can be on it, which are owed CPUs that they don't use."""
        for member in self.members.values():  # noqa: SIM110 (three times as fast as any())
            if member.pool.count_level > member.pool.node_level + 1:
                return True
        return False

    def awaited_by(self) -> list[str]:
        """The `quota` topics of the teams whose holds or reservations have a cell here."""
        return [claim.account.team.topics.quota for claim in self.claims if claim.account and claim.cells]

    def unowed(self, resource: str) -> int:
        """What in-quota work and bound sub-node cells leave."""
        return self.unowned[resource] - sum(cell.idle(resource) for cell in self.subcells)

    def empty_now(self, unit: Unit) -> Room:
        """What is left now beside that unit. Pods that leave count, and others still to be made don't."""
        room = Room(self.free)
        for seat in self.seats:
            if not seat.unit.started and seat.unit is not unit:
                room.add(seat.requests, 1)
        left = {seen.devices[0] for seen in self.leaving if seen.part}
        for card in self.cards.values():
            if card.held or card.stuck or any(s.unit.started or s.unit is unit for s in card.seats):
                left.discard(card.uuid)
            else:
                room[card.resource] += 1
        for seen in self.leaving:
            room.add(seen.requests, -1)
        for device in self.node.devices if left else ():
            room[device.resource] -= device.uuid in left
        return room

    def refresh(self) -> None:
        for member in self.members.values():
            member.refresh()


class Classes(dict[int, int]):
    """The sets of hosts that have exactly so many GPUs of some sort. Those with none are left out."""

    def move(self, bit: int, old: int, new: int) -> None:
        if old and (left := self[old] ^ bit):
            self[old] = left
        elif old:
            del self[old]
        if new:
            self[new] = self.get(new, 0) | bit

    def at_least(self, gpus: int) -> int:
        found = 0
        for size, mask in self.items():
            if size >= gpus:
                found |= mask
        return found

    def pods(self, gpus: int, within: int) -> int:
        """How many pods of that size the hosts could take, going by GPUs alone."""
        pods = 0
        for size, mask in self.items():
            if size >= gpus:
                pods += size // gpus * (mask & within).bit_count()
        return pods


class Measured:
    """Hosts by a measure, which is taken only when they are asked for: most changes are soon undone."""

    __slots__ = ("_classes", "_found", "_measure", "stale")

    def __init__(self, measure: Callable[[Host], int]) -> None:
        self._measure, self._classes = measure, Classes()
        self._found: dict[Host, int] = {}
        self.stale: dict[Host, None] = {}

    def __call__(self) -> Classes:
        if self.stale:
            found = self._found
            for host in self.stale:
                old, new = found.pop(host, 0), self._measure(host)
                if new:
                    found[host] = new
                if new != old:
                    self._classes.move(host.bit, old, new)
            self.stale.clear()
        return self._classes

    def forget(self, host: Host) -> None:
        self.stale.pop(host, None)
        self._classes.move(host.bit, self._found.pop(host, 0), 0)


def labels_of(node: Node) -> dict[str, str]:
    return {HOSTNAME: node.name, **dict(node.labels), NAME: node.name}


def toggle(masks: dict[K, int], key: K, bit: int) -> None:
    if mask := masks.get(key, 0) ^ bit:
        masks[key] = mask
    else:
        del masks[key]


def note(members: dict[K, None], member: K, sign: int) -> None:
    if sign > 0:
        members[member] = None
    else:
        del members[member]


def hosts_in(hosts: list[Host], mask: int) -> Iterator[Host]:
    while mask:
        lowest = mask & -mask
        yield hosts[lowest.bit_length() - 1]
        mask ^= lowest


def mask_of(hosts: Iterable[Host]) -> int:
    mask = 0
    for host in hosts:
        mask |= host.bit
    return mask
