"""Caps that hold whatever the hardware: a team's limits, its borrow limits and each person's limits."""

from collections import Counter
from collections.abc import Sequence
from math import inf

from gpuyard.engine.cluster.claims import Claim, Hold
from gpuyard.engine.cluster.jobs import Job, Seat, Unit
from gpuyard.engine.cluster.misses import Cause, Miss
from gpuyard.engine.cluster.state import State


def over_cap(state: State, unit: Unit) -> Miss | None:
    """The limit of its person or its team that a waiting unit would pass."""
    team = unit.job.team
    if name := at_own_limit(unit):
        return Miss(Cause.PERSON, resource=name)
    if team.limits and (name := _passes(team.used, unit.demand(), team.limits)):
        return Miss(Cause.LIMIT, resource=name)
    return _held(state, unit) if team.limits or unit.job.spec.user_limits else None


def at_own_limit(unit: Unit) -> str:
    """The resource of which its person may not have that much more."""
    spec, people = unit.job.spec, unit.job.team.people
    if not spec.user_limits:
        return ""
    return _passes(people.get(spec.user, Counter()), unit.demand(personal=True), dict(spec.user_limits))


def _held(state: State, unit: Unit) -> Miss | None:
    """A hold keeps room under limits too. Borrowers are no exception: none is evicted for it."""
    team, spec = unit.job.team, unit.job.spec
    hold = team.hold
    if hold is None or unit.order <= hold.unit.order:
        return None
    holder, held = hold.unit, Miss(Cause.CLAIM, claim=hold.claims[0])
    if spec.user_limits and spec.user == holder.job.spec.user:
        # Not even briefly: a job whose person is at the limit holds nothing.
        person = Counter(holder.demand(personal=True)) + team.people.get(spec.user, Counter())
        if _passes(person, unit.demand(personal=True), dict(holder.job.spec.user_limits)):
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
    demand = sum((Counter(dict(seat.requests)) for seat in late), Counter[str]())
    return hold.claims[0] if _passes(_used_at_start(hold), demand, limits) else None


def _used_at_start(hold: Hold) -> Counter[str]:
    team = hold.unit.job.team
    used = team.used + Counter(hold.unit.demand())
    for other in (*team.owners, *team.borrowers):
        for seat in other.seats:
            used.subtract(dict(seat.requests) if seat.end <= hold.start else {})
    return used


def _passes(used: Counter[str], demand: dict[str, int], limits: dict[str, int]) -> str:
    return next((n for n, limit in limits.items() if demand.get(n) and used[n] + demand[n] > limit), "")


def beyond(unit: Unit) -> bool:
    """Whether a seated unit is over a cap, so that it could not be admitted where it is."""
    job, team = unit.job, unit.job.team
    if unit.overdrawn:
        return True
    capped = team.limits or job.spec.user_limits
    return bool(capped) and _over(unit, team.used, team.people.get(job.spec.user, Counter()))


def beyond_for_now(state: State, unit: Unit) -> bool:
    """Whether a claimed unit would be over a cap if it started beside its team's pods that are leaving."""
    job, team = unit.job, unit.job.team
    limited = any(seat.account and seat.account.headroom < inf for seat in unit.seats)
    if not (limited or team.limits or job.spec.user_limits):
        return False
    used, person = Counter(team.used), Counter(team.people.get(job.spec.user, {}))
    headroom = {account: account.headroom for account in unit.accounts}
    for seen in team.leaving:
        used.update(dict(seen.requests))
        if seen.user == job.spec.user:
            person.update(dict(seen.personal))
        if seen.account in headroom:
            headroom[seen.account] -= seen.gpus
    for other in state.claimed:
        if other is not unit and other.job.team is team:
            used.subtract(other.demand())
            if other.job.spec.user == job.spec.user:
                person.subtract(other.demand(personal=True))
            for seat in other.seats:
                if seat.account in headroom and not seat.claim:
                    headroom[seat.account] += seat.gpus
    return any(room < 0 for room in headroom.values()) or _over(unit, used, person)


def _over(unit: Unit, used: Counter[str], person: Counter[str]) -> bool:
    demand, personal = unit.demand(), unit.demand(personal=True)
    return any(
        demand.get(name) and used[name] > limit for name, limit in unit.job.team.limits.items()
    ) or any(personal.get(name) and person[name] > limit for name, limit in unit.job.spec.user_limits)
