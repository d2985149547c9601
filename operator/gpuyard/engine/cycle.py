"""One scheduling cycle."""

from math import inf

from gpuyard.engine.cluster import prospects, suspects
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.wakeups import GRANT
from gpuyard.engine.faults import naming_the_job
from gpuyard.engine.lifecycle import advance, starts, time_limits
from gpuyard.engine.plan import Plan
from gpuyard.engine.steps import (
    arrivals,
    clock,
    cpu_shares,
    deliveries,
    entitlement,
    lending,
    lost_evictions,
    passing,
    rebuild,
    tallying,
)
from gpuyard.engine.steps.rebalance import rebalance
from gpuyard.engine.timeline import holds, windows


@naming_the_job()
def cycle(state: State, now: float) -> Plan:
    """A cycle that has spent its slice hands over its plan, and asks to be run again at once."""
    state.journal.undo()
    if _catch_up(state, now):
        while not state.settings.observe_only and not state.spent and _round(state):
            state.journal.work += 8
        holds.record(state)
        prospects.follow(state)
    plan = hand_over(state)
    plan.unfinished = state.spent or state.behind or tallying.overdue(state)
    if not plan.unfinished:
        state.answers.clear()
    alarms = [at for at, _ in (*state.timers[:1], *state.metering.alarms[:1])]
    alarms += [one.until for one in state.suspects.values()]
    wake_at = min(state.recount_at, state.relayout_at, state.wakeups.next_alarm, *alarms)
    plan.wake_at = wake_at if wake_at < inf else None
    return plan


def hand_over(state: State) -> Plan:
    """What has been decided since the last plan."""
    plan, state.plan = state.plan, Plan()
    plan.changed, state.changed = [uid for uid in state.changed if uid in state.jobs], {}
    return plan


def _catch_up(state: State, now: float) -> bool:
    """Take in all that the engine was told. Nothing is placed before that is done."""
    if state.rebuilding and not rebuild.update(state):
        return False
    clock.follow(state, now)
    tallying.follow(state)
    arrivals.take_in(state)
    if state.new_specs or state.removed or not rebuild.update(state):
        return False
    tallying.count_outsiders(state)
    suspects.expire(state)
    advance.ring_timers(state)
    advance.advance(state)
    if state.stale_jobs:
        passing.serve(state)
        return False
    starts.drop_hopeless(state)
    lost_evictions.from_quota(state)
    if state.holds_lost:
        holds.restore(state, trusted=state.rebuilds == 1)
        state.holds_lost = False
    return True


def _round(state: State) -> bool:
    """Whether anything happened that another round could build on."""
    wakeups = state.wakeups
    if state.layout.prospects:
        deliveries.follow(state)
        prospects.follow(state)
        if state.stale_nodes:
            return False
    advance.advance(state)
    if state.layout.prospects and wakeups.over(state.grown):  # What has just come free is theirs first.
        return True
    if state.served != wakeups.count and not state.stale_jobs:
        state.served = wakeups.count
        with state.journal.work_for():
            windows.enforce(state)
        entitlement.grant(state)
        cpu_shares.enforce(state)
        if not (state.stale_jobs or wakeups.awake[GRANT]):
            with state.journal.uncounted():
                time_limits.retry_extensions(state)
            lending.lend(state)
            if not wakeups.awake[GRANT]:
                rebalance(state)
        elif not state.spent:
            state.served = -1
            return True
        if state.spent:
            state.served = -1
    with state.journal.work_for():
        starts.start_ready(state)
    return bool(state.stale_jobs) or state.served != wakeups.count
