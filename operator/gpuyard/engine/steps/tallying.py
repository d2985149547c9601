"""Keeping the teams' counters right as time passes, across an edit, and across a restart."""

import heapq
from collections import Counter
from collections.abc import Iterator
from math import inf

from gpuyard.engine.cluster.jobs import Job
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.tallies import BY_MONTH, Draw, Purse
from gpuyard.engine.cluster.teams import TeamState
from gpuyard.engine.lifecycle import metering
from gpuyard.engine.model import CARD
from gpuyard.engine.usage import HOUR, Reading, Usage
from gpuyard.engine.wording import called

UNWRITTEN = 300.0
"""A start or a stop within so many seconds before a crash may be missing from the stored counters."""


def follow(state: State) -> None:
    """Periods begin, allowances run out, and the weights of those who hold GPUs grow."""
    alarms, turned = state.metering.alarms, False
    while alarms and alarms[0][0] <= state.now:
        at, name = heapq.heappop(alarms)
        if (team := state.team_states.get(name)) and team.tally.due == at:
            turned |= _review(state, team)
    if turned:
        _bar(state)


def overdue(state: State) -> bool:
    """Whether an allowance so small was begun upon in this cycle that it has run out already."""
    return any(at <= state.now for at, _ in state.metering.alarms[:1])


def count_outsiders(state: State) -> None:
    """Pods that bypass the queue spend their team's allowances too."""
    books = state.metering
    if books.outside_counted != state.outside_changed:
        old, books.outside = books.outside, _outsiders(state)
        books.outside_counted = state.outside_changed
        metering.shift(state, old, books.outside)


def _outsiders(state: State) -> Draw:
    costs: Counter[Purse] = Counter()
    for seen in state.outside:
        members = seen.host.members if seen.host else {}
        cost = sum(gpus * members[name].pool.flavor.price for name, gpus in seen.requests if name in members)
        costs.update(dict.fromkeys(metering.purses(state, state.team(seen.payer), ""), cost))
    return tuple(costs.items())


def _review(state: State, team: TeamState) -> bool:
    """Returns whether an allowance has run out or begun anew."""
    tally, purses = team.tally, team.tally.purses()
    before = [purse.spent and purse.reading.until for purse in purses]
    tally.due = inf
    for purse in purses:
        purse.turn(state.now, state.settings.epoch)
        metering.remind(state, tally, purse.due)
    metering.weigh(state, team, [person for person in tally.persons.values() if person.listed])
    return before != [purse.spent and purse.reading.until for purse in purses]


def _bar(state: State) -> None:
    state.metering.any_spent = False
    state.stale_jobs.update(
        (job, None) for job in state.jobs.values() if metering.bar_of(state, job) != job.bar
    )


def recount(state: State) -> Iterator[None]:
    """After a rebuild: count every run on the meters that its team has now. Yields where it may pause."""
    books, teams = state.metering, list(state.team_states.values())
    books.prices |= {name: flavor.price for name, flavor in state.flavors.items()}
    recalled, books.recalled = books.recalled, {}
    for team in teams:
        _equip(state, team, recalled.get(team.name))
    jobs = [*state.jobs.values(), *state.removed]
    for unit in (unit for job in jobs for unit in job.units() if unit.run):
        unit.draw = metering.draw_of(state, unit)
        for meter, rate in unit.draw:
            meter.rate += rate
        state.journal.work += 1
        yield
    books.outside, books.outside_counted = _outsiders(state), state.outside_changed
    for meter, rate in books.outside:
        meter.rate += rate
    stored = [purse for name in recalled for purse in state.team(name).tally.purses()]
    missed = _missed(state, jobs, stored, books.left_off) if books.left_off is not None else {}
    books.left_off = None
    for team in list(state.team_states.values()):
        for meter in team.tally.meters():
            meter.settle(state.now)
        for purse in filter(missed.get, team.tally.purses()):
            purse.read(state.now, more=missed[purse])
        _review(state, team)
    _bar(state)


