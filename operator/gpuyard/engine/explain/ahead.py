"""Who is ahead of a waiting job, for readers who can't see their team's other namespaces.

Only the first few jobs of a team name those before them, and all the rest say the same. So an admission
rewords a few jobs, however long the queue is.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable

from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import EqualJobs, TeamState

FRONT = 4


def refresh(state: State, retried: Iterable[EqualJobs]) -> None:
    """Find a team's front again if a job has left it or may have joined it."""
    news = [unit for line in retried for unit in line.units[:FRONT]]
    news += [job.gang for job in state.unexplained]
    stale = {unit.job.team: None for unit in news if _joins(unit)}
    for team in state.team_states.values():
        if team in stale or any(_left(team, unit) or unit.order != was for unit, was in team.front.items()):
            units = (unit for line in team.lines.values() for unit in line.units[:FRONT] if _queues(unit))
            front = {unit: unit.order for unit in heapq.nsmallest(FRONT, units, key=lambda unit: unit.order)}
            state.restated.update((unit.job, None) for unit in (*team.front, *front) if unit.line)
            team.front = front


def text(unit: Unit) -> str:
    """What to add to its message: nothing for a team's first job, or one that can never start."""
    team = unit.job.team
    front = list(team.front)
    if not _queues(unit) or not front or front[0] is unit:
        return ""
    who = f"at least {FRONT} jobs"
    if unit in team.front:
        who = ", ".join(other.job.spec.name for other in front[: front.index(unit)])
    return f"; behind {who} in team {team.name}'s queue"


def _queues(unit: Unit) -> bool:
    return unit.line is not None and not unit.line.never and not unit.extra


def _left(team: TeamState, unit: Unit) -> bool:
    return not _queues(unit) or unit.job.team is not team


def _joins(unit: Unit) -> bool:
    front = unit.job.team.front
    if unit in front or not _queues(unit):
        return False
    return len(front) < FRONT or unit.order < max(front.values())
