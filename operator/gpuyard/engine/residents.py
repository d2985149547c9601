"""Counting the pods that really exist, where no seat stands for them.

Such a pod is either leaving (ours, and no longer wanted: its room can be promised but not yet used) or
fixed (another scheduler's, or one of ours that won't exit: its room is simply gone).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto
from math import inf
from typing import TYPE_CHECKING

from gpuyard.engine import outside
from gpuyard.engine.books import count_caps
from gpuyard.engine.hosts import Host
from gpuyard.engine.jobs import Job, Seat
from gpuyard.engine.model import Amounts, Pod, PodPhase

if TYPE_CHECKING:
    from gpuyard.engine.accounts import Account
    from gpuyard.engine.state import State
    from gpuyard.engine.teams import Tenant

DEFAULT_GRACE = 30.0


class Role(Enum):
    UNCOUNTED = auto()
    LEAVING = auto()
    FIXED = auto()


@dataclass(slots=True, eq=False)
class Resident:
    pod: Pod
    role: Role = Role.UNCOUNTED
    host: Host | None = None
    requests: Amounts = ()
    devices: tuple[str, ...] = ()
    unwanted_until: float = inf
    """When its grace period would end, had it been deleted as soon as it lost its seat."""
    borrowed: bool = False
    """Its run was borrowing when it ended."""
    cut_at: float = inf
    """When its grace period is cut short, because somebody waits for its room."""
    payer: str = ""
    """The team that it was last counted against, if it is outside the queue."""
    team: str = ""
    user: str = ""
    personal: Amounts = ()
    resource: str = ""
    gpus: int = 0
    tenant: Tenant | None = None
    account: Account | None = None
    """The last two are set while it counts against its team's caps."""


def finished(pod: Pod) -> bool:
    return pod.phase in (PodPhase.SUCCEEDED, PodPhase.FAILED)


def lost(state: State, host: Host | None) -> bool:
    since = host.node.not_ready_since if host else -inf
    return since is not None and state.now >= since + state.settings.node_lost_timeout


def recount(state: State) -> None:
    """Bring every pod that changed, or whose job did, up to date."""
    seats: dict[Job, dict[tuple[int, str, int], Seat]] = {}
    stale, state.stale_pods = state.stale_pods, {}
    for resident in stale:
        owner = resident.pod.owner
        job = state.jobs.get(owner.job) if owner else None
        if job and job not in seats:
            runs = ((unit.run.serial, unit) for unit in job.units() if unit.run and unit.started)
            seats[job] = {
                (serial, seat.task, seat.replica): seat for serial, unit in runs for seat in unit.seats
            }
        seat = seats[job].get((owner.serial, owner.task, owner.replica)) if job and owner else None
        _classify(state, resident, job, seat if seat and _sits(state, resident, seat) else None)


def _sits(state: State, resident: Resident, seat: Seat) -> bool:
    """A seat stands for one pod. Anyone who may create pods can make a second that claims it."""
    pod = resident.pod
    if seat.host.name != pod.node or pod.owner is None or finished(pod):
        return False
    first = state.seated.get(pod.owner)
    if first is None or finished(first.pod):
        first = state.seated[pod.owner] = resident
    return first is resident


