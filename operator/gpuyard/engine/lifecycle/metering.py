"""Counting each run on its team's meters, and keeping the queue in the order of its people's past use."""

import heapq
from math import inf

from gpuyard.engine.cluster.jobs import Job, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.tallies import BY_MONTH, Bar, Draw, Meter, Person, Purse, Tally
from gpuyard.engine.cluster.teams import TeamState
from gpuyard.engine.model import CARD
from gpuyard.engine.usage import HOUR, UNUSED, Allowance


def person(state: State, team: TeamState, user: str) -> Person:
    tally = team.tally
    if (found := tally.persons.get(user)) is None:
        if len(tally.persons) > 2 * tally.kept + 64:
            tally.prune(state.now)
        found = tally.persons[user] = Person(team.spec.half_life)
        found.purse = purse(state, tally, None, user, personal_allowance(tally, user))
        if user and not tally.named:
            tally.named = True
            weigh(state, team, list(tally.persons.values()))
    return found


def personal_allowance(tally: Tally, user: str) -> Allowance | None:
    return tally.allowances.get(user, tally.allowances.get("")) if user else None


def purse(state: State, tally: Tally, old: Purse | None, owner: str, terms: Allowance | None) -> Purse | None:
    """The old one on those terms, or else a new one."""
    if terms is None:
        return None
    if old:
        old.owner, old.allowance = owner, terms
        return old
    new = Purse(tally, owner, terms, state.now)
    new.turn(state.now, state.settings.epoch)
    remind(state, tally, new.due)
    return new


def remind(state: State, tally: Tally, at: float) -> None:
    if at < tally.due:
        tally.due = at
        heapq.heappush(state.metering.alarms, (at, tally.name))


def count(state: State, unit: Unit) -> None:
    """Call it when a run has begun, changed or ended."""
    old, unit.draw = unit.draw, draw_of(state, unit)
    if old != unit.draw:
        shift(state, old, unit.draw)
        team = unit.job.team
        if team.by_use and (one := team.tally.persons.get(unit.job.spec.user)) and one.listed:
            weigh(state, team, [one])


def shift(state: State, old: Draw, new: Draw) -> None:
    for draw, sign in ((old, -1), (new, 1)):
        for meter, rate in draw:
            meter.rate += sign * rate
    for meter, _ in (*old, *new):
        meter.settle(state.now)
        if isinstance(meter, Purse):
            remind(state, meter.tally, meter.due)


def draw_of(state: State, unit: Unit) -> Draw:
    """Use counts from the claim, so that a burst takes turns with others. Money counts from the start."""
    run, job, team = unit.run, unit.job, unit.job.team
    if run is None:
        return ()
    done, shapes = job.record.succeeded, job.shapes
    spots = (
        one for one in run.spots if one.task in shapes and not (done and (one.task, one.replica) in done)
    )
    pods = [(spot.part / CARD or shapes[spot.task].gpus, spot.flavor) for spot in spots]
    if not (gpus := sum([gpus for gpus, _ in pods])):
        return ()
    draw: list[tuple[Meter, float]] = []
    if team.spec.half_life:
        draw.append((person(state, team, job.spec.user).use, gpus))
    if not unit.entitled:
        draw += [(one.tally.borrowing, gpus) for one in team.line]
    if team.budgeted and unit.started:
        cost = sum(gpus * state.metering.prices.get(flavor, 1) for gpus, flavor in pods)
        draw += [(one, cost) for one in purses(state, team, job.spec.user)]
    if job.record.idle and unit.started:
        draw += [(one, gpus) for one in idle_purses(state, team)]
    return tuple(draw)


def purses(state: State, team: TeamState, user: str) -> list[Purse]:
    """Those that pay for that person's work."""
    own = person(state, team, user).purse if user and team.spec.personal_allowances else None
    return list(filter(None, (own, *(one.tally.purse for one in team.line))))


def idle_purses(state: State, team: TeamState) -> list[Purse]:
    for one in team.line:
        one.tally.idle = purse(state, one.tally, one.tally.idle, one.name, BY_MONTH)
    return list(filter(None, (one.tally.idle for one in team.line)))


def bar_of(state: State, job: Job) -> Bar | None:
    """The strictest spent allowance that it is under."""
    team = job.team if job.gang.run else state.team(job.spec.team)
    if not team.budgeted or job.record.phase.finished:
        return None
    spent = [one for one in purses(state, team, job.spec.user) if one.spent]
    if not spent or job.gpuless:
        return None
    state.metering.any_spent = True
    return max(Bar(one.allowance.waits, one.reading.until, one.owner, one.allowance.amount) for one in spent)


def weigh(state: State, team: TeamState, persons: list[Person]) -> None:
    """Bring their weights up to date, and with them the queue.

    The weight of someone who holds GPUs grows. It is taken at fixed times, so that a restart finds the same.
    """
    half_life, moved, lighter = team.spec.half_life, False, False
    step = max(min(HOUR, half_life / 4), 1)
    at = state.now // step * step
    for one in persons:
        weight = one.use.reading.weight(at, half_life) if team.by_use else UNUSED
        if one.listed and weight != one.weight[0]:
            moved, lighter = True, lighter or weight < one.weight[0]
        one.weight[0] = weight
        remind(state, team.tally, at + step if one.use.rate and team.by_use else inf)
    if moved and (team.sort() or lighter):
        reordered(state, team)


def reordered(state: State, team: TeamState) -> None:
    """Others may be ahead of its holder now, and a pass that is under way may have missed some."""
    state.wakeups.emit(team.topics.quota, team.topics.caps, *team.topics.above)
    state.touch(team)


def enlist(state: State, unit: Unit) -> None:
    team = unit.job.team
    one = person(state, team, unit.job.spec.user)
    if team.by_use and not one.listed:
        weigh(state, team, [one])
    team.enlist(unit, one)
