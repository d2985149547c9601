"""Counting the pods that really exist, where no seat stands for them.

Such a pod is either leaving (ours, and no longer wanted: its room can be promised but not yet used) or
fixed (another scheduler's, or one of ours that won't exit: its room is simply gone).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto
from math import inf
from typing import TYPE_CHECKING

from gpuyard.engine.cluster import cards, outside
from gpuyard.engine.cluster.hosts import Host, note
from gpuyard.engine.cluster.jobs import Job, Seat, Unit, for_caps
from gpuyard.engine.cluster.journal import count_caps
from gpuyard.engine.cluster.wakeups import CONFIG
from gpuyard.engine.model import CARD, Amounts, Pod

if TYPE_CHECKING:
    from gpuyard.engine.cluster.accounts import Account
    from gpuyard.engine.cluster.state import State
    from gpuyard.engine.cluster.teams import TeamState

DEFAULT_GRACE = 30.0


class Role(Enum):
    UNCOUNTED = auto()
    LEAVING = auto()
    FIXED = auto()


@dataclass(slots=True, eq=False)
class SeenPod:
    pod: Pod
    role: Role = Role.UNCOUNTED
    host: Host | None = None
    requests: Amounts = ()
    devices: tuple[str, ...] = ()
    part: int = 0
    """Of its one device, which `requests` then leave out."""
    unwanted_until: float = inf
    """When its grace period would end, had it been deleted as soon as it lost its seat."""
    borrowed: bool = False
    """Its run was borrowing when it ended."""
    cut_at: float = inf
    """When its grace period is cut short, because somebody waits for its room."""
    payer: str = ""
    """The team that it was last counted against, if it is outside the queue."""
    team_name: str = ""
    user: str = ""
    limits: Amounts = ()
    resource: str = ""
    gpus: int = 0
    team: TeamState | None = None
    account: Account | None = None
    """The last two are set while it counts against its team's caps."""

    @property
    def load(self) -> int:
        return self.part or CARD * self.gpus

    @property
    def use(self) -> Amounts:
        return for_caps(self.requests, self.resource, self.part)

    @property
    def personal(self) -> Amounts:
        return ("gpus", self.load), *self.limits


def lost_at(state: State, host: Host | None) -> float:
    """From when its pods count as gone, since its node has not been ready for too long."""
    since = host.node.not_ready_since if host else -inf
    return inf if since is None else since + state.settings.node_lost_timeout


def recount(state: State) -> None:
    """Bring every pod that changed, or whose job did, up to date."""
    stale, state.stale_pods = state.stale_pods, {}
    seats: dict[Unit, dict[tuple[str, int], Seat]] = {}
    for seen in state.journal.paced(stale, 0):
        state.journal.work += 1
        owner, seat = seen.pod.owner, None
        job = state.jobs.get(owner.job) if owner else None
        if job and owner:
            unit = job.extras.get((owner.task, owner.replica), job.gang)
            if unit.run and unit.run.serial == owner.serial and unit.started:
                if unit not in seats:
                    seats[unit] = {(seat.task, seat.replica): seat for seat in unit.seats}
                seat = seats[unit].get((owner.task, owner.replica))
        _classify(state, seen, job, seat if seat and _sits(state, seen, seat) else None)


def _sits(state: State, seen: SeenPod, seat: Seat) -> bool:
    """A seat stands for one pod. Anyone who may create pods can make a second that claims it."""
    pod = seen.pod
    if seat.host.name != pod.node or pod.owner is None or pod.finished:
        return False
    first = state.seated.get(pod.owner)
    if first is None or first.pod.finished:
        first = state.seated[pod.owner] = seen
    return first is seen


