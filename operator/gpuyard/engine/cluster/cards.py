"""GPUs that pods share.

Hardware and quota are counted in whole cards: a card is taken while any part is on it, and charged once
while any in-quota part is. Those all have one team and one charge, so parts can't take more cards than their
team is promised, however they are scattered. Caps, shares and money count the parts themselves.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import inf
from operator import attrgetter
from typing import TYPE_CHECKING

from gpuyard.engine.cluster.hosts import Classes, Host, note
from gpuyard.engine.model import CARD

if TYPE_CHECKING:
    from gpuyard.engine.cluster.accounts import Account
    from gpuyard.engine.cluster.jobs import Seat

_END = attrgetter("end")
_UNTAKEN = (False, False, False)


class Card:
    """A device that has parts on it, or a pod that gpuyard can't remove."""

    __slots__ = (
        "_taken", "end", "held", "host", "load", "owned", "owners", "resource", "rest", "seats", "stuck",
        "users", "uuid",
    )  # fmt: skip

    def __init__(self, host: Host, uuid: str, resource: str) -> None:
        self.host, self.uuid, self.resource = host, uuid, resource
        self.seats: dict[Seat, None] = {}
        self.owners: dict[Seat, None] = {}
        """Those of them that are in quota."""
        self.users: dict[Account | None, int] = {}
        """By account, its load here."""
        self.load = self.owned = 0
        self.rest = 0
        """What is left beside its parts."""
        self.end = -inf
        """When its charge ends."""
        self.held = self.stuck = 0
        """How many pods that can't be removed have all of it, and a part."""
        self._taken = _UNTAKEN

    def settle(self, account: Account | None = None) -> None:
        """Tell its host and its flavor of a change, which was that account's if it was of a seat."""
        self._take()
        before, usable = self.rest, self.seats and not (self.held or self.stuck)
        rest = self.rest = CARD - self.load if usable and self.load < CARD else 0
        host = self.host
        if (member := host.members.get(self.resource)) is None:
            return
        pool = member.pool
        pool.rest += rest - before
        pool.rests.set(self, rest)
        if self.seats:
            pool.sharing |= host.bit
        elif not any(one.seats and one.resource == self.resource for one in host.cards.values()):
            pool.sharing &= ~host.bit
        for user in () if pool.mixes else {account, *self.users}:
            if user:
                user.rests.set(self, rest if len(self.users) == 1 and user in self.users else 0)

    def _take(self) -> None:
        """Take it out of its host's rooms, or put it back. A pod that holds it whole has done so already."""
        host, stuck, was = self.host, bool(self.stuck), self._taken
        taken = _UNTAKEN if self.held else (stuck, stuck or bool(self.owners), stuck or bool(self.seats))
        if taken != was:
            host.base[self.resource] -= taken[0] - was[0]
            host.unowned[self.resource] -= taken[1] - was[1]
            host.free[self.resource] -= taken[2] - was[2]
            self._taken = taken
        if not (self.seats or self.held or stuck):
            del host.cards[self.uuid]


class Rests(Classes):
    """Hosts by the most that is left on one of their shared cards."""

    def __init__(self) -> None:
        super().__init__()
        self._of: dict[Host, dict[Card, int]] = {}

    def set(self, card: Card, rest: int) -> None:
        host = card.host
        cards = self._of.get(host)
        if cards is None:
            if rest > 0:
                self._of[host] = {card: rest}
                self.move(host.bit, 0, rest)
            return
        if cards.get(card, 0) == rest:
            return
        old = max(cards.values())
        if rest > 0:
            cards[card] = rest
        elif cards.pop(card, 0) and not cards:
            del self._of[host]
        if old != (new := max(cards.values()) if cards else 0):
            self.move(host.bit, old, new)


def _card(host: Host, uuid: str, resource: str) -> Card:
    return host.cards.get(uuid) or host.cards.setdefault(uuid, Card(host, uuid, resource))


def count_seat(seat: Seat, sign: int) -> int:
    """Returns how many GPUs are charged or released by that: 1 for the first and the last in-quota part."""
    uuid, account, change = seat.uuid, seat.account, sign * seat.part
    card = seat.host.cards.get(uuid) or _card(seat.host, uuid, seat.shape.resource)
    note(card.seats, seat, sign)
    card.load += change
    if load := card.users.pop(account, 0) + change:
        card.users[account] = load
    charged = 0
    if seat.in_quota:
        note(card.owners, seat, sign)
        charged = int(0 in (card.owned, card.owned + change))
        card.owned += change
        card.end = max(map(_END, card.owners)) if card.owners else -inf
        if account:
            account.unfilled += 0 if seat.claim else sign * CARD * charged - change
            if charged:
                note(account.cards, card, sign)
            account.owned_rests.set(card, card.owned and CARD - card.owned)
    card.settle(account)
    return charged


def count_pod(host: Host, uuids: tuple[str, ...], part: int, sign: int) -> None:
    """One that can't be removed."""
    for device in (device for device in host.node.devices if device.uuid in uuids):
        card = _card(host, device.uuid, device.resource)
        card.stuck += sign if part else 0
        card.held += 0 if part else sign
        card.settle()


def cards_of(seats: Iterable[Seat]) -> int:
    """How many GPUs those seats are on."""
    whole, shared = 0, set[object]()
    for seat in seats:
        if seat.part:
            shared.add((seat.host, seat.devices))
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
