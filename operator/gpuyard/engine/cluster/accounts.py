"""What one team is promised of one flavor, what it uses, and what is left over a span of time."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from itertools import accumulate
from math import inf
from typing import TYPE_CHECKING

from gpuyard.engine.cluster.cards import Card, released
from gpuyard.engine.cluster.cells import Cell, Pool
from gpuyard.engine.cluster.departments import Branch
from gpuyard.engine.cluster.hosts import Host, Measured
from gpuyard.engine.cluster.wakeups import PutOff, Wait
from gpuyard.engine.model import CARD, Quota, WithinTeam

if TYPE_CHECKING:
    from gpuyard.engine.cluster.claims import Claim
    from gpuyard.engine.cluster.jobs import Seat
    from gpuyard.engine.cluster.teams import TeamState

Means = list[tuple[int, int]]
"""Lumps of quota that pods can't straddle: such a load, on those hosts."""


class Account:
    def __init__(self, team: TeamState, pool: Pool, quota: Quota | None, parent: Branch | None) -> None:
        self.team = team
        self.pool = pool
        self.quota = quota
        """None if the flavor is off limits to the team, whose old work may still run there."""
        self.promised = [0] * len(pool.levels)
        """Cells by level, and last the plain count."""
        self.unshaped: list[tuple[str | int, int]] = []
        """Promised cells that this hardware has no such shape for."""
        if quota:
            self.promised[-1] = quota.gpus
            for shape, count in quota.cells:
                if (level := pool.level_of(shape)) is not None:
                    self.promised[level] += count
                elif count:
                    self.unshaped.append((shape, count))
        self.total = sum(count * size for count, size in zip(self.promised, pool.size, strict=True))
        self.used = [0] * len(pool.levels)
        self.cells: dict[Hashable, Cell] = {}
        self.cell_mask = 0
        self.timed: dict[Seat, None] = {}
        """Seats on the plain count that have a known end."""
        self.claims: list[Claim] = []
        self.in_quota = 0
        """GPUs. One that it shares counts whole."""
        self.borrowed = self.reserved = self.stuck = self.unfilled = 0
        """Loads. The last is what its in-quota parts leave of the cards that its quota pays for."""
        self.cards: dict[Card, None] = {}
        """Those that have its in-quota parts."""
        self.owned_rests = Measured(self._owned_rest_on)
        """What those parts leave."""
        self.rests = pool.rests if pool.mixes else Measured(self._rest_on)
        """What is free on the shared cards that it may join."""
        self.share = 0.0
        """What it has borrowed, for its weight."""
        self.outside = 0
        """GPUs of pods that bypass the queue. They are also in `used`, `in_quota` and `stuck`."""
        self.borrow_mask = 0
        self.set_aside = [0] * len(pool.levels)
        """Promises that reserved hardware already stands for, so that the pool need not keep them."""
        self.paid = 0
        """GPUs of its quota that active reservations take."""
        self.searched: Wait | None = None
        """Since when no room can be made for its borrowers."""
        self.means: dict[bool, tuple[Wait, Hashable, int, Means]] = {}
        """The last that `means.within_reach` worked out, with and without its team's hold."""
        self.put_off = PutOff(team.topics.later)
        self._on_reserved: list[set[Cell]] = [set() for _ in pool.levels]
        self.unbound = [0] * len(pool.levels)
        for level in range(len(pool.levels)):
            self.refresh(level)
        self.parent, self.above = parent, parent.path if parent else ()
        self.path: tuple[Account | Branch, ...] = (self, *self.above)
        self.usable = quota is not None and not team.members
        self._capped_by = [branch for branch in self.above if branch.limit is not None]
        self._reported = 0
        (parent.children if parent else pool.tops).append(self)
        for branch in self.above:
            branch.add(promised=self.total)
            branch.usable |= self.usable

    def _owned_rest_on(self, host: Host) -> int:
        return max([CARD - card.owned for card in host.cards.values() if card in self.cards] + [0])

    def _rest_on(self, host: Host) -> int:
        own = [card.rest for card in host.cards.values() if self in card.users and len(card.users) == 1]
        return max(own, default=0)

    def refresh(self, level: int) -> None:
        used = self.used[level] - len(self._on_reserved[level])
        unbound = max(self.promised[level] - used - self.set_aside[level], 0)
        self.pool.unbound[level] += unbound - self.unbound[level]
        self.unbound[level] = unbound

    def recount(self, cell: Cell) -> None:
        """A cell on reserved hardware keeps no promise, since it will have to leave."""
        if cell.seats and any(member.host.reserved for member in cell.members):
            self._on_reserved[cell.level].add(cell)
        else:
            self._on_reserved[cell.level].discard(cell)
        self.refresh(cell.level)

    @property
    def running(self) -> int:
        """As a load, like `over`, `room` and `left`."""
        reserved = min(self.reserved, CARD * self.paid)
        return CARD * self.in_quota - self.unfilled + self.borrowed + self.stuck + reserved

    @property
    def left(self) -> int:
        """Of its quota."""
        return CARD * (self.total - self.in_quota) + self.unfilled

    def unused(self, gathered: bool) -> int:
        """What one pod could have of that as things stand, or all of it if parts may be `gathered`."""
        if gathered or not self.cards:
            return self.left
        return CARD * (self.total - self.in_quota) + max(self.owned_rests(), default=0)

    def report(self) -> None:
        """Tell its departments what it runs now."""
        if change := self.running - self._reported:
            self._reported += change
            for branch in self.above:
                branch.add(running=change)

    @property
    def over(self) -> int:
        return self.borrowed

    def leaves(self) -> Iterator[Account]:
        yield self

    @property
    def room(self) -> float:
        """How much more it may run before it passes its quota plus its borrow limit."""
        if self.quota is None or self.quota.borrow_limit is None:
            return inf
        return CARD * (self.total + self.quota.borrow_limit) - self.running

    @property
    def headroom(self) -> float:
        """The same, under its departments' borrow limits too."""
        room = self.room
        for branch in self._capped_by:
            room = min(room, branch.room)
        return room

    def has_left(self, level: int, amount: int, key: Hashable = None) -> bool:
        """Whether a level's promise covers that much more just now, or the cell or card `key` has it."""
        return key in self.cells or self.promised[level] - self.used[level] >= amount or key in self.cards

    def in_the_way(
        self, level: int, amount: int, key: Hashable, start: float, claims: list[Claim]
    ) -> Claim | None:
        """The first of these claims that would lack its quota if that much more were used from `start` on."""
        cell = self.cells.get(key)
        for claim in claims:
            at = max(claim.start, start)
            if cell and self.outlasts(cell, claim, at):
                continue
            together = [other for other in claims if other.start <= at < other.end]
            if any(key in other.cells for other in together):  # a hold's word is not enough for those
                together = [other for other in together if other.reservation]
            held = {k for other in together for k, its_level in other.cells.items() if its_level == level}
            if key in held:
                continue
            claimed = len(held) + sum(other.amounts.get(level, 0) for other in together)
            more = 0 if isinstance(key, Card) and key.end > at else amount
            if claimed and not self._frees(level, at, held, claimed + more - self.promised[level]):
                return claim
        return None

    def outlasts(self, cell: Cell, claim: Claim, at: float) -> bool:
        """Whether the cell is still bound then anyway, by work that the claim's owner can't take it from."""
        takes = claim.holder if self.team.spec.within_team is not WithinTeam.NEVER else None
        bar = takes.order.rank if takes else inf
        return any(seat.end > at and seat.unit.order.rank <= bar for seat in cell.seats)

    def _frees(self, level: int, at: float, but: set[Hashable], beyond: int) -> bool:
        """Whether what is still in use then, other than those cells, leaves room for that excess."""
        if level == self.pool.count_level:
            lacking = self.used[level] + beyond
            ending = (released(seat, at) for seat in self.timed if seat.end <= at)
        else:
            lacking, cells = self.used[level] - len(but & self.cells.keys()) + beyond, self.cells.values()
            ending = (1 for cell in cells if cell.ends_by(at) and cell.level == level and cell.key not in but)
        return lacking <= 0 or (self.team.timed > 0 and any(map(lacking.__le__, accumulate(ending))))
