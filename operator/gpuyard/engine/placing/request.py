"""One try at placing one unit."""

from __future__ import annotations

from collections.abc import Container, Hashable
from dataclasses import dataclass
from math import inf, nextafter
from typing import TYPE_CHECKING

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.claims import Claim
from gpuyard.engine.cluster.jobs import Shape, Unit

if TYPE_CHECKING:
    from gpuyard.engine.placing.victims import Rule


@dataclass(slots=True)
class PodSet:
    """A task's pods, with the flavor that is being tried for them."""

    task: str
    shape: Shape
    count: int
    pool: Pool | None


def loads_by_pool(podsets: list[PodSet]) -> dict[Pool, int]:
    """At the least."""
    loads: dict[Pool, int] = {}
    for podset in podsets:
        if podset.pool and podset.shape.gpus:
            loads[podset.pool] = loads.get(podset.pool, 0) + podset.shape.least(podset.pool) * podset.count
    return loads


@dataclass(slots=True)
class Request:
    unit: Unit
    in_quota: bool
    """In quota, or else as a borrower."""
    start: float
    end: float
    rule: Rule | None = None
    """Who may be displaced for it."""
    prompt: bool = False
    """Use only room that is empty now, not room that pods are still leaving."""
    within: int = -1
    prospects: int = 0
    """The hosts that don't exist yet which it may use."""
    near: int = 0
    """Hosts to try first."""
    pools: dict[str, Pool | None] | None = None
    """Each task's flavor, if that is already settled."""
    mounts: bool = True
    """Keep to the hosts that can mount its volumes."""
    bound_only: bool = False
    wide_first: bool = False
    ignore_holds: bool = False
    counted: bool = False
    """It is moved and has no end, so it takes no more of a plain count than it did."""
    paid: Container[int] = ()
    """The levels of quota that it has just given up, and which a hold with no date can't deny it."""
    foreseen: float = inf
    """In a forecast, its start. Minus infinity for a guess, which can't be sure to end before a hold."""
    unkept: Container[tuple[Account, int]] = ()
    """In a forecast, the levels at which no hardware is kept for its team now. They pay last."""
    in_the_way: tuple[Claim, ...] = ()
    minds_a_claim: bool = False
    """It would have broken the affinity or the spread of a unit that waits for its victims."""
    ending: float = -inf
    """The earliest end with which it would have met the same claims."""

    @property
    def claim(self) -> Claim | None:
        return self.in_the_way[-1] if self.in_the_way else None

    def meets(self, claim: Claim) -> bool:
        """Whether in-quota work of this unit has to leave room for the claim."""
        undated = self.foreseen == -inf and claim.holder
        if (self.end <= claim.start and not undated) or claim.end <= self.start:
            return False
        if holder := claim.holder:
            own, job, foreseen = self.unit.job.team.hold, holder.job, self.foreseen
            gone = foreseen < inf and -inf < job.end_from(claim.start, job.spec.time_limit) <= foreseen
            if gone or (own and own.unit is self.unit and own.outranks(claim)):
                return False
            ahead = holder.job.team is self.unit.job.team and self.unit.ahead_of(holder)
            # A promotion or a move is no turn in the queue, so age gives it no right of way.
            ahead = ahead and (not self.unit.started or self.unit.order.rank < holder.order.rank)
            if ahead or self.ignore_holds:
                return False
        if claim.start >= self.ending:
            self.ending = nextafter(claim.start, inf)
        return True

    def affords(self, account: Account, level: int, amount: int, key: Hashable = None) -> bool:
        """Whether the quota covers that much more, or the cell or card `key`, for as long as it would run."""
        if not account.has_left(level, amount, key):
            return False
        if not account.claims or (self.counted and account.total == account.promised[-1]):
            return True
        claims = list(filter(self.meets, account.claims))
        if level in self.paid:
            claims = [one for one in claims if one.reservation or one.start > -inf]
        claim = account.in_the_way(level, amount, key, self.start, claims)
        self.in_the_way += (claim,) if claim and claim is not self.claim else ()
        return claim is None
