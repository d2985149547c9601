"""Jobs as the engine works on them.

A job is one or more units, each admitted and evicted as a whole: the gang, and every replica above the
minimum. A placed unit has a seat for each of its pods.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuyard.engine.cluster.hosts import Host, mask_of
from gpuyard.engine.cluster.tallies import Bar, Draw, Person
from gpuyard.engine.cluster.wakeups import Wait
from gpuyard.engine.model import CARD, Amounts, JobSpec, Owner, Pod, SchedulingClass, Task, Ties
from gpuyard.engine.record import Entitlement, Reason, Record, Run, Spot, Stage, Stockout
from gpuyard.engine.usage import UNUSED

if TYPE_CHECKING:
    from gpuyard.engine.cluster.accounts import Account
    from gpuyard.engine.cluster.cells import Cell, NodeInFlavor, Pool
    from gpuyard.engine.cluster.claims import Claim
    from gpuyard.engine.cluster.teams import EqualJobs, TeamState

_GPUS, _HOST = attrgetter("gpus"), attrgetter("host")
BY_AGE, OVERDUE = [UNUSED], [-inf]
"""In place of a person's weight."""
NONE = frozenset[Any]()
"""Shared, since the garbage collector would visit an empty set of each job's own."""


class Order(NamedTuple):
    """A unit's place in its team's queue. Lower goes first."""

    rank: int = 0
    """Minus its `standing`."""
    use: list[float] = BY_AGE
    """Its person's `weight`, for as long as it waits or borrows."""
    queued: float = 0
    sequence: int = 0
    uid: str = ""
    replica: int = -1
    task: str = ""

    def frozen(self) -> Order:
        """The place as it is now, whatever its person goes on to use."""
        return self.with_use(self.use[:])

    def with_use(self, use: list[float]) -> Order:
        """`_replace`, in a quarter of the time."""
        return tuple.__new__(Order, (self[0], use, *self[2:]))


def for_caps(requests: Amounts, resource: str = "", part: int = 0) -> Amounts:
    """Limits count thousandths of everything, so that parts add up exactly."""
    return *((name, CARD * amount) for name, amount in requests), *([(resource, part)] if part else ())


class Shape:
    """A kind of pod. Equal tasks share one, and with it the work of matching nodes."""

    __slots__ = (
        "__weakref__", "accepting", "gpus", "personal", "requests", "resource", "rough", "selected",
        "shares", "task", "whole",
    )  # fmt: skip

    def __init__(self, task: Task) -> None:
        self.task = task
        self.shares, self.gpus = task.shares, task.gpus
        self.whole = 0 if self.shares else self.gpus
        """The GPUs that it needs to itself."""
        shared = task.resource if self.shares else ""
        self.requests = tuple((name, n) for name, n in task.requests if n > 0 and name != shared)
        self.resource = task.resource if self.gpus else ""
        self.personal = for_caps((("gpus", self.gpus), *task.limits))
        self.rough = self
        """The same with no requests but its GPUs."""
        self.selected: tuple[int, Wait | None] = (0, None)
        """The hosts that its selector allows, and for how long that holds."""
        self.accepting: dict[str, tuple[int, Wait | None]] = {}
        """The same by flavor, less those that are unhealthy or tainted."""

    def parts_on(self, pool: Pool) -> list[int]:
        """What it would take of each size of card that is large enough."""
        return [part for memory in pool.by_memory if (part := self.task.part_of(memory)) <= CARD]

    def least(self, pool: Pool | None) -> int:
        """The least load of one pod there."""
        if not self.shares:
            return CARD * self.gpus
        return self.task.part or min(self.parts_on(pool) if pool else (), default=CARD)


@dataclass(slots=True, eq=False)
class Seat:
    unit: Unit
    task: str
    replica: int
    shape: Shape
    host: Host
    member: NodeInFlavor | None
    """None if it has no GPUs or its node is in no flavor, and then so is `account`."""
    account: Account | None
    requests: Amounts
    gpus: int
    in_quota: bool
    end: float
    cell: Cell | None = None
    claim: Claim | None = None
    devices: tuple[str, ...] = ()
    part: int = 0
    """Of its one device, which `requests` then leave out."""

    @property
    def uuid(self) -> str:
        return self.devices[0] if self.devices else ""

    @property
    def load(self) -> int:
        return self.part or CARD * self.gpus

    @property
    def use(self) -> Amounts:
        """As its team's limits count it."""
        return for_caps(self.requests, self.shape.resource, self.part)

    @property
    def personal(self) -> Amounts:
        """As its person's do."""
        return (("gpus", self.part), *self.shape.personal[1:]) if self.part else self.shape.personal

    @property
    def charge(self) -> str:
        if self.claim and self.claim.reservation:
            return f"reservation:{self.claim.reservation.name}"
        if self.cell:
            return self.cell.label
        return "count" if self.in_quota and self.account else ""

    def charged(self, in_quota: bool, cell: Cell | None = None, claim: Claim | None = None) -> Seat:
        """`dataclasses.replace`, in a third of the time."""
        return Seat(
            self.unit, self.task, self.replica, self.shape, self.host, self.member, self.account,
            self.requests, self.gpus, in_quota, self.end, cell, claim, self.devices, self.part,
        )  # fmt: skip

    def spot(self, flavor: str = "") -> Spot:
        flavor = self.member.pool.name if self.member else flavor
        return Spot(self.task, self.replica, self.host.name, flavor, self.charge, self.devices, self.part)