def _equip(state: State, team: TeamState, usage: Usage | None) -> None:
    """Give it the meters that its spec calls for, with nothing yet running on them."""
    tally, spec = team.tally, team.spec
    tally.allowances = dict(spec.personal_allowances)
    tally.purse = metering.purse(state, tally, tally.purse, called(team), spec.allowance)
    for user, person in tally.persons.items():
        terms = metering.personal_allowance(tally, user)
        person.purse = metering.purse(state, tally, person.purse, user, terms)
    if usage:
        _recall(state, team, usage)
    for person in tally.persons.values():
        use = person.use
        if not spec.half_life:
            use.reading = Reading()
        elif use.half_life != spec.half_life and use.reading.at and not usage:
            use.read(state.now)
        use.half_life = spec.half_life
    for meter in tally.meters():
        meter.rate = 0


def _recall(state: State, team: TeamState, usage: Usage) -> None:
    tally, people = team.tally, {one.user: one for one in usage.people}
    tally.passes, tally.borrowing.reading = usage.passes, usage.borrowing
    tally.idle = metering.purse(state, tally, None, team.name, BY_MONTH if usage.idle else None)
    readings = {tally.idle: usage.idle, tally.purse: usage.spending}
    tally.kept = len(people)
    for user in sorted({*people, *tally.persons}):
        person, stored = metering.person(state, team, user), people.get(user)
        person.use.reading = stored.use if stored else Reading()
        readings[person.purse] = stored.spending if stored else None
    for purse, reading in readings.items():
        if purse:
            at = min((state.metering.left_off or inf) - UNWRITTEN, state.now)
            # A person's is not stored until something is spent.
            at = state.now if purse is tally.purse else at
            purse.reading = reading or Reading(at=at, since=at)
            purse.rate = purse.reading.rate
            purse.turn(state.now, state.settings.epoch)


def _missed(state: State, jobs: list[Job], purses: list[Purse], left_off: float) -> dict[Purse, float]:
    """By how much each stored counter is wrong, if it is taken to have run on at its rate until now.

    Jobs' statuses tell of the starts and stops that came too late for it. The rest of its rate was that
    of work which has vanished, and which ends where the last engine left off, as it does in the ledger.
    """
    missed, vanished = dict.fromkeys(purses, 0.0), {purse: purse.reading.rate for purse in purses}

    def hours(purse: Purse, since: float) -> float:
        return max(state.now - max(since, purse.reading.at), 0) / HOUR

    def counted(purse: Purse, at: float) -> bool:
        return at <= max(purse.reading.at, left_off - UNWRITTEN)

    for job in jobs if purses else ():
        for purse, rate, start, end in _stretches(state, job):
            if purse in missed and not counted(purse, end):
                if counted(purse, start):
                    vanished[purse] -= rate
                else:
                    missed[purse] += rate * hours(purse, start)
                missed[purse] -= rate * hours(purse, end)
    for purse, rate in vanished.items():
        missed[purse] -= max(round(rate, 9), 0) * hours(purse, left_off)
    return missed


def _stretches(state: State, job: Job) -> Iterator[tuple[Purse, float, float, float]]:
    """The rates at which it runs or ran on each purse, with their starts and ends."""
    for unit in job.units():
        for meter, rate in unit.draw:
            if unit.run and isinstance(meter, Purse):
                idle = job.record.idle if meter.allowance == BY_MONTH else None
                yield meter, rate, idle.found if idle else unit.run.since, inf
    team = state.team(job.record.team or job.spec.team)
    for attempt in job.record.attempts if team.budgeted else ():
        host = state.layout.named.get(attempt.nodes[0]) if attempt.nodes else None
        members = host.members if host else {}
        pods = [(members.get(shape.resource), shape, count) for shape, count in job.gang.kind]
        rate = sum(shape.least(m.pool) / CARD * count * m.pool.flavor.price for m, shape, count in pods if m)
        for purse in metering.purses(state, team, job.spec.user):
            yield purse, rate, attempt.start, attempt.end.at
