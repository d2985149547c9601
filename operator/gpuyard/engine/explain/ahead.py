"""Who is ahead of a waiting job, for readers who can't see their team's other namespaces.

Only the first few jobs of a team name those before them, and all the rest say the same. So an admission
rewords a few jobs, however long the queue is.
"""

from collections.abc import Iterable
from itertools import islice

from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import EqualJobs
from gpuyard.engine.wording import PAST_USE

FRONT = 4


def refresh(state: State, lines: Iterable[EqualJobs]) -> None:
    """Find the front again of each team whose queue has changed, or in which those lines may have."""
    teams, state.words.fronts = state.words.fronts | {line.team: None for line in lines}, {}
    for team in teams:
        heads = islice((line for line in team.queue if _queues(line.head)), FRONT)
        units = sorted((u for line in heads for u in line.units[:FRONT]), key=lambda u: u.order)[:FRONT]
        if units != team.front:
            state.words.restated.update((unit.job, None) for unit in (*team.front, *units) if unit.line)
            team.front = units


def text(unit: Unit) -> str:
    """What to add to its message: nothing for a team's first job, or one that can never start."""
    team = unit.job.team
    front = team.front
    if not _queues(unit) or not front or front[0] is unit:
        return ""
    who, cause, mine = f"at least {FRONT} jobs", "", unit.order
    if unit in team.front:
        ahead = front[: front.index(unit)]
        who = ", ".join(other.job.spec.name for other in ahead)
        if any(other.order.rank == mine.rank and other.order[2:] > mine[2:] for other in ahead):
            cause = f", {PAST_USE}"
    return f"; behind {who} in team {team.name}'s queue{cause}"


def _queues(unit: Unit) -> bool:
    return unit.line is not None and not unit.line.never and not unit.extra
