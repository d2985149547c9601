"""Giving each team's free quota to its jobs, waiting or borrowing, by priority and then age."""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Iterator
from itertools import count

from gpuyard.engine.cluster.jobs import Order, Unit
from gpuyard.engine.cluster.misses import Cause, Miss
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import EqualJobs, TeamState
from gpuyard.engine.lifecycle import runs, transitions
from gpuyard.engine.placing import caps
from gpuyard.engine.placing.eligibility import survey
from gpuyard.engine.placing.placement import place_free
from gpuyard.engine.reshuffle import priorities, reclaim
from gpuyard.engine.steps import promotion
from gpuyard.engine.timeline import holds
from gpuyard.engine.wording import person_text


def grant(state: State) -> None:
    """Teams take turns, an admission each, starting with the one whose first job is oldest."""
    teams = [team for team in due(state) if _hopeful(state, team)]
    teams.sort(key=lambda team: min((line.head.order for line in team.lines.values()), default=Order()).age)
    turns = deque(_turns(state, team) for team in teams)
    while turns:
        turn = turns.popleft()
        if next(turn, False):
            turns.append(turn)


def due(state: State) -> list[TeamState]:
    """The teams for which something has changed since they last had their turn."""
    return [
        team
        for team in state.team_states.values()
        if team.granted
        < max(team.freed, team.touched, state.quota_freed if team.watches_others else state.any_change)
    ]


def _hopeful(state: State, team: TeamState) -> bool:
    """When only other teams' work has ended, few of this team's jobs care; often none can use the room."""
    if team.granted < max(team.freed, team.touched, state.any_change):
        return True
    if any(line.quota_miss and line.quota_miss.watches for line in team.lines.values()):
        return True
    team.granted = state.stamp
    return next(promotion.hopefuls(state, team), None) is not None


def _turns(state: State, team: TeamState) -> Iterator[bool]:
    team.granted, team.watches_others = state.stamp, False
    tie = count()
    heap: list[tuple[Order, int, EqualJobs | Unit]] = [
        (ln.head.order, next(tie), ln) for ln in team.lines.values()
    ]
    heapq.heapify(heap)
    borrowers = promotion.hopefuls(state, team)
    if borrower := next(borrowers, None):
        heapq.heappush(heap, (borrower.order, next(tie), borrower))
    first: Unit | None = None
    while heap:
        order, _, entry = heapq.heappop(heap)
        if isinstance(entry, Unit):
            if promotion.promote(state, entry):
                yield True
            if borrower := next(borrowers, None):
                heapq.heappush(heap, (borrower.order, next(tie), borrower))
            continue
        if entry.units and entry.head.order == order:
            served = _serve(state, entry)
            if served is None:
                return
            if not served:
                if first is None and holds.keep(state, entry):
                    first = entry.head
                    holds.put_first(state, team, first)
                continue
            yield True
        if entry.units:
            heapq.heappush(heap, (entry.head.order, next(tie), entry))
    if first is None:
        holds.release(state, team)


def _serve(state: State, line: EqualJobs) -> bool | None:
    """Admit the line's head in quota, or turn it away for good; False if it has to wait."""
    survey(state, line)
    unit, team, miss = line.head, line.team, line.quota_miss
    if miss and miss.cause is Cause.QUOTA and miss.stamp >= state.any_change and _still_short(line):
        if miss.stamp < team.freed:
            miss.stamp, state.retried[line] = state.stamp, None
    elif miss is None or miss.stamp < max(
        team.freed, state.any_change, state.quota_freed if miss.watches else 0
    ):
        miss = line.never or caps.over_cap(state, unit)
        spec = unit.job.spec
        if miss and miss.cause is Cause.PERSON and spec.reject_at_limit and not unit.job.record.attempt:
            transitions.end(state, unit.job, transitions.REJECTED, person_text(unit, miss.resource))
            return True
        line.quota_miss = None
        if miss is None and line.eligible and (unit.job.gang.in_quota or not unit.extra):
            miss = _admit(state, unit)
            if miss is None:
                return True
            if miss.cause is Cause.UNDECIDED:
                return None
        line.quota_miss = miss = miss or Miss(Cause.QUOTA)
        miss.stamp = state.stamp
        state.retried[line] = None
    team.watches_others |= miss.watches
    return False


def _still_short(line: EqualJobs) -> bool:
    """The commonest refusal, confirmed without a search."""
    if line.team.limits or line.head.job.spec.user_limits:
        return False
    if not line.eligible:
        return True
    unused = 0
    for pool in line.pools:
        account = line.team.account(pool)
        unused += account.total - account.in_quota
    return (
        line.gpus > unused and not line.team.cluster_has_reservations and not priorities.outranked(line.head)
    )


def _admit(state: State, unit: Unit) -> Miss | None:
    miss = place_free(state, unit, in_quota=True)
    if miss is None:
        runs.enact(state)
        return None
    return reclaim.make_way(state, unit, miss)
