"""What the controller keeps about one GpuJob beside the engine's record."""

import asyncio
from dataclasses import dataclass, field

from gpuyard.adoption.kinds import is_stand_in
from gpuyard.engine.model import JobSpec, Owner
from gpuyard.engine.record import Record
from gpuyard.hooks import Decided
from gpuyard.intake.arrays import is_array
from gpuyard.intake.status import is_over
from gpuyard.kube import Object


@dataclass(slots=True)
class OwnPod:
    name: str
    uid: str
    version: str
    owner: Owner | None
    """None for the pod of a trial, which belongs to no run."""
    over: bool
    """It has finished or is being stopped, so there is nothing to stop."""
    worth_keeping: bool = False
    """A main container has ended, and deleting the pod would delete its log."""
    halted_at: float | None = None
    """When it was first seen to have been halted, on the monotonic clock."""
    grace: int = 30
    addressed: bool = False
    """Its job's Service gives it a name."""
    started: bool = False
    ended: bool = False
    deleted: bool = False
    gone_by: float | None = None
    """If it was halted so as to keep its log: the end of its grace period."""
    listed: bool = True
    """It has its job's label."""


@dataclass(slots=True, eq=False)
class Job:
    uid: str
    namespace: str
    name: str
    key: str
    """`namespace/name`."""
    obj: Object
    """Its newest known state."""
    stored: Record | None
    """The record in its status."""
    announced: Record | None
    """The record up to which Events were sent."""
    spec: JobSpec | None = None
    """As last given to the engine; None until then."""
    aside: Record | None = None
    """What it shows while it is kept from the engine, which fails on it; or, of an array, the sum."""
    shown: bool = False
    """The engine may have heard of it."""
    deleted: bool = False
    withdrawn: bool = False
    """It is deleted, and the engine has been told."""
    sent: tuple[Object, Record] | None = None
    """A status write that is under way or got no reply, by which its echo is recognised."""
    written_at: float = 0
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)
    evictors: tuple[str, ...] = ()
    """UIDs of the jobs whose records must be stored before its own."""
    unpublished: tuple[Decided, ...] = ()
    created: frozenset[int] = frozenset()
    """Serials of the runs whose pods were all created, which the record shows only after a cycle."""
    to_start: Record | None = None
    """Its stored record, while that has runs whose pods are to be created."""
    trouble: str = ""
    """Why requests for it hang or fail, which is added to its message."""
    blocks: str = ""
    """Which reservation it is in the way of, which is added too."""
    over_quota: str = ""
    """What its gang would exceed of a ResourceQuota. It stays out of the queue until that has room."""
    held_since: float | None = None
    """When it was kept from the engine to take its pods back, on the monotonic clock; -inf after that."""
    on_trial: bool = False
    vouched: bool = False
    """It passed a vetting after the engine had stopped waiting for the answer."""
    accepted: bool = False
    """Its templates passed their dry runs in an earlier term, so only their price is wanted."""

    @property
    def adopted(self) -> bool:
        """It stands in for a Job or pods that another controller runs."""
        return is_stand_in(self.obj)

    @property
    def array(self) -> bool:
        return is_array(self.obj)

    @property
    def over(self) -> bool:
        """Its status says that it has finished, and nobody has asked for a retry."""
        return is_over(self.obj, self.stored)
