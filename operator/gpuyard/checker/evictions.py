"""What one round of decisions may take away: every run that ends or is demoted needs a good cause."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpuyard.checker.budgets import budget_violations
from gpuyard.checker.cells import COUNT
from gpuyard.checker.departments import borrow_limited
from gpuyard.checker.devices import by_card, crowded, users
from gpuyard.checker.hardware import amount_of
from gpuyard.checker.snapshot import ENDED, Snapshot, Violation, task_of, total
from gpuyard.checker.ties import in_the_way
from gpuyard.engine.model import Flavor, WithinTeam
from gpuyard.engine.plan import Action, Decision
from gpuyard.engine.record import Entitlement, Reason, Run, Stage

TAKING = (Action.EVICT, Action.MOVE)


def check_evictions(before: Snapshot, after: Snapshot, decisions: Sequence[Decision]) -> Iterator[Violation]:
    taken = [d for d in decisions if d.action in TAKING and d.by]
    accounted = {(d.job, d.run.serial) for d in taken}
    for key in sorted(before.runs.keys() - after.runs.keys() - accounted):
        run = before.runs[key]
        gang = key[0], before.job[key[0]][1].runs[0].serial
        if run.stage is Stage.CLAIMED or gang in accounted or _ended_itself(before, key[0]):
            continue
        if not (_cleared(after, key, decisions) or _recalled(after, key, decisions)):
            yield Violation(8, "killed", f"run {key[1]} of {_name(before, key[0])} ended for no cause")
    yield from budget_violations(before, after, decisions)
    served = {d.job for d in decisions if d.action in (Action.CLAIM, Action.START, Action.PROMOTE)}
    for decision in decisions:
        if decision.action not in (*TAKING, Action.DEMOTE) or decision.job not in after.job:
            continue
        if decision.by in after.job:
            if decision.by not in served:
                names = f"{_name(after, decision.job)} gave way to {_name(after, decision.by)}"
                yield Violation(5, "wasted", f"{names}, which got no place")
            if decision.action in TAKING and all(_unbindable(one, decision.by) for one in (before, after)):
                yield Violation(5, "unbindable", f"{_name(after, decision.by)} evicts again after a refusal")
            yield from _rights(after, decision, decisions)
            if _sparable(before, after, decision, decisions):
                yield Violation(5, "sparable", f"{_name(after, decision.job)} could have stayed")


def _name(snapshot: Snapshot, uid: str) -> str:
    return snapshot.job[uid][0].name


def _unbindable(snapshot: Snapshot, uid: str) -> bool:
    return uid in snapshot.job and snapshot.job[uid][1].unbindable


def _cleared(after: Snapshot, key: tuple[str, int], decisions: Sequence[Decision]) -> bool:
    """Whether the run made way for a reservation: by a move, or as a borrower on it or in a move's way."""
    if after.windows is None:
        return True
    taken = (d for d in decisions if d.action in TAKING or d.reason is Reason.MOVED)  # a claim is released
    stops = [d for d in taken if not d.by and d.job in after.job]
    forced = [
        stop
        for stop in stops
        for window in after.windows
        if window.near(after.job[stop.job][0], after.now)
        and any(spot.node in window.nodes for spot in stop.run.spots)
    ]
    for stop in stops:
        if (stop.job, stop.run.serial) == key:
            if stop.run.entitlement is Entitlement.BORROWED:
                return any(one.job == stop.job or one.reason is Reason.MOVED for one in forced)
            return stop in forced and stop.action is Action.MOVE and after.job[stop.job][0].portability > 0
    return False


def _recalled(after: Snapshot, key: tuple[str, int], decisions: Sequence[Decision]) -> bool:
    """An adopted job also ends on its own controller's word, which no snapshot shows."""
    released = any((d.job, d.run.serial) == key and d.action is Action.RELEASE for d in decisions)
    return released and key[0] in after.job and after.job[key[0]][0].adopted


def _ended_itself(before: Snapshot, uid: str) -> bool:
    """Whether anything about the job's own spec, pods or nodes could have ended a run."""
    spec, record = before.job[uid]
    gang = record.runs[0]
    if spec.suspend or (record.idle and record.idle.action == "Stop"):
        return True
    own = None if spec.inherits_time_limit else spec.time_limit
    limits = [limit for limit in (record.time_limit, own) if limit is not None]
    if limits and before.now >= gang.since + min(limits):
        return True
    late = before.now >= gang.since + min(spec.readiness.timeout, spec.readiness.recovery_timeout)
    for run in record.runs:
        for spot in run.spots if run.stage is not Stage.CLAIMED else ():
            pod = before.ours.get((uid, run.serial, spot.task, spot.replica))
            if pod is None or pod.phase in ENDED or before.lost(spot.node) or (late and not pod.ready):
                return True
            if pod.deleted_by is not None or pod.refused_since is not None or pod.disruption:
                return True
            if pod.outcome or pod.crashes or (run.extra and spec.collective and record.succeeded):
                return True
            if not pod.bound and not before.hardware.allows(task_of(spec, spot.task), spot.flavor, spot.node):
                return True
    return False


