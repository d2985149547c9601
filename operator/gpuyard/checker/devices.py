"""What holds about exact devices: each pod has what it asked for, and no card is given out twice over."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from math import ceil, inf

from gpuyard.checker.fit import Ask
from gpuyard.checker.snapshot import Seat, Snapshot, Violation, by_node, exactly, task_of
from gpuyard.engine.model import CARD, Amounts, Assignment, Device, Flavor, Fractions, Pod, Task
from gpuyard.engine.record import Stage

Users = dict[str, list[tuple[int, str | None]]]
"""By UUID, each pod's part (0 for all of it) and team."""


def users(snapshot: Snapshot, seats: Iterable[Seat], pods: Iterable[Pod]) -> Users:
    found: Users = {}
    uses = [(seat.spot.devices, seat.spot.part, seat.team) for seat in seats]
    for uuids, part, team in (*uses, *((pod.devices, pod.part, snapshot.team_of(pod)) for pod in pods)):
        for uuid in uuids:
            found.setdefault(uuid, []).append((part, team))
    return found


def crowded(flavor: Flavor, there: list[tuple[int, str | None]]) -> str:
    """What is wrong with those pods' being on one device."""
    if (load := sum(part or CARD for part, _ in there)) > CARD * flavor.pods_per_device:
        return f"{load / CARD:g} times what it has"
    teams = sorted({team for part, team in there if part and team})
    return " and ".join(teams) if len(teams) > 1 and flavor.fractions is not Fractions.ACROSS_TEAMS else ""


def needed(task: Task, device: Device) -> int:
    """More than a CARD if the device won't do."""
    if not device.divisible or task.gpu_memory > device.memory:
        return CARD + 1
    return task.part or ceil(Fraction(CARD * task.gpu_memory, device.memory))


def device_violations(snapshot: Snapshot, placed: list[Seat], started: list[Seat]) -> Iterator[Violation]:
    pools = snapshot.hardware.pools
    exact = {name for name, pool in pools.items() if pool.flavor.assignment is not Assignment.COUNT}
    for seat in placed:
        if seat.flavor in exact:
            yield from _as_asked(snapshot, seat, pools[seat.flavor].flavor)
        elif seat.gpus and task_of(seat.job, seat.spot.task).shares:
            yield Violation(1, "part", f"{seat.job.name} has a part of a GPU on a flavor that only counts")
    for seats, claims in ((placed, True), (started, False)) if exact else ():
        there = (s for s in snapshot.seats if claims or s.run.stage is not Stage.CLAIMED)
        load = users(snapshot, there, snapshot.foreign + ([] if claims else snapshot.leaving))
        for uuid, flavor in sorted({(u, s.flavor) for s in seats if s.flavor for u in s.spot.devices}):
            if fault := crowded(pools[flavor].flavor, load[uuid]):
                yield Violation(1, "shared device", f"{uuid} is given to {fault}")


def _as_asked(snapshot: Snapshot, seat: Seat, flavor: Flavor) -> Iterator[Violation]:
    spot, task = seat.spot, task_of(seat.job, seat.spot.task)
    known = snapshot.hardware.nodes[spot.node].devices
    own = [device for device in known if device.resource == flavor.resource and device.uuid in spot.devices]
    if not len(spot.devices) == len(own) == task.gpus:
        yield Violation(1, "devices", f"{seat.job.name} needs {task.gpus}, not {spot.devices}")
    elif spot.part != (needed(task, own[0]) if task.shares else 0) or (
        spot.part and flavor.fractions is Fractions.NEVER
    ):
        yield Violation(1, "part", f"{seat.job.name} may not have {spot.part} thousandths of {spot.devices}")


def charge_violations(snapshot: Snapshot) -> Iterator[Violation]:
    """A card's in-quota parts are paid for together."""
    payers: dict[tuple[str, ...], tuple[str, str]] = {}
    for seat in snapshot.seats:
        if seat.in_quota and seat.spot.part and seat.flavor:
            payer = seat.team, seat.spot.charge
            if payers.setdefault(seat.spot.devices, payer) != payer:
                yield Violation(1, "quota", f"the parts of {seat.spot.devices} have several charges")


def by_card(snapshot: Snapshot, seats: list[Seat]) -> dict[str, list[Amounts]]:
    """What is on each node beside those seats' pods too, with the rest of each shared card as if taken."""
    load = by_node(seats, snapshot.foreign + snapshot.leaving)
    rests: dict[tuple[str, str, tuple[str, ...]], int] = {}
    for seat in (seat for seat in seats if seat.spot.part):
        card = seat.spot.node, task_of(seat.job, seat.spot.task).resource, seat.spot.devices
        rests[card] = rests.get(card, CARD) - seat.spot.part
    for (node, resource, _), rest in rests.items():
        load[node].append(((resource, exactly(rest)),))
    return load


def beside_others(snapshot: Snapshot, team: str, task: Task, ask: Ask, in_quota: bool) -> Ask:
    """A lone part's nodes that have a shared card with room for it, and what else it needs there."""
    flavor, parts = snapshot.hardware.pools[ask.flavor].flavor, [s for s in snapshot.seats if s.spot.part]
    load = users(snapshot, parts, ())
    cards = {s.spot.devices[0] for s in parts if not in_quota or (s.in_quota and s.team == team)}
    nodes = (
        node
        for node in ask.nodes
        for device in snapshot.hardware.nodes[node].devices
        if device.uuid in cards and not crowded(flavor, [*load[device.uuid], (needed(task, device), team)])
    )
    requests = tuple(entry for entry in ask.requests if entry[0] != task.resource)
    return replace(ask, requests=requests, gpus=0, nodes=frozenset(nodes))


def unowned_neighbours(snapshot: Snapshot, node: str, size: int) -> float:
    """How many sets of that many devices of one group no in-quota pod is on; `inf` if groups don't say."""
    known, owned = snapshot.hardware.nodes.get(node), (s for s in snapshot.seats if s.in_quota)
    devices = known.devices if known else ()
    if not any(count >= size for count in Counter(device.group for device in devices).values()):
        return inf
    taken = {uuid for seat in owned for uuid in seat.spot.devices}
    return sum(free // size for free in Counter(d.group for d in devices if d.uuid not in taken).values())
