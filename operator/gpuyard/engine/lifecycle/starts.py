"""Runs whose room is claimed: started once it is really empty, or planned again if it never will be."""

from collections.abc import Hashable

from gpuyard.engine.cluster import seen_pods
from gpuyard.engine.cluster.hosts import Host
from gpuyard.engine.cluster.jobs import Seat, Unit
from gpuyard.engine.cluster.seen_pods import SeenPod
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.wakeups import PLACED
from gpuyard.engine.lifecycle import metering, runs, time_limits
from gpuyard.engine.placing import candidates, caps, devices, seating, ties
from gpuyard.engine.placing.request import Request
from gpuyard.engine.plan import Action, Decision
from gpuyard.engine.record import Phase, Reason, Run, Stage, Stop
from gpuyard.engine.wording import admitted_message, count, moment, some


def drop_hopeless(state: State) -> None:
    for unit in reversed(list(state.claimed)):
        if unit.run and not _achievable(state, unit):
            _replan(state, unit)


def drop_if_overrunning(state: State, unit: Unit) -> None:
    """A longer time limit is judged at once, or a hold that is planned meanwhile would wait for it."""
    if _overruns(state, unit):
        _replan(state, unit)


def overfull(seat: Seat) -> bool:
    if any(seat.host.free[name] < 0 for name, _ in seat.requests):
        return True
    return bool(seat.member and seat.devices and devices.oversubscribed(seat.member, [seat]))


def _replan(state: State, unit: Unit) -> None:
    message = "the room held for it is no longer to be had"
    runs.stop(state, unit, Stop(Reason.WAITING_FOR_NODES, message, state.now))


def _achievable(state: State, unit: Unit) -> bool:
    job = unit.job
    assert unit.run is not None
    if job.spec.invalid or len(unit.seats) != sum(pods for _, pods in unit.tasks):
        return False
    if not unit.extra and job.spec.team != job.team.name:
        return False
    flavors = {(spot.task, spot.replica): spot.flavor for spot in unit.run.spots}
    for seat in unit.seats:
        pool, host = state.layout.pools.get(flavors[seat.task, seat.replica]), seat.host
        off_limits = seat.gpus and not (seat.account and seat.account.quota)
        off_limits = off_limits or (seat.part and not (pool and pool.shares))
        if off_limits or seat.shape is not job.shapes.get(seat.task):
            return False
        if not candidates.accepting(state, seat.shape, pool, prospects=-1 if seat.in_quota else 0) & host.bit:
            return False
        if overfull(seat):
            return False
    return not caps.beyond(unit) and _still_tied(state, unit)


def _still_tied(state: State, unit: Unit) -> bool:
    with state.journal.uncounted():
        return ties.kept(state, unit)


def start_ready(state: State) -> None:
    seen_pods.recount(state)
    leaving: dict[Hashable, list[SeenPod]] = {}
    for seen in state.journal.paced(state.leaving, 0.1) if state.claimed else ():
        if owner := seen.pod.owner:
            for key in (owner.job, (owner.job, owner.task, owner.replica)):
                leaving.setdefault(key, []).append(seen)
    for unit in list(state.claimed):
        job = unit.job
        if not unit.run:
            continue
        own = leaving.get((job.spec.uid, unit.tasks[0][0], unit.replica) if unit.extra else job.spec.uid, [])
        if not _still_tied(state, unit):
            _replan(state, unit)
        elif awaited := unit.mask & state.layout.prospects:
            _await_nodes(state, unit, awaited)
        elif blockers := _blockers(state, unit, own):
            _hurry(state, unit, blockers)
            names = sorted(seen.pod.name for seen in blockers)
            message = f"its place is held for the exit of {count(len(names), 'pod')}: {some(names)}"
            if not (unit.extra or (job.record.reason is Reason.WAITING_FOR_VICTIMS and job.record.message)):
                runs.save(state, job, reason=Reason.WAITING_FOR_VICTIMS, message=message)
        elif not unit.extra and _overruns(state, unit):
            _replan(state, unit)
        elif not state.pods_untold:
            _start(state, unit)


def start_if_clear(state: State, unit: Unit) -> None:
    """For one that has just been claimed, and has no pods and no rules about others'."""
    if not _blockers(state, unit, []):
        _start(state, unit)


