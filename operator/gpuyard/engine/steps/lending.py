"""Lending idle GPUs: the team with the lowest share of a flavor borrows first."""

from collections.abc import Hashable, Iterator
from itertools import chain
from operator import attrgetter

from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.hosts import Classes
from gpuyard.engine.cluster.jobs import Shape, Unit
from gpuyard.engine.cluster.misses import Miss
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import EqualJobs, Queue, Size, TeamState
from gpuyard.engine.cluster.wakeups import HARDWARE, LABELS, LEND, NODES, ROOM
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.placing import candidates, caps
from gpuyard.engine.placing.eligibility import survey
from gpuyard.engine.placing.placement import place_free
from gpuyard.engine.reshuffle import shares
from gpuyard.engine.steps.refusals import Refusals


def contested(state: State) -> set[Pool]:
    """Flavors on which an entitled job awaits an answer. A borrower started now might be evicted at once."""
    asked = (one.subject for one in state.asked.values() if isinstance(one.subject, Unit))
    return {pool for unit in (*state.vetting.values(), *asked) if unit.line for pool in unit.line.pools}


def lend(state: State) -> None:
    """Looks at the teams that have changed, and at those that wait for a size of gang that now has room."""
    wakeups, lender = state.wakeups, _Lender(state)
    woken = dict.fromkeys(state.awake(LEND))
    sizes = [size for size in state.lack_room if lender.fits(size)] if wakeups.over(state.lent) else []
    state.lent = wakeups.wait(ROOM, NODES, LABELS)
    teams = woken | {team: None for size in sizes for team in state.lack_room[size]}
    last = woken | {team: None for size in sizes if size.pool is None for team in state.lack_room[size]}
    pools = lender.idle - lender.paused
    accounts = [a for team in teams for a in team.accounts.values() if a.pool in pools]
    for lender.last in (False, True) if state.metering.any_spent else (False,):
        lineup, turns = shares.Lineup(accounts, state.now), dict[object, Iterator[bool]]()
        while not state.spent and (account := lineup.first()):
            if not next(turns.setdefault(account, lender.turns(account.team, account.pool)), False):
                lineup.done(account)
            elif sizes and not (sizes := [size for size in sizes if lender.fits(size)]):
                accounts = [one for one in accounts if one.team in woken]
                lineup = shares.Lineup(accounts, state.now)
            else:
                lineup.served(account)
        for team in last:
            while not state.spent and next(turns.setdefault(team, lender.turns(team, None)), False):
                pass
    for team in last if not (state.spent or lender.paused) else ():
        _file(state, team)
    if lender.paused or state.spent:
        state.lent = None
        wakeups.awake[LEND].update((team.name, None) for team in woken)


class _Lender:
    def __init__(self, state: State) -> None:
        self._state = state
        self._fits: dict[Hashable, bool] = {}
        self.paused = contested(state)
        self.last = False
        """Whether it is the turn of those whose allowance is spent."""
        self.idle = {pool for pool in state.layout.pools.values() if pool.idle}

    def fits(self, size: Size, hosts: int = -1, team: TeamState | None = None) -> bool:
        """By GPUs alone. Only the `team`'s own work makes room on the cards that no other may join."""
        pool, shape, pods = size
        if pool and shape.shares:
            return self._parts_fit(pool, shape, pods, hosts, None if pool.mixes else team)
        if (fits := self._fits.get((size, hosts))) is None:
            enough = pool and pool.free >= shape.gpus * pods
            usable = hosts & candidates.accepting(self._state, shape, pool) if enough else 0
            fits = self._fits[size, hosts] = pool is None or pool.by_free.pods(shape.gpus, usable) >= pods
        return fits

    def _parts_fit(self, pool: Pool, shape: Shape, pods: int, hosts: int, team: TeamState | None) -> bool:
        if (fits := self._fits.get(key := (pool, shape, pods, hosts, team))) is None:
            rests = team.account(pool).rests() if team else pool.rests() if pool.mixes else Classes()
            joinable = rests.at_least(shape.least(pool))
            hosts = hosts & candidates.accepting(self._state, shape, pool) if joinable or pool.free else 0
            most = hosts and candidates.parts_at_most(pool, shape, pool.by_free, joinable, hosts)
            fits = self._fits[key] = most >= pods
        return fits

    def _still_lacks(self, line: EqualJobs) -> bool:
        """Whether what has room for its size can't mount its volumes, or has been taken since."""
        hosts = candidates.with_volumes(self._state, line.head.job, line.head.tasks[0][0])
        return not any(self.fits(size, hosts, line.team) for size in line.lacks)

    def turns(self, team: TeamState, pool: Pool | None) -> Iterator[bool]:
        """Yields after each admission of a line that would borrow that flavor first; with none, of any."""
        state = self._state
        refusals, over = Refusals(state, in_quota=False), state.wakeups.over
        full = {size for size in team.lacks if not self.fits(size, -1, team)}
        hopeful = (lines for sizes, lines in team.lacking.items() if not (sizes and full.issuperset(sizes)))
        lines = Queue(sorted(chain(*hopeful), key=attrgetter("order")))
        while lines:
            line = lines.pop(0)
            if line.last is not self.last or (line.borrow_miss and not over(line.borrow_miss.wait)):
                continue
            survey(state, line)
            first = next((other for other in line.pools if other in self.idle), None)
            if pool not in (None, first) or not self.paused.isdisjoint(line.pools):
                continue
            if line.lacks and line.lacks == line.sizes and self._still_lacks(line):
                continue
            if miss := self._try(line, refusals):
                refusals.note(line, miss)
            else:
                self._fits.clear()
                if filled := {
                    size for size in team.lacks if size not in full and not self.fits(size, -1, team)
                }:
                    full |= filled
                    lines = Queue([one for one in lines if not (one.lacks and full.issuperset(one.lacks))])
                if team.by_use:
                    lines.sort(key=attrgetter("order"))
                if line.units:
                    lines.add(line)
            if miss is None or state.spent:
                yield True

    def _try(self, line: EqualJobs, refusals: Refusals) -> Miss | None:
        state = self._state
        if miss := Miss(line.never.cause) if line.never else caps.over_cap(state, line.head):
            return refusals.stand(line, miss)
        if miss := refusals.known(line):
            return miss
        with state.journal.work_for(line.team):
            if miss := place_free(state, line.head, in_quota=False):
                return refusals.learn(line, miss)
            runs.enact(state)
        return None


def _file(state: State, team: TeamState) -> None:
    """Put the team to sleep, and list it under each size of gang for which it lacks only room."""
    team.lacking = {sizes: lines for sizes, lines in team.lacking.items() if lines}
    sizes = {size: None for sizes in team.lacking for size in sizes}
    for size in team.lacks.keys() - sizes.keys():
        del state.lack_room[size][team]
        if not state.lack_room[size]:
            del state.lack_room[size]
    for size in sizes:
        state.lack_room.setdefault(size, {})[team] = None
    team.lacks = sizes
    if team.lacking:
        topics = [team.topics.caps, *([HARDWARE, *team.topics.above] if () in team.lacking else [])]
        state.wakeups.sleep(LEND, team.name, state.wakeups.wait(*topics))
