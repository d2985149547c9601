"""Who is on every node's GPUs, by flavor and topology, as the dashboard draws it."""

from math import isfinite
from typing import NamedTuple

from gpuyard.engine.cluster.cells import NodeInFlavor, Pool
from gpuyard.engine.cluster.jobs import Seat
from gpuyard.engine.cluster.seen_pods import SeenPod
from gpuyard.engine.scheduler import Scheduler


class Block(NamedTuple):
    """GPUs of one node that are put to one use."""

    use: str
    """quota, borrowed, leaving, claimed, other, reserved, out or free."""
    gpus: int
    team: str = ""
    name: str = ""
    """Of the job, the pod or the reservation."""
    user: str = ""
    since: int | None = None
    until: int | None = None
    cards: str = ""


def moment(at: float | None) -> int | None:
    return int(at) if at is not None and isfinite(at) else None


def floor(state: Scheduler) -> dict[str, object]:
    return {"flavors": [_flavor(state, pool) for pool in state.pools.values()]}


def _flavor(state: Scheduler, pool: Pool) -> dict[str, object]:
    groups: dict[str, list[object]] = {}
    for member in pool.members:
        labels = member.host.labels
        place = (f"{level.name} {labels.get(level.label) or 'unknown'}" for level in pool.flavor.topology)
        groups.setdefault(" / ".join(place), []).append(_node(state, member))
    report = state.flavor_report(pool.name)
    return {
        "name": pool.name,
        "capacity": report.capacity,
        "healthy": report.healthy,
        "promised": report.promised,
        "used": report.used,
        "problems": report.problems,
        "groups": [{"name": name, "nodes": nodes} for name, nodes in groups.items()],
    }


def _node(state: Scheduler, member: NodeInFlavor) -> dict[str, object]:
    host = member.host
    node: dict[str, object] = {"name": host.name, "gpus": member.full, "blocks": blocks(state, member)}
    if fault := _fault(member):
        node["fault"] = fault
    if booked := [claim.reservation.name for claim in host.claims if claim.reservation]:
        node["reservations"] = booked
    return node


def blocks(state: Scheduler, member: NodeInFlavor) -> list[Block]:
    """They add up to the node's GPUs, or to more while a claimed job waits for pods that are leaving."""
    host, resource = member.host, member.pool.resource
    seats = sorted((seat for seat in host.seats if seat.member is member), key=_age)
    found = [_seated(seat) for seat in seats if seat.unit.started]
    found += [_unseated(state, resident, resource) for resident in (*host.fixed, *host.leaving)]
    found += [_seated(seat) for seat in seats if not seat.unit.started]
    left = max(member.full - sum(block.gpus for block in found), 0)
    broken = min(member.full - member.gpus, left) if member.sound else left
    left -= broken
    for claim, share in host.claims.items():
        if claim.reservation and claim.start <= state.now:
            idle = left if share.whole else min(share.idle(resource), left)
            found.append(Block("reserved", idle, claim.team, claim.reservation.name, until=moment(claim.end)))
            left -= idle
    found += [Block("free", left), Block("out", broken)]
    return [block for block in found if block.gpus]


def _age(seat: Seat) -> tuple[float, str, str, int]:
    return seat.unit.run.since if seat.unit.run else 0, seat.unit.job.spec.name, seat.task, seat.replica


def _seated(seat: Seat) -> Block:
    unit, spec = seat.unit, seat.unit.job.spec
    use = "claimed" if not unit.started else "quota" if seat.in_quota else "borrowed"
    devices = seat.member.devices if seat.member and seat.devices else ()
    cards = ", ".join(dict.fromkeys(device.card for device in devices if device.uuid in seat.devices))
    since = moment(unit.run.since) if unit.run else None
    until = moment(seat.end - spec.grace) if unit.started else None
    return Block(use, seat.gpus, unit.job.team.name, spec.name, spec.user, since, until, cards)


def _unseated(state: Scheduler, resident: SeenPod, resource: str) -> Block:
    pod, gpus = resident.pod, dict(resident.requests).get(resource, 0)
    if pod.owner is None:
        return Block("other", gpus, name=pod.name)
    job = state.jobs.get(pod.owner.job)
    return Block("leaving", gpus, resident.team_name, job.spec.name if job else pod.name, resident.user)


def _fault(member: NodeInFlavor) -> str:
    node = member.host.node
    if node.problem or node.broken:
        return node.problem or node.broken
    if node.not_ready_since is not None:
        return "not ready"
    if node.cordoned:
        return "cordoned"
    if not member.sound:
        return f"tainted with {', '.join(taint.key for taint in node.taints)}"
    return f"only {member.gpus} of {member.full} GPUs work" if member.gpus < member.full else ""
