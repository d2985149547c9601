"""Following the caller's clock, also when it is set back."""

from dataclasses import replace
from math import inf

from gpuyard.engine.cluster.state import State
from gpuyard.engine.lifecycle import runs

JITTER = 1.0
"""A step back of up to so many seconds is waited out."""


def follow(state: State, now: float) -> None:
    """What was stamped with a time that hasn't come is taken to have happened now."""
    ahead = state.now - now
    if ahead <= JITTER:
        state.now = max(now, state.now)
        return
    state.now, state.stale_layout, state.plan.set_back = now, True, ahead
    for seen in state.pods.values():
        seen.unwanted_until = seen.cut_at = inf
    for job in state.jobs.values():
        before, record = job.stored(), job.record
        for unit in job.units():
            if unit.run and unit.run.since > now:
                unit.run = replace(unit.run, since=now)
        job.update(unready_since=record.unready_since and min(record.unready_since, now))
        longest = now + job.spec.readiness.backoff_base
        job.update(extras_after=record.extras_after and min(record.extras_after, longest))
        if record.stop and record.stop.at > now:
            requeue_at = record.requeue_at and record.requeue_at - (record.stop.at - now)
            job.update(stop=replace(record.stop, at=now), requeue_at=requeue_at)
        if job.stored() != before:
            runs.save(state, job)
        job.vetted_until = -inf
        state.stale_jobs[job] = None
