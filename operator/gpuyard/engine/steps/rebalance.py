"""Choosing the waiting borrowers for whom room is sought."""

from collections.abc import Callable
from functools import cache
from itertools import chain, islice, zip_longest
from math import floor, inf

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import EqualJobs, Size
from gpuyard.engine.cluster.wakeups import AGED, AMONG_PARTS, LABELS, NODES, PLACED, PUT_OFF, ROOM
from gpuyard.engine.model import CARD
from gpuyard.engine.placing import caps
from gpuyard.engine.placing.eligibility import survey
from gpuyard.engine.placing.placement import choices, request_for
from gpuyard.engine.reshuffle import shares
from gpuyard.engine.reshuffle.borrowing import Consolidate, EvenOut
from gpuyard.engine.reshuffle.policy import Waiting
from gpuyard.engine.reshuffle.question import pending
from gpuyard.engine.reshuffle.room import EPSILON, ceiling, make_room
from gpuyard.engine.steps.lending import contested

NEEDIEST = 4
"""On a large flavor, for how many of the teams with the lowest shares each size of gang is searched."""
LINES = 8
"""How many kinds of a team's waiting borrowers are considered at a time."""
TIED = 2
"""On a large flavor, how many lines of one kind are if their ties differ, beside one that has none."""
COPIES = 128


def rebalance(state: State) -> None:
    """Make one change, for the team with the lowest share that has one to gain."""
    wakeups, spare, borrowed_on = state.wakeups, cache(shares.spare), cache(shares.borrowed_on)
    for account, sizes in sorted(_hopeful(state).items(), key=lambda entry: shares.standing(entry[0])):
        if state.spent:
            return
        if not wakeups.over(account.searched) or pending(state, account):
            continue
        pool = account.pool
        with state.journal.work_for(account.team):
            rivals = shares.Rivals(account, spare, _gap(state, account), EPSILON)
            made = _even_out(state, rivals, sizes, borrowed_on)
            if made and state.now >= pool.evens_at and not pool.small:
                pool.evened = state.now
            if made is False:
                made = _consolidate(state, shares.Rivals(account, spare), sizes)
        if made is False:
            topics = account.team.topics
            account.searched = wakeups.wait(PLACED, ROOM, NODES, LABELS, AGED, topics.queue, topics.later)
        else:
            account.put_off.clear()
        if made:
            return
    for pool in () if state.vetting or state.asked else state.layout.pools.values():
        if pool.evened < state.now:
            pool.evened, pool.evens_at = inf, pool.evened + PUT_OFF


def _gap(state: State, account: Account) -> float:
    """Soon after shares were evened out, only a large gap evicts: jobs that end close most small ones."""
    if account.pool.small or state.now >= account.pool.evens_at:
        return 1
    state.wakeups.emit_at(account.pool.evens_at, account.team.topics.later)
    return 2


def _hopeful(state: State) -> dict[Account, list[Size]]:
    paused, ranking = contested(state), shares.Ranking()
    found: dict[Account, list[Size]] = {}
    for size, teams in state.lack_room.items():
        if size.pool and size.pool not in paused:
            most = NEEDIEST // 2 if size.shape.shares else NEEDIEST  # Parts come in many more sizes.
            if len(teams) > most and not size.pool.small:
                accounts = ranking.first(size.pool, teams, most)
            else:
                accounts = [team.account(size.pool) for team in teams]
            for account in accounts:
                found.setdefault(account, []).append(size)
    return dict(sorted(found.items(), key=lambda entry: (entry[0].pool.name, entry[0].team.name)))


def _lines(
    state: State, account: Account, purpose: str, sizes: list[Size], spare: int = 0
) -> list[EqualJobs]:
    """The first line of each kind of gang that lacks only room, and whose search is not put off.

    After them come those of the same kinds with other ties, which may fit where the first can't.
    """
    pool, small = account.pool, account.pool.small
    if not small and account not in state.answers:
        prospects = spare // CARD, pool.free, max(pool.by_free, default=0)
        sizes = [
            s for s in sizes if account.put_off.due(state.wakeups, state.now, purpose, s[1:], *prospects)
        ]
    found: dict[object, list[EqualJobs]] = {}
    wanted, headroom = set(sizes), account.room
    for line in account.team.queue if sizes else ():
        if line.borrow_miss and line.borrow_miss.outside and not wanted.isdisjoint(line.sizes):
            unit, level = line.head, line.head.job.spec.required_level
            excused = purpose == "fair" and account.parent and not unit.job.record.serial  # see `shares.fair`
            key = (line.kind if small else line.sizes, level, level and unit.extra and unit.job, excused)
            alike, most = found.get(key, []), TIED if line.ties and not small else LINES
            if len(alike) >= most or any(other.ties == line.ties for other in alike):
                continue
            survey(state, line)
            if line.load <= headroom and not (line.never or line.last or caps.over_cap(state, unit)):
                found[key] = [*alike, line]
                if len(found) == (LINES if small else min(LINES, 2 * len(sizes))):
                    break
    return list(islice(filter(None, chain(*zip_longest(*found.values()))), LINES))


def _even_out(
    state: State, rivals: shares.Rivals, sizes: list[Size], borrowed_on: Callable[[shares.Holder], int]
) -> bool | None:
    account, spare = rivals.account, sum(rivals.spare.values())
    most = account.pool.idle + spare if spare else 0
    lines = _lines(state, account, "fair", [size for size in sizes if size.load <= most], spare)
    hosts = rivals.hosts(borrowed_on) if lines else 0
    for line in lines if hosts else ():
        made = line.load <= most and make_room(state, EvenOut(state, line.head, rivals, hosts))
        if made is not False:
            return made
    return False


def _idle(state: State, account: Account) -> int:
    """Something is nearly always left on shared cards, so on a large flavor that counts only now and then."""
    pool, due = account.pool, account.pool.gathered + AMONG_PARTS
    if pool.small or not pool.rest or account in state.answers:
        return pool.idle
    if pool.gathered < state.now < due:
        state.wakeups.emit_at(due, account.team.topics.later)
        return CARD * pool.free
    pool.gathered = state.now
    return pool.idle


def _consolidate(state: State, rivals: shares.Rivals, sizes: list[Size]) -> bool | None:
    settings, account, pool = state.settings, rivals.account, rivals.account.pool
    idle = _idle(state, account) if settings.reshuffle else 0
    if not settings.reshuffle or (settings.weight == "gpus" and not idle):
        return False
    most = idle + account.borrowed + sum(rivals.spare.values())
    if settings.weight == "gpus" and settings.portability < 1:
        most = min(most, floor(idle / (1 - settings.portability)))  # beyond it, more stops than starts
    waiting: Waiting = []
    for line in _lines(state, account, "gain", [size for size in sizes if size.load <= most]):
        options = choices(state, request_for(state, line.head, False))
        podsets = next((podsets for podsets in options if podsets[0].pool is pool), None)
        if podsets and (
            settings.weight != "gpus"
            or idle > CARD * pool.free
            or ceiling(state, line.head, podsets) > EPSILON
        ):
            copies = most // (podsets[0].shape.least(pool) * podsets[0].count)
            waiting.append((line.units[: min(copies, COPIES)], podsets))
    return make_room(state, Consolidate(state, rivals, waiting)) if waiting else False
