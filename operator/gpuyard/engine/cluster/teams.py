"""Teams and their queues.

Waiting units that nothing but age tells apart stand in one line. Only a line's head is ever tried, and
not again until something has happened that could change the answer, so a cycle's cost does not grow
with the length of the queue.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Hashable
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.departments import Branch
from gpuyard.engine.cluster.jobs import BY_AGE, OVERDUE, Order, Shape, Unit, for_caps
from gpuyard.engine.cluster.tallies import Person, Tally
from gpuyard.engine.cluster.wakeups import TeamTopics, Wait
from gpuyard.engine.model import Team
from gpuyard.engine.record import Reason
from gpuyard.engine.usage import IdlePolicy

if TYPE_CHECKING:
    from gpuyard.engine.cluster.claims import Hold
    from gpuyard.engine.cluster.misses import Miss
    from gpuyard.engine.cluster.seen_pods import SeenPod

_ORDER = attrgetter("order")
T = TypeVar("T", Unit, "EqualJobs")


class Queue(list[T]):
    """By priority, then past use, then age."""

    def add(self, entry: T) -> None:
        insort(self, entry, key=_ORDER)

    def drop(self, entry: T) -> bool:
        at = bisect_left(self, entry.order, key=_ORDER)
        if found := at < len(self) and self[at] is entry:
            del self[at]
        return found

    def behind(self, order: Order | None) -> list[T]:
        return self[bisect_right(self, order, key=_ORDER) if order else 0 :]


class Size(NamedTuple):
    """The GPUs that a gang's largest task needs of one flavor; of none, if it needs none."""

    pool: Pool | None
    shape: Shape
    pods: int

    @property
    def load(self) -> int:
        return self.shape.least(self.pool) * self.pods


class EqualJobs:
    __slots__ = (
        "amounts", "borrow_miss", "choosy", "eligible", "gathers", "gpus", "head", "key", "kind",
        "lacks", "lacks_only_quota", "last", "likeness", "listed", "load", "may_borrow", "may_own",
        "never", "order", "pools", "quota_miss", "shares", "sizes", "surveyed", "team", "text", "ties",
        "unholdable", "units",
    )  # fmt: skip

    def __init__(self, key: Hashable, likeness: Hashable, first: Unit) -> None:
        spec = first.job.spec
        self.key = key
        self.likeness = likeness
        """The same for lines that differ only in `amounts`, priority, time limit and person."""
        self.amounts = tuple(amount for shape, _ in first.kind for _, amount in shape.requests)
        self.team = first.job.team
        self.units = Queue[Unit]()
        self.head, self.order = first, first.order
        self.gpus, self.load, self.shares = first.gpus, first.load, first.shares
        self.kind = first.kind
        self.ties = _ties(first)
        """What it has in common only with lines of its own kind."""
        self.choosy = bool(first.job.ties) or any(shape.task.affinity for shape, _ in self.kind)
        self.last = first.job.bar is not None
        """An allowance is spent, so it only borrows, and after everyone else."""
        self.may_own = spec.may_own and not self.last
        self.may_borrow = first.job.may_borrow
        self.gathers = self.gpus > 1 if self.shares else not self.may_borrow
        """It can use what is left of several cards: with several parts, or as parts are moved for it."""
        self.quota_miss: Miss | None = None
        self.lacks_only_quota = False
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
    def capped(self) -> bool:
        return bool(self.team.limited or self.head.job.spec.user_limits)


