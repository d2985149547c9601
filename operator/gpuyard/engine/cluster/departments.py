"""A department's part in one flavor: what all its teams are promised of it, and use."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf
from typing import TYPE_CHECKING

from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.model import CARD

if TYPE_CHECKING:
    from gpuyard.engine.cluster.accounts import Account
    from gpuyard.engine.cluster.teams import TeamState


def share_of(over: int, team: TeamState) -> float:
    return over / CARD / team.weight if over > 0 else over / CARD


class Branch:
    """Accounts are the leaves of the tree. That of the department itself is one, with its own `gpus`."""

    def __init__(self, team: TeamState, pool: Pool, parent: Branch | None) -> None:
        self.team, self.pool, self.parent = team, pool, parent
        self.path: tuple[Branch, ...] = (self, *(parent.path if parent else ()))
        self.children: list[Account | Branch] = []
        self.total = self.over = 0
        """Its quota in GPUs, and its load beyond that. Below 0, that is its idle quota."""
        self.share = 0.0
        """The lowest borrows first. With idle quota it is below 0 by that much, whatever the weight."""
        self.usable = False
        """Whether any of its teams may use the flavor."""
        limits = (quota.borrow_limit for quota in team.spec.quotas if quota.flavor == pool.name)
        self.limit = next(limits, None)
        (parent.children if parent else pool.tops).append(self)

    def add(self, running: int = 0, promised: int = 0) -> None:
        self.total += promised
        self.over = over = self.over + running - CARD * promised
        self.share = share_of(over, self.team)

    @property
    def running(self) -> int:
        return CARD * self.total + self.over

    @property
    def room(self) -> float:
        return inf if self.limit is None else CARD * self.limit - self.over

    def leaves(self) -> Iterator[Account]:
        left = self.children[::-1]
        while left:
            if isinstance(one := left.pop(), Branch):
                left += one.children[::-1]
            else:
                yield one
