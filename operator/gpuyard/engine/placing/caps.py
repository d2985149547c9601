"""Caps that hold whatever the hardware: the limits and borrow limits of departments, teams and people."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from math import inf

from gpuyard.engine.cluster.claims import Claim, Hold
from gpuyard.engine.cluster.jobs import Job, Seat, Unit
from gpuyard.engine.cluster.misses import Cause, Miss
from gpuyard.engine.cluster.seen_pods import SeenPod
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import EqualJobs, TeamState
from gpuyard.engine.placing.eligibility import survey
from gpuyard.engine.placing.victims import gives_way


def over_cap(state: State, unit: Unit) -> Miss | None:
    """The limit of its person, its team or a department that a waiting unit would pass."""
    team = unit.job.team
    if name := at_own_limit(unit):
        return Miss(Cause.PERSON, resource=name)
    for scope in team.limited:
        department = "" if scope is team else scope.name
        if name := _passes(scope.used, unit.demand(), scope.limits):
            return Miss(Cause.LIMIT, resource=name, department=department)
        if department and (miss := _kept(state, unit, scope)):
            return miss
    return _held(state, unit) if team.limits or unit.job.spec.user_limits else None


def _kept(state: State, unit: Unit, department: TeamState) -> Miss | None:
    """A department keeps room under its limits for one job, or its other teams could pass that for ever."""
    when = state.wakeups.count, state.now
    if department.awaited is None or department.awaited[0] != when:
        department.awaited = when, _awaited(state, department)
    if (first := department.awaited[1]) is None or first.job is unit.job:
        return None
    same = first.job.team is unit.job.team
    if unit.order < first.order if same else _older(unit, first):
        return None
    if name := _passes(department.used + Counter(first.demand()), unit.demand(), department.limits):
        text = (
            f"the room under department {department.name}'s limits.{name} is held for {first.job.spec.name}"
        )
        return Miss(Cause.LIMIT, resource=name, text=text, department=department.name)
    return None


def _older(unit: Unit, other: Unit) -> bool:
    """It, and also each job that past use has put ahead of it, which it would pass otherwise."""
    age = other.job.record.queued
    if unit.job.record.queued >= age:
        return False
    ahead = takewhile(lambda line: line.order < unit.order, unit.job.team.queue)
    return all(line.head.job.record.queued < age for line in ahead if line.order.rank == unit.order.rank)


def _awaited(state: State, department: TeamState) -> Unit | None:
    """The oldest of its teams' first eligible jobs, of those that have waited their `holdAfter`."""
    found = []
    for team in department.members if state.settings.holds else ():
        for line in team.queue:
            survey(state, line)
            if in_the_running(line):
                if (due := line.order.queued + team.spec.hold_after) <= state.now:
                    found.append(line.head)
                else:
                    state.wakeups.emit_at(due, department.topics.caps)
                break
    return min(found, key=lambda unit: unit.job.record.queued, default=None)


def in_the_running(line: EqualJobs) -> bool:
    """Whether it is a gang that its team's quota could take, and that no limit of its person's holds back."""
    return line.eligible and not (line.never or line.head.extra or at_own_limit(line.head))


def at_own_limit(unit: Unit) -> str:
    """The resource of which its person may not have that much more."""
    spec, people = unit.job.spec, unit.job.team.people
    if not spec.user_limits:
        return ""
    return _passes(people.get(spec.user, {}), unit.demand(personal=True), unit.job.user_limits)


def _held(state: State, unit: Unit) -> Miss | None:
    """A hold keeps room under limits too. Borrowers are no exception: none is evicted for it."""
    team, spec = unit.job.team, unit.job.spec
    hold = team.hold
    if hold is None or unit.order <= hold.unit.order:
        return None
    holder, held = hold.unit, Miss(Cause.CLAIM, claim=hold.claims[0])
    if spec.user_limits and spec.user == holder.job.spec.user:
        # Not even briefly: a job whose person is at the limit holds nothing.
        person = Counter(holder.demand(personal=True)) + Counter(team.people.get(spec.user))
        if _passes(person, unit.demand(personal=True), holder.job.user_limits):
            return held
    if not team.limits or unit.end(state.now) <= hold.start:
        return None
    return held if _passes(_used_at_start(hold), unit.demand(), team.limits) else None