class Unit:
    __slots__ = (
        "draw",
        "extra",
        "job",
        "line",
        "order",
        "person",
        "ready_until",
        "replica",
        "run",
        "seats",
        "tasks",
        "unpromoted",
    )  # fmt: skip

    def __init__(self, job: Job, tasks: tuple[tuple[str, int], ...], replica: int | None = None) -> None:
        self.job = job
        self.tasks = tasks
        """Its tasks with their numbers of pods, largest pod first."""
        self.replica = replica
        """None for the gang."""
        self.extra = replica is not None
        self.run: Run | None = None
        self.seats: dict[Seat, None] = {}
        self.line: EqualJobs | None = None
        self.order = Order()
        self.person: Person | None = None
        """The one whose weight is in its order."""
        self.draw: Draw = ()
        self.ready_until: float | None = None
        """For a replica above the minimum that has been Ready: when that ended, if it has."""
        self.unpromoted: Wait | None = None

    def ahead_of(self, waiting: Unit) -> bool:
        """A placed unit's own use may have put it behind, so it is behind only its own person's jobs."""
        mine, theirs = self.order, waiting.order
        if self.run and mine.use != theirs.use:
            alike = self.job.spec.user == waiting.job.spec.user and theirs.use != OVERDUE
            mine = mine.with_use(theirs.use if alike else BY_AGE)
        return mine <= theirs

    @property
    def started(self) -> bool:
        return self.run is not None and self.run.stage is not Stage.CLAIMED

    @property
    def in_quota(self) -> bool:
        """Whether it is in quota, in the what-if that is under way if there is one."""
        for seat in self.seats:
            return seat.in_quota
        return self.entitled

    @property
    def entitled(self) -> bool:
        """Whether its record says so."""
        return self.run is not None and self.run.entitlement is Entitlement.IN_QUOTA

    @property
    def forfeited(self) -> bool:
        """Whether it has lost the quota that it was placed with before it could start."""
        return self.entitled and not (self.started or self.in_quota)

    @property
    def gpus(self) -> int:
        """Those that it holds or, while it waits, needs. Each part counts as one."""
        if self.seats:
            return sum(map(_GPUS, self.seats))
        if self.line:
            return self.line.gpus
        return sum(self.job.shapes[task].gpus * count for task, count in self.tasks)

    @property
    def load(self) -> int:
        """What it holds or, while it waits, needs at least."""
        if self.seats:
            return sum([seat.part or CARD * seat.gpus for seat in self.seats])
        shapes, loads = self.job.shapes, self.job.loads
        return sum([min(loads(shapes[task])) * count for task, count in self.tasks])

    @property
    def shares(self) -> bool:
        return self.job.shares and any(shape.shares for shape, _ in self.kind)

    @property
    def accounts(self) -> list[Account]:
        """Those whose borrow limits its seats count against."""
        return list({seat.account: None for seat in self.seats if seat.account and not seat.claim})

    @property
    def since(self) -> float:
        """Its run's, or 0 without one."""
        return self.run.since if self.run else 0

    @property
    def overdrawn(self) -> Account | None:
        return next((account for account in self.accounts if account.headroom < 0), None)

    @property
    def kind(self) -> tuple[tuple[Shape, int], ...]:
        return tuple([(self.job.shapes[task], pods) for task, pods in self.tasks])

    @property
    def mask(self) -> int:
        return mask_of(map(_HOST, self.seats))

    def end(self, now: float) -> float:
        """When its pods are sure to be gone, if it runs or were to start now."""
        job = self.job
        if job.gang.run is None or not job.gang.started:
            awaited = job.record.scale_up
            return job.end_from(max(now, awaited.due) if awaited else now, job.spec.time_limit)
        return job.end_from(job.gang.run.since, job.record.time_limit)

    def demand(self, personal: bool = False) -> dict[str, int]:
        """For limits. A pod that asks for GPU memory is taken to get the smallest card that will do."""
        total: dict[str, int] = {}
        for shape, count in self.kind:
            part = max(self.job.loads(shape)) if shape.shares else 0
            own = (("gpus", part), *shape.personal[1:]) if part else shape.personal
            for name, amount in own if personal else for_caps(shape.requests, shape.resource, part):
                total[name] = total.get(name, 0) + amount * count
        return total


