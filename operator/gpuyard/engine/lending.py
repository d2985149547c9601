"""Lending idle GPUs: the team with the lowest share of a flavor borrows first."""

from __future__ import annotations

import heapq
from typing import TYPE_CHECKING

from gpuyard.engine import caps, runs
from gpuyard.engine.cells import Pool
from gpuyard.engine.jobs import Unit
from gpuyard.engine.misses import Cause
from gpuyard.engine.placement import place_free
from gpuyard.engine.survey import survey
from gpuyard.engine.teams import Line, Tenant

if TYPE_CHECKING:
    from gpuyard.engine.state import State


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


def _turn(key: tuple[Tenant, Pool | None], lines: list[Line]) -> tuple[float, float, int]:
    tenant, pool = key
    return tenant.account(pool).share if pool else 0, *lines[-1].head.order.age


def _hopeful(state: State) -> dict[tuple[Tenant, Pool | None], list[Line]]:
    """The lines that are worth a try, by team and by the flavor that they would borrow, the first last."""
    paused = contested(state)
    queues: dict[tuple[Tenant, Pool | None], list[Line]] = {}
    for tenant in state.tenants.values():
        if tenant.lent >= max(
            tenant.freed, tenant.touched, state.freed if tenant.lacks_room else state.upset
        ):
            continue
        tenant.lent, tenant.lacks_room = -1 if paused else state.stamp, False
        for line in tenant.lines.values():
            if line.may_borrow and not _still_refused(state, line):
                survey(state, line)
                if not line.never and paused.isdisjoint(line.pools):
                    pool = next((pool for pool in line.pools if pool.free), None)
                    queues.setdefault((tenant, pool), []).append(line)
    for lines in queues.values():
        lines.sort(key=lambda line: line.head.order, reverse=True)
    return queues


def _still_refused(state: State, line: Line) -> bool:
    """Whether its last refusal stands: nothing has changed, or plainly not enough."""
    miss, tenant = line.borrow_miss, line.tenant
    if miss is None or miss.stamp < state.upset:
        return False
    if miss.outside:
        tenant.lacks_room = True
        return miss.stamp >= state.freed or (
            bool(line.pools) and not any(_may_fit(pool, line) for pool in line.pools)
        )
    if miss.cause is Cause.BORROW_LIMIT and all(line.gpus > tenant.account(p).headroom for p in line.pools):
        return len(line.kind) == 1 or miss.stamp >= tenant.freed
    return miss.stamp >= tenant.freed


def _may_fit(pool: Pool, line: Line) -> bool:
    shape, pods = line.kind[0]
    return not shape.gpus or (pool.free >= shape.gpus * pods and max(pool.by_free) >= shape.gpus)


def _lend_to(state: State, line: Line) -> bool:
    miss = line.borrow_miss = caps.over_cap(state, line.head) or place_free(state, line.head, firm=False)
    if miss is None:
        runs.enact(state)
        return True
    miss.stamp = state.stamp
    line.tenant.lacks_room |= miss.outside
    state.retried[line] = None
    return False
