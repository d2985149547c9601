"""What holds about time: limits end jobs, reserved hardware is kept clear, and a held start is kept."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import combinations
from math import inf

from gpuyard.checker.cells import COUNT, Account
from gpuyard.checker.snapshot import Seat, Snapshot, Violation, task_of
from gpuyard.checker.windows import Window
from gpuyard.engine.model import JobSpec
from gpuyard.engine.plan import ReservationPhase
from gpuyard.engine.record import Entitlement, Held, Phase, Record, Stage


def gone_by(snapshot: Snapshot, uid: str) -> float:
    """When a placed job's pods are sure to have exited. One that has not started will take no less."""
    spec, record = snapshot.job[uid]
    gang = record.runs[0]
    limit = spec.time_limit if gang.stage is Stage.CLAIMED else record.time_limit
    return inf if limit is None else gang.since + limit + spec.grace


def standing(snapshot: Snapshot) -> Iterator[Violation]:
    for spec, record in snapshot.jobs:
        if record.entitlement and (spec.time_limit is not None or record.time_limit is not None):
            limits = (record.time_limit, None if spec.inherits_time_limit else spec.time_limit)
            ends = (record.runs[0].since + limit for limit in limits if limit is not None)
            if snapshot.now >= min(ends, default=inf):
                yield Violation(3, "overtime", f"{spec.name} runs past its time limit")
    for seat in snapshot.seats:
        if seat.in_quota and snapshot.overstays(seat.job):
            yield Violation(3, "overtime", f"{seat.job.name} keeps its quota past its time limit")
    if snapshot.reservations and snapshot.windows is not None:
        yield from _verdicts(snapshot, snapshot.windows)
        for seat in snapshot.seats:
            yield from _occupant(snapshot, snapshot.windows, seat)


def _verdicts(snapshot: Snapshot, windows: list[Window]) -> Iterator[Violation]:
    for window in windows:
        spec = window.spec
        phase = ReservationPhase.SCHEDULED if snapshot.now < window.start else ReservationPhase.ACTIVE
        if snapshot.now >= window.end or snapshot.verdicts[spec.name].phase is not phase:
            yield Violation(3, "phase", f"the phase of reservation {spec.name} is behind the clock")
        named, has = {*spec.nodes, *dict(spec.cards)}, set(snapshot.verdicts[spec.name].nodes)
        if not named <= has or len(has) != (spec.node_count or len(named)):
            yield Violation(3, "reserved nodes", f"reservation {spec.name} has {sorted(has)}")
    present = set(snapshot.hardware.nodes)
    for one, other in combinations(windows, 2):
        both_cards = one.spec.cards and other.spec.cards
        shared = one.devices & other.devices if both_cards else one.nodes & other.nodes & present
        if shared and one.start < other.end and other.start < one.end:
            names = f"{one.spec.name} and {other.spec.name}"
            yield Violation(1, "reserved twice", f"reservations {names} both have {min(shared)}")


def _occupant(snapshot: Snapshot, windows: list[Window], seat: Seat) -> Iterator[Violation]:
    job, spot, task = seat.job, seat.spot, task_of(seat.job, seat.spot.task)
    if spot.charge.startswith("reservation:") and not any(
        window.charge == spot.charge
        and window.start <= snapshot.now
        and window.serves(job, task)
        and (window.covers(spot) or spot.node in window.units)
        for window in windows
    ):
        yield Violation(1, "reservation", f"{job.name} has no right to {spot.charge} on {spot.node}")
    for window in () if seat.in_quota else windows:
        due = snapshot.now >= window.start - job.grace
        if due and not window.lends and _in_the_way(snapshot, window, seat):
            yield Violation(3, "window", f"{job.name} still borrows {spot.node} of {window.charge}")


def _in_the_way(snapshot: Snapshot, window: Window, seat: Seat) -> bool:
    def stranger(other: Seat) -> bool:
        welcome = window.serves(other.job, task_of(other.job, other.spot.task))
        return not welcome and gone_by(snapshot, other.job.uid) > window.start

    node = seat.spot.node
    if node not in window.nodes or not stranger(seat):
        return False
    if node not in window.units or seat.flavor != window.spec.flavor:
        return window.covers(seat.spot)
    peers = (s for s in snapshot.seats if s.spot.node == node and s.flavor == seat.flavor and stranger(s))
    left = inf if seat.in_quota else window.start - snapshot.now  # A shorter grace still fits into that.
    taken = sum(peer.gpus for peer in peers if peer.in_quota or peer.job.grace >= left)
    has = snapshot.hardware.capacity[node][snapshot.hardware.pools[seat.flavor].flavor.resource]
    return seat.gpus > 0 and taken + window.units[node] > has