def _rights(after: Snapshot, decision: Decision, decisions: Sequence[Decision]) -> Iterator[Violation]:
    (victim, record), taker, run = after.job[decision.job], after.job[decision.by][0], decision.run
    team = after.team.get(victim.team)
    names = f"{victim.name} for {taker.name}"
    if decision.action is Action.MOVE:
        claims = [
            d.run for d in decisions if d.job == victim.uid and d.action in (Action.CLAIM, Action.START)
        ]
        young = (
            team is not None and run.stage is not Stage.CLAIMED and after.now - run.since < team.min_runtime
        )
        if not claims or victim.portability <= 0 or young or not after.settings.reshuffle:
            yield Violation(5, "move", f"it is not allowed to move {names}, or it got no new place")
        if run.entitlement is Entitlement.IN_QUOTA:
            entitled = any(
                d.job == taker.uid and d.run.entitlement is Entitlement.IN_QUOTA for d in decisions
            )
            on_count = all(spot.charge in (COUNT, "") for spot in run.spots)
            kept = any(claim.entitlement is Entitlement.IN_QUOTA for claim in claims)
            if not kept or (victim.team != taker.team and not (entitled and on_count)):
                yield Violation(3, "protected", f"moved in-quota {names}")
    elif decision.action is Action.DEMOTE or run.entitlement is Entitlement.IN_QUOTA:
        if run.extra and any(d.job == victim.uid and not d.run.extra for d in decisions):
            return  # It went with its gang, which is judged by itself.
        if victim.team != taker.team:
            yield Violation(3, "protected", f"took the quota of {record.team}'s {names}")
        elif victim.standing >= taker.standing or (team and team.within_team is WithinTeam.NEVER):
            yield Violation(3, "priority", f"took the quota of {names}, which does not outrank it")


def _sparable(before: Snapshot, after: Snapshot, decision: Decision, decisions: Sequence[Decision]) -> bool:
    """Whether a borrower's nodes would hold it even if nobody had left but this taker's other victims."""
    spec, record = before.job.get(decision.job, after.job[decision.job])
    run = before.runs.get((decision.job, decision.run.serial))
    if run is None or decision.action is Action.DEMOTE or decision.run.entitlement is Entitlement.IN_QUOTA:
        return False
    gone = _fellow_victims(decision, decisions)
    if run.extra and (decision.job, record.runs[0].serial) not in after.runs:
        return False
    team = after.team.get(spec.team)
    if borrow_limited(after, spec.team):
        return False
    # A team's own borrowers also go to keep it within its caps, or because its policy says so.
    if team is not None and any(after.job[d.job][0].team == spec.team for d in _placed(after, decisions)):
        capped = any(quota.borrow_limit is not None for quota in team.quotas)
        if capped or (run.entitlement is Entitlement.IN_QUOTA and team.within_team is WithinTeam.IMMEDIATE):
            return False
    own = before.seat(spec, record, run)
    seats = [s for s in before.seats if (s.job.uid, s.run.serial) not in gone] + own
    arrivals: dict[tuple[str, int], Run] = {(d.job, d.run.serial): d.run for d in _placed(after, decisions)}
    for key, new in arrivals.items():
        if key not in before.runs and (key[0] != decision.job or decision.action is not Action.MOVE):
            seats += after.seat(*after.job[key[0]], new)
    if in_the_way(after.hardware, own, (s for s in seats if (s.job.uid, s.run.serial) in arrivals)):
        return False
    pods = users(before, seats, before.foreign + before.leaving)
    for seat in own:
        flavor = after.hardware.pools[seat.flavor].flavor if seat.flavor else Flavor("")
        if any(crowded(flavor, pods[uuid]) for uuid in seat.spot.devices):
            return False
    load = by_card(before, seats)
    return all(
        used <= amount_of(after.hardware.allocatable.get(node, {}), resource)
        for node in {seat.spot.node for seat in own}
        for resource, used in total(load[node]).items()
    )


def _fellow_victims(decision: Decision, decisions: Sequence[Decision]) -> set[tuple[str, int]]:
    """The runs that went for the same placement. Each replica above the minimum has victims of its own."""
    victims: set[tuple[str, int]] = set()
    for other in decisions:
        if other.action is Action.CLAIM and other.job == decision.by:
            if (decision.job, decision.run.serial) in victims:
                break
            victims = set()
        elif other.action in TAKING and other.by == decision.by:
            victims.add((other.job, other.run.serial))
    return victims


def _placed(after: Snapshot, decisions: Sequence[Decision]) -> list[Decision]:
    return [
        d
        for d in decisions
        if d.action in (Action.CLAIM, Action.START, Action.PROMOTE) and d.job in after.job
    ]
