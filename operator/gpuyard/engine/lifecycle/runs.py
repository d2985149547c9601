"""Turning a kept what-if into records and decisions: the only code that begins, changes or ends a run."""

from collections import Counter
from dataclasses import replace
from operator import attrgetter
from typing import Any

from gpuyard.engine.cluster import seen_pods
from gpuyard.engine.cluster.claims import Hold
from gpuyard.engine.cluster.jobs import Job, Seat, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import TeamState
from gpuyard.engine.cluster.wakeups import PLACED
from gpuyard.engine.lifecycle import metering, turns
from gpuyard.engine.model import Owner
from gpuyard.engine.plan import Action, Decision
from gpuyard.engine.record import Attempt, Entitlement, Phase, Reason, Run, Spot, Stage, Stop
from gpuyard.engine.wording import moment

_ATTEMPTS_NOTED, _NODES_NOTED = 10, 16
_PLACE = attrgetter("task", "host.name", "devices")
_NO_RUN = {"succeeded": frozenset[object]()} | dict.fromkeys(
    ("unready_since", "time_limit", "idle", "scale_up")
)


def enact(
    state: State, why: str = "", by: Unit | None = None, reservation: str = "", to_borrowers: str = ""
) -> None:
    """Keep the current what-if. `why` is told to whoever is stopped, moved or demoted by it.

    Those who were borrowing already are told `to_borrowers` instead, if that is given.
    """
    before = state.journal.before()
    state.journal.commit()
    uid, name = (by.job.spec.uid, by.job.spec.name) if by else ("", reservation)
    for unit in state.journal.paced(sorted(before, key=lambda unit: (unit.run is not None, unit.extra)), 2):
        old, run = before[unit], unit.run
        told = to_borrowers if to_borrowers and old and not old[0].in_quota else why
        if run is None:
            if unit.seats:
                _claim(state, unit)
        elif not unit.seats or unit.forfeited:
            stop(state, unit, Stop(Reason.PREEMPTED, told, state.now, name), Action.EVICT, uid)
        elif moved(old, unit):
            seats = state.journal.lift(unit)
            stop(state, unit, Stop(Reason.MOVED, told, state.now, name), Action.MOVE, uid)
            for seat in seats:
                state.journal.occupy(seat)
            state.journal.commit()
            _claim(state, unit)
        else:
            _keep_numbers(old, unit)
            recharged(state, unit, why, uid)
    state.wakeups.emit(PLACED)
    seen_pods.recount(state)


def moved(old: list[Seat], unit: Unit) -> bool:
    return bool(unit.seats) and sorted(map(_PLACE, old)) != sorted(map(_PLACE, unit.seats))


def _keep_numbers(old: list[Seat], unit: Unit) -> None:
    numbers: dict[object, list[int]] = {}
    for seat in old:
        numbers.setdefault(_PLACE(seat), []).append(seat.replica)
    if any(seat.replica < 0 for seat in unit.seats):
        for seat in unit.seats:
            seat.replica = numbers[_PLACE(seat)].pop()


def _entitlement(unit: Unit) -> Entitlement:
    return Entitlement.IN_QUOTA if unit.in_quota else Entitlement.BORROWED


def _claim(state: State, unit: Unit) -> None:
    """Record a new placement, with neighbouring replica numbers on neighbouring nodes."""
    job = unit.job
    numbers: Counter[str] = Counter()
    spots = []
    for seat in sorted(unit.seats, key=lambda seat: (seat.task, seat.host.rank)):
        seat.replica = numbers[seat.task] if unit.replica is None else unit.replica
        numbers[seat.task] += 1
        spots.append(seat.spot(_named_flavor(state, seat)))
    leave_queue(state, unit)
    if unit.in_quota:
        turns.note_grant(state, unit)
    serial = job.record.serial + 1
    unit.run = Run(serial, _entitlement(unit), Stage.CLAIMED, state.now, tuple(spots), unit.extra)
    save(state, job, serial=serial, team=job.team.name, expected_start=None, held=None, overdue=False)
    metering.count(state, unit)
    join_queue(state, unit)
    state.claimed[unit] = None
    state.plan.decisions.append(Decision(Action.CLAIM, job.spec.uid, unit.run))


def _named_flavor(state: State, seat: Seat) -> str:
    """A pod without GPUs has a flavor, and so its tolerations, only if its task asks for one."""
    pools = (state.layout.pools.get(name) for name in seat.shape.task.flavors)
    return next((pool.name for pool in pools if pool and pool.mask & seat.host.bit), "")


def recharged(state: State, unit: Unit, why: str, by: str = "") -> None:
    """Record what a unit that stayed where it is is now charged to."""
    run, job = unit.run, unit.job
    assert run is not None
    seats = {(seat.task, seat.replica): seat for seat in unit.seats}

    def current(spot: Spot) -> Spot:
        seat = seats.get((spot.task, spot.replica))
        if seat is None:
            return spot if unit.in_quota else replace(spot, charge="")
        return seat.spot("" if seat.gpus else spot.flavor)

    new = replace(run, entitlement=_entitlement(unit), spots=tuple(map(current, run.spots)))
    if new == run:
        return
    job.team.delist(unit)
    if unit.in_quota and not unit.entitled:
        turns.note_grant(state, unit)
    unit.run = new
    metering.count(state, unit)
    join_queue(state, unit)
    save(state, job)
    if new.entitlement is not run.entitlement:
        action, why = (
            (Action.PROMOTE, "its team's quota covers it") if unit.in_quota else (Action.DEMOTE, why)
        )
        state.plan.decisions.append(Decision(action, job.spec.uid, new, message=why, by=by))


