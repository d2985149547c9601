"""Hardware and quota set aside for an owner over a window of time: holds and reservations.

Room held for a job whose victims are leaving needs no window, and is simply a run in stage Claimed.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from math import inf
from operator import attrgetter
from typing import TYPE_CHECKING

from gpuyard.engine.cluster.cards import cards_of
from gpuyard.engine.cluster.hosts import Host
from gpuyard.engine.model import JobSpec, Reservation
from gpuyard.engine.record import Held

if TYPE_CHECKING:
    from gpuyard.engine.cluster.accounts import Account
    from gpuyard.engine.cluster.jobs import Seat, Unit

EXIT_MARGIN = 2.0
"""Seconds allowed, beyond a pod's grace period, for deleting it and seeing it go."""
_PART = attrgetter("amounts", "devices", "whole", "exclusive")


@dataclass(slots=True, eq=False)
class ClaimOnNode:
    """A claim's part of one host."""

    amounts: dict[str, int] = field(default_factory=dict)
    devices: frozenset[str] = frozenset()
    in_cells: dict[str, int] = field(default_factory=dict)
    """The GPUs that a hold needs in each cell, by its label."""
    blocks: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The devices of those cells, if they are sub-node cells of exact ones that no others can stand for."""
    whole: bool = False
    """The node is the owner's alone."""
    exclusive: bool = False
    """The node is part of a cell of the owner's team, so no other team's in-quota work may stay."""
    paid: tuple[tuple[int, int], ...] = ()
    """If no cell of a node or more pays for it: the levels that do, and how much of each."""
    team_only: bool = False
    """It keeps only the owner's own team away."""
    seats: dict[Seat, None] = field(default_factory=dict)
    """Those charged to the claim."""

    def blocked(self, seat: Seat) -> set[str]:
        """The devices on which that seat would split a cell that is held."""
        own = seat.cell.label if seat.cell else ""
        return {
            uuid for label, block in self.blocks.items() if seat.in_quota and label != own for uuid in block
        }

    def idle(self, resource: str) -> int:
        if not self.seats:
            return self.amounts.get(resource, 0)
        used = cards_of(seat for seat in self.seats if seat.shape.resource == resource)
        return max(self.amounts.get(resource, 0) - used, 0)


@dataclass(slots=True, eq=False)
class Claim:
    team: str
    start: float = -inf
    """Minus infinity for a hold whose start is unknown: nothing ends in time for it."""
    end: float = inf
    reservation: Reservation | None = None
    holder: Unit | None = None
    shares: dict[Host, ClaimOnNode] = field(default_factory=dict)
    mask: int = 0
    """The hosts on which its owners may run."""
    account: Account | None = None
    cells: dict[Hashable, int] = field(default_factory=dict)
    """The particular cells that it takes from the account, with their levels."""
    amounts: dict[int, int] = field(default_factory=dict)
    """What else it takes from the account, by level."""

    def covers(self, seat: Seat) -> bool:
        share = self.shares[seat.host] if self.mask & seat.host.bit else None
        return share is not None and (not share.devices or share.devices.issuperset(seat.devices))

    def serves(self, job: JobSpec, named: str) -> bool:
        """Whether a task that names that reservation, or none, may run in this one."""
        spec = self.reservation
        if spec is None or not spec.team or spec.team != job.team:
            return False
        if spec.users and job.user not in spec.users:
            return False
        return named == spec.name or (bool(spec.users) and not named)

    @property
    def on_named_nodes(self) -> bool:
        """Whether it takes those whole and no others, so that only a rebuild lets in what it keeps out."""
        spec = self.reservation
        return bool(
            spec and not (spec.cards or spec.node_count) and len(self.shares) == self.mask.bit_count()
        )

    @property
    def lends(self) -> bool:
        return bool(self.team and self.reservation and self.reservation.lend_idle)

    def lets_in(self, job: JobSpec, named: str) -> bool:
        """Whether such a task may borrow what is set aside."""
        return self.reservation is None or self.lends or self.serves(job, named)

    def unused(self, seat: Seat, resource: str) -> int:
        """What it keeps from that seat. Against a borrower, its owners use it also if they only borrow."""
        seats = seat.host.seats if self.reservation and not seat.in_quota else ()
        guests = (s for s in seats if not s.in_quota and s.end > self.start and s.shape.resource == resource)
        used = sum(s.gpus for s in guests if self.serves(s.unit.job.spec, s.shape.task.reservation))
        return max(self.shares[seat.host].idle(resource) - used, 0)

    def due(self, job: JobSpec) -> float:
        """When the job's pods must be told to go, for the hardware to be free at the start."""
        return self.start - job.grace - EXIT_MARGIN

    def differences(self, other: Claim) -> list[Host]:
        """The hosts of which the two have different parts."""
        mine, theirs = ({host: _PART(share) for host, share in one.shares.items()} for one in (self, other))
        return [host for host in mine | theirs if mine.get(host) != theirs.get(host)]

    def lay(self) -> None:
        for host, share in self.shares.items():
            host.claims[self] = share
        if self.account:
            self.account.claims.append(self)

    def lift(self) -> None:
        for host in self.shares:
            del host.claims[self]
        if self.account:
            self.account.claims.remove(self)


@dataclass(slots=True)
class Hold:
    """The claims that are laid for a team's first waiting job."""

    unit: Unit
    held: Held
    planned: int | None = None
    """The count of wakeups at which it was; None if it may no longer be right."""
    improves_at: float = 0
    """On a large flavor, no earlier start is looked for before then."""
    claims: list[Claim] = field(default_factory=list)
    start: float = field(init=False)
    """Minus infinity if unknown."""

    def __post_init__(self) -> None:
        self.start = -inf if self.held.start is None else self.held.start

    def lift(self) -> None:
        for claim in self.claims:
            claim.lift()

    def lay(self) -> None:
        for claim in self.claims:
            claim.lay()

    def outranks(self, claim: Claim) -> bool:
        """Of two holds in each other's way, one with no known start yields to an older one.

        If its start can never be sure, it may have been planned to follow a dated one, and yields to that.
        """
        rival, job = claim.holder, self.unit.job
        if claim.start > -inf or not rival or rival is self.unit:
            return False
        follows = self.held.start is not None and (rival.job.at_others_mercy or rival.job.gpuless)
        if not follows and rival.job.record.queued <= job.record.queued:
            return False
        if job.sociable and (job.shuns(rival.job) or rival.job.shuns(job)):
            return True
        shared = (own.shares[host] for own in self.claims for host in own.shares.keys() & claim.shares.keys())
        return any(not share.team_only for share in shared)
