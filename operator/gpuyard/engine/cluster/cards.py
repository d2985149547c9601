"""GPUs that pods share.

Hardware and quota are counted in whole cards: a card is taken while any part is on it, and charged once
while any in-quota part is. Those all have one team and one charge, so parts can't take more cards than their
team is promised, however they are scattered. Caps, shares and money count the parts themselves.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import inf
from typing import TYPE_CHECKING

from gpuyard.engine.cluster.hosts import Classes, Host, note
from gpuyard.engine.model import CARD

if TYPE_CHECKING:
    from gpuyard.engine.cluster.accounts import Account
    from gpuyard.engine.cluster.jobs import Seat


class Card:
    """A device that has parts on it, or a pod that gpuyard can't remove."""

    __slots__ = (
        "_taken",
        "end",
        "held",
        "host",
        "load",
        "owned",
        "owners",
        "resource",
        "seats",
        "stuck",
        "users",
        "uuid",
    )

    def __init__(self, host: Host, uuid: str, resource: str) -> None:
        self.host, self.uuid, self.resource = host, uuid, resource
        self.seats: dict[Seat, None] = {}
        self.owners: dict[Seat, None] = {}
        """Those of them that are in quota."""
        self.users: dict[Account | None, int] = {}
        """By account, its load here."""
        self.load = self.owned = 0
        self.end = -inf
        """When its charge ends."""
        self.held = self.stuck = 0
        """How many pods that can't be removed have all of it, and a part."""
        self._taken = (False, False, False)

    @property
    def rest(self) -> int:
        """What is left beside its parts."""
        return 0 if self.held or self.stuck else max(CARD - self.load, 0)

    def settle(self) -> None:
        """Take it out of its host's rooms, or put it back. A pod that holds it whole has done so already."""
        host, stuck = self.host, bool(self.stuck)
        taken = (False,) * 3 if self.held else (stuck, stuck or bool(self.owners), stuck or bool(self.seats))
        if taken != self._taken:
            for room, now, then in zip((host.base, host.unowned, host.free), taken, self._taken, strict=True):
                room[self.resource] -= now - then
            self._taken = taken
        if not (self.seats or self.held or stuck):
            del host.cards[self.uuid]


class Rests(Classes):
    """Hosts by the most that is left on one of their shared cards."""

    def __init__(self) -> None:
        super().__init__()
        self._of: dict[Host, int] = {}

    def has(self, host: Host) -> bool:
        return host in self._of

    def set(self, host: Host, rests: list[int]) -> None:
        old, new = self._of.pop(host, 0), max(rests) if rests else 0
        if old != new:
            self.move(host.bit, old, new)
        if new:
            self._of[host] = new


def _card(host: Host, uuid: str, resource: str) -> Card:
    return host.cards.get(uuid) or host.cards.setdefault(uuid, Card(host, uuid, resource))


def count_seat(seat: Seat, sign: int) -> int:
    """Returns how many GPUs are charged or released by that: 1 for the first and the last in-quota part."""
    card, account = _card(seat.host, seat.uuid, seat.shape.resource), seat.account
    rest, owned = card.rest if card.seats else 0, card.owned
    note(card.seats, seat, sign)
    card.load += sign * seat.part
    if load := card.users.pop(account, 0) + sign * seat.part:
        card.users[account] = load
    if seat.in_quota:
        note(card.owners, seat, sign)
        card.owned += sign * seat.part
        card.end = max([one.end for one in card.owners], default=-inf)
    charged = int(bool(owned) != bool(card.owned))
    card.settle()
    _index(card, rest, account)
    if account and seat.in_quota:
        account.unfilled += 0 if seat.claim else sign * (CARD * charged - seat.part)
        if charged:
            note(account.cards, card, sign)
        own = [one for one in seat.host.cards.values() if one in account.cards and one.owned < CARD]
        account.owned_rests.set(seat.host, [CARD - one.owned for one in own])
    return charged


def count_pod(host: Host, uuids: tuple[str, ...], part: int, sign: int) -> None:
    """One that can't be removed."""
    for device in (device for device in host.node.devices if device.uuid in uuids):
        card = _card(host, device.uuid, device.resource)
        rest = card.rest if card.seats else 0
        card.stuck += sign if part else 0
        card.held += 0 if part else sign
        card.settle()
        _index(card, rest, None)


def _index(card: Card, rest_before: int, left: Account | None) -> None:
    host = card.host
    if (member := host.members.get(card.resource)) is None:
        return
    pool, shared = (
        member.pool,
        [one for one in host.cards.values() if one.seats and one.resource == card.resource],
    )
    pool.rest += (card.rest if card.seats else 0) - rest_before
    pool.sharing = pool.sharing | host.bit if shared else pool.sharing & ~host.bit
    roomy = [(rest, one.users) for one in shared if (rest := one.rest)]
    pool.rests.set(host, [rest for rest, _ in roomy])
    for account in () if pool.mixes else {left, *card.users}:
        if account:
            account.rests.set(host, [rest for rest, users in roomy if account in users and len(users) == 1])


def cards_of(seats: Iterable[Seat]) -> int:
    """How many GPUs those seats are on."""
    whole, shared = 0, set[tuple[Host, str]]()
    for seat in seats:
        if seat.part:
            shared.add((seat.host, seat.uuid))
        else:
            whole += seat.gpus
    return whole + len(shared)


def released(seat: Seat, at: float) -> int:
    """The GPUs that an in-quota seat has given back by then. One of a card's owners stands for all."""
    if not seat.part:
        return seat.gpus if seat.end <= at else 0
    card = seat.host.cards[seat.uuid]
    return int(seat is next(iter(card.owners)) and card.end <= at)


def prolongs(seat: Seat) -> bool:
    """Whether its card has room, and is charged for as long as it is only because of this part."""
    card = seat.host.cards.get(seat.uuid)
    if card is None or card.owned >= CARD or seat not in card.owners:
        return False
    return all(other.end < seat.end for other in card.owners if other.unit is not seat.unit)
