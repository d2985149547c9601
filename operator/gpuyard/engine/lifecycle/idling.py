"""A job whose GPUs do no work is warned, and then demoted or stopped.

Nothing happens on a timer: each step needs a fresh report that they are still idle.
"""

from dataclasses import replace

from gpuyard.engine.cluster.hosts import note
from gpuyard.engine.cluster.jobs import Job
from gpuyard.engine.cluster.state import State
from gpuyard.engine.lifecycle import metering, runs, transitions
from gpuyard.engine.model import CARD
from gpuyard.engine.record import Idle
from gpuyard.engine.usage import HOUR, IdlePolicy
from gpuyard.engine.wording import admitted_message, idle_text


def _policy(job: Job) -> IdlePolicy:
    """A service that is stopped would only be made again."""
    policy = job.team.idle_policy
    return replace(policy, action="Demote") if policy.action == "Stop" and job.spec.service else policy


def judge(state: State, job: Job) -> bool:
    """Returns whether that has ended the attempt."""
    seen, job.seen_idle, old = job.seen_idle, None, job.record.idle
    if not (seen or old):
        return False
    policy = _policy(job)
    new = None if seen is False else _verdict(state, job, policy, bool(seen))
    if seen and old and new and new.action == "Stop" and state.now >= new.found + policy.notice:
        transitions.end(state, job, transitions.IDLE, f"{idle_text(new.since)}; {transitions.REVIVE}")
        return True
    if new != old:
        _change(state, job, old, new)
    if job.idles != (job in state.idlers):
        note(state.idlers, job, 1 if job.idles else -1)
    return False


def _verdict(state: State, job: Job, policy: IdlePolicy, seen: bool) -> Idle | None:
    old, now = job.record.idle, state.now
    if old is None:
        last = max(job.busy_at, *(unit.run.since for unit in job.units() if unit.run and unit.started))
        return Idle(now - policy.after, now, policy.action) if now - policy.after >= last else None
    if policy.action != old.action or (old.action and now < old.since + policy.after):  # it was edited
        warned = policy.action if now >= old.since + policy.after else ""
        return Idle(old.since, now, warned) if warned != old.action else old
    due = seen and policy.action == "Demote" and now >= old.found + policy.notice
    return replace(old, demoted=True) if due else old


def _change(state: State, job: Job, old: Idle | None, new: Idle | None) -> None:
    was_demoted = job.idles
    runs.save(state, job, idle=new)
    runs.save(state, job, message=admitted_message(job))
    job.busy_at = job.busy_at if new else state.now
    for unit in job.units():
        metering.count(state, unit)
    if new and not old:
        gpus = sum(unit.load for unit in job.units() if unit.started) / CARD
        for purse in metering.idle_purses(state, job.team):
            purse.read(state.now, more=gpus * (state.now - new.since) / HOUR)
    if new and job.idles and job.gang.in_quota:
        state.journal.demote(job.gang)
        runs.enact(state, idle_text(new.since))
    elif job.idles != was_demoted:  # It may have quota again, or its priority no longer keeps its room.
        state.wakeups.freed(job.team.topics, in_quota=True)
        state.touch(job.team)