def stop(state: State, unit: Unit, cause: Stop, action: Action = Action.RELEASE, by: str = "") -> None:
    """End a run at no cost to the job, which keeps its place in the queue. `transitions` has the rest."""
    job, had_pods, borrowed = unit.job, unit.started, set[int]()
    fields: dict[str, object] = {"phase": Phase.PENDING, "reason": cause.reason, "message": cause.message}
    if had_pods and unit.run and not unit.extra:
        nodes = tuple(dict.fromkeys(spot.node for spot in unit.run.spots))[:_NODES_NOTED]
        ended = Attempt(job.record.attempt, unit.run.since, nodes, cause)
        fields |= {"attempts": (*job.record.attempts, ended)[-_ATTEMPTS_NOTED:], "stop": cause}
    if job.idles and action is Action.EVICT and not unit.extra:
        # Else it would take its quota again at once, from the job that it has just made room for.
        again = state.now + job.team.idle_policy.after
        message = f"{cause.message}; as it was idle, it is queued again only at {moment(again)}"
        fields |= {"requeue_at": again, "queued": (again, job.record.queued[1]), "message": message}
    serial = unit.run.serial if unit.run else 0
    for other in [unit] if unit.extra else list(job.units()):
        leave_queue(state, other)
        state.journal.lift(other)
        if run := other.run:
            done = action if other.started else Action.RELEASE
            done = Action.EVICT if other is not unit and done is Action.MOVE else done
            state.plan.decisions.append(Decision(done, job.spec.uid, run, cause.reason, cause.message, by))
            state.claimed.pop(other, None)
            if run.entitlement is Entitlement.BORROWED:
                borrowed.add(run.serial)
            other.run = other.ready_until = other.unpromoted = None
            metering.count(state, other)
    state.journal.commit()
    seated = unit.replica and state.seated.get(Owner(job.spec.uid, serial, unit.tasks[0][0], unit.replica))
    for seen in [seated] if seated else state.pods_of.get(job.spec.uid, ()) if had_pods else ():
        state.stale_pods[seen] = None
        seen.borrowed |= seen.pod.owner is not None and seen.pod.owner.serial in borrowed
    if unit.extra:
        if had_pods and action is Action.EVICT:
            job.notes["lost"] = f"{unit.tasks[0][0]}-{unit.replica} was evicted: {cause.message}"
        save(state, job)
        state.stale_jobs[job] = None
        return
    job.extras.clear()
    job.notes.clear()
    job.no_nodes = None
    state.extending.pop(job, None)
    state.idlers.pop(job, None)
    save(state, job, **fields, **_NO_RUN)
    state.stale_jobs[job] = None


def save(state: State, job: Job, **fields: Any) -> None:
    job.update(**fields)
    state.changed[job.spec.uid] = None


def join_queue(state: State, unit: Unit) -> None:
    job = unit.job
    if unit.run is None:
        if not unit.extra:
            job.team = state.team(job.spec.team)
        state.words.new[job] = None
    metering.enlist(state, unit)
    _tell_departments(state, job.team)
    overtake(state, unit)
    hold = job.team.hold
    same_person = hold and job.spec.user_limits and job.spec.user == hold.unit.job.spec.user
    first = job.team.first.line if job.team.first and unit.in_quota else None
    has_quota = (hold and hold.held.has_quota) or (first and first.quota_miss and first.quota_miss.outside)
    if unit.run and (same_person or has_quota):
        # The holder, or the job that will hold, may be at a limit now or lack quota, and then holds less.
        state.wakeups.emit(job.team.topics.caps)
    state.touch(job.team, owning=unit.in_quota)


def overtake(state: State, unit: Unit) -> None:
    """A placed unit that is ahead of the holder may delay it, so that start must be worked out again."""
    team, hold = unit.job.team, unit.job.team.hold
    if not (hold and unit.run and hold.start < unit.end(state.now) and unit.ahead_of(hold.unit)):
        return
    if any(claim.cells for claim in hold.claims) and any(seat.cell for seat in unit.seats):
        # It keeps a cell bound, whose room the hold can no longer deny to others.
        state.wakeups.emit(team.topics.quota, team.topics.caps)
    if state.now < hold.start:
        capped = team.limits or any(quota.borrow_limit is not None for quota in team.spec.quotas)
        if unit.in_quota or capped or any(claim.mask & unit.mask for claim in hold.claims):
            hold.planned = None
            state.touch(team)


def leave_queue(state: State, unit: Unit) -> None:
    team = unit.job.team
    if unit.line:
        state.touch(team, owning=False)
        _tell_departments(state, team)
    team.delist(unit)
    if team.first is unit:
        team.first = None
    if team.hold and team.hold.unit is unit:
        drop_hold(state, team)


def _tell_departments(state: State, team: TeamState) -> None:
    """Another job may be the one for which they keep room under their limits."""
    if team.shares_limits:
        state.wakeups.emit(*team.topics.above)


def drop_hold(state: State, team: TeamState) -> None:
    if hold := team.hold:
        hold.lift()
        team.hold = None
        hold_lifted(state, hold)


def hold_lifted(state: State, hold: Hold) -> None:
    job = hold.unit.job
    state.holds[job] = state.words.restated[job] = None
    state.wakeups.freed(job.team.topics, in_quota=True)
