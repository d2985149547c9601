"""What holds in departments: their caps bound all their teams, which share where their paths part."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf

from gpuyard.checker.snapshot import Seat, Snapshot, Violation, promised, total
from gpuyard.engine.model import JobSpec, Task
from gpuyard.engine.record import Phase


def over(snapshot: Snapshot, name: str, flavor: str) -> int:
    """What a team borrows, or a department uses beyond its quota."""
    own = snapshot.members[name]
    seats = [seat for seat in snapshot.seats if seat.team in own and seat.flavor == flavor]
    if len(own) == 1:
        return sum(seat.gpus for seat in seats if not seat.in_quota)
    used = sum(seat.gpus for seat in seats if not seat.spot.charge.startswith("reservation:"))
    return used - sum(
        promised(snapshot, snapshot.quota[n, flavor]) for n in own if (n, flavor) in snapshot.quota
    )


def room(snapshot: Snapshot, team: str, flavor: str) -> float:
    """How many more GPUs the borrow limits of its departments allow."""
    quotas = ((name, snapshot.quota.get((name, flavor))) for name in snapshot.line.get(team, ())[1:])
    limits = ((name, quota.borrow_limit) for name, quota in quotas if quota)
    return min(
        (most - over(snapshot, name, flavor) for name, most in limits if most is not None), default=inf
    )


def borrow_limited(snapshot: Snapshot, team: str) -> bool:
    above = (snapshot.team[name] for name in snapshot.line.get(team, ())[1:])
    return any(quota.borrow_limit is not None for one in above for quota in one.quotas)


def knowable(snapshot: Snapshot) -> bool:
    """Whether the seats alone say what each department uses."""
    return not (snapshot.leaving or snapshot.reservations or any(pod.team for pod in snapshot.foreign))


def borrow_violations(after: Snapshot, placed: list[Seat]) -> Iterator[Violation]:
    if any(pod.team for pod in after.foreign):
        return  # The snapshot's quotas are then less than what the department may use.
    counted = (seat for seat in placed if seat.gpus and not seat.spot.charge.startswith("reservation:"))
    for team, flavor in sorted({(seat.team, seat.flavor) for seat in counted}):
        if (left := room(after, team, flavor)) < 0:
            yield Violation(1, "department", f"{team} takes a department {-left} {flavor} GPUs too far")


def within_limits(snapshot: Snapshot, spec: JobSpec, wanted: tuple[tuple[Task, int], ...]) -> bool:
    """Whether its departments surely have room for it, beside what they may keep for a job that waits."""
    for department in (snapshot.team[name] for name in snapshot.line[spec.team][1:]):
        if department.limits and not knowable(snapshot):
            return False
        own = snapshot.members[department.name]
        used = total([task.requests for task, count in wanted for _ in range(count)])
        waiting = [
            total(task.requests for task in other.tasks for _ in range(task.min_replicas))
            for other, theirs in (snapshot.jobs if department.limits else ())
            if other.team in own and other is not spec and theirs.phase is Phase.PENDING
            if snapshot.now >= theirs.queued[0] + snapshot.team[other.team].hold_after
        ]
        for name, limit in department.limits:
            kept = max((demand[name] for demand in waiting), default=0)
            if snapshot.team_use(department.name, claims=True)[name] + used[name] + kept > limit:
                return False
    return True


def gives_way(snapshot: Snapshot, seat: Seat, spec: JobSpec, gpus: int) -> bool:
    """Whether the borrower's side would still have a larger share without it than the waiting job's has."""
    mine, theirs = snapshot.line[spec.team][::-1], snapshot.line[seat.team][::-1]
    depth = next((at for at, pair in enumerate(zip(mine, theirs, strict=False)) if len(set(pair)) > 1), None)
    if depth is None or (len(mine) + len(theirs) > 2 and not knowable(snapshot)):
        return False
    if depth and any(
        record.serial for job, record in snapshot.jobs if job.team == spec.team and not record.runs
    ):
        return False  # A job that has run before may not lower its department's share.
    for at, name in enumerate(mine[:-1]):
        quota, freed = snapshot.quota.get((name, seat.flavor)), seat.gpus * (at < depth)
        if (
            quota
            and quota.borrow_limit is not None
            and over(snapshot, name, seat.flavor) + gpus - freed > quota.borrow_limit
        ):
            return False

    def share(name: str, change: int = 0) -> float:
        gpus = over(snapshot, name, seat.flavor) + change
        return gpus / snapshot.team[name].weight if gpus > 0 else gpus

    return share(theirs[depth]) > 0 and share(theirs[depth], -seat.gpus) > share(mine[depth]) + 1e-3
