"""Giving each team's free quota to its jobs, waiting or borrowing, by priority, past use and age."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from itertools import islice
from math import inf
from operator import attrgetter

from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.misses import Cause, Miss
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import EqualJobs, TeamState
from gpuyard.engine.cluster.wakeups import GRANT, HARDWARE, Wait
from gpuyard.engine.lifecycle import runs, transitions
from gpuyard.engine.placing import caps
from gpuyard.engine.placing.eligibility import survey
from gpuyard.engine.placing.placement import place_free
from gpuyard.engine.reshuffle import priorities, reclaim
from gpuyard.engine.steps.promotion import Promotions
from gpuyard.engine.steps.refusals import Refusals
from gpuyard.engine.timeline import holds
from gpuyard.engine.wording import person_text


def grant(state: State) -> None:
    """Teams take turns, an admission each, starting with the one whose first job is oldest."""
    teams = sorted(state.awake(GRANT), key=lambda team: (team.age, team.name))
    turns = deque((team, _turns(state, team)) for team in teams)
    while turns and not state.spent:
        state.journal.teams.clear()
        with state.journal.work_for(turns[0][0]):
            goes_on = next(turns[0][1], False)
        if goes_on:
            turns.rotate(-1)
        else:
            turns.popleft()
    state.wakeups.awake[GRANT].update((team.name, None) for team, _ in turns)


def _turns(state: State, team: TeamState) -> Iterator[bool]:
    """Yields after each admission, and after a long run of refusals."""
    wakeups, promotions = state.wakeups, Promotions(state, team)
    since, refused = wakeups.count, team.refused
    if refused is None or wakeups.over(Wait(refused.since, (team.topics.queue, *refused.topics))):
        yield from _serve_lines(state, team, promotions)
    else:
        while promotions.next_between(None, None):
            yield True
    wakeups.sleep(GRANT, team.name, team.refused or wakeups.wait(team.topics.quota))
    team.unpromoted = Wait(since, tuple(promotions.topics)) if team.refused else None
    wakeups.sleep(GRANT, team.name, Wait(since, tuple(promotions.topics)))


def _serve_lines(state: State, team: TeamState, promotions: Promotions) -> Iterator[bool]:
    """Lines and borrowers in one order. Whenever anything changes, the lines to come are listed anew."""
    refusals, wakeups, journal = Refusals(state, in_quota=True), state.wakeups, state.journal
    old, team.refused, since = team.refused, None, wakeups.count
    topics = {team.topics.quota, *(old.topics if old and not wakeups.over(old) else ())}
    first: Unit | None = None
    ousted = inf
    lines: list[EqualJobs] = []
    reached, listed, pause_at = None, None, journal.work + state.settings.slice // 8
    while True:
        if listed != wakeups.count:
            listed, lines = wakeups.count, team.queue.behind(reached)
            lines = (_worth_a_look(state, team, lines, old) if first else lines)[::-1]
        if promoted := promotions.next_between(reached, lines[-1].order if lines else None):
            reached = promoted
            yield True
            continue
        if not lines:
            break
        line = lines.pop()
        if ousted < line.order.rank:  # Its turn comes first, once it is queued again.
            wakeups.awake[GRANT][team.name] = None
            return
        reached, miss = line.order, line.quota_miss
        if miss is None or wakeups.over(miss.wait):
            reached = reached.frozen() if team.by_use else reached
            stale = len(state.stale_jobs)
            miss = _serve(state, line, refusals)
            for job in islice(reversed(state.stale_jobs), max(len(state.stale_jobs) - stale, 0)):
                ousted = min(ousted, job.gang.order.rank if job.team is team and not job.gang.run else inf)
            if miss and miss.cause is Cause.UNDECIDED:
                return
            if miss:
                refusals.note(line, miss)
        if miss and miss.wait:
            topics.update(miss.wait.topics)
        if miss and first is None and holds.keep(state, line):
            first, listed = line.head, None
            holds.put_first(state, team, first)
        elif first is None and line.unholdable:
            topics.update(line.unholdable.topics)
        if miss is None or journal.work > pause_at:
            yield True
            pause_at = journal.work + state.settings.slice // 8
    if first is None:
        holds.put_first(state, team, None)
        runs.drop_hold(state, team)
    team.refused = Wait(since, (*topics, HARDWARE) if first else tuple(topics))


def _worth_a_look(state: State, team: TeamState, lines: list[EqualJobs], old: Wait | None) -> list[EqualJobs]:
    """While the `old` refusals all stand, only new lines. Else all but those that plainly lack quota still.

    Quota that comes back is mostly gone again before the queue's tail is reached.
    """
    if not state.wakeups.over(old):
        return [line for line in lines if line.quota_miss is None]
    if old is None or team.reserves or state.wakeups.over(Wait(old.since)):
        return lines
    unused = [
        sum(max(one.unused(gathered), 0) for one in team.accounts.values()) for gathered in (False, True)
    ]
    outranking = bisect_left(lines, priorities.lowest_owner(team), key=attrgetter("order.rank"))
    rest = [
        line for line in lines[outranking:] if line.load <= unused[line.gathers] or not line.lacks_only_quota
    ]
    return lines[:outranking] + rest


def _serve(state: State, line: EqualJobs, refusals: Refusals) -> Miss | None:
    """Admit the line's head in quota, or turn it away for good, or say why it has to wait."""
    survey(state, line)
    unit = line.head
    job, miss = unit.job, line.never or caps.over_cap(state, unit)
    if miss and miss.cause is Cause.PERSON and job.spec.reject_at_limit and not job.record.attempt:
        transitions.end(state, job, transitions.REJECTED, person_text(unit, miss.resource))
        return None
    if miss:
        return refusals.stand(line, miss)
    if not line.eligible or (unit.extra and not (job.gang.in_quota and job.may_own)):
        return refusals.stand(line, Miss(Cause.QUOTA, by_gpus=not unit.extra))  # its gang may be promoted
    if known := refusals.known(line):
        return known
    unused = sum(account.unused(line.gathers) for account in map(job.team.account, line.pools))
    if line.load > unused and not job.team.reserves:
        miss = Miss(Cause.QUOTA, line.pools[0], by_gpus=True)
        if not priorities.outranked(unit):  # the commonest case
            return refusals.learn(line, miss)
    elif (miss := place_free(state, unit, in_quota=True)) is None:
        runs.enact(state)
        return None
    miss = reclaim.make_way(state, unit, miss)
    return miss and refusals.learn(line, miss)
