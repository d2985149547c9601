"""Lending idle GPUs: the team with the lowest share of a flavor borrows first."""

from __future__ import annotations

import heapq

from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.misses import Cause
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import EqualJobs, TeamState
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.placing import caps
from gpuyard.engine.placing.eligibility import survey
from gpuyard.engine.placing.placement import place_free
from gpuyard.engine.reshuffle import shares


def contested(state: State) -> set[Pool]:
    """Flavors on which an entitled job awaits an answer. A borrower started now might be evicted at once."""
    units = [
        *state.vetting.values(),
        *(q.subject for q in state.asked.values() if isinstance(q.subject, Unit)),
    ]
    return {pool for unit in units if unit.line for pool in unit.line.pools}


def lend(state: State) -> None:
    queues = _hopeful(state)
    heap = [(_turn(key, lines), number, key) for number, (key, lines) in enumerate(queues.items())]
    heapq.heapify(heap)
    while heap:
        _, number, key = heapq.heappop(heap)
        lines = queues[key]
        while lines and not _lend_to(state, lines[-1]):
            lines.pop()
        if lines and not lines[-1].units:
            lines.pop()
        if lines:
            lines.sort(key=lambda line: line.head.order, reverse=True)
            heapq.heappush(heap, (_turn(key, lines), number, key))


def _turn(key: tuple[TeamState, Pool | None], lines: list[EqualJobs]) -> tuple[float, float, int]:
    team, pool = key
    return shares.share(team.account(pool)) if pool else 0, *lines[-1].head.order.age


def _hopeful(state: State) -> dict[tuple[TeamState, Pool | None], list[EqualJobs]]:
    """The lines that are worth a try, by team and by the flavor that they would borrow, the first last."""
    paused = contested(state)
    queues: dict[tuple[TeamState, Pool | None], list[EqualJobs]] = {}
    for team in state.team_states.values():
        if team.lent >= max(team.freed, team.touched, state.freed if team.lacks_room else state.any_change):
            continue
        team.lent, team.lacks_room = -1 if paused else state.stamp, False
        for line in team.lines.values():
            if line.may_borrow and not _still_refused(state, line):
                survey(state, line)
                if not line.never and paused.isdisjoint(line.pools):
                    pool = next((pool for pool in line.pools if pool.free), None)
                    queues.setdefault((team, pool), []).append(line)
    for lines in queues.values():
        lines.sort(key=lambda line: line.head.order, reverse=True)
    return queues


def _still_refused(state: State, line: EqualJobs) -> bool:
    """Whether its last refusal stands: nothing has changed, or plainly not enough."""
    miss, team = line.borrow_miss, line.team
    if miss is None or miss.stamp < state.any_change:
        return False
    if miss.outside:
        team.lacks_room = True
        return miss.stamp >= state.freed or (
            bool(line.pools) and not any(_may_fit(pool, line) for pool in line.pools)
        )
    if miss.cause is Cause.BORROW_LIMIT and all(line.gpus > team.account(p).headroom for p in line.pools):
        return len(line.kind) == 1 or miss.stamp >= team.freed
    return miss.stamp >= team.freed


def _may_fit(pool: Pool, line: EqualJobs) -> bool:
    shape, pods = line.kind[0]
    return not shape.gpus or (pool.free >= shape.gpus * pods and max(pool.by_free) >= shape.gpus)


def _lend_to(state: State, line: EqualJobs) -> bool:
    miss = line.borrow_miss = caps.over_cap(state, line.head) or place_free(state, line.head, in_quota=False)
    if miss is None:
        runs.enact(state)
        return True
    miss.stamp = state.stamp
    line.team.lacks_room |= miss.outside
    state.retried[line] = None
    return False
