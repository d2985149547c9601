"""The what-if mechanism, and the only code that counts a seat.

Every alternative is tried by really seating and unseating pods, and then kept or undone.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from math import inf
from typing import TypeVar

from greenlet import getcurrent

from gpuyard.engine.cluster import cards
from gpuyard.engine.cluster.cells import Cell
from gpuyard.engine.cluster.departments import share_of
from gpuyard.engine.cluster.hosts import Host, note
from gpuyard.engine.cluster.jobs import Seat, Unit
from gpuyard.engine.cluster.teams import TeamState
from gpuyard.engine.cluster.wakeups import Wakeups
from gpuyard.engine.model import Amounts

T = TypeVar("T")


class Trial:
    """A part of the what-if that is undone on leaving its `with`, unless it is kept. Trials nest."""

    __slots__ = ("_journal", "_kept", "begun")

    def __init__(self, journal: Journal) -> None:
        self._journal, self.begun, self._kept = journal, len(journal.entries), False

    def __enter__(self) -> Trial:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._kept and len(self._journal.entries) > self.begun:
            self._journal.undo(self.begun)

    def keep(self, if_: object = True) -> bool:
        """Leave it to the enclosing trial, or to `runs.enact`. Returns whether it is kept."""
        self._kept = bool(if_)
        return self._kept

    def undo(self) -> None:
        self._journal.undo(self.begun)


class Journal:
    def __init__(self, wakeups: Wakeups, few: int) -> None:
        """No pause is made within `few` items of a kind."""
        self._wakeups, self._few = wakeups, few
        self.work = 0
        """Seats taken and given up in this cycle, and what other work has been reckoned as such."""
        self.pause_at = inf
        self.entries: list[tuple[Seat, int]] = []
        self._before: dict[Unit, list[Seat]] = {}
        self.in_cells = 0
        """The hosts that are bound in a cell of a node or wider."""
        self.eased = False
        """A seat may leave others more: it took less than was kept for it, or spoiled what is short."""
        self.hosts: set[Host] = set()
        self.teams: set[TeamState] = set()
        """What the work at hand has touched, whether or not that has been undone since."""
        self.passable = False
        """Whether other teams may be served if it pauses."""

    def trial(self) -> Trial:
        return Trial(self)

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """For a check that every pass repeats. If it used up the slice, no pass might get beyond it."""
        work = self.work
        yield
        self.pause_at -= self.work - work
        self.work = work

    @contextmanager
    def work_for(self, *teams: TeamState) -> Iterator[None]:
        """Others may pass it in a pause, so it must not be going through their queues or jobs."""
        self.teams.update(teams)
        self.passable = True
        yield
        self.passable = False

    @contextmanager
    def aside(self, work: int) -> Iterator[None]:
        """For what-ifs of their own in the midst of another. They begin with that much `work` done."""
        kept = self.entries, self._before, self.eased, self.work, self.pause_at, self.hosts, self.teams
        self.entries, self._before, self.eased, self.work, self.pause_at = [], {}, False, work, inf
        self.hosts, self.teams = set(), set()
        yield
        self.entries, self._before, self.eased, self.work, self.pause_at, self.hosts, self.teams = kept

    def may_pause(self, work: float = 0) -> None:
        """Call it only where every record is whole. The `work` brings a pause nearer, but spends no slice."""
        self.pause_at -= work
        if self.work > self.pause_at and (runner := getcurrent().parent):
            runner.switch(None)

    def paced(self, items: Collection[T], work: float = 1) -> Iterable[T]:
        """The same between each two of them."""
        return items if len(items) <= self._few else self._pacing(items, work)

    def _pacing(self, items: Iterable[T], work: float) -> Iterator[T]:
        for item in items:
            yield item
            self.may_pause(work)

    def undo(self, length: int = 0) -> None:
        for _ in self.paced(range(len(self.entries) - length), 0):
            seat, sign = self.entries.pop()
            self._count(seat, -sign)

    def commit(self) -> None:
        """The what-if is now how things are, and whoever waits for what it frees is woken."""
        for team, in_quota in {(s.unit.job.team, s.in_quota): None for s, sign in self.entries if sign < 0}:
            self._wakeups.freed(team.topics, in_quota)
        left = {s.host: None for s, sign in self.entries if sign < 0 and s.in_quota}
        cells = {s.cell: None for s, sign in self.entries if sign < 0 and s.cell and not s.cell.seats}
        for host in left | {member.host: None for cell in cells for member in cell.members}:
            self._wakeups.emit(*{seat.unit.job.team.topics.beside: None for seat in host.seats})
            self._wakeups.emit(*host.awaited_by())
        for seat, _ in self.entries:
            if seat.member and not seat.in_quota:
                seat.member.pool.loans.stale[seat.host] = None
            # A card that stays charged anyway may be joined in spite of a claim.
            elif seat.part and seat.account and seat.account.claims and cards.prolongs(seat):
                self._wakeups.emit(seat.account.team.topics.quota, seat.account.team.topics.caps)
        if self.eased or any(seat.unit.job.sociable for seat, _ in self.entries):
            self._wakeups.freed(None, in_quota=True)
        self.entries.clear()
        self.eased, self._before = False, {}

    def redo(self, entries: list[tuple[Seat, int]]) -> None:
        """Repeat journal entries that were undone, on the same state that they were made on."""
        for seat, sign in self.paced(entries, 0):
            self._count(seat, sign)
            self.entries.append((seat, sign))

    def occupy(self, seat: Seat) -> None:
        self._count(seat, 1)
        self.entries.append((seat, 1))

    def vacate(self, seat: Seat) -> None:
        self._count(seat, -1)
        self.entries.append((seat, -1))

    def lift(self, unit: Unit) -> list[Seat]:
        seats = list(unit.seats)
        for seat in seats:
            self.vacate(seat)
        return seats

    def lift_whole(self, unit: Unit) -> None:
        """Unseat a unit with everything that can't outlive it."""
        for other in (unit,) if unit.extra else unit.job.units():
            self.lift(other)

    def demote(self, unit: Unit) -> None:
        for other in (unit,) if unit.extra else unit.job.units():
            if other.in_quota:
                for seat in self.lift(other):
                    self.occupy(seat.charged(False))

    def before(self) -> dict[Unit, list[Seat]]:
        """Each unit that this what-if has touched, with the seats that it had at the start."""
        units, seen = self._before, set[Seat]()
        for seat, sign in () if units else self.paced(self.entries, 0.1):
            seats = units.setdefault(seat.unit, [])
            if sign < 0 and seat not in seen:
                seats.append(seat)
            seen.add(seat)
        return units

    def _count(self, seat: Seat, sign: int) -> None:
        host, unit, account = seat.host, seat.unit, seat.account
        team, user = unit.job.team, unit.job.spec.user
        self._before = {}
        self.work += 1
        self.hosts.add(host)
        self.teams.add(team)
        if sign > 0:
            host.seats[seat] = unit.seats[seat] = None
        else:
            del host.seats[seat], unit.seats[seat]
        if unit.extra:
            unit.job.extra_seats += sign
            unit.job.extra_load += sign * seat.load
        host.free.add(seat.requests, -sign)
        gpus = cards.count_seat(seat, sign) if seat.part else seat.gpus
        if user or team.limited:
            count_caps(team, user, seat.use if team.limited else (), seat.personal, sign)
        if seat.in_quota:
            host.unowned.add(seat.requests, -sign)
            host.owner_seats += 0 if seat.claim else sign
            team.timed += sign if seat.end < inf else 0
            self._charge(seat, gpus, sign)
            if gpus or not seat.part or host.divided:
                host.refresh()
            if account and account.parent:
                account.report()
            return
        team.timed_loans += sign if seat.end < inf else 0
        for member in host.members.values():
            member.refresh_free()
        if account is None:
            team.odd_loans += sign
            return
        account.borrowed += sign * seat.load
        account.share = share_of(account.borrowed, team)
        if account.parent:
            account.report()
        if sign > 0:
            account.borrow_mask |= host.bit
        elif not [other for other in host.seats if other.account is account and not other.in_quota]:
            account.borrow_mask ^= host.bit

    def _charge(self, seat: Seat, gpus: int, sign: int) -> None:
        account = seat.account
        if seat.claim:
            note(seat.claim.shares[seat.host].seats, seat, sign)
            if account:
                account.reserved += sign * seat.load
            return
        if cell := seat.cell:
            note(cell.seats, seat, sign)
            cell.gpus += sign * gpus
            if len(cell.seats) == (1 if sign > 0 else 0):
                self._bind(cell, sign)
        elif account:
            account.used[-1] += sign * gpus
            account.refresh(account.pool.count_level)
            if seat.end < inf:
                note(account.timed, seat, sign)
        elif seat.unit.job.gpuless:
            for member in seat.host.members.values():
                member.pool.without_gpus[seat.unit.job.team.name] += sign * member.worth(seat.requests)
        if account:
            account.in_quota += sign * gpus

    def _bind(self, cell: Cell, sign: int) -> None:
        account = cell.account
        if sign > 0:
            account.cells[cell.key] = cell
        else:
            del account.cells[cell.key]
        account.used[cell.level] += sign
        account.recount(cell)
        for member in cell.members:
            self.cover(member.host, cell, sign)
            if len(cell.members) > 1:
                member.host.refresh()

    def cover(self, host: Host, cell: Cell, sign: int) -> None:
        """Count a host as part of a bound cell, or no longer."""
        account = cell.account
        if cell.level <= account.pool.node_level:
            host.cell = cell if sign > 0 else None
            self.in_cells ^= host.bit
        else:
            note(host.subcells, cell, sign)
        if sign > 0:
            account.cell_mask |= host.bit
        elif not any(other.account is account for other in host.subcells):
            account.cell_mask ^= host.bit


def count_caps(team: TeamState, user: str, requests: Amounts, personal: Amounts, sign: int) -> None:
    for scope in team.limited:
        for name, amount in requests:
            scope.used[name] += sign * amount
    if user:
        used = team.people.get(user) or team.people.setdefault(user, defaultdict(int))
        for name, amount in personal:
            used[name] += sign * amount
