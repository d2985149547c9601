"""Giving each team's free quota to its jobs, waiting or borrowing, by priority and then age."""

from collections import deque
from collections.abc import Iterator
from math import inf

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
        if next(turns[0][1], False):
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
    yield from promotions.before(None)
    wakeups.sleep(GRANT, team.name, team.refused or wakeups.wait(team.topics.quota))
    team.unpromoted = Wait(since, tuple(promotions.topics))
    wakeups.sleep(GRANT, team.name, team.unpromoted)


def _serve_lines(state: State, team: TeamState, promotions: Promotions) -> Iterator[bool]:
    """While all refusals stand, only the first line and the new ones are looked at."""
    refusals, over, journal = Refusals(state, in_quota=True), state.wakeups.over, state.journal
    old, team.refused, since = team.refused, None, state.wakeups.count
    stand, news, team.has_untried = not over(old), team.has_untried, False
    topics = {team.topics.quota, *(old.topics if old and stand else ())}
    current, outdone = old and not over(Wait(old.since)), _Outdone(state, team).refuses
    first: Unit | None = None
    last, pause_at = None, journal.work + state.settings.slice // 8
    for line in team.queue.walk():
        if promotions.next and promotions.next.order < line.order:
            yield from promotions.before(line.order)
            stand = not over(old)
        miss = line.quota_miss
        if stand and first and not (news or team.has_untried):
            break
        if first and miss and (stand or (current and outdone(line, miss))):
            continue
        if miss is None or over(miss.wait):
            miss = _serve(state, line, refusals)
            if miss and miss.cause is Cause.UNDECIDED:
                promotions.next = None
                return
            if miss:
                refusals.note(line, miss)
        if miss and miss.wait and miss.wait is not last:
            last = miss.wait
            topics.update(last.topics)
        if miss and first is None and holds.keep(state, line):
            first = line.head
            holds.put_first(state, team, first)
        elif first is None and line.unholdable:
            topics.update(line.unholdable.topics)
        if miss is None or journal.work > pause_at:
            yield True
            pause_at = journal.work + state.settings.slice // 8
        stand = stand and not over(old)
    if first is None:
        holds.put_first(state, team, None)
        runs.drop_hold(state, team)
    team.refused = Wait(since, (*topics, HARDWARE) if first else tuple(topics))


class _Outdone:
    """Quota that comes back is mostly gone again before the queue's tail is reached."""

    def __init__(self, state: State, team: TeamState) -> None:
        self._wakeups, self._team, self._topics = state.wakeups, team, (team.topics.quota,)
        self._count, self._unused, self._lowest = -1, 0, inf

    def refuses(self, line: EqualJobs, miss: Miss) -> bool:
        """Whether the line lacked nothing but quota, and plainly lacks it still."""
        if self._count != self._wakeups.count:
            self._count, team = self._wakeups.count, self._team
            self._unused = sum(max(account.total - account.in_quota, 0) for account in team.accounts.values())
            self._lowest = inf if team.reserves else priorities.lowest_owner(team)
        if line.gpus <= self._unused or line.order.rank < self._lowest:
            return False
        return miss.cause is Cause.QUOTA and miss.wait is not None and miss.wait.topics == self._topics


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
    unused = sum(account.total - account.in_quota for account in map(job.team.account, line.pools))
    if line.gpus > unused and not job.team.reserves:
        miss = Miss(Cause.QUOTA, line.pools[0], by_gpus=True)
        if not priorities.outranked(unit):  # the commonest case
            return refusals.learn(line, miss)
    elif (miss := place_free(state, unit, in_quota=True)) is None:
        runs.enact(state)
        return None
    miss = reclaim.make_way(state, unit, miss)
    return miss and refusals.learn(line, miss)
