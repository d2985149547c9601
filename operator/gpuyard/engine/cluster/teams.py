"""Teams and their queues.

Waiting units that nothing but age tells apart stand in one line. Only a line's head is ever tried, and
not again until something has happened that could change the answer, so a cycle's cost does not grow
with the length of the queue.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Hashable, Iterator
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.jobs import Order, Shape, Unit
from gpuyard.engine.cluster.wakeups import TeamTopics, Wait
from gpuyard.engine.model import SchedulingClass, Team
from gpuyard.engine.record import Reason

if TYPE_CHECKING:
    from gpuyard.engine.cluster.claims import Hold
    from gpuyard.engine.cluster.misses import Miss
    from gpuyard.engine.cluster.seen_pods import SeenPod

_ORDER = attrgetter("order")
T = TypeVar("T", Unit, "EqualJobs")


class Queue(list[T]):
    """By priority, then age."""

    def add(self, entry: T) -> None:
        insort(self, entry, key=_ORDER)

    def drop(self, entry: T) -> bool:
        at = bisect_left(self, entry.order, key=_ORDER)
        if found := at < len(self) and self[at] is entry:
            del self[at]
        return found

    def walk(self) -> Iterator[T]:
        """In order, while it changes. An entry that moves back is met again."""
        at = 0
        while at < len(self):
            order = self[at].order
            yield self[at]
            unmoved = at < len(self) and self[at].order is order
            at = at + 1 if unmoved else bisect_right(self, order, key=_ORDER)


class Size(NamedTuple):
    """The GPUs that a gang's largest task needs of one flavor; of none, if it needs none."""

    pool: Pool | None
    shape: Shape
    pods: int


class EqualJobs:
    def __init__(self, key: Hashable, likeness: Hashable, first: Unit) -> None:
        spec = first.job.spec
        self.key = key
        self.likeness = likeness
        """The same for lines that differ only in `amounts`, priority, time limit and person."""
        self.amounts = tuple(amount for shape, _ in first.kind for _, amount in shape.requests)
        self.team = first.job.team
        self.units = Queue[Unit]()
        self.order = first.order
        self.gpus = first.gpus
        self.kind = first.kind
        self.ties = _ties(first)
        """What it has in common only with lines of its own kind."""
        self.choosy = bool(first.job.ties) or any(shape.task.affinity for shape, _ in self.kind)
        self.may_own = spec.may_own
        self.may_borrow = spec.scheduling_class is not SchedulingClass.GUARANTEED or spec.surge
        self.quota_miss: Miss | None = None
        self.borrow_miss: Miss | None = None
        self.listed = Queue[EqualJobs]()
        self.lacks: tuple[Size, ...] = ()
        """Where it is in its team's `lacking`, and under what."""
        self.surveyed: Wait | None = None
        """For how long the next four hold; they don't depend on what runs."""
        self.never: Miss | None = None
        self.eligible = False
        self.pools: list[Pool] = []
        self.sizes: tuple[Size, ...] = ()
        self.unholdable: Wait | None = None
        self.text: tuple[Reason, str] | None = None

    @property
    def head(self) -> Unit:
        return self.units[0]

    @property
    def capped(self) -> bool:
        return bool(self.team.limits or self.head.job.spec.user_limits)


