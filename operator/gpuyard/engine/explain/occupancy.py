"""Who is on a node's GPUs."""

from gpuyard.engine.cluster.cells import NodeInFlavor
from gpuyard.engine.cluster.jobs import Seat
from gpuyard.engine.cluster.seen_pods import SeenPod
from gpuyard.engine.cluster.state import State
from gpuyard.engine.model import CARD, in_gpus
from gpuyard.engine.plan import Block, NodeReport


def node_report(member: NodeInFlavor) -> NodeReport:
    host = member.host
    place = tuple(host.labels.get(level.label, "") for level in member.pool.flavor.topology)
    booked = tuple(claim.reservation.name for claim in host.claims if claim.reservation)
    return NodeReport(host.node, member.full, member.gpus, member.sound, place, booked)


def blocks(state: State, member: NodeInFlavor) -> list[Block]:
    """They add up to the node's GPUs, or to more while a claimed job waits for pods that are leaving."""
    host, resource = member.host, member.pool.resource
    seats = sorted((seat for seat in host.seats if seat.member is member), key=_age)
    found = [_seated(seat) for seat in seats if seat.unit.started]
    found += [_unseated(state, seen, resource) for seen in (*host.fixed, *host.leaving)]
    found += [_seated(seat) for seat in seats if not seat.unit.started]
    left = max(CARD * member.full - sum(round(CARD * block.gpus) for block in found), 0)
    broken = min(CARD * (member.full - member.gpus), left) if member.sound else left
    left -= broken
    for claim, share in host.claims.items():
        if claim.reservation and claim.start <= state.now:
            idle = left if share.whole else min(CARD * share.idle(resource), left)
            found.append(
                Block("reserved", in_gpus(idle), claim.team, claim.reservation.name, until=claim.end)
            )
            left -= idle
    found += [Block("free", in_gpus(left)), Block("out", in_gpus(broken))]
    return [block for block in found if block.gpus]


def _age(seat: Seat) -> tuple[float, str, str, int]:
    return seat.unit.since, seat.unit.job.spec.name, seat.task, seat.replica


def _seated(seat: Seat) -> Block:
    unit, spec = seat.unit, seat.unit.job.spec
    use = "claimed" if not unit.started else "quota" if seat.in_quota else "borrowed"
    since = unit.run.since if unit.run else None
    until = seat.end - spec.grace if unit.started else None
    who = unit.job.team.name, spec.name, spec.user
    return Block(use, in_gpus(seat.load), *who, since, until, seat.devices, spec.uid)


def _unseated(state: State, seen: SeenPod, resource: str) -> Block:
    pod, gpus = seen.pod, in_gpus(seen.part) or dict(seen.requests).get(resource, 0)
    if pod.owner is None:
        return Block("other", gpus, name=pod.name, devices=seen.devices)
    job = state.jobs.get(pod.owner.job)
    name = job.spec.name if job else pod.name
    return Block("leaving", gpus, seen.team_name, name, seen.user, devices=seen.devices)
