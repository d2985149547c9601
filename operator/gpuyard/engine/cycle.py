"""One scheduling cycle."""

from __future__ import annotations

from math import inf

from gpuyard.engine.cluster import suspects
from gpuyard.engine.cluster.state import State
from gpuyard.engine.faults import naming_the_job
from gpuyard.engine.lifecycle import advance, starts, time_limits
from gpuyard.engine.plan import Plan
from gpuyard.engine.steps import arrivals, clock, entitlement, layout, lending
from gpuyard.engine.steps.rebalance import rebalance
from gpuyard.engine.timeline import holds, windows

ROUNDS = 200
"""A cycle that is still finding work after so many rounds hands over its plan and asks to be run again."""


@naming_the_job()
def cycle(state: State, now: float) -> Plan:
    plan = state.plan = Plan()
    clock.follow(state, now)
    state.journal.undo()
    arrivals.take_in(state)
    layout.update(state)
    suspects.expire(state)
    advance.ring_timers(state)
    advance.advance(state)
    starts.drop_hopeless(state)
    busy = not state.settings.observe_only and all(_round(state) for _ in range(ROUNDS))
    state.answers.clear()
    holds.record(state)
    plan.changed, state.changed = [uid for uid in state.changed if uid in state.jobs], {}
    wake_at = min(
        state.timers[0][0] if state.timers else inf,
        state.recount_at,
        state.relayout_at,
        state.retry_at,
        *(account.put_off.due for account in state.putting_off),
        *(suspicion.until for suspicion in state.suspects.values()),
    )
    plan.wake_at = state.now if busy else wake_at if wake_at < inf else None
    return plan


def _round(state: State) -> bool:
    """Whether anything happened that another round could build on."""
    advance.advance(state)
    if state.stamp != state.lent:
        state.lent = state.stamp
        if state.holds_lost:
            holds.restore(state)
        windows.enforce(state)
        entitlement.grant(state)
        if state.stale_jobs or entitlement.due(state):
            return True
        time_limits.retry_extensions(state)
        lending.lend(state)
        if not entitlement.due(state):
            rebalance(state)
    starts.start_ready(state)
    return bool(state.stale_jobs) or state.stamp != state.lent
