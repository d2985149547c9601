"""Fair shares of what is borrowed: who borrows first, and who may lose how much to whom.

Two teams are compared where their paths in the tree of departments part.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import reduce
from math import floor, inf
from operator import attrgetter, or_
from typing import Any

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.departments import Branch, share_of
from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import TeamState
from gpuyard.engine.model import CARD

Holder = Account | Branch
Spare = Callable[[Pool, Branch | None, float], dict[Holder, int]]
_ROUNDING = 1e-9
_SHARE = attrgetter("share")


def _share_with(holder: Holder, change: int) -> float:
    return share_of(holder.over + change, holder.team)


def standing(account: Account) -> list[float]:
    return [holder.share for holder in reversed(account.path)]


def above(holder: Holder, floor_share: float) -> int:
    """The load that it can lose and still have that share. Within its quota it loses none."""
    kept, over = floor_share * holder.team.weight if floor_share > 0 else floor_share, holder.over
    grain = holder.pool.grain
    return floor((over / CARD - kept + _ROUNDING) * (CARD // grain)) * grain if over > 0 else 0


def spare(pool: Pool, parent: Branch | None, floor_share: float) -> dict[Holder, int]:
    """The same for each of a department's own teams, or of those in none, that can lose any."""
    borrowers = [holder for holder in _below(pool, parent) if holder.share > floor_share]
    return {holder: load for holder in borrowers if (load := above(holder, floor_share)) > 0}


def _below(pool: Pool, parent: Branch | None) -> list[Holder]:
    return parent.children if parent else pool.tops


class Ranking:
    """Accounts by their present shares, the lowest first. A department is sorted only once it is reached."""

    def __init__(self) -> None:
        self._sorted: dict[Pool | Branch, list[Holder]] = {}

    def first(self, pool: Pool, among: Container[TeamState], most: int) -> list[Account]:
        """Of those teams, but for any whose allowance is spent."""
        found: list[Account] = []
        left = [self._inside(pool, None)]
        while left:
            for holder in left[-1]:
                if isinstance(holder, Branch):
                    left.append(self._inside(pool, holder))
                    break
                if (team := holder.team) in among and not (team.budgeted and team.spent):
                    found.append(holder)
                    if len(found) == most:
                        return found
            else:
                left.pop()
        return found

    def _inside(self, pool: Pool, parent: Branch | None) -> Iterator[Holder]:
        if (found := self._sorted.get(parent or pool)) is None:
            found = self._sorted[parent or pool] = sorted(_below(pool, parent), key=_SHARE)
        return iter(found)


class Lineup:
    """Accounts in the order in which they borrow. Of equal shares, the one that has borrowed less lately."""

    def __init__(self, accounts: Iterable[Account], now: float) -> None:
        self._now = now
        self._groups: dict[Branch | None, dict[Holder, None]] = {None: {}}
        self._heaps: dict[Branch | None, list[tuple[Any, ...]]] = {}
        for account in accounts:
            for holder in account.path:
                if holder in (group := self._groups.setdefault(holder.parent, {})):
                    break
                group[holder] = None

    def _entry(self, holder: Holder) -> tuple[Any, ...]:
        team = holder.team
        return (
            holder.share,
            team.tally.borrowing.value(self._now),
            team.age,
            team.name,
            holder.pool.name,
            holder,
        )

    def first(self) -> Account | None:
        parent: Branch | None = None
        while True:
            if parent not in self._heaps:
                heapq.heapify(self._heaps.setdefault(parent, [*map(self._entry, self._groups[parent])]))
            if not (heap := self._heaps[parent]):
                return None
            if isinstance(holder := heap[0][-1], Account):
                return holder
            parent = holder

    def served(self, account: Account) -> None:
        for holder in account.path:
            heapq.heapreplace(self._heaps[holder.parent], self._entry(holder))

    def done(self, account: Account) -> None:
        for holder in account.path:
            heapq.heappop(heap := self._heaps[holder.parent])
            if heap:
                break