def _classify(state: State, seen: SeenPod, job: Job | None, seat: Seat | None) -> None:
    pod = seen.pod
    host = state.layout.named.get(pod.node)
    if host is None:
        state.strays[seen] = None
    elif state.strays:
        state.strays.pop(seen, None)
    if job and pod.owner and (shape := job.shapes.get(pod.owner.task)) and not seen.team_name:
        seen.team_name, seen.user = job.record.team or job.spec.team, job.spec.user
        seen.limits, seen.resource, seen.gpus = shape.personal[1:], shape.resource, shape.gpus
    requests = pod.requests
    if seen.gpus and seen.resource not in dict(requests):  # an exact device is not in the pod's spec
        requests = tuple(sorted((*requests, (seen.resource, seen.gpus))))
    devices = pod.devices or (seat.devices if seat else seen.devices)
    role, lost = Role.FIXED, state.now >= lost_at(state, host)
    if seat or host is None or pod.finished:
        role = Role.UNCOUNTED
    elif pod.placeholder:
        role = Role.LEAVING
    elif pod.owner and pod.owner.job not in state.aside:
        grace = job.spec.grace if job else DEFAULT_GRACE
        seen.unwanted_until = min(seen.unwanted_until, state.now + grace)
        deadline = seen.unwanted_until if pod.deleted_by is None else pod.deleted_by
        stuck_at = min(deadline, seen.cut_at) + state.settings.stuck_margin
        if state.now < stuck_at and not lost:
            role = Role.LEAVING
            state.recount_at = min(state.recount_at, stuck_at)
        elif job and pod.deleted_by is None and seen.cut_at > state.now >= stuck_at:
            seen.cut_at = state.now  # nobody has even deleted it
            state.plan.hurry.append(pod.name)
    ours = pod.owner and (job or pod.owner.job in state.aside or pod.deleted_by is not None)
    counted = role is not Role.UNCOUNTED and not lost
    payer = pod.team if counted and role is Role.FIXED and not ours else ""
    capped = counted and bool(seen.team_name) and not payer
    if counted and (payer or pod.owner):
        state.recount_at = min(state.recount_at, lost_at(state, host))
    part = seat.part if seat else seen.part or pod.part
    if part:  # Unless it can be counted on its card, it counts as a whole GPU.
        known = [one.resource for one in host.node.devices if one.uuid in devices] if host else []
        shared = seen.resource if seat else known[0] if known and not payer else ""
        part, requests = part if shared else 0, tuple(entry for entry in requests if entry[0] != shared)
    if seat and not pod.finished:
        _resize(state, seat, tuple((name, amount) for name, amount in requests if amount > 0))
    new = (role, host, requests, devices, part, payer, capped)
    if new != (seen.role, seen.host, seen.requests, seen.devices, seen.part, seen.payer, bool(seen.team)):
        forget(state, seen)
        seen.role, seen.host, seen.requests, seen.devices, seen.part, seen.payer = new[:6]
        if capped and host:
            seen.team = state.team(seen.team_name)
            member = host.members.get(seen.resource)
            seen.account = seen.team.account(member.pool) if member else None
        _count(state, seen, 1)


def _resize(state: State, seat: Seat, requests: Amounts) -> None:
    """Admission plugins may have made the pod cost more, or less, than its template said."""
    if requests != seat.requests and seat in seat.unit.seats:
        state.overdrawn |= bool(seat.member) and dict(requests).get(seat.shape.resource, 0) > seat.gpus
        state.journal.vacate(seat)
        state.journal.occupy(replace(seat, requests=requests))
        state.journal.commit()


def restate(state: State, seen: SeenPod, old: Pod | None, new: Pod | None) -> None:
    """Follow a pod's marks and budgets, which count at once."""
    for pod, sign in ((old, -1), (new, 1)):
        if pod and pod.budgets:
            state.budgets.count(seen, pod, sign)
        if pod and pod.ties and not (old and new and old.ties == new.ties):
            state.neighbours.count(seen, [pod.ties], sign)
            if seen.role is Role.FIXED:
                state.wakeups.freed(None, in_quota=True)


def forget(state: State, seen: SeenPod) -> None:
    _count(state, seen, -1)
    seen.role, seen.team, seen.account = Role.UNCOUNTED, None, None


def _count(state: State, seen: SeenPod, sign: int) -> None:
    host, team = seen.host, seen.team
    if host is None or seen.role is Role.UNCOUNTED:
        return
    places = [host.fixed] if seen.role is Role.FIXED else [host.leaving, state.leaving]
    if seen.role is Role.FIXED:
        for room in (host.base, host.unowned, host.free):
            room.add(seen.requests, -sign)
        if seen.devices:
            cards.count_pod(host, seen.devices, seen.part, sign)
        if team:
            team.stuck += sign
            count_caps(team, seen.user, seen.use, seen.personal, sign)
        if seen.account:
            seen.account.stuck += sign * seen.load
            seen.account.report()
        if seen.payer:
            outside.count(state, seen, sign)
        elif seen.pod.owner:
            places.append(state.stuck)
    elif team:
        places.append(team.leaving)
    for place in places:
        note(place, seen, sign)
    if seen.role is Role.LEAVING and sign < 0 and seen.devices:
        pools = (member.pool for member in host.members.values())
        if any(level > pool.node_level for pool in pools for level in pool.guarded):
            state.wakeups.freed(None, in_quota=True)  # A pod may now get other devices, and split no cell.
    if seen.role is Role.FIXED:
        host.refresh()
        gpus = seen.part or any(name in host.members for name, _ in seen.requests)
        state.layout.with_fixed_gpus |= host.bit if gpus else 0
        if sign < 0 or seen.pod.owner or seen.pod.ties:
            cells = [host.cell] if host.cell else host.subcells
            for affected in (team, *(cell.account.team for cell in cells)):
                state.wakeups.freed(affected.topics if affected else None, in_quota=True)
        if gpus:
            state.wakeups.emit(CONFIG)
            if state.reservations:  # One of any nodes may now prefer others, and so stand or fall.
                state.stale_nodes[host.name] = None
