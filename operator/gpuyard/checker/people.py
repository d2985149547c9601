"""What holds about people: their personal limits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gpuyard.checker.snapshot import Seat, Snapshot, Violation, exactly, task_of, total
from gpuyard.engine.model import Amounts, JobSpec, Task
from gpuyard.engine.record import Stage


def cost(task: Task, part: int = 0) -> Amounts:
    return (("gpus", exactly(part) if part else task.gpus), *task.limits)


def personal_use(snapshot: Snapshot, job: JobSpec, claims: bool, leaving: bool) -> dict[str, int]:
    """What the job's person has in the team: started runs, and claims or leaving pods if asked for."""
    used = [
        cost(task_of(seat.job, seat.spot.task), seat.spot.part)
        for seat in snapshot.seats
        if (seat.team, seat.job.user) == (job.team, job.user)
        and (claims or seat.run.stage is not Stage.CLAIMED)
    ]
    for pod in snapshot.leaving if leaving else ():
        if pod.owner and pod.owner.job in snapshot.job and not snapshot.lost(pod.node):
            spec = snapshot.job[pod.owner.job][0]
            if (spec.team, spec.user) == (job.team, job.user):
                used.append(cost(task_of(spec, pod.owner.task), pod.part))
    return total(used)


def personal_limits(after: Snapshot, seats: Iterable[Seat], claims: bool) -> Iterator[Violation]:
    """A claim must fit the limits once the leaving pods are gone, and a start must fit beside them."""
    for job, task in dict.fromkeys((s.job, s.spot.task) for s in seats if s.job.user_limits):
        used, added = personal_use(after, job, claims, not claims), dict(cost(task_of(job, task)))
        for name, limit in job.user_limits:
            if added.get(name) and used[name] > limit:
                yield Violation(1, "person", f"{job.user} is taken to {used[name]} {name} of {limit}")
