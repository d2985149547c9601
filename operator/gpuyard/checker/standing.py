"""What holds after every cycle: whole gangs, nodes within capacity, and teams within what they own."""

from __future__ import annotations

from collections.abc import Iterator

from gpuyard.checker import accounting, devices, timeline
from gpuyard.checker.cells import COUNT, Account, slot_size
from gpuyard.checker.hardware import Pool, amount_of
from gpuyard.checker.snapshot import Snapshot, Violation, by_node, total
from gpuyard.engine.model import JobSpec, SchedulingClass, is_prospect
from gpuyard.engine.record import Entitlement, Phase, Record, Stage

ACTIVE = (Phase.PENDING, Phase.ADMITTED, Phase.RUNNING)


def check_state(snapshot: Snapshot) -> list[Violation]:
    """For a snapshot in which the scheduler has seen the latest edit of teams, flavors and nodes.

    Nodes are held to their capacity, since what is allocatable can fall under running pods.
    """
    found = [v for spec, record in snapshot.jobs if record.runs for v in _runs(spec, record)]
    found += [
        *timeline.standing(snapshot),
        *accounting.standing(snapshot),
        *devices.charge_violations(snapshot),
    ]
    return [*found, *_nodes(snapshot), *_pods(snapshot), *quota_violations(snapshot)]


def _runs(spec: JobSpec, record: Record) -> Iterator[Violation]:
    gang = record.runs[0]
    if record.phase not in ACTIVE:
        yield Violation(8, "leak", f"{spec.name} is {record.phase} and still holds room")
    placed = [(spot.task, spot.replica) for run in record.runs for spot in run.spots]
    covered = record.succeeded.union(placed[: len(gang.spots)])
    missing = [(t.name, i) for t in spec.tasks for i in range(t.min_replicas) if (t.name, i) not in covered]
    if missing:
        yield Violation(2, "partial gang", f"{spec.name} has no node for {missing}")
    if len(placed) > 1 and len(set(placed)) < len(placed):
        yield Violation(2, "pod twice", f"{spec.name} has two places for one pod")
    for run in record.runs:
        entitled = run.stage is Stage.CLAIMED and run.entitlement is Entitlement.IN_QUOTA and not run.extra
        if any(is_prospect(spot.node) for spot in run.spots) and not (entitled and record.scale_up):
            yield Violation(1, "scale-up", f"{spec.name} may not have nodes that don't exist")
        if run.entitlement is Entitlement.BORROWED:
            if any(spot.charge for spot in run.spots):
                yield Violation(8, "leak", f"{spec.name} borrows and is still charged to quota")
        elif (
            spec.scheduling_class is SchedulingClass.OPPORTUNISTIC or gang.entitlement is Entitlement.BORROWED
        ):
            yield Violation(3, "class", f"run {run.serial} of {spec.name} may not be in quota")


def _nodes(snapshot: Snapshot) -> Iterator[Violation]:
    for node, requests in by_node(snapshot.seats).items():
        if capacity := snapshot.hardware.capacity.get(node):
            for resource, used in total(requests).items():
                if used > capacity.get(resource, 0) and used > (has := amount_of(capacity, resource)):
                    yield Violation(1, "node", f"{node} has {has} {resource}, and {used} are given out")


def _pods(snapshot: Snapshot) -> Iterator[Violation]:
    ours = snapshot.ours
    for seat in snapshot.seats:
        spot = seat.spot
        pod = ours.get((seat.job.uid, seat.run.serial, spot.task, spot.replica))
        if pod and pod.node != spot.node:
            yield Violation(1, "wrong node", f"{pod.name} is on {pod.node}, but is counted on {spot.node}")


def quota_violations(snapshot: Snapshot) -> Iterator[Violation]:
    for pool in snapshot.hardware.pools.values():
        account = Account(snapshot, pool, snapshot.seats)
        where = pool.flavor.name
        for team, gpus in account.counted.items():
            owned = account.quotas[team].gpus if team in account.quotas else 0
            if gpus > owned:
                yield Violation(1, "quota", f"{team} has {gpus} {where} GPUs on a count of {owned}")
        for (team, shape), count in account.bound().items():
            if count > (owned := account.owned[team, shape]):
                yield Violation(
                    1, "quota", f"{team} has bound {count} {where} cells of {shape} and owns {owned}"
                )
        for (team, node, charge), gpus in account.slots.items():
            if gpus > slot_size(charge):
                yield Violation(1, "quota", f"{team} has {gpus} GPUs in cell {charge} of {node}")
        yield from _charges(snapshot, pool, account)
        yield from _cpu_shares(snapshot, pool, account)


def _cpu_shares(snapshot: Snapshot, pool: Pool, account: Account) -> Iterator[Violation]:
    """In the plainest case: all idle GPUs are promised, and none to the team of a job without GPUs."""
    idle = {team for team, quota in account.quotas.items() if quota.gpus > account.counted[team]}
    for seat in snapshot.seats if idle and not account.owned else ():
        lone = seat.in_quota and not seat.spot.charge and not any(task.gpus for task in seat.job.tasks)
        if lone and seat.team not in idle and seat.spot.node in pool.healthy and "cpu" in dict(seat.requests):
            trial = account.copy()
            trial.charge(seat.team, seat.spot.node, "", 1)
            if trial.deficits() and not snapshot.reserves(pool.flavor.name):
                yield Violation(3, "cpu", f"{seat.job.name} is in quota on the CPUs of other teams' GPUs")


def _charges(snapshot: Snapshot, pool: Pool, account: Account) -> Iterator[Violation]:
    owners = account.owners()
    for seat in snapshot.seats:
        if not (seat.in_quota and seat.gpus and seat.flavor == pool.flavor.name):
            continue
        node, charge = seat.spot.node, seat.spot.charge
        if not (
            charge == COUNT or charge in pool.domain or slot_size(charge) or charge.startswith("reservation:")
        ):
            yield Violation(1, "uncharged", f"{seat.job.name} is in quota on {node}, paid for by {charge!r}")
        # A reservation can be laid over a cell whose work cannot be moved.
        if owners.get(node, seat.team) != seat.team and not charge.startswith("reservation:"):
            yield Violation(
                3, "shared cell", f"{seat.job.name} is in quota on {node}, in a cell of {owners[node]}"
            )