class TeamState:
    """A team, or a name that jobs give for one."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.topics = TeamTopics.of(name)
        self.lines: dict[Hashable, EqualJobs] = {}
        self.queue = Queue[EqualJobs]()
        self.lacking: dict[tuple[Size, ...], Queue[EqualJobs]] = {}
        """Its lines that may borrow, by the sizes for which they lack only room; the rest are under ()."""
        self.has_untried = False
        self.owners = Queue[Unit]()
        self.borrowers = Queue[Unit]()
        self.borrowed_priorities: Counter[int] = Counter()
        self.leaving: dict[SeenPod, None] = {}
        self.hold: Hold | None = None
        self.first: Unit | None = None
        """Its first eligible waiting job."""
        self.front: list[Unit] = []
        """Its first few waiting jobs, as messages last named them."""
        self.refused: Wait | None = None
        self.unpromoted: Wait | None = None
        """For how long none of its lines, and none of its borrowers, can have quota."""
        self.lacks: dict[Size, None] = {}
        """Where it is listed in `State.lack_room`."""
        self.configure(None)

    @property
    def age(self) -> tuple[float, int]:
        first = self.queue[0].order if self.queue else Order()
        return first.queued, first.sequence

    def configure(self, spec: Team | None) -> None:
        """Take on a configuration, with nothing yet counted against it."""
        self.exists = spec is not None
        self.spec = spec or Team(self.name)
        self.weight = max(self.spec.weight, 1e-9)
        self.limits = dict(self.spec.limits)
        self.used: Counter[str] = Counter()
        self.people: dict[str, Counter[str]] = {}
        self.accounts: dict[str, Account] = {}
        self.stuck = 0
        self.timed = 0
        """Its in-quota seats that have a known end."""
        self.reserves = False
        """Whether a reservation of its own stands."""

    def account(self, pool: Pool) -> Account:
        if (account := self.accounts.get(pool.name)) is None:
            quota = next((quota for quota in self.spec.quotas if quota.flavor == pool.name), None)
            account = self.accounts[pool.name] = pool.accounts[self.name] = Account(self, pool, quota)
        return account

    def enlist(self, unit: Unit) -> None:
        """File a unit where its record puts it: in a line, or among the owners or the borrowers."""
        job = unit.job
        extra = (-1, "") if unit.replica is None else (unit.replica, unit.parts[0][0])
        heir = job.spec.surge and unit.run and not unit.in_quota
        queued = (0.0, 0) if heir else job.record.queued
        unit.order = Order(-job.spec.standing, *queued, job.spec.uid, *extra)
        if unit.run is None:
            key, likeness = _line_keys(unit)
            line = unit.line = self.lines[key] = self.lines.get(key) or EqualJobs(key, likeness, unit)
            line.units.add(unit)
            if line.head is unit:
                line.quota_miss = line.borrow_miss = None
                self.has_untried = True
                self._reorder(line)
        elif unit.in_quota:
            self.owners.add(unit)
        else:
            self.borrowers.add(unit)
            self.borrowed_priorities[job.spec.standing] += 1

    def delist(self, unit: Unit) -> None:
        if line := unit.line:
            line.units.drop(unit)
            unit.line = None
            self._reorder(line)
        elif not self.owners.drop(unit) and self.borrowers.drop(unit):
            self.borrowed_priorities[-unit.order.rank] -= 1
            if not self.borrowed_priorities[-unit.order.rank]:
                del self.borrowed_priorities[-unit.order.rank]

    def _reorder(self, line: EqualJobs) -> None:
        self.queue.drop(line)
        line.listed.drop(line)
        if line.units:
            line.order = line.head.order
            self.queue.add(line)
            self.note_lack(line)
        else:
            del self.lines[line.key]

    def note_lack(self, line: EqualJobs) -> None:
        sizes = line.sizes if line.borrow_miss and line.borrow_miss.outside else ()
        if line.may_borrow:
            line.listed.drop(line)
            line.lacks, line.listed = sizes, self.lacking.setdefault(sizes, Queue())
            line.listed.add(line)


def _ties(unit: Unit) -> tuple[Hashable, ...]:
    job = unit.job
    if not (job.ties or job.record.unbindable):
        return ()
    return *(job.ties.get(task) for task, _ in unit.parts), job.record.unbindable


def _line_keys(unit: Unit) -> tuple[Hashable, Hashable]:
    job, spec = unit.job, unit.job.spec
    if unit.extra:
        return (spec.uid, unit.parts), (spec.uid, unit.parts)
    pods = ((shape.rough, count, *dict(shape.requests)) for shape, count in unit.kind)
    terms = spec.scheduling_class, spec.surge, spec.collective, spec.grace
    likeness = (*pods, spec.required_level, spec.preferred_level, *terms)
    person = spec.user, spec.user_limits, spec.reject_at_limit and not job.record.attempt
    return (likeness, unit.kind, _ties(unit), spec.standing, spec.time_limit, person), likeness
