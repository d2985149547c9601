"""What a settled cluster owes its borrowers, in the plainest cases: free quota, and a fair share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from gpuyard.checker import departments
from gpuyard.checker.cells import COUNT, Account
from gpuyard.checker.fit import Ask, Room
from gpuyard.checker.snapshot import Seat, Snapshot, Violation, by_node
from gpuyard.engine.model import Assignment, JobSpec

_SEARCHED_NODES, _SEARCHED_KINDS = 16, 8
"""Beyond these, the search for a fair share need not be complete."""


def _lone_borrowers(snapshot: Snapshot) -> list[Seat]:
    """The borrowing jobs of one pod, on flavors that assign by count."""
    pools, pods = snapshot.hardware.pools, Counter(seat.job.uid for seat in snapshot.seats)
    return [
        seat
        for seat in snapshot.seats
        if not seat.in_quota and seat.gpus and seat.flavor and pods[seat.job.uid] == 1 and not seat.run.extra
        if pools[seat.flavor].flavor.assignment is Assignment.COUNT and not snapshot.reserves(seat.flavor)
        if _as_specified(snapshot, seat)
    ]


def _as_specified(snapshot: Snapshot, seat: Seat) -> bool:
    pod = snapshot.ours.get((seat.job.uid, seat.run.serial, seat.spot.task, seat.spot.replica))
    return pod is None or pod.requests == seat.requests


def missed_promotions(snapshot: Snapshot) -> Iterator[Violation]:
    if snapshot.leaving or any(record.held for _, record in snapshot.jobs):
        return
    accounts: dict[str, Account] = {}
    for seat in _lone_borrowers(snapshot):
        quota, pool = snapshot.quota.get((seat.team, seat.flavor)), snapshot.hardware.pools[seat.flavor]
        if quota is None or not quota.gpus or not snapshot.may_own(seat.job):
            continue
        if seat.flavor not in accounts:
            accounts[seat.flavor] = Account(snapshot, pool, snapshot.seats)
        account, node = accounts[seat.flavor], seat.spot.node
        shaped = not account.plain or any(isinstance(shape, int) for _, shape in account.owned)
        if shaped or account.counted[seat.team] + seat.gpus > quota.gpus or node in account.owners():
            continue
        trial = account.copy()
        trial.charge(seat.team, node, COUNT, seat.gpus)
        if not account.deficits() and not trial.deficits():
            yield Violation(3, "not promoted", f"{seat.job.name} borrows, and its team's quota is free")


def unfair_victim(snapshot: Snapshot, spec: JobSpec, ask: Ask) -> Seat | None:
    """Another team's borrower that should have given way to this waiting pod."""
    pool = snapshot.hardware.pools.get(ask.flavor)
    waiting = {other.tasks for other, _ in snapshot.jobs if other.team == spec.team}
    if pool is None or ask.count > 1 or len(pool.gpus) > _SEARCHED_NODES or len(waiting) > _SEARCHED_KINDS:
        return None
    for seat in _lone_borrowers(snapshot):
        team = snapshot.team.get(seat.team)
        if team is None or seat.flavor != ask.flavor or snapshot.now < seat.run.since + team.min_runtime:
            continue
        if seat.job.uid not in snapshot.guarded and departments.gives_way(snapshot, seat, spec, ask.gpus):
            others = (other for other in snapshot.seats if other is not seat)
            if any(Room(snapshot.hardware, by_node(others, snapshot.foreign + snapshot.leaving)).groups(ask)):
                return seat
    return None