def _classify(state: State, resident: Resident, job: Job | None, seat: Seat | None) -> None:
    pod = resident.pod
    host = state.host_named.get(pod.node)
    if job and pod.owner and (shape := job.shapes.get(pod.owner.task)) and not resident.team:
        resident.team, resident.user = job.record.team or job.spec.team, job.spec.user
        resident.personal, resident.resource, resident.gpus = shape.personal, shape.resource, shape.gpus
    requests = pod.requests
    if resident.gpus and resident.resource not in dict(requests):  # an exact device is not in the pod's spec
        requests = tuple(sorted((*requests, (resident.resource, resident.gpus))))
    devices = pod.devices or (seat.devices if seat else resident.devices)
    role = Role.FIXED
    if seat or host is None or finished(pod):
        role = Role.UNCOUNTED
    elif pod.owner and pod.owner.job not in state.aside:
        grace = job.spec.grace if job else DEFAULT_GRACE
        resident.unwanted_until = min(resident.unwanted_until, state.now + grace)
        deadline = resident.unwanted_until if pod.deleted_by is None else pod.deleted_by
        stuck_at = min(deadline, resident.cut_at) + state.settings.stuck_margin
        if state.now < stuck_at and not lost(state, host):
            role = Role.LEAVING
            state.recount_at = min(state.recount_at, stuck_at)
        elif job and pod.deleted_by is None and resident.cut_at > state.now:  # nobody has even deleted it
            resident.cut_at = state.now
            state.plan.hurry.append(pod.name)
        if host.node.not_ready_since is not None and not lost(state, host):
            state.recount_at = min(
                state.recount_at, host.node.not_ready_since + state.settings.node_lost_timeout
            )
    if seat and not finished(pod):
        _resize(state, seat, tuple((name, amount) for name, amount in requests if amount > 0))
    capped = role is not Role.UNCOUNTED and bool(resident.team) and not lost(state, host)
    ours = pod.owner and (job or pod.owner.job in state.aside or pod.deleted_by is not None)
    payer = pod.team if role is Role.FIXED and not ours and not lost(state, host) else ""
    capped = capped and not payer
    if payer and host and host.node.not_ready_since is not None:
        state.recount_at = min(state.recount_at, host.node.not_ready_since + state.settings.node_lost_timeout)
    new = (role, host, requests, devices, capped, payer)
    if new != (
        resident.role,
        resident.host,
        resident.requests,
        resident.devices,
        resident.tenant is not None,
        resident.payer,
    ):
        forget(state, resident)
        resident.role, resident.host, resident.requests, resident.devices = new[:4]
        resident.payer = payer
        if capped and host:
            resident.tenant = state.tenant(resident.team)
            member = host.members.get(resident.resource)
            resident.account = resident.tenant.account(member.pool) if member else None
        _count(state, resident, 1)


def _resize(state: State, seat: Seat, requests: Amounts) -> None:
    """Admission plugins may have made the pod cost more, or less, than its template said."""
    if requests != seat.requests and seat in seat.unit.seats:
        state.overdrawn |= bool(seat.member) and dict(requests).get(seat.shape.resource, 0) > seat.gpus
        state.books.vacate(seat)
        state.books.occupy(replace(seat, requests=requests))
        state.books.commit()
        state.note_freed(seat.unit.job.tenant, firm=True)


def forget(state: State, resident: Resident) -> None:
    _count(state, resident, -1)
    resident.role, resident.tenant, resident.account = Role.UNCOUNTED, None, None


def _count(state: State, resident: Resident, sign: int) -> None:
    host, tenant = resident.host, resident.tenant
    if host is None or resident.role is Role.UNCOUNTED:
        return
    places = [host.fixed] if resident.role is Role.FIXED else [host.leaving, state.leaving]
    if resident.role is Role.FIXED:
        for room in (host.base, host.firm, host.free):
            room.add(resident.requests, -sign)
        if tenant:
            tenant.stuck += sign
            count_caps(tenant, resident.user, resident.requests, resident.personal, sign)
        if resident.account:
            resident.account.stuck += sign * resident.gpus
        if resident.payer:
            outside.count(state, resident, sign)
        elif resident.pod.owner:
            places.append(state.stuck)
    elif tenant:
        places.append(tenant.leaving)
    for place in places:
        if sign > 0:
            place[resident] = None
        else:
            del place[resident]
    if resident.role is Role.FIXED:
        host.refresh()
        gpus = any(name in host.members for name, _ in resident.requests)
        state.with_fixed_gpus |= host.bit if gpus else 0
        if sign < 0 or resident.pod.owner:
            cells = [host.cell] if host.cell else host.subcells
            for affected in (tenant, *(cell.account.tenant for cell in cells)):
                state.note_freed(affected, firm=True)
        if gpus:
            state.note_upset()
