"""Seating recorded runs again: in-quota ones get their charges back, or are demoted if there is none."""

from collections.abc import Iterator
from dataclasses import replace

from gpuyard.engine.cluster.cells import COUNT
from gpuyard.engine.cluster.hosts import Host
from gpuyard.engine.cluster.jobs import Job, Seat, Shape, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.model import CARD, Pod, Task
from gpuyard.engine.placing import charging, seating
from gpuyard.engine.placing.placement import request_for
from gpuyard.engine.placing.request import Request
from gpuyard.engine.record import Reason, Spot, Stop


def restore_entitlements(state: State, jobs: list[Job]) -> Iterator[None]:
    """Highest priority first, then the oldest run; so the lowest and youngest are the ones demoted.

    Recorded charges all come before new ones, so that editing one team never unsettles another.
    Yields where it may pause.
    """
    units = [unit for job in jobs for unit in job.units() if unit.run]
    owners = [unit for unit in units if unit.entitled and unit.job.spec.may_own]
    owners.sort(key=lambda unit: (unit.order.rank, unit.extra, unit.since, unit.order))
    uncovered = []
    for unit in owners:
        uncovered += [unit] if unit.job.team.exists and not _as_recorded(state, unit) else []
        state.journal.commit()
        yield
    for unit in state.journal.paced(uncovered):
        seating.reseat(state, request_for(state, unit, True))
        state.journal.commit()
        yield
    for job in state.journal.paced(jobs, 0.25):
        if not job.gang.in_quota:
            state.journal.demote(job.gang)
    state.journal.commit()
    for unit in units:
        why = f"team {unit.job.team.name}"
        why += "'s quota no longer covers it" if unit.job.team.exists else " was deleted"
        if unit.forfeited:
            runs.stop(state, unit, Stop(Reason.WAITING_FOR_QUOTA, why, state.now))
        elif unit.run:
            runs.recharged(state, unit, why)
        state.journal.work += 1 + len(unit.seats)
        yield


def _as_recorded(state: State, unit: Unit) -> bool:
    assert unit.run is not None
    journal = state.journal
    labels = {(spot.task, spot.replica): spot.charge for spot in unit.run.spots}
    present = Request(unit, True, state.now, state.now + 0.001)
    with journal.trial() as trial:
        for seat in journal.lift(unit):
            charge = next(_recorded(state, present, seat, labels[seat.task, seat.replica]), None)
            if charge is None:
                return False
            journal.occupy(seat.charged(True, *charge))
        return trial.keep()


def _recorded(state: State, request: Request, seat: Seat, label: str) -> Iterator[charging.Charge]:
    host, team = seat.host, seat.unit.job.team
    card = host.cards.get(seat.uuid) if seat.part and seat.member else None
    if card and (mate := next(iter(card.owners), None)):
        serving = charging.reservations_for(state, request, seat.shape)
        if mate.unit.job.team is team and mate.charge == label and mate.claim in (None, *serving):
            yield mate.cell, mate.claim
    elif label.startswith("reservation:"):
        for claim in charging.reservations_for(state, request, seat.shape):
            share = claim.shares[host] if claim.covers(seat) else None
            if share and (share.whole or share.idle(seat.shape.resource) >= seat.gpus):
                yield None, claim
    elif seat.member is None and (seat.gpus or not (label or host.cell)):
        yield None, None
    elif label == COUNT:
        paying = None if host.cell else seat.account
        if paying and request.affords(paying, paying.pool.count_level, seat.gpus):
            yield None, None
    elif label:
        for member in [seat.member] if seat.member else host.members.values():
            account, (level, slot) = team.account(member.pool), member.pool.cell_named(label)
            for cell in [host.cell] if host.cell else host.subcells:
                if cell.account is account and cell.label == label and cell.room >= seat.gpus:
                    yield cell, None
            if level is not None and not host.cell and member.pool.size[level] >= seat.gpus:
                for cell in charging.new_cells(account, member, level, slot):
                    if request.affords(account, level, 1, cell.key):
                        yield cell, None


def seat_as_borrower(state: State, job: Job) -> None:
    owned = (seen.pod for seen in state.pods_of.get(job.spec.uid, ()))
    pods = {(pod.owner.serial, pod.owner.task, pod.owner.replica): pod for pod in owned if pod.owner}
    job.extra_seats = job.extra_load = 0
    for unit in job.units():
        unit.seats = {}
        for spot in unit.run.spots if unit.run else ():
            host = state.layout.named.get(spot.node)
            if unit.run and host and (spot.task, spot.replica) not in job.record.succeeded:
                shape = _shape(state, job, spot, pods.get((unit.run.serial, spot.task, spot.replica)))
                state.journal.occupy(_seat(state, unit, spot, shape, host))
    state.journal.commit()
    state.stale_jobs[job] = None


def _seat(state: State, unit: Unit, spot: Spot, shape: Shape, host: Host) -> Seat:
    member = host.members.get(shape.resource)
    account = unit.job.team.account(member.pool) if member else None
    part = (spot.part or CARD) if shape.shares else 0
    return Seat(
        unit, spot.task, spot.replica, shape, host, member, account,
        shape.requests, shape.gpus, False, unit.end(state.now), devices=spot.devices, part=part,
    )  # fmt: skip


def _shape(state: State, job: Job, spot: Spot, pod: Pod | None) -> Shape:
    """The job's spec may have been edited since; then its pod knows best how many GPUs it has."""
    if spot.task not in job.shapes:
        job.shapes[spot.task] = state.shape(Task(spot.task, pod.requests if pod else ()))
    shape, flavor = job.shapes[spot.task], state.flavors.get(spot.flavor)
    if pod and flavor and dict(pod.requests).get(flavor.resource, shape.gpus) != shape.gpus:
        return state.shape(
            replace(shape.task, requests=pod.requests, resource=flavor.resource, part=0, gpu_memory=0)
        )
    return shape
