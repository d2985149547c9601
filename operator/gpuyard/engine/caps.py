"""Caps that hold whatever the hardware: a team's limits, its borrow limits and each person's limits."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from gpuyard.engine.claims import Claim, Hold
from gpuyard.engine.jobs import Job, Unit
from gpuyard.engine.misses import Cause, Miss

if TYPE_CHECKING:
    from gpuyard.engine.state import State


def over_cap(state: State, unit: Unit) -> Miss | None:
    """The limit of its person or its team that a waiting unit would pass."""
    spec, tenant = unit.job.spec, unit.job.tenant
    if spec.user_limits:
        used, demand = tenant.people.get(spec.user, Counter()), unit.demand(personal=True)
        for name, limit in spec.user_limits:
            if demand.get(name) and used[name] + demand[name] > limit:
                return Miss(Cause.PERSON, resource=name)
    if tenant.limits:
        demand = unit.demand()
        for name, limit in tenant.limits.items():
            if demand.get(name) and tenant.used[name] + demand[name] > limit:
                return Miss(Cause.LIMIT, resource=name)
    return _held(state, unit) if tenant.limits or spec.user_limits else None


def _held(state: State, unit: Unit) -> Miss | None:
    """A hold keeps room under limits too. Borrowers are no exception: none is evicted for it."""
    tenant, spec = unit.job.tenant, unit.job.spec
    hold = tenant.hold
    if hold is None or not hold.claims or unit.order <= hold.unit.order:
        return None
    holder, held = hold.unit, Miss(Cause.CLAIM, claim=hold.claims[0])
    if spec.user_limits and spec.user == holder.job.spec.user:
        # Not even briefly: a job whose person is at the limit holds nothing.
        person = Counter(holder.demand(personal=True)) + tenant.people.get(spec.user, Counter())
        if _passes(person, unit.demand(personal=True), dict(holder.job.spec.user_limits)):
            return held
    if not tenant.limits or unit.end(state.now) <= hold.start:
        return None
    return held if _passes(_used_at_start(state, hold), unit.demand(), tenant.limits) else None


def outstays(state: State, job: Job, end: float) -> Claim | None:
    """The hold whose room under the team's limits a running job would take by ending only then."""
    hold, limits = job.tenant.hold, job.tenant.limits
    if not (hold and hold.claims and limits and job.gang.end(state.now) <= hold.start < end):
        return None
    demand = sum((Counter(unit.demand()) for unit in job.units() if unit.run), Counter[str]())
    return hold.claims[0] if _passes(_used_at_start(state, hold), demand, limits) else None


def _used_at_start(state: State, hold: Hold) -> Counter[str]:
    tenant = hold.unit.job.tenant
    used = tenant.used + Counter(hold.unit.demand())
    for other in (*tenant.owners, *tenant.borrowers):
        for seat in other.seats if other.end(state.now) <= hold.start else ():
            used.subtract(dict(seat.requests))
    return used


def _passes(used: Counter[str], demand: dict[str, int], limits: dict[str, int]) -> bool:
    return any(demand.get(name) and used[name] + demand[name] > limit for name, limit in limits.items())


def beyond(unit: Unit) -> bool:
    """Whether a seated unit is over a cap, so that it could not be admitted where it is."""
    job, tenant = unit.job, unit.job.tenant
    if any(seat.account and not seat.claim and seat.account.headroom < 0 for seat in unit.seats):
        return True
    capped = tenant.limits or job.spec.user_limits
    return bool(capped) and _over(unit, tenant.used, tenant.people.get(job.spec.user, Counter()))


def beyond_for_now(state: State, unit: Unit) -> bool:
    """Whether a claimed unit would be over a cap if it started beside its team's pods that are leaving."""
    job, tenant = unit.job, unit.job.tenant
    used, person = Counter(tenant.used), Counter(tenant.people.get(job.spec.user, {}))
    headroom = {seat.account: seat.account.headroom for seat in unit.seats if seat.account and not seat.claim}
    for resident in tenant.leaving:
        used.update(dict(resident.requests))
        if resident.user == job.spec.user:
            person.update(dict(resident.personal))
        if resident.account in headroom:
            headroom[resident.account] -= resident.gpus
    for other in state.claimed:
        if other is not unit and other.job.tenant is tenant:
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
        demand.get(name) and used[name] > limit for name, limit in unit.job.tenant.limits.items()
    ) or any(personal.get(name) and person[name] > limit for name, limit in unit.job.spec.user_limits)