class Rivals:
    """Who may give way to one account: those that keep more than `factor` times its share, and `margin`."""

    def __init__(self, account: Account, known: Spare, factor: float = 1, margin: float = 0) -> None:
        self.account = account
        self._own = {holder.parent: holder for holder in account.path}
        self._floors = {up: max(own.share, factor * own.share) + margin for up, own in self._own.items()}
        levels = [known(account.pool, parent, kept) for parent, kept in self._floors.items()]
        self.spare = reduce(or_, levels)
        """The load that each can lose."""
        self._idle = [one for one in account.above if one.over <= 0]
        self._forks: dict[TeamState, Holder] = {}

    def fork(self, team: TeamState) -> Holder:
        """What stands for the other team where the two part."""
        if (found := self._forks.get(team)) is None:
            path = team.account(self.account.pool).path
            found = self._forks[team] = next(holder for holder in path if holder.parent in self._own)
        return found

    def most(self, theirs: Holder, taker: Unit | None = None) -> float:
        """The load that it may lose as things are."""
        if taker and theirs.over > 0 and self._idle and _reclaims(self._own[theirs.parent], taker):
            return inf
        return above(theirs, self._floors[theirs.parent])

    def hosts(self, borrowed_on: Callable[[Holder], int]) -> int:
        """Where they borrow. Few hosts of a large flavor are looked at, so none with only larger jobs."""
        pool, found = self.account.pool, 0
        for holder, load in self.spare.items():
            any_size = pool.small or self._own[holder.parent] in self._idle
            found |= borrowed_on(holder) & (-1 if any_size else ~pool.loans().at_least(load + 1))
        return found


def lost(holder: Holder, units: Sequence[Unit]) -> int:
    """The load that it would lose with those units."""
    gone, load = set(units), 0
    for unit in units:
        if unit.job.extras and not unit.extra:
            gone.update(unit.job.extras.values())
    for unit in gone:
        for seat in unit.seats:
            if seat.account and holder in seat.account.path:
                load += seat.part or CARD * seat.gpus
    return load


def borrowed_on(holder: Holder) -> int:
    """The hosts on which it, or any of its teams, borrows."""
    return reduce(or_, (account.borrow_mask for account in holder.leaves()), 0)


def richest(theirs: Holder, team: TeamState) -> bool:
    """Whether nobody else in that department has a larger share than the team, or than what it is part of."""
    path = team.account(theirs.pool).path
    inside = path[: path.index(theirs)]
    return all(one.share >= max(map(_SHARE, _below(one.pool, one.parent))) for one in inside)


def _reclaims(mine: Holder, taker: Unit) -> bool:
    """Whether a department takes its own idle quota back, for a job that has never run."""
    if not isinstance(mine, Branch) or mine.over > 0 or taker.job.record.serial:
        return False
    return bool(taker.seats) or mine.over + taker.load <= 0


def fair(state: State, winner: TeamState, taker: Unit | None = None) -> bool:
    """Whether the what-if raises the smaller share of the winner and each loser. With no `taker`, whose
    fair share it is, a loser that is a team need only keep it.

    This is why it settles. List each department's shares, and those of the top, in order and without the
    largest. A change raises the highest list that it touches, and lowers none above that: the share of the
    winner, or of a department of its, may fall only while it stays the largest. A job that has never run
    is let off for its departments' sake, which can happen only once for each job.
    """
    gained: Counter[Holder] = Counter()
    for seat, sign in state.journal.entries:
        for holder in seat.account.path if seat.account and not seat.in_quota else ():
            gained[holder] += sign * seat.load
    for loser, load in gained.items():
        for mine in _beside(winner.account(loser.pool), loser) if load < 0 else ():
            if mine is loser:
                excused = taker and isinstance(mine, Branch) and not taker.job.record.serial
                others = (one for one in _below(mine.pool, mine.parent) if one.usable or one.over > 0)
                if not excused and any(one.share > mine.share for one in others):
                    return False
                continue
            rise = min(loser.share, mine.share) - min(
                _share_with(loser, -load), _share_with(mine, -gained[mine])
            )
            enough = rise >= (_ROUNDING if taker or isinstance(loser, Branch) else -_ROUNDING)
            if loser.over <= load or not (enough or (taker and _reclaims(mine, taker))):
                return False
    return True


def _beside(account: Account, other: Holder) -> Iterator[Holder]:
    """What stands for the account at the other's level, unless they part further up."""
    return (holder for holder in account.path if holder.parent is other.parent)
