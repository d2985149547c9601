"""What holds about use: spent budgets bind, idle jobs are warned before they stop, and past use orders."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuyard.checker.snapshot import Snapshot, Violation
from gpuyard.engine.model import JobSpec
from gpuyard.engine.plan import Action, Decision
from gpuyard.engine.record import Entitlement, Reason
from gpuyard.engine.usage import Reading, Usage


def step_violations(before: Snapshot, after: Snapshot, decisions: Sequence[Decision]) -> Iterator[Violation]:
    moved = {one.job for one in decisions if one.reason is Reason.MOVED}
    for one in (one for one in decisions if one.job in after.job):
        spec = after.job[one.job][0]
        admitted = one.action is Action.CLAIM and one.job not in moved
        spent = after.spent(spec) if admitted or one.action is Action.PROMOTE else []
        if any(terms.waits or one.run.entitlement is Entitlement.IN_QUOTA for terms in spent):
            yield Violation(1, "spent", f"{spec.name} is given GPUs that its budget no longer allows")
        idle = before.job.get(one.job, after.job[one.job])[1].idle
        if one.reason is Reason.IDLE and not (idle and idle.action == "Stop"):
            yield Violation(8, "unwarned", f"{spec.name} is stopped for being idle, and was not warned")


def standing(snapshot: Snapshot) -> Iterator[Violation]:
    for seat in snapshot.seats:
        if seat.in_quota and (idle := snapshot.job[seat.job.uid][1].idle) and idle.demoted:
            yield Violation(3, "idle", f"{seat.job.name} is demoted for being idle, and keeps its quota")


def twins(spec: JobSpec, other: JobSpec) -> bool:
    return replace(other, uid=spec.uid, name=spec.name, created=spec.created, sequence=spec.sequence) == spec


def passes_a_newcomer(before: Snapshot, after: Snapshot, spec: JobSpec, other: JobSpec) -> bool:
    """Whether `spec` starts ahead of the same job of someone who has used nothing, though its person has."""
    team = after.team.get(spec.team)
    if not (team and team.half_life and before.team.get(spec.team) == team) or after.reservations:
        return False
    if (
        spec.uid not in before.job
        or before.job[spec.uid][1].overdue
        or after.spent(spec) != after.spent(other)
    ):
        return False
    twin = twins(spec, replace(other, user=spec.user)) and not spec.user_limits
    return (
        twin
        and _use(before, spec).recent(before.now, team.half_life) > 0.1
        and _use(before, other) == _use(after, other) == Reading()
    )


def _use(snapshot: Snapshot, spec: JobSpec) -> Reading:
    people = snapshot.usage.get(spec.team, Usage()).people
    return next((one.use for one in people if one.user == spec.user), Reading())
