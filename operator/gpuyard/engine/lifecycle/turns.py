"""Seeing to it that past use does not keep a team's oldest job waiting for ever."""

from bisect import bisect_left
from itertools import islice, takewhile
from operator import attrgetter

from gpuyard.engine.cluster.jobs import Order, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import TeamState
from gpuyard.engine.placing import caps

PASSES = 8
"""After so many jobs have had quota out of their turn by age, the oldest goes first."""


def note_grant(state: State, unit: Unit) -> None:
    """The unit is about to get quota."""
    team = unit.job.team
    oldest = _oldest(team, unit.order.rank) if team.by_use else None
    if oldest is None or _age(oldest.order) > _age(unit.order):
        return
    team.tally.passes += 1
    if team.tally.passes >= PASSES:
        team.tally.passes = 0
        top = next(filter(caps.in_the_running, team.queue)).order.rank
        for one in filter(None, (oldest, _oldest(team, top))):
            one.job.update(overdue=True)
            state.changed[one.job.spec.uid] = state.stale_jobs[one.job] = None


def _oldest(team: TeamState, rank: int) -> Unit | None:
    start = bisect_left(team.queue, rank, key=attrgetter("order.rank"))
    equals = takewhile(lambda line: line.order.rank == rank, islice(team.queue, start, None))
    heads = (line.head for line in equals if caps.in_the_running(line))
    return min(heads, key=lambda unit: _age(unit.order), default=None)


def _age(order: Order) -> tuple[float, int]:
    return order.queued, order.sequence