def outstays(job: Job, end: float, lifted: Sequence[Seat] = ()) -> Claim | None:
    """The hold whose room under the team's limits a placed job would take by ending only then."""
    hold, limits = job.team.hold, job.team.limits
    if not (hold and limits):
        return None
    seats = lifted or [seat for unit in job.units() for seat in unit.seats]
    late = (seat for seat in seats if seat.end <= hold.start < end)
    demand = sum((Counter(dict(seat.use)) for seat in late), Counter[str]())
    return hold.claims[0] if _passes(_used_at_start(hold), demand, limits) else None


def crowds_its_holder(job: Job, end: float) -> Claim | None:
    """The same for the borrow limit, of which a teammate that won't give way may be using the rest."""
    team, hold = job.team, job.team.hold
    if not (hold and job.gang.in_quota and any(seat.end <= hold.start < end for seat in job.gang.seats)):
        return None
    firm = {unit for unit in team.borrowers if not gives_way(unit, hold.unit)}
    for claim in (claim for claim in hold.claims if firm and claim.account in job.gang.accounts):
        others = (unit for unit in (*team.owners, *team.borrowers) if unit.job is not job)
        seats = (seat for unit in others for seat in unit.seats if seat.account is claim.account)
        gone = (s for s in seats if s.end <= hold.start or not (s.in_quota or s.unit in firm))
        if claim.account and claim.account.room + sum(seat.load for seat in gone) < hold.unit.load:
            return claim
    return None


def _used_at_start(hold: Hold) -> Counter[str]:
    team = hold.unit.job.team
    used = team.used + Counter(hold.unit.demand())
    for other in (*team.owners, *team.borrowers):
        for seat in other.seats:
            used.subtract(dict(seat.use) if seat.end <= hold.start else {})
    return used


def _passes(used: dict[str, int], demand: dict[str, int], limits: dict[str, int]) -> str:
    return next((n for n, most in limits.items() if demand.get(n) and used.get(n, 0) + demand[n] > most), "")


def beyond(unit: Unit) -> bool:
    """Whether a seated unit is over a cap, so that it could not be admitted where it is."""
    job, team = unit.job, unit.job.team
    if unit.overdrawn or any(_over(unit.demand(), one.used, one.limits) for one in team.limited):
        return True
    limits, used = job.spec.user_limits, team.people.get(job.spec.user, {})
    return bool(limits) and _over(unit.demand(personal=True), used, job.user_limits)


def crowded_by(state: State, unit: Unit) -> list[SeenPod]:
    """The leaving pods of its team, or department, beside which a claimed unit would be over a cap."""
    team = unit.job.team
    if team.leaving and _crowded(state, unit, team, list(team.leaving)):
        return list(team.leaving)
    for department in team.line[1:] if team.topics.above else ():
        leaving = [seen for seen in state.leaving if seen.team and department in seen.team.line]
        if leaving and _crowded(state, unit, department, leaving):
            return leaving
    return []


def _crowded(state: State, unit: Unit, scope: TeamState, leaving: list[SeenPod]) -> bool:
    spec = unit.job.spec
    parts = (one for account in unit.accounts for one in account.path if one.team is scope)
    room = {one.pool: one.room for one in parts if one.room < inf}
    personal = unit.job.user_limits if scope is unit.job.team else {}
    if not (room or scope.limits or personal):
        return False
    others = (other for other in state.claimed if other is not unit and scope in other.job.team.line)
    unstarted = [seat for other in others for seat in other.seats]
    for pool, left in room.items():
        left += sum([s.load for s in unstarted if s.account and s.account.pool is pool and not s.claim])
        if left < sum([seen.load for seen in leaving if seen.account and seen.account.pool is pool]):
            return True
    if not (scope.limits or personal):
        return False
    used, person = Counter(scope.used), Counter(scope.people.get(spec.user, {}))
    for seen in leaving:
        used.update(dict(seen.use))
        person.update(dict(seen.personal) if seen.user == spec.user else {})
    for seat in unstarted:
        used.subtract(dict(seat.use))
        person.subtract(dict(seat.personal) if seat.unit.job.spec.user == spec.user else {})
    return _over(unit.demand(), used, scope.limits) or _over(unit.demand(True), person, personal)


def _over(demand: dict[str, int], used: dict[str, int], limits: dict[str, int]) -> bool:
    return any(demand.get(name) and used.get(name, 0) > limit for name, limit in limits.items())
