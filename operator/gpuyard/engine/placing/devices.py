"""Which of a node's devices a pod gets, on flavors that assign exact ones."""

from collections import Counter
from collections.abc import Collection

from gpuyard.engine.cluster.cells import NodeInFlavor
from gpuyard.engine.cluster.jobs import Seat, Unit
from gpuyard.engine.model import CARD, Device
from gpuyard.engine.placing.request import Request


def choose(
    request: Request, member: NodeInFlavor, gpus: int, allowed: Collection[str]
) -> tuple[tuple[str, ...], list[Unit]]:
    """Devices for one pod, and whoever has to leave them; none if there are too few.

    An empty device comes before a shared one, then the one whose highest priority is lowest, then one
    that the job's own priority shares. Among equals the gang stays inside one group.
    """
    host, job = member.host, request.unit.job
    users: dict[str, list[Unit]] = {device.uuid: [] for device in member.devices}
    for seat in host.seats:
        for uuid in seat.devices:
            users.get(uuid, []).append(seat.unit)
    fixed = [uuid for seen in host.fixed for uuid in seen.devices]
    leaving = [uuid for seen in host.leaving for uuid in seen.devices]
    limit = member.pool.flavor.pods_per_device

    victims: dict[str, list[Unit]] = {}
    for uuid, units in users.items():
        load = len(units) + fixed.count(uuid) + (leaving.count(uuid) if request.prompt else 0)
        if uuid not in allowed:
            continue
        if load < limit:
            victims[uuid] = []
        elif uuid in host.cards and load == len(units) and (rule := request.rule):
            if rule.allows_all(sharing := sorted(set(units), key=rule.turn)):
                victims[uuid] = sharing
        elif load == limit and (rule := request.rule):
            victim = min((unit for unit in units if rule.allows(unit, ())), key=rule.turn, default=None)
            if victim:
                victims[uuid] = [victim]
    if len(victims) < gpus:
        return (), []
    to_come = gpus * (sum(pods for shape, pods in request.unit.kind if shape.gpus) - len(request.unit.seats))

    open_in = Counter(device.group for device in member.devices if victims.get(device.uuid) == [])
    own = {device.group for device in member.devices if any(unit.job is job for unit in users[device.uuid])}

    def preference(device: Device) -> tuple[object, ...]:
        priorities = [unit.job.spec.standing for unit in users[device.uuid]]
        room = open_in[device.group]
        return (
            sum(victim.load for victim in victims[device.uuid]),
            bool(priorities or device.uuid in fixed),
            max(priorities, default=0),
            job.spec.standing not in priorities,
            room < gpus,
            device.group not in own,
            (0, room) if room >= to_come else (1, -room),
            leaving.count(device.uuid),
        )

    ranked = [
        device.uuid for device in sorted((d for d in member.devices if d.uuid in victims), key=preference)
    ]
    chosen = sparing_blocks(member, ranked, gpus) if request.in_quota else ranked[:gpus]
    return tuple(chosen), [unit for uuid in chosen for unit in victims[uuid]]


def sparing_blocks(member: NodeInFlavor, ranked: list[str], gpus: int) -> list[str]:
    """The first devices, but last those of untouched blocks that the unbound sub-node cells can't spare."""
    pool = member.pool
    if not (levels := range(pool.node_level + 1, pool.count_level)):
        return ranked[:gpus]
    owed, chosen = member.owed_devices(), list[str]()
    untouched = {at: list(filter(owed.isdisjoint, member.blocks(pool.size[at]))) for at in levels}
    while len(chosen) < gpus:
        needed: set[str] = set()
        for level, blocks in untouched.items():
            whole = list(filter(set(chosen).isdisjoint, blocks))
            needed.update(*(whole if len(blocks) - len(whole) >= pool.slack(level) else ()))
        chosen.append(min((uuid for uuid in ranked if uuid not in chosen), key=needed.__contains__))
    return chosen


def oversubscribed(member: NodeInFlavor, seats: Collection[Seat], now: bool = False) -> bool:
    """Whether a device of those seats has more on it than it may: in the end or, with `now`, at once."""
    host, pool = member.host, member.pool
    users: dict[str, list[tuple[int, str]]] = {uuid: [] for seat in seats for uuid in seat.devices}
    for seat in host.seats:
        for uuid in seat.devices if not now or seat.unit.started or seat in seats else ():
            users.get(uuid, []).append((seat.part, seat.unit.job.team.name))
    for seen in (*host.fixed, *(host.leaving if now else ())):
        for uuid in seen.devices:
            users.get(uuid, []).append((seen.part, seen.team_name))
    return any(
        sum(part or CARD for part, _ in there) > CARD * pool.flavor.pods_per_device
        or (not pool.mixes and len({team for part, team in there if part}) > 1)
        for there in users.values()
    )
