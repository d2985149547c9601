"""Placing an entitled gang on nodes that have yet to be bought, beside what is there."""

from bisect import bisect_left
from collections.abc import Iterator

from gpuyard.engine.cluster import prospects
from gpuyard.engine.cluster.hosts import Host, mask_of
from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.misses import Miss
from gpuyard.engine.cluster.state import State
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.placing import victims
from gpuyard.engine.placing.placement import place
from gpuyard.engine.placing.request import Request
from gpuyard.engine.placing.victims import Rule
from gpuyard.engine.record import ScaleUp
from gpuyard.engine.reshuffle import greedy, priorities, takeover
from gpuyard.engine.reshuffle.policy import Policy
from gpuyard.engine.reshuffle.room import make_room
from gpuyard.engine.wording import reclaimed_text


def possible(unit: Unit) -> bool:
    line = unit.line
    return bool(line and line.gpus and not unit.extra and any(pool.flavor.autoscale for pool in line.pools))


def grow(state: State, unit: Unit, miss: Miss) -> bool | None:
    """As `make_room`, for a unit that has no way to start on the nodes that exist."""
    miss.watches, miss.tied = True, miss.tied or bool(unit.line and unit.line.choosy)
    policy = Grow(state, unit, miss)
    made = not unit.job.record.unbindable and make_room(state, policy)
    if made and unit.mask & state.layout.prospects:
        runs.save(state, unit.job, scale_up=ScaleUp(state.now, policy.due))
        runs.overtake(state, unit)
        state.grown = None
        team = unit.job.team
        if any(one.head.job.stockouts for one in team.lines.values()):  # what they wait to buy may be gone
            state.wakeups.emit(team.topics.caps)
    return made


class Grow(Policy):
    """As few nodes as will do. Only if all that the flavor may have are too few do others give way."""

    def __init__(self, state: State, unit: Unit, miss: Miss) -> None:
        super().__init__(state, unit, in_quota=True)
        self.miss, self.to_borrowers = miss, reclaimed_text(unit)
        failed = {one.flavor: one.count for one in unit.job.record.stockouts}
        pools = (pool for pool in (unit.line.pools if unit.line else ()) if pool.flavor.autoscale)
        self._pools = sorted(pools, key=lambda pool: failed.get(pool.name, 0))
        self._open = [hosts for pool in self._pools if (hosts := prospects.open_to(state, unit.job, pool))]
        self.due = state.now

    def propose(self) -> bool:
        state, unit = self.state, self.unit
        if not (self._fits() or priorities.take_quota(state, unit, self._fits)):
            return False
        takeover.settle(state, unit)
        return True

    def _fits(self) -> bool:
        if (shared := self._shared()) and self._seat(shared):
            return True
        for hosts in self._choices():
            if self._would_do(hosts):
                fewest = bisect_left(range(len(hosts)), True, key=lambda n: self._would_do(hosts[:n]))
                return self._seat(mask_of(hosts[:fewest]))
        rule = victims.borrowers(self.state, self.unit)
        return any(self._seat(mask_of(hosts), rule) for hosts in self._choices())

    def _shared(self) -> int:
        """What is being bought for others. Nothing says that it will have the labels which this job needs."""
        if self.unit.line is None or self.unit.line.choosy:
            return 0
        paused = {one.flavor for one in self.unit.job.stockouts}
        return prospects.claimed(self.state) & sum(p.mask for p in self._pools if p.name not in paused)

    def _choices(self) -> Iterator[list[Host]]:
        yield from self._open
        if len(self._open) > 1 and len(self.unit.tasks) > 1:
            yield [host for hosts in self._open for host in hosts]

    def _would_do(self, hosts: list[Host]) -> bool:
        with self.state.journal.trial():
            return self._seat(mask_of(hosts))

    def _seat(self, hosts: int, rule: Rule | None = None) -> bool:
        state, unit = self.state, self.unit
        terms = (pool.flavor.autoscale for pool in self._pools if pool.mask & hosts)
        self.due = state.now + max((one.timeout for one in terms if one), default=0)
        request = Request(unit, True, state.now, unit.end(self.due), rule, prospects=hosts)
        with state.journal.trial() as trial:
            if found := place(state, request):
                self.miss.also(found)
                return False
            self.miss.by_gpus = self.miss.any_size = False
            return trial.keep(greedy.within_borrow_limit(state, unit, rule) if rule else not unit.overdrawn)

    def why(self, winner: Unit) -> str:
        return priorities.why(winner)