class Job:
    __slots__ = (
        "_stored", "bar", "busy_at", "created", "ended", "extra_load", "extra_seats", "extras",
        "first_failure", "gang", "no_nodes", "notes", "outcome", "overstayed", "pod_removed", "ready_by",
        "recall", "record", "refusal", "retry_asked", "retry_unplaced", "seen_idle", "shapes", "shares",
        "sociable", "spare", "spec", "stockouts", "team", "ties", "vetted_until", "volume_hosts", "wake_at",
    )  # fmt: skip

    def __init__(self, spec: JobSpec, record: Record, team: TeamState) -> None:
        self.spec = spec
        self.record = record
        """Its `runs` are kept in the units; `stored` puts the two together."""
        self.team = team
        self.shapes: dict[str, Shape] = {}
        self.ties: dict[str, Ties] = {}
        """By task. They are no part of a shape, since they change with other jobs and with volumes."""
        self.sociable = self.shares = False
        self.volume_hosts: dict[str, tuple[int, Wait]] = {}
        self.overstayed = False
        """It is a service that is past its time limit."""
        self.bar: Bar | None = None
        self.stockouts: tuple[Stockout, ...] = ()
        """Those of its record whose pause has not ended."""
        self.no_nodes: tuple[str, str] | None = None
        """What `Scheduler.scale_up_failed` was told."""
        self.seen_idle: bool | None = None
        """What `Scheduler.observe_gpus` was told since the last look."""
        self.busy_at = -inf
        """When it last stopped being idle."""
        self.gang = Unit(self, ())
        self.extras: dict[tuple[str, int], Unit] = {}
        self.extra_seats = self.extra_load = 0
        self.ended: dict[Owner, Pod] = {}
        """Pods seen to end by themselves, which may be deleted before the next cycle looks."""
        self.created: frozenset[int] = NONE
        self.refusal = ""
        self.spare: frozenset[tuple[int, str, int]] = NONE
        self.recall: tuple[int, Reason, str] | None = None
        self.outcome: tuple[bool, str] | None = None
        """For an adopted job, these three are what `Scheduler.release`, `requeue` and `finish` were told."""
        self.pod_removed = False
        """Someone has begun to delete one of its pods since the last look."""
        self.first_failure: Pod | None = None
        """For an adopted job, the first pod of this run to fail since one succeeded."""
        self.retry_unplaced = self.retry_asked = False
        """Whether its next pod may be better off elsewhere, and whether that pod has come."""
        self.ready_by = 0.0
        """The last readiness deadline, which pods that have vanished can't tell any more."""
        self.vetted_until = -inf
        self.wake_at = inf
        self.notes: dict[str, str] = {}
        """By topic, what the message of an admitted job has to add."""
        self._stored: Record | None = None

    def units(self) -> Iterator[Unit]:
        yield self.gang
        yield from self.extras.values()

    def loads(self, shape: Shape) -> list[int]:
        """Those that one pod may have, by the cards of the flavors that it may use."""
        task = shape.task
        if not (shape.shares and task.gpu_memory):
            return [task.part if shape.shares else CARD * shape.gpus]
        pools = (one.pool for one in self.team.accounts.values() if one.quota)
        usable = (p for p in pools if p.resource == shape.resource and p.name in (task.flavors or [p.name]))
        return [part for pool in usable for part in shape.parts_on(pool)] or [CARD]

    @property
    def user_limits(self) -> dict[str, int]:
        return dict(for_caps(self.spec.user_limits))

    def end_from(self, start: float, limit: float | None) -> float:
        return inf if limit is None else start + limit + self.spec.grace

    @property
    def may_own(self) -> bool:
        """Whether it may be given quota."""
        return self.spec.may_own and not (self.bar or self.idles or (self.overstayed and self.gang.started))

    @property
    def may_borrow(self) -> bool:
        return self.spec.scheduling_class is not SchedulingClass.GUARANTEED or self.spec.surge

    @property
    def barred(self) -> bool:
        """Whether a spent allowance keeps it from starting anything."""
        return self.bar is not None and (self.bar.waits or not self.may_borrow)

    @property
    def idles(self) -> bool:
        """Whether it is demoted for that."""
        return self.record.idle is not None and self.record.idle.demoted

    @property
    def at_others_mercy(self) -> bool:
        """Whether pods that come or go may break a rule of its, though they keep their own."""
        return self.sociable and any(ties.seeks or ties.spreads for ties in self.ties.values())

    def shuns(self, other: Job) -> bool:
        marks = {mark for ties in other.ties.values() for mark in ties.marks}
        return any(tie.mark in marks for ties in self.ties.values() for tie in ties.shuns)

    @property
    def gpuless(self) -> bool:
        return not any(shape.gpus for shape in self.shapes.values())

    def extras_paused(self, now: float) -> bool:
        return now < (self.record.extras_after or -inf)

    def update(self, **fields: Any) -> None:
        if fields:
            self.record = _changed(self.record, fields)
        self._stored = None

    def stored(self) -> Record:
        if self._stored is None:
            runs = tuple(unit.run for unit in self.units() if unit.run)
            self._stored = _changed(self.record, {"runs": runs}) if runs or self.record.runs else self.record
        return self._stored


_PLACES = {name: at for at, name in enumerate(Record.__slots__)}
_VALUES = attrgetter(*_PLACES)


def _changed(record: Record, fields: dict[str, Any]) -> Record:
    """`dataclasses.replace`, in half the time."""
    values = list(_VALUES(record))
    for name, value in fields.items():
        values[_PLACES[name]] = value
    return Record(*values)
