"""After a rebuild, giving in-quota runs their charges back, and demoting those that no longer have one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpuyard.engine.cluster.cells import COUNT
from gpuyard.engine.cluster.jobs import Job, Seat, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.model import SchedulingClass
from gpuyard.engine.placing import charging, seating
from gpuyard.engine.placing.placement import request_for
from gpuyard.engine.placing.request import Request
from gpuyard.engine.record import Entitlement, Reason, Stop


def restore_entitlements(state: State, jobs: list[Job]) -> None:
    """Highest priority first, then the oldest run; so the lowest and youngest are the ones demoted.

    Recorded charges all come before new ones, so that editing one team never unsettles another.
    """
    units = [unit for job in jobs for unit in job.units() if unit.run]
    owners = [unit for unit in units if unit.run and unit.run.entitlement is Entitlement.IN_QUOTA]
    owners = [u for u in owners if u.job.spec.scheduling_class is not SchedulingClass.OPPORTUNISTIC]
    owners.sort(key=lambda unit: (unit.order.rank, unit.extra, unit.run.since if unit.run else 0, unit.order))
    uncovered = [unit for unit in owners if unit.job.team.exists and not _as_recorded(state, unit)]
    for unit in uncovered:
        seating.reseat(state, request_for(state, unit, True))
    for job in jobs:
        if not job.gang.in_quota:
            state.journal.demote(job.gang)
    state.journal.commit()
    for unit in units:
        team = unit.job.team
        why = (
            f"team {team.name}'s quota no longer covers it"
            if team.exists
            else f"team {team.name} was deleted"
        )
        if (
            unit.run
            and not unit.started
            and not unit.in_quota
            and unit.run.entitlement is Entitlement.IN_QUOTA
        ):
            runs.stop(state, unit, Stop(Reason.WAITING_FOR_QUOTA, why, state.now))
        elif unit.run:
            runs.recharged(state, unit, why)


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
            journal.occupy(replace(seat, in_quota=True, cell=charge[0], claim=charge[1]))
        return trial.keep()


def _recorded(state: State, request: Request, seat: Seat, label: str) -> Iterator[charging.Charge]:
    host, team = seat.host, seat.unit.job.team
    if label.startswith("reservation:"):
        for claim in charging.reservations_for(state, request, seat.shape):
            share = claim.shares.get(host)
            if share and (share.whole or share.idle(seat.shape.resource) >= seat.gpus):
                yield None, claim
    elif seat.member is None and (seat.gpus or not label):
        yield None, None
    elif label == COUNT:
        if (
            seat.account
            and not host.cell
            and request.affords(seat.account, seat.account.pool.count_level, seat.gpus)
        ):
            yield None, None
    elif label:
        for member in [seat.member] if seat.member else host.members.values():
            account, (size, _, slot) = team.account(member.pool), label.partition("/")
            for cell in [host.cell] if host.cell else host.subcells:
                if cell.account is account and cell.label == label and cell.room >= seat.gpus:
                    yield cell, None
            level = member.pool.level_of(int(size) if size.isdecimal() and slot else label)
            if level is not None and not host.cell and member.pool.size[level] >= seat.gpus:
                for cell in charging.new_cells(
                    account, member, level, int(slot) if slot.isdecimal() else None
                ):
                    if request.affords(account, level, 1, cell.key):
                        yield cell, None
