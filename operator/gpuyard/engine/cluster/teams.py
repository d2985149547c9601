"""Teams and their queues.

Waiting units that nothing but age tells apart stand in one line. Only a line's head is ever tried, and
not again until something has happened that could change the answer, so a cycle's cost does not grow
with the length of the queue.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Hashable
from operator import attrgetter
from typing import TYPE_CHECKING

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.jobs import Order, Unit
from gpuyard.engine.model import SchedulingClass, Team
from gpuyard.engine.record import Reason

if TYPE_CHECKING:
    from gpuyard.engine.cluster.claims import Hold
    from gpuyard.engine.cluster.misses import Miss
    from gpuyard.engine.cluster.seen_pods import SeenPod

_ORDER = attrgetter("order")


class Queue(list[Unit]):
    """Units by priority, then age."""

    def add(self, unit: Unit) -> None:
        insort(self, unit, key=_ORDER)

    def drop(self, unit: Unit) -> bool:
        at = bisect_left(self, unit.order, key=_ORDER)
        found = at < len(self) and self[at] is unit
        if found:
            del self[at]
        return found


class EqualJobs:
    def __init__(self, key: Hashable, first: Unit) -> None:
        spec = first.job.spec
        self.key = key
        self.team = first.job.team
        self.units = Queue()
        self.gpus = first.gpus
        self.kind = first.kind
        self.may_own = spec.scheduling_class is not SchedulingClass.OPPORTUNISTIC
        self.may_borrow = not self.may_own or (
            spec.scheduling_class is SchedulingClass.FLEXIBLE
            and any(s.gpus for s in first.job.shapes.values())
        )
        self.quota_miss: Miss | None = None
        self.borrow_miss: Miss | None = None
        self.surveyed = -1
        """When the next three were worked out; they depend on the configuration alone."""
        self.never: Miss | None = None
        self.eligible = False
        self.pools: list[Pool] = []
        self.unholdable = -1
        self.text: tuple[Reason, str] | None = None

    @property
    def head(self) -> Unit:
        return self.units[0]


class TeamState:
    """A team, or a name that jobs give for one."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lines: dict[Hashable, EqualJobs] = {}
        self.owners = Queue()
        self.borrowers = Queue()
        self.borrowed_priorities: Counter[int] = Counter()
        self.leaving: dict[SeenPod, None] = {}
        self.hold: Hold | None = None
        self.first: Unit | None = None
        """Its first eligible waiting job."""
        self.front: dict[Unit, Order] = {}
        """Its first few waiting jobs, as messages last named them."""
        self.freed = 0
        """When it last got quota or room under a cap back."""
        self.touched = 0
        self.granted = self.lent = -1
        self.lacks_room = False
        """Whether something of it would borrow, if GPUs were idle."""
        self.watches_others = False
        """Whether something of it waits for other teams' in-quota work to end."""
        self.configure(None, False)

    def configure(self, spec: Team | None, reservations: bool) -> None:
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
        self.cluster_has_reservations = reservations

    def account(self, pool: Pool) -> Account:
        account = self.accounts.get(pool.name)
        if account is None:
            quota = next((quota for quota in self.spec.quotas if quota.flavor == pool.name), None)
            account = self.accounts[pool.name] = pool.accounts[self.name] = Account(self, pool, quota)
        return account

    def enlist(self, unit: Unit) -> None:
        """File a unit where its record puts it: in a line, or among the owners or the borrowers."""
        job = unit.job
        extra = (-1, "") if unit.replica is None else (unit.replica, unit.parts[0][0])
        unit.order = Order(-job.spec.priority, *job.record.queued, job.spec.uid, *extra)
        if unit.run is None:
            key = _line_key(unit)
            unit.line = self.lines.get(key) or self.lines.setdefault(key, EqualJobs(key, unit))
            unit.line.units.add(unit)
            if unit.line.head is unit:
                unit.line.quota_miss = unit.line.borrow_miss = None
        elif unit.in_quota:
            self.owners.add(unit)
        else:
            self.borrowers.add(unit)
            self.borrowed_priorities[job.spec.priority] += 1

    def delist(self, unit: Unit) -> None:
        if line := unit.line:
            line.units.drop(unit)
            unit.line = None
            if not line.units:
                del self.lines[line.key]
        elif not self.owners.drop(unit) and self.borrowers.drop(unit):
            self.borrowed_priorities[-unit.order.rank] -= 1
            if not self.borrowed_priorities[-unit.order.rank]:
                del self.borrowed_priorities[-unit.order.rank]


def _line_key(unit: Unit) -> Hashable:
    job, spec = unit.job, unit.job.spec
    if unit.extra:
        return spec.uid, unit.parts
    named = any(shape.task.apart for shape in job.shapes.values())
    return (
        tuple((task if named else "", job.shapes[task], count) for task, count in unit.parts),
        spec.scheduling_class,
        spec.priority,
        spec.time_limit,
        spec.grace,
        spec.required_level,
        spec.preferred_level,
        spec.user,
        spec.user_limits,
        spec.reject_at_limit and not job.record.attempt,
        job.record.avoid,
    )
