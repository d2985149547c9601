"""Which card a pod gets a part of, and who has to leave it."""

from collections import Counter
from collections.abc import Collection

from gpuyard.engine.cluster.cards import Card
from gpuyard.engine.cluster.hosts import Host
from gpuyard.engine.cluster.jobs import Seat, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.model import CARD, Device
from gpuyard.engine.placing import charging, devices, packing
from gpuyard.engine.placing.request import PodSet, Request


def openings(request: Request, podset: PodSet, source: int, host: Host) -> set[packing.Opening]:
    """The cards that it could plainly go on, for comparing hosts."""
    member, found = host.members[podset.shape.resource], set[packing.Opening]()
    account = request.unit.job.team.account(member.pool)
    opens = source != charging.JOINED and host.free[podset.shape.resource] > 0
    for device in member.devices:
        card, rest = host.cards.get(device.uuid), CARD * opens
        if card:
            joinable = member.pool.mixes or account in card.users
            payable = (
                card in account.cards if source == charging.JOINED else not (request.in_quota and card.owners)
            )
            rest = card.rest if joinable and payable else 0
        if rest and (taken := podset.shape.task.part_of(device.memory)) <= rest:
            found.add((rest, taken))
    return found


def payable(request: Request, new: Seat, card: Card | None, source: int) -> bool:
    """Whether the seat's charge may go on the card as it is: as its first, or as the one that it has."""
    mate = next(iter(card.owners), None) if card and new.in_quota and new.account else None
    if source != charging.JOINED or mate is None:
        return source != charging.JOINED and mate is None
    same = (mate.account, mate.cell, mate.claim) == (new.account, new.cell, new.claim)
    return same and charging.covers(request, new, card)


def choose(state: State, request: Request, new: Seat, allowed: Collection[str], source: int) -> list[Unit]:
    """Give the seat a card and its part of it, if there is one. Returns whoever has to leave that."""
    host, member, task, rule = new.host, new.member, new.shape.task, request.rule
    assert member is not None
    users: dict[str, list[Seat]] = {device.uuid: [] for device in member.devices}
    for seat in host.seats:
        for uuid in seat.devices:
            users.get(uuid, []).append(seat)
    empty = [device.group for device in member.devices if not users[device.uuid]]
    lone, options = len(request.unit.tasks) == request.unit.tasks[0][1] == 1, {}
    capped = task.gpu_memory and not (rule or request.pools or new.claim)  # a larger card costs it less
    most = new.account.headroom if capped and new.account else CARD
    for device in [one for one in member.devices if one.divisible and one.uuid in allowed]:
        card, there = host.cards.get(device.uuid), users[device.uuid]
        if there and not card and (not rule or (there[0].in_quota and not rule.moves_owners)):
            continue  # It is the whole of somebody who stays.
        part = task.part_of(device.memory)
        if part > most or (source == charging.JOINED and not (card and payable(request, new, card, source))):
            continue
        if (victims := _victims(request, new, device, there, source)) is not None:
            rest = CARD - sum(seat.part for seat in there if seat.unit not in victims)
            waste = packing.waste(state, new.shape, host, (rest, part)) if lone and not rule else 0
            leaving = sum(device.uuid in seen.devices for seen in host.leaving)
            order = rule.price(victims) if rule else (), waste, rest, empty.count(device.group), leaving
            options[device.uuid] = order, part, victims
    if not options:
        return []
    ranked = sorted(options, key=lambda uuid: options[uuid][0])
    opens = request.in_quota and source != charging.JOINED
    (uuid,) = devices.sparing_blocks(member, ranked, 1) if opens else ranked[:1]
    new.devices, (_, new.part, victims) = (uuid,), options[uuid]
    return victims


def _victims(
    request: Request, new: Seat, device: Device, there: list[Seat], source: int
) -> list[Unit] | None:
    """None if the card can't be had."""
    host, team, rule = new.host, new.unit.job.team, request.rule
    card, room = host.cards.get(device.uuid), CARD - new.shape.task.part_of(device.memory)
    mixes = new.member is not None and new.member.pool.mixes
    if (card and (card.held or card.stuck)) or (not there and host.free[device.resource] < 1):
        return None
    for seen in host.leaving if request.prompt else ():
        if device.uuid in seen.devices:
            room -= seen.part if seen.part and (mixes or seen.team_name == team.name) else CARD
    opens = request.in_quota and source != charging.JOINED
    going = {
        seat.unit: None
        for seat in there
        if not seat.part or (opens and seat.in_quota) or not (mixes or seat.unit.job.team is team)
    }
    if going and not (rule and rule.allows_all(list(going))):
        return None
    while (lacking := sum(seat.part for seat in there if seat.unit not in going) - room) > 0:
        frees = Counter[Unit]()
        for seat in there:
            if rule and seat.unit not in going and rule.allows(seat.unit, list(going)):
                frees[seat.unit] += seat.part
        if not (rule and frees):
            return None
        going[
            min(frees, key=lambda unit: (rule.rank(unit)[0] / min(frees[unit], lacking), rule.turn(unit)))
        ] = None
    return list(going)
