"""Placing a waiting job with quota that it takes from its team's lower priorities."""

from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.misses import Miss
from gpuyard.engine.cluster.state import State
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.model import WithinTeam
from gpuyard.engine.placing import victims
from gpuyard.engine.placing.placement import fits_free
from gpuyard.engine.reshuffle import greedy, priorities
from gpuyard.engine.reshuffle.policy import Policy
from gpuyard.engine.wording import reclaimed_text


class Takeover(Policy):
    def __init__(self, state: State, unit: Unit, miss: Miss) -> None:
        """If it fails, the miss is told whether other teams were in the way."""
        super().__init__(state, unit, in_quota=True)
        self.miss, self.to_borrowers = miss, reclaimed_text(unit)

    def propose(self) -> bool:
        if not priorities.take_quota(self.state, self.unit, self._fits):
            return False
        settle(self.state, self.unit)
        _try_the_losers_room(self.state, self.unit)
        return True

    def _fits(self) -> bool:
        if found := _miss(self.state, self.unit):
            self.miss.also(found)
        return found is None

    def why(self, winner: Unit) -> str:
        return priorities.why(winner)


def _miss(state: State, unit: Unit) -> Miss | None:
    if fits_free(state, unit, in_quota=True):
        return None
    return greedy.displace(state, unit, True, victims.borrowers(state, unit))


def settle(state: State, unit: Unit) -> None:
    greedy.settle(state, unit, frozenset(greedy.unseated(state)))
    demoted = priorities.give_back(state)
    if demoted and unit.job.team.spec.within_team is WithinTeam.IMMEDIATE:
        for victim in state.journal.paced(demoted):
            state.journal.lift_whole(victim)
        for victim, old in state.journal.paced(greedy.unseated(state).items()):
            if not old[0].in_quota:  # a borrower may fit in the room that those have left
                greedy.spare(state, victim, old, unit, in_quota=False)


def _try_the_losers_room(state: State, unit: Unit) -> None:
    """Who has to stop for the quota is known only now. With them gone, borrowers may be left in peace."""
    journal = state.journal
    placed = {other: old for other, old in journal.before().items() if old}
    hit = [other for other, old in placed.items() if not other.seats or runs.moved(old, other)]
    losers = [other for other in hit if placed[other][0].in_quota]
    if not losers or len(losers) == len(hit):
        return
    first, worth, demoted = journal.entries[:], greedy.worth(state), priorities.demoted(state)
    journal.undo()
    with journal.trial() as trial:
        for other in journal.paced(demoted):
            journal.demote(other)
        for other in journal.paced(losers):
            journal.lift_whole(other)
        if _miss(state, unit) is None:
            settle(state, unit)
            if trial.keep(greedy.worth(state) > worth):
                return
    journal.redo(first)
