"""Making room for borrowers: for fairness between teams, or because more work then runs.

Neither can loop: `shares.fair` has the argument, and a consolidation also raises the weight of what runs.
"""

from collections.abc import Sequence

from gpuyard.engine.cluster.departments import Branch
from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.placing import caps, seating, victims
from gpuyard.engine.placing.placement import place, request_for
from gpuyard.engine.reshuffle import greedy, shares
from gpuyard.engine.reshuffle.policy import Policy, Waiting
from gpuyard.engine.reshuffle.question import plain
from gpuyard.engine.reshuffle.room import EPSILON
from gpuyard.engine.wording import called


class EvenOut(Policy):
    """Others give way for as long as they keep a larger share than the unit's team, or department, had."""

    def __init__(self, state: State, unit: Unit, rivals: shares.Rivals, hosts: int) -> None:
        super().__init__(state, unit, in_quota=False)
        self.rivals, self.hosts = rivals, hosts
        self._richest = False
        """Of a department, only those give way that have the most, or they would take it from each other."""
        self._only: list[Branch | None] = []
        """The level of the tree to which the search is confined, if it is."""

    def may_stop(self, other: Unit, chosen: Sequence[Unit] = ()) -> bool:
        if other.run is None or other.job.team is self.team or other.in_quota:
            return False
        theirs = self.rivals.fork(other.job.team)
        if self._only and theirs.parent not in self._only:
            return False
        most = self.rivals.most(theirs, self.unit)
        if most <= 0 or not 0 < shares.lost(theirs, [other, *chosen]) <= most:
            return False
        return (not self._richest or shares.richest(theirs, other.job.team)) and greedy.settled_in(
            self.state, other
        )

    def propose(self) -> bool:
        if any(isinstance(one, Branch) for one in self.rivals.spare):
            with self.state.journal.trial():
                if not self.rivals.account.pool.small and self._try() is None:
                    return False  # Most searches find nobody, so none would among the richest.
            self._richest = True
            if self._try():
                return True
            self._richest = False
        if (fair := self._try()) is not False:
            return bool(fair)
        levels = list(dict.fromkeys(one.parent for one in self.rivals.spare))
        for level in levels if len(levels) > 1 else ():  # Victims at two levels can cancel each other out.
            self._only = [level]
            if self._try():
                return True
        return False

    def _try(self) -> bool | None:
        """Whether the victims that it finds are fair ones; None if it finds none."""
        state, account = self.state, self.rivals.account
        rule = victims.Rule(state, self.may_stop, self.hosts, thorough=False)
        over = self.unit.load - account.headroom
        with state.journal.trial() as trial:
            miss = greedy.displace(state, self.unit, False, rule, account.pool)
            if miss and miss.department and over > account.pool.grain:  # The cheapest may free too little.
                rule = victims.Rule(
                    state,
                    lambda u, others: u.load >= over and self.may_stop(u, others),
                    self.hosts,
                    thorough=False,
                )
                miss = greedy.displace(state, self.unit, False, rule, account.pool)
            if miss:
                return None
            greedy.settle(state, self.unit)
            return trial.keep(self.accepts([self.unit]))

    def accepts(self, started: list[Unit]) -> bool:
        return shares.fair(self.state, self.team, self.unit) and not _trespass(self.state)

    def why(self, winner: Unit) -> str:
        forks = {self.rivals.fork(one.job.team).parent for one in greedy.disturbed(self.state)}
        mine = next(
            (one for one in reversed(self.rivals.account.path) if one.parent in forks), self.rivals.account
        )
        reclaims = isinstance(mine, Branch) and mine.over <= 0
        cause = "took its idle quota back" if reclaims else "had borrowed less for its weight"
        return f"its GPUs went to {winner.job.spec.name}, because {called(mine.team)} {cause}"


class Consolidate(Policy):
    """Work is moved or stopped so that more of one team's borrowers start."""

    def __init__(self, state: State, rivals: shares.Rivals, waiting: Waiting) -> None:
        super().__init__(state, waiting[0][0][0], in_quota=False)
        self.subject = self.account = rivals.account
        self.groups, self.rivals = waiting, rivals
        self.waiting = [group for group in waiting if plain(group[0][0])]
        self.rank = min(units[0].order.rank for units, _ in waiting)

    def may_stop(self, other: Unit, chosen: Sequence[Unit] = ()) -> bool:
        if other.in_quota or not greedy.settled_in(self.state, other):
            return False
        if other.job.team is self.team:
            return other.order.rank >= self.rank
        theirs = self.rivals.fork(other.job.team)
        return shares.lost(theirs, [other]) <= self.rivals.most(theirs)

    def may_move(self, other: Unit) -> bool:
        return (not other.in_quota or other.job.team is self.team) and greedy.movable(self.state, other)

    def budgets(self) -> dict[str, int]:
        left = [(limit - one.used[n], n) for one in self.team.limited for n, limit in one.limits.items()]
        found = {f"limit/{name}": max(room, 0) for room, name in sorted(left, reverse=True)}
        return found | {f"share/{other.team.name}": load for other, load in self.rivals.spare.items()}

    def propose(self) -> bool:
        def allows(other: Unit, _: object) -> bool:
            return other.run is not None and (self.may_move(other) or self.may_stop(other))

        rule = victims.Rule(self.state, allows, moves_owners=True, thorough=False)
        return any(self._start(units[0], rule) for units, _ in self.groups)

    def _start(self, unit: Unit, rule: victims.Rule) -> bool:
        """Make room for one unit, and start as many more as then fit."""
        state, started = self.state, [unit]
        with state.journal.trial() as trial:
            if greedy.displace(state, unit, False, rule, self.account.pool) or not greedy.settle(state, unit):
                return False
            for units, _ in self.groups:
                for other in (other for other in units if other is not unit):
                    if caps.over_cap(state, other) or place(state, request_for(state, other, False)):
                        break
                    started.append(other)
            return trial.keep(self.accepts(started))

    def accepts(self, started: list[Unit]) -> bool:
        state, lowest = self.state, max(unit.order.rank for unit in started)
        touched = state.journal.before()
        gangs = (unit.job.gang for unit in started if unit.extra)
        if any(gang in touched and (not gang.seats or runs.moved(touched[gang], gang)) for gang in gangs):
            return False  # A replica above the minimum would go with the gang that it displaced.
        for victim, old in greedy.unseated(state).items():
            if old[0].in_quota or not greedy.settled_in(state, victim):
                return False
            if victim.job.team is self.team and victim.order.rank < lowest:
                return False
        if any(caps.beyond(unit) for unit in started) or _trespass(state):
            return False
        return greedy.worth(state) > EPSILON and shares.fair(state, self.team)

    def why(self, winner: Unit) -> str:
        return f"room was made for {winner.job.spec.name}, so that more work runs"


def _trespass(state: State) -> bool:
    """Whether work that was put back leaves a borrower on reserved cards, from which it would be evicted."""
    units = (unit for unit in state.journal.before() if not unit.in_quota) if state.claims else ()
    return not all(seating.respects_claims(request_for(state, u, False), s) for u in units for s in u.seats)