class TeamState:
    """A team, or a name that jobs give for one."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.topics = TeamTopics.of(name)
        self.lines: dict[Hashable, EqualJobs] = {}
        self.queue = Queue[EqualJobs]()
        self.lacking: dict[tuple[Size, ...], Queue[EqualJobs]] = {}
        """Its lines that may borrow, by the sizes for which they lack only room; the rest are under ()."""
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
        self.tally = Tally(name)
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
        self.limits = dict(for_caps(self.spec.limits))
        self.used: Counter[str] = Counter()
        self.line = [self]
        """Itself and its departments, the nearest first."""
        self.limited = [self] if self.limits else []
        """Those of them that have limits."""
        self.members: list[TeamState] = []
        """If it is a department: all that are part of it, at any depth."""
        self.branches: dict[str, Branch] = {}
        self.awaited: tuple[tuple[int, float], Unit | None] | None = None
        """For whom a department keeps room under its limits, and as of when."""
        self.budgeted = False
        """Whether any allowance counts its work."""
        self.topics = self.topics._replace(above=())
        self.people: dict[str, dict[str, int]] = {}
        self.accounts: dict[str, Account] = {}
        self.stuck = 0
        self.timed = 0
        """Its in-quota seats that have a known end."""
        self.timed_loans = self.odd_loans = 0
        """Its borrowed seats that have one, and those that no flavor counts."""
        self.reserves = False
        """Whether a reservation of its own stands."""

    def join(self, above: list[TeamState]) -> None:
        """Become part of those departments, once all are configured."""
        self.line += above
        self.limited += [one for one in above if one.limits]
        capped = (d for d in above if d.limits or any(q.borrow_limit is not None for q in d.spec.quotas))
        self.topics = self.topics._replace(above=tuple(one.topics.caps for one in capped))
        self.budgeted = bool(self.spec.personal_allowances) or any(one.spec.allowance for one in self.line)
        for department in above:
            department.members.append(self)

    @property
    def shares_limits(self) -> bool:
        return bool(self.limited) and self.limited[-1] is not self

    @property
    def by_use(self) -> bool:
        """Whether past use orders its queue."""
        return self.tally.named and self.spec.half_life > 0

    @property
    def spent(self) -> bool:
        """Whether its allowance is, or a department's."""
        return self.budgeted and any(one.tally.purse and one.tally.purse.spent for one in self.line)

    @property
    def idle_policy(self) -> IdlePolicy:
        """Its own, or else the nearest department's."""
        return next(filter(None, (one.spec.idle for one in self.line)), IdlePolicy())

    def branch(self, pool: Pool) -> Branch | None:
        """Its own if it is a department, and else its department's."""
        found = None
        for one in reversed(self.line if self.members else self.line[1:]):
            found = one.branches.get(pool.name) or one.branches.setdefault(
                pool.name, Branch(one, pool, found)
            )
        return found

    def account(self, pool: Pool) -> Account:
        if (account := self.accounts.get(pool.name)) is None:
            quota = next((quota for quota in self.spec.quotas if quota.flavor == pool.name), None)
            account = Account(self, pool, quota, self.branch(pool))
            self.accounts[pool.name] = pool.accounts[self.name] = account
        return account

    def enlist(self, unit: Unit, person: Person) -> None:
        """File a unit where its record puts it: in a line, or among the owners or the borrowers."""
        job = unit.job
        extra = (-1, "") if unit.replica is None else (unit.replica, unit.tasks[0][0])
        heir = job.spec.surge and unit.run and not unit.in_quota
        queued = (0.0, 0) if heir else job.record.queued
        use = OVERDUE if job.record.overdue and unit.run is None else BY_AGE
        if use is BY_AGE and not (heir or (unit.run and unit.in_quota)):
            use, unit.person = person.weight, person
            person.listed += 1
        unit.order = Order(-job.spec.standing, use, *queued, job.spec.uid, *extra)
        if unit.run is None:
            key, likeness = _line_keys(unit)
            line = unit.line = self.lines[key] = self.lines.get(key) or EqualJobs(key, likeness, unit)
            line.units.add(unit)
            if line.units[0] is unit:
                line.quota_miss, line.borrow_miss, line.lacks_only_quota = None, None, False
                self._reorder(line)
        elif unit.in_quota:
            self.owners.add(unit)
        else:
            unit.unpromoted = None
            self.borrowers.add(unit)
            self.borrowed_priorities[job.spec.standing] += 1

    def delist(self, unit: Unit) -> None:
        if unit.person:
            unit.person.listed -= 1
            unit.person = None
        if line := unit.line:
            line.units.drop(unit)
            unit.line = None
            self._reorder(line)
        elif not self.owners.drop(unit) and self.borrowers.drop(unit):
            self.borrowed_priorities[-unit.order.rank] -= 1
            if not self.borrowed_priorities[-unit.order.rank]:
                del self.borrowed_priorities[-unit.order.rank]

    def sort(self) -> bool:
        """After a person's weight has changed. Returns whether the lines are in another order now."""
        before = self.queue[:]
        self.borrowers.sort(key=_ORDER)
        for queue in (self.queue, *self.lacking.values()):
            queue.sort(key=_ORDER)
        return before != self.queue

    def _reorder(self, line: EqualJobs) -> None:
        self.queue.drop(line)
        line.listed.drop(line)
        if line.units:
            line.head, line.order = line.units[0], line.units[0].order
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
    return *(job.ties.get(task) for task, _ in unit.tasks), job.record.unbindable


def _line_keys(unit: Unit) -> tuple[Hashable, Hashable]:
    job, spec = unit.job, unit.job.spec
    if unit.extra:
        return (spec.uid, unit.tasks), (spec.uid, unit.tasks)
    pods = ((shape.rough, count, *dict(shape.requests)) for shape, count in unit.kind)
    terms = spec.scheduling_class, spec.surge, spec.collective, spec.grace, job.bar, job.stockouts
    likeness = (*pods, spec.required_level, spec.preferred_level, *terms)
    person = spec.user, spec.user_limits, spec.reject_at_limit and not job.record.attempt, job.record.overdue
    return (likeness, unit.kind, _ties(unit), spec.standing, spec.time_limit, person), likeness
