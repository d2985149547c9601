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

from gpuyard.engine.cluster.hosts import Host, note
from gpuyard.engine.model import CARD

if TYPE_CHECKING:
    from gpuyard.engine.cluster.accounts import Account
    from gpuyard.engine.cluster.cells import Cell
    from gpuyard.engine.cluster.jobs import Seat

_END = attrgetter("end")
_UNTAKEN = (False, False, False)


class Card:
    """A device that has parts on it, or a pod that gpuyard can't remove."""

    __slots__ = (
        "_taken", "cell", "end", "held", "host", "load", "owned", "owners", "resource", "rest", "seats",
        "stuck", "users", "uuid",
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
        self.cell: Cell | None = None
        """When its charge ends, and the cell that pays, while it has owners."""
        self.held = self.stuck = 0
        """How many pods that can't be removed have all of it, and a part."""
        self._taken = _UNTAKEN

    def settle(self) -> None:
        """Tell its host, its flavor and its users of a change."""
        host, held, stuck, seats = self.host, self.held, self.stuck > 0, self.seats
        # A pod that holds it whole has taken it out of its host's rooms already.
        taken = _UNTAKEN if held else (stuck, stuck or self.owned > 0, stuck or self.load > 0)
        if taken != (was := self._taken):
            host.base[self.resource] -= taken[0] - was[0]
            host.unowned[self.resource] -= taken[1] - was[1]
            host.free[self.resource] -= taken[2] - was[2]
            self._taken = taken
        if not (seats or held or stuck):
            del host.cards[self.uuid]
        before = self.rest
        self.rest = CARD - self.load if 0 < self.load < CARD and not (held or stuck) else 0
        if (member := host.members.get(self.resource)) is None:
            return
        pool = member.pool
        pool.rest += self.rest - before
        pool.rests.stale[host] = None
        if seats:
            pool.sharing |= host.bit
        elif not [one for one in host.cards.values() if one.seats and one.resource == self.resource]:
            pool.sharing &= ~host.bit
        for user in self.users:
            if user:
                user.rests.stale[host] = None


def _card(host: Host, uuid: str, resource: str) -> Card:
    return host.cards.get(uuid) or host.cards.setdefault(uuid, Card(host, uuid, resource))


def count_seat(seat: Seat, sign: int) -> int:
    """Returns how many GPUs are charged or released by that: 1 for the first and the last in-quota part."""
    host, uuid, account, change = seat.host, seat.uuid, seat.account, sign * seat.part
    card = host.cards.get(uuid) or _card(host, uuid, seat.shape.resource)
    note(card.seats, seat, sign)
    card.load += change
    if load := card.users.pop(account, 0) + change:
        card.users[account] = load
    elif account:
        account.rests.stale[host] = None
    charged = 0
    if seat.in_quota:
        note(card.owners, seat, sign)
        charged = 0 if card.owned and card.owned + change else 1
        card.owned += change
        if sign > 0 and seat.end > card.end:
            card.end, card.cell = seat.end, seat.cell
        elif sign < 0 and seat.end == card.end:
            card.end = max(map(_END, card.owners)) if card.owners else -inf
        if account:
            account.unfilled += 0 if seat.claim else sign * CARD * charged - change
            account.owned_rests.stale[host] = None
            if charged:
                note(account.cards, card, sign)
    card.settle()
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
