"""Promoting a borrower in place, when its team's quota can cover it where it is."""

from __future__ import annotations

from collections.abc import Iterator

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import TeamState
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.model import SchedulingClass
from gpuyard.engine.placing import candidates, seating
from gpuyard.engine.placing.placement import request_for
from gpuyard.engine.placing.request import Part
from gpuyard.engine.reshuffle import priorities


def hopefuls(state: State, team: TeamState) -> Iterator[Unit]:
    """The team's borrowers, in order, but for those that a glance rules out."""
    glances: dict[object, int] = {}
    lowest = priorities.lowest_owner(team)
    for unit in list(team.borrowers) if team.exists else ():
        job, seat = unit.job, next(iter(unit.seats), None)
        if seat is None or job.spec.scheduling_class is SchedulingClass.OPPORTUNISTIC:
            continue
        account, outranks = seat.account, unit.order.rank < lowest
        if account is None or state.claims or len(unit.parts) > 1:
            yield unit
        elif outranks or seat.gpus <= account.total - account.in_quota:
            team.watches_others |= bool(account.pool.guarded) or state.settings.holds
            hold = team.hold
            held = hold is not None and unit.order > hold.unit.order and seat.end > hold.start
            key = (state.stamp, account, seat.gpus, outranks, held)
            if key not in glances:
                part = Part(seat.task, seat.shape, 1, account.pool)
                request = request_for(state, unit, True)
                glances[key] = (
                    _at_best(state, account) if outranks else candidates.usable(state, request, part, -1)
                )
            if seat.host.bit & glances[key]:
                yield unit


def _at_best(state: State, account: Account) -> int:
    """The hosts on which the team's quota could pay for a pod, if lower priorities gave theirs up."""
    pool = account.pool
    shared = any(account.promised[pool.node_level + 1 :])
    return account.cell_mask | (~state.journal.in_cells if shared else pool.vacant)


def promote(state: State, unit: Unit) -> bool:
    job, team = unit.job, unit.job.team
    uncounted = unit.gpus and not any(seat.account for seat in unit.seats)
    if unit.in_quota or not unit.seats or uncounted or (unit.extra and not job.gang.in_quota):
        return False
    if unit.tried >= max(team.freed, state.quota_freed):
        return False
    if _covers(state, unit) or (
        _well_placed(state, unit) and priorities.take_quota(state, unit, lambda: _covers(state, unit))
    ):
        priorities.give_back(state)
        runs.enact(state, priorities.why(unit), unit)
        return True
    team.watches_others |= bool(unit.gpus == 0 or len(unit.parts) > 1)
    unit.tried = state.stamp
    return False


def _well_placed(state: State, unit: Unit) -> bool:
    return all(seat.host.bit & _at_best(state, seat.account) for seat in unit.seats if seat.account)


def _covers(state: State, unit: Unit) -> bool:
    request = request_for(state, unit, True)
    account = next((seat.account for seat in unit.seats if seat.account), None)
    if account and not state.claims:
        gpus = sum(seat.gpus for seat in unit.seats if seat.account is account)
        if gpus > account.total - account.in_quota:
            return False
        if account.total == account.promised[-1] and not request.affords(
            account, account.pool.count_level, gpus
        ):
            return False
    return seating.reseat(state, request)
