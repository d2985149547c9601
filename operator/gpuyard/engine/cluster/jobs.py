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
from gpuyard.engine.model import Amounts, JobSpec, Owner, Pod, SchedulingClass, Task, Ties
from gpuyard.engine.record import Entitlement, Reason, Record, Run, Spot, Stage, Stockout
from gpuyard.engine.usage import UNUSED

if TYPE_CHECKING:
    from gpuyard.engine.cluster.accounts import Account
    from gpuyard.engine.cluster.cells import Cell, NodeInFlavor
    from gpuyard.engine.cluster.claims import Claim
    from gpuyard.engine.cluster.teams import EqualJobs, TeamState

_GPUS, _HOST = attrgetter("gpus"), attrgetter("host")
BY_AGE, OVERDUE = [UNUSED], [-inf]
"""In place of a person's weight."""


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


class Shape:
    """A kind of pod. Equal tasks share one, and with it the work of matching nodes."""

    __slots__ = (
        "__weakref__", "accepting", "gpus", "personal", "requests", "resource", "rough", "selected", "task",
    )  # fmt: skip

    def __init__(self, task: Task) -> None:
        self.task = task
        self.requests = tuple((name, amount) for name, amount in task.requests if amount > 0)
        self.gpus = task.gpus
        self.resource = task.resource if self.gpus else ""
        self.personal: Amounts = (("gpus", self.gpus), *task.limits)
        self.rough = self
        """The same with no requests but its GPUs."""
        self.selected: tuple[int, Wait | None] = (0, None)
        """The hosts that its selector allows, and for how long that holds."""
        self.accepting: dict[str, tuple[int, Wait | None]] = {}
        """The same by flavor, less those that are unhealthy or tainted."""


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
            self.requests, self.gpus, in_quota, self.end, cell, claim, self.devices,
        )  # fmt: skip

    def spot(self, flavor: str = "") -> Spot:
        flavor = self.member.pool.name if self.member else flavor
        return Spot(self.task, self.replica, self.host.name, flavor, self.charge, self.devices)


class Unit:
    __slots__ = (
        "draw", "extra", "job", "line", "order", "parts", "person", "ready_until", "replica", "run", "seats",
        "unpromoted",
    )  # fmt: skip

    def __init__(self, job: Job, parts: tuple[tuple[str, int], ...], replica: int | None = None) -> None:
        self.job = job
        self.parts = parts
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
        """Those that it holds or, while it waits, needs."""
        if self.seats:
            return sum(map(_GPUS, self.seats))
        if self.line:
            return self.line.gpus
        return sum(self.job.shapes[task].gpus * count for task, count in self.parts)

    @property
    def accounts(self) -> list[Account]:
        """Those whose borrow limits its seats count against."""
        return list({seat.account: None for seat in self.seats if seat.account and not seat.claim})

    @property
    def overdrawn(self) -> Account | None:
        return next((account for account in self.accounts if account.headroom < 0), None)

    @property
    def kind(self) -> tuple[tuple[Shape, int], ...]:
        return tuple((self.job.shapes[task], pods) for task, pods in self.parts)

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
        total: dict[str, int] = {}
        for shape, count in self.kind:
            for name, amount in shape.personal if personal else shape.requests:
                total[name] = total.get(name, 0) + amount * count
        return total


class Job:
    __slots__ = (
        "_stored", "bar", "busy_at", "created", "ended", "extra_gpus", "extra_seats", "extras",
        "first_failure", "gang", "no_nodes", "notes", "outcome", "overstayed", "pod_removed", "ready_by",
        "recall", "record", "refusal", "retry_asked", "retry_unplaced", "seen_idle", "shapes", "sociable",
        "spare", "spec", "stockouts", "team", "ties", "vetted_until", "volume_hosts", "wake_at",
    )  # fmt: skip

    def __init__(self, spec: JobSpec, record: Record, team: TeamState) -> None:
        self.spec = spec
        self.record = record
        """Its `runs` are kept in the units; `stored` puts the two together."""
        self.team = team
        self.shapes: dict[str, Shape] = {}
        self.ties: dict[str, Ties] = {}
        """By task. They are no part of a shape, since they change with other jobs and with volumes."""
        self.sociable = False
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
        self.extra_seats = self.extra_gpus = 0
        self.ended: dict[Owner, Pod] = {}
        """Pods seen to end by themselves, which may be deleted before the next cycle looks."""
        self.created: set[int] = set()
        self.refusal = ""
        self.spare: set[tuple[int, str, int]] = set()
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