def admissions(after: Snapshot, placed: Iterable[Seat], protected: Iterable[Seat]) -> Iterator[Violation]:
    """`protected` are the seats that were admitted in quota, promoted, or given more time."""
    windows = after.windows or ()
    for seat in placed if windows else ():
        name = task_of(seat.job, seat.spot.task).reservation
        for window in windows:
            if window.spec.name == name and (seat.spot.node not in window.nodes or after.now < window.start):
                yield Violation(1, "outside", f"{seat.job.name} names reservation {name} and is not in it")
    for seat in protected if windows else ():
        for window in windows:
            # Whoever is in one reservation goes back to quota or borrows when it ends.
            if not seat.spot.charge.startswith("reservation:") and _in_the_way(after, window, seat):
                yield Violation(3, "trespass", f"{seat.job.name} takes {seat.spot.node} of {window.charge}")


def check_holds(earlier: Snapshot, later: Snapshot) -> list[Violation]:
    """For two settled snapshots: a holder's known start has not slipped, unless it had a cause to."""
    if not earlier.settings.holds or _setting(earlier) != _setting(later):
        return []
    found = []
    for spec, record in earlier.jobs:
        start, team = record.expected_start, earlier.team.get(spec.team)
        if start is None or team is None or earlier.now < record.queued[0] + team.hold_after:
            continue
        now_spec, now = later.job.get(spec.uid, (None, record))
        waits = now_spec == spec and now.phase is Phase.PENDING and now.serial == record.serial
        slipped = later.now >= start or now.expected_start is None or now.expected_start > start
        if waits and slipped and not _excused(earlier, later, spec, record):
            message = f"{spec.name} held a start at {start}, and now has {now.expected_start}"
            found.append(Violation(7, "hold", message))
    return found


def _setting(snapshot: Snapshot) -> list[list[object]]:
    parts = snapshot.nodes, snapshot.flavors, snapshot.teams, snapshot.reservations, snapshot.foreign
    return [[*part] for part in parts] + [[*snapshot.verdicts.values()]]


def _owed_to_cells(snapshot: Snapshot, spec: JobSpec, held: Held) -> bool:
    """Whether promised cells have come to need the held nodes. A promise outranks a hold."""
    start = max(held.start or 0, snapshot.now)
    staying = [seat for seat in snapshot.seats if gone_by(snapshot, seat.job.uid) > start]
    for name, pool in snapshot.hardware.pools.items():
        account = Account(snapshot, pool, staying)
        spots = [(spot, pods) for spot, pods in held.spots if spot.node in pool.gpus]
        for spot, pods in spots:
            account.charge(spec.team, spot.node, spot.charge, task_of(spec, spot.task).gpus * pods)
        unknown = snapshot.reserves(name) or not account.plain
        if spots and account.owned - account.bound() and (unknown or account.deficits().keys() - {COUNT}):
            return True
    return False


def _held_nodes(record: Record) -> set[str]:
    return {spot.node for spot, _ in record.held.spots} if record.held else set()


def _excused(earlier: Snapshot, later: Snapshot, spec: JobSpec, record: Record) -> bool:
    """A hold binds nobody who is ahead in the team's queue, nor a pod that outstays its grace period."""
    if earlier.overdue or later.overdue or any(task.reservation for task in spec.tasks):
        return True
    if later.spent(spec) or any(earlier.spent(one) != later.spent(one) for one, _ in later.jobs):
        return True  # It may have no quota now, or one that could have none may.
    if record.held and any(_owed_to_cells(one, spec, record.held) for one in (earlier, later)):
        return True
    new = later.guarded - (earlier.guarded if earlier.budgets == later.budgets else set())
    if any(later.job[uid][1].team == spec.team for uid in new & later.job.keys()):
        return True  # Its own team's disruption budgets bind it, also those that came later.
    scarce = later.windows or not all(node.healthy for node in later.nodes)
    for other, theirs in later.jobs:
        rival = other.team != spec.team and theirs.expected_start and theirs.queued < record.queued
        if rival and (scarce or _held_nodes(theirs) & _held_nodes(record)):
            return True  # Two teams' holds may need the same nodes, and the older job has them.
        old_spec, old = earlier.job.get(other.uid, (None, theirs))
        changed = (old.runs, old.requeue_at) != (theirs.runs, theirs.requeue_at)
        changed |= old_spec is None or theirs.phase is Phase.PENDING
        changed |= theirs.entitlement is Entitlement.BORROWED and old.time_limit != theirs.time_limit
        ahead = (-other.standing, theirs.queued) < (-spec.standing, record.queued)
        ahead |= other.standing == spec.standing and other.user != spec.user  # by past use
        reranked = old_spec is not None and old_spec.standing != other.standing
        reranked |= bool(old.idle and old.idle.demoted and ahead)
        if other.team == spec.team and (reranked or (ahead and changed and not theirs.phase.finished)):
            return True
    return False
