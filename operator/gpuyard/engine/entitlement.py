"""Giving each team's free quota to its jobs, waiting or borrowing, by priority and then age."""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING

from gpuyard.engine import caps, holds, priorities, promotion, runs, setbacks
from gpuyard.engine.jobs import Order, Unit
from gpuyard.engine.misses import Cause, Miss
from gpuyard.engine.placement import place_free
from gpuyard.engine.record import Phase, Reason
from gpuyard.engine.reshuffle import reclaim
from gpuyard.engine.reshuffle.frame import Undecided
from gpuyard.engine.survey import survey
from gpuyard.engine.teams import Line, Tenant
from gpuyard.engine.wording import person_text

if TYPE_CHECKING:
    from gpuyard.engine.state import State


def grant(state: State) -> None:
    """Teams take turns, an admission each, starting with the one whose first job is oldest."""
    tenants = [tenant for tenant in due(state) if _hopeful(state, tenant)]
    tenants.sort(
        key=lambda tenant: min((line.head.order for line in tenant.lines.values()), default=Order()).age
    )
    turns = deque(_turns(state, tenant) for tenant in tenants)
    while turns:
        turn = turns.popleft()
        if next(turn, False):
            turns.append(turn)


def due(state: State) -> list[Tenant]:
    """The teams for which something has changed since they last had their turn."""
    return [
        tenant
        for tenant in state.tenants.values()
        if tenant.granted
        < max(tenant.freed, tenant.touched, state.firm_freed if tenant.watches_others else state.upset)
    ]


def _hopeful(state: State, tenant: Tenant) -> bool:
    """When only other teams' work has ended, few of this team's jobs care; often none can use the room."""
    if tenant.granted < max(tenant.freed, tenant.touched, state.upset):
        return True
    if any(line.quota_miss and line.quota_miss.watches for line in tenant.lines.values()):
        return True
    tenant.granted = state.stamp
    return next(promotion.hopefuls(state, tenant), None) is not None


def _turns(state: State, tenant: Tenant) -> Iterator[bool]:
    tenant.granted, tenant.watches_others = state.stamp, False
    tie = count()
    heap: list[tuple[Order, int, Line | Unit]] = [
        (ln.head.order, next(tie), ln) for ln in tenant.lines.values()
    ]
    heapq.heapify(heap)
    borrowers = promotion.hopefuls(state, tenant)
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
            try:
                served = _serve(state, entry)
            except Undecided:
                return
            if not served:
                if first is None and holds.keep(state, entry):
                    first = entry.head
                    holds.put_first(state, tenant, first)
                continue
            yield True
        if entry.units:
            heapq.heappush(heap, (entry.head.order, next(tie), entry))
    if first is None:
        holds.release(state, tenant)


def _serve(state: State, line: Line) -> bool:
    """Admit the line's head in quota, or turn it away for good; False if it has to wait."""
    survey(state, line)
    unit, tenant, miss = line.head, line.tenant, line.quota_miss
    if miss and miss.cause is Cause.QUOTA and miss.stamp >= state.upset and _still_short(line):
        if miss.stamp < tenant.freed:
            miss.stamp, state.retried[line] = state.stamp, None
    elif miss is None or miss.stamp < max(tenant.freed, state.upset, state.firm_freed if miss.watches else 0):
        miss = line.never or caps.over_cap(state, unit)
        spec = unit.job.spec
        if miss and miss.cause is Cause.PERSON and spec.reject_at_limit and not unit.job.record.attempt:
            setbacks.finish(
                state, unit.job, Phase.FAILED, Reason.USER_AT_LIMIT, person_text(unit, miss.resource)
            )
            return True
        line.quota_miss = None
        if miss is None and line.eligible and (unit.job.gang.firm or not unit.extra):
            miss = _admit(state, unit)
            if miss is None:
                return True
        line.quota_miss = miss = miss or Miss(Cause.QUOTA)
        miss.stamp = state.stamp
        state.retried[line] = None
    tenant.watches_others |= miss.watches
    return False


def _still_short(line: Line) -> bool:
    """The commonest refusal, confirmed without a search."""
    if line.tenant.limits or line.head.job.spec.user_limits:
        return False
    if not line.eligible:
        return True
    unused = 0
    for pool in line.pools:
        account = line.tenant.account(pool)
        unused += account.total - account.in_quota
    return (
        line.gpus > unused
        and not line.tenant.cluster_has_reservations
        and not priorities.outranked(line.head)
    )


def _admit(state: State, unit: Unit) -> Miss | None:
    miss = place_free(state, unit, firm=True)
    if miss is None:
        runs.enact(state)
        return None
    return reclaim.make_way(state, unit, miss)
