"""Making room for borrowers: for fairness between teams, or because more work then runs.

Neither can loop. A fair eviction strictly raises the smaller of two teams' shares; a consolidation strictly
raises the weight of what runs, and lowers no share but the largest of two, or of all if it is its own.
"""

from collections.abc import Sequence

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.placing import caps, seating, victims
from gpuyard.engine.placing.placement import place, request_for
from gpuyard.engine.reshuffle import greedy, shares
from gpuyard.engine.reshuffle.policy import Policy, Waiting
from gpuyard.engine.reshuffle.question import plain
from gpuyard.engine.reshuffle.room import EPSILON


class EvenOut(Policy):
    """Teams give way for as long as they keep the share `floor`, which is more than the unit's team had."""

    def __init__(self, state: State, unit: Unit, pool: Pool, floor: float, hosts: int) -> None:
        super().__init__(state, unit, in_quota=False)
        self.pool, self.hosts, self.floor = pool, hosts, floor

    def may_stop(self, other: Unit, chosen: Sequence[Unit] = ()) -> bool:
        if other.in_quota or other.run is None or other.job.team is self.team:
            return False
        theirs = other.job.team.account(self.pool)
        lost = shares.lost(theirs, [other, *chosen])
        return 0 < lost <= shares.above(theirs, self.floor) and greedy.settled_in(self.state, other)

    def propose(self) -> bool:
        rule = victims.Rule(self.state, self.may_stop, self.hosts, thorough=False)
        if greedy.displace(self.state, self.unit, False, rule, self.pool):
            return False
        greedy.settle(self.state, self.unit)
        return self.accepts([self.unit])

    def accepts(self, started: list[Unit]) -> bool:
        return shares.fair(self.state, self.team, strictly=True) and not _trespass(self.state)

    def why(self, winner: Unit) -> str:
        name = winner.job.spec.name
        return f"its GPUs went to {name}, because team {self.team.name} had borrowed less for its weight"


class Consolidate(Policy):
    """Work is moved or stopped so that more of one team's borrowers start."""

    def __init__(self, state: State, account: Account, waiting: Waiting) -> None:
        super().__init__(state, waiting[0][0][0], in_quota=False)
        self.subject = self.account = account
        self.groups, self.floor = waiting, shares.share(account)
        self.waiting = [group for group in waiting if plain(group[0][0])]
        self.rank = min(units[0].order.rank for units, _ in waiting)

    def may_stop(self, other: Unit, chosen: Sequence[Unit] = ()) -> bool:
        if other.in_quota or not greedy.settled_in(self.state, other):
            return False
        if other.job.team is self.team:
            return other.order.rank >= self.rank
        theirs = other.job.team.account(self.account.pool)
        return shares.lost(theirs, [other]) <= shares.above(theirs, self.floor)

    def may_move(self, other: Unit) -> bool:
        return (not other.in_quota or other.job.team is self.team) and greedy.movable(self.state, other)

    def budgets(self) -> dict[str, int]:
        team, spare = self.team, shares.spare(self.account.pool, self.floor)
        found = {f"limit/{name}": max(limit - team.used[name], 0) for name, limit in team.limits.items()}
        return found | {f"share/{other.team.name}": gpus for other, gpus in spare.items()}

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
        return greedy.worth(state) > EPSILON and shares.fair(state, self.team, strictly=False)

    def why(self, winner: Unit) -> str:
        return f"room was made for {winner.job.spec.name}, so that more work runs"


def _trespass(state: State) -> bool:
    """Whether work that was put back leaves a borrower on reserved cards, from which it would be evicted."""
    units = (unit for unit in state.journal.before() if not unit.in_quota) if state.claims else ()
    return not all(seating.respects_claims(request_for(state, u, False), s) for u in units for s in u.seats)