def _await_nodes(state: State, unit: Unit, awaited: int) -> None:
    job, pools = unit.job, state.layout.pools.values()
    nodes = (count((awaited & p.mask).bit_count(), f"new {p.name} node") for p in pools if awaited & p.mask)
    until = f" until {moment(job.record.scale_up.due)}" if job.record.scale_up else ""
    message = "; ".join(filter(None, (f"it waits for {' and '.join(nodes)}{until}", job.notes.get("nodes"))))
    if (job.record.reason, job.record.message) != (Reason.WAITING_FOR_SCALE_UP, message):
        runs.save(state, job, reason=Reason.WAITING_FOR_SCALE_UP, message=message)


def _hurry(state: State, unit: Unit, blockers: list[SeenPod]) -> None:
    """Bound the grace of borrowers, and of whatever keeps another team, or person, from its own share."""
    assert unit.run is not None
    spec, by = unit.job.spec, unit.run.since + state.settings.max_borrower_grace
    for seen in (seen for seen in blockers if not seen.pod.placeholder):
        own = seen.pod.owner is not None and seen.pod.owner.job == spec.uid
        stranger = seen.team_name != spec.team or (bool(spec.user_limits) and seen.user != spec.user)
        if by < seen.cut_at and not own and (seen.borrowed or (unit.in_quota and stranger)):
            seen.cut_at = by
            state.recount_at = min(state.recount_at, by + state.settings.stuck_margin)
            state.plan.hurry.append(seen.pod.name)


def _overruns(state: State, unit: Unit) -> bool:
    """Since it was placed, its end may have moved into a hold or reservation, or one may have been made."""
    end = unit.end(state.now)
    if all(seat.end == end for seat in unit.seats):
        request = Request(unit, unit.in_quota, state.now, end, ignore_holds=True)
        return not all(seating.respects_claims(request, seat) for seat in unit.seats if seat.host.claims)
    hold = unit.job.team.hold
    ahead = hold is not None and unit.ahead_of(hold.unit)
    if (not ahead and caps.outstays(unit.job, end)) or time_limits.retime(state, unit.job, end, check=True):
        return True
    runs.overtake(state, unit)
    return False


def _blockers(state: State, unit: Unit, own: list[SeenPod]) -> list[SeenPod]:
    """The leaving pods that it has to wait for: its own earlier ones, or those whose room it takes."""
    if not state.leaving:
        return []
    hosts: dict[Host, list[Seat]] = {}
    for seat in unit.seats:
        if seat.host.leaving:
            hosts.setdefault(seat.host, []).append(seat)
    paced = state.journal.paced(hosts.items())
    found = [seen for host, seats in paced if not _empty(host, seats) for seen in host.leaving]
    found = found or caps.crowded_by(state, unit)
    return list(dict.fromkeys([*found, *own, *ties.leaving(state, unit)]))


def _empty(host: Host, seats: list[Seat]) -> bool:
    room = host.empty_now(seats[0].unit)
    if any(room[name] < 0 for seat in seats for name, _ in seat.use):
        return False
    for member in host.members.values():
        own = [seat for seat in seats if seat.member is member and seat.devices]
        if own and devices.oversubscribed(member, own, now=True):
            return False
    return True


def _start(state: State, unit: Unit) -> None:
    job, old = unit.job, unit.run
    assert old is not None
    unit.run = Run(old.serial, old.entitlement, Stage.STARTING, state.now, old.spots, old.extra)
    del state.claimed[unit]
    if job.team.budgeted or job.record.idle:
        metering.count(state, unit)
    if any(account.pool.small for account in unit.accounts):
        state.wakeups.emit(PLACED)  # It is a dearer victim now, so a greedy search may take another way.
    if job.sociable:
        state.wakeups.freed(None, in_quota=True)  # Others may seek it.
    spec = job.spec
    fields: dict[str, object] = {}
    if not unit.extra:
        job.vetted_until = float("-inf")
        fields = {"phase": Phase.ADMITTED, "reason": Reason.ADMITTED, "attempt": job.record.attempt + 1}
        fields |= {"time_limit": spec.time_limit, "restarts": 0, "stockouts": ()}
        job.first_failure, job.ready_by, job.overstayed = None, 0, False
        state.wake(
            job, state.now + min(spec.readiness.timeout, spec.time_limit or spec.in_quota_for or float("inf"))
        )
        if any(task.replicas > task.min_replicas for task in spec.tasks):
            state.stale_jobs[job] = None
    runs.save(state, job, **fields)
    if (first := job.team.first) and first.job.record.expected_start is not None and unit.in_quota:
        state.words.restated[first.job] = None
    if unit.extra:
        state.words.restated[job] = None
        state.wake(job, state.now + spec.readiness.timeout)
    else:
        job.update(message=admitted_message(job))
    started = Decision(Action.START, spec.uid, unit.run, Reason.ADMITTED, job.record.message)
    state.plan.decisions.append(started)
