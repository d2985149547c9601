"""A higher priority taking its team's quota from lower ones."""

from collections.abc import Callable, Iterator
from math import inf

from gpuyard.engine.cluster.cards import Card, cards_of
from gpuyard.engine.cluster.cells import Cell
from gpuyard.engine.cluster.jobs import Seat, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import TeamState
from gpuyard.engine.model import CARD, WithinTeam
from gpuyard.engine.placing import seating
from gpuyard.engine.placing.placement import pools_for, request_for


def lowest_owner(team: TeamState) -> float:
    """The place in the order, by priority alone, of the last in-quota work that quota may be taken from."""
    allowed = team.spec.within_team is not WithinTeam.NEVER
    return team.owners[-1].order.rank if allowed and team.owners else -inf


def outranked(unit: Unit) -> bool:
    """Whether the unit's team has in-quota work that it may take quota from."""
    return unit.order.rank < lowest_owner(unit.job.team)


def why(unit: Unit) -> str:
    return f"{unit.job.spec.name}, of priority {unit.job.spec.priority}, took its quota"


def lower_owners(state: State, unit: Unit) -> list[Unit]:
    """Those that hold quota which the unit could use and may take."""
    if not outranked(unit):
        return []
    job = unit.job
    pools = {pool for task, _ in unit.tasks for pool in pools_for(state, job, job.shapes[task])}
    found = []
    for other in reversed(job.team.owners):
        if other.order.rank <= unit.order.rank:
            break
        for seat in other.seats:
            if seat.member and seat.member.pool in pools:
                found.append(other)
                break
    return found


def take_quota(state: State, unit: Unit, attempt: Callable[[], bool]) -> bool:
    """Demote lower priorities in the what-if until `attempt` succeeds, or change nothing.

    The lowest priority goes first even if it is the larger, since a higher one would only take its quota
    in turn. Within one priority, the fewest GPUs that are enough, then the youngest run.
    """
    lower = lower_owners(state, unit)
    accounts = {seat.account for other in lower for seat in other.seats if seat.account}
    short = unit.load - sum(account.left for account in accounts)
    lower.sort(key=lambda u: (-u.order.rank, not u.extra, (gap := u.load - short) < 0, abs(gap), _youth(u)))
    small = all(account.pool.small for account in accounts)
    taken = tried = 0
    with state.journal.trial() as trial:
        for group in ([one] for one in lower) if small else _of_use(state, unit, lower):
            for other in group:
                short -= other.load
                state.journal.demote(other)
                state.journal.may_pause()
            taken += 1
            if taken >= 2 * tried and short <= 0:
                tried = taken
                if attempt():
                    return trial.keep()
        return trial.keep(taken > tried and attempt())


def _of_use(state: State, unit: Unit, lower: list[Unit]) -> Iterator[list[Unit]]:
    """Each of them once they leave enough of its card, and of its cell, for a pod; and last, the rest.

    That spares demoting many small jobs only to give them their quota back. Demote a group before the next.
    """
    shapes = [shape for shape, _ in unit.kind if shape.gpus]
    gpus, parts = min([shape.gpus for shape in shapes], default=0), [one for one in shapes if one.shares]
    waiting: dict[Card | Cell, list[Seat]] = {}
    for other in lower:
        state.journal.may_pause(0.25)
        ready: list[Seat] = []
        for seat in other.seats if other.in_quota else ():
            group, room = [seat], CARD
            if seat.part:
                card = seat.host.cards[seat.uuid]
                group = waiting[card] = [one for one in (*waiting.get(card, ()), seat) if one in card.owners]
                room += sum([one.part for one in group]) - card.owned
                pool = seat.member.pool if seat.member else None
                if room >= min([shape.least(pool) for shape in parts], default=inf):
                    ready += group
            if room >= CARD and (cell := seat.cell):
                group = waiting[cell] = [one for one in (*waiting.get(cell, ()), *group) if one in cell.seats]
                group = group if cards_of(group) >= min(gpus - cell.room, cell.gpus) else []
            ready += group if room >= CARD else []
        if ready:
            yield list({seat.unit: None for seat in ready})
    if rest := [other for other in lower if other.in_quota]:
        yield rest


def demoted(state: State) -> list[Unit]:
    before = state.journal.before().items()
    return [unit for unit, old in before if old and old[0].in_quota and unit.seats and not unit.in_quota]


def give_back(state: State) -> list[Unit]:
    """Return their quota to those demoted in the what-if that can have it; the others are returned."""
    left = []
    for unit in sorted(demoted(state), key=lambda u: (u.order.rank, u.extra, -u.load, -_youth(u))):
        state.journal.may_pause(1)
        request = request_for(state, unit, True)
        request.ignore_holds = True
        if (unit.extra and not unit.job.gang.in_quota) or not seating.reseat(state, request):
            left.append(unit)
    return left


def _youth(unit: Unit) -> float:
    return -unit.since
