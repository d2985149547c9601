"""One attempt to place one unit, and what it ran into."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING

from gpuyard.engine.cells import Pool
from gpuyard.engine.claims import Claim
from gpuyard.engine.jobs import Shape, Unit

if TYPE_CHECKING:
    from gpuyard.engine.victims import Rule


class Cause(Enum):
    INVALID = auto()
    NEVER = auto()
    PERSON = auto()
    LIMIT = auto()
    BORROW_LIMIT = auto()
    QUOTA = auto()
    CELLS = auto()
    """The quota has the GPUs, but the team's own work leaves no cell with room."""
    NODES = auto()
    CLAIM = auto()


@dataclass(slots=True)
class Miss:
    """Why a unit was not placed, as found by the code that tried. `explain` puts it into words."""

    cause: Cause
    pool: Pool | None = None
    task: str = ""
    claim: Claim | None = None
    resource: str = ""
    text: str = ""
    stamp: int = 0
    own: bool = False
    """The claim in its way takes its team's quota, not hardware."""
    outside: bool = field(init=False)
    """Whether it is other teams' work that is in the way."""
    watches: bool = field(init=False)
    """Whether a change in another team could lift it."""

    def __post_init__(self) -> None:
        self.watches = self.outside = self.cause in (Cause.NODES, Cause.CLAIM) and not self.own


@dataclass(slots=True)
class Part:
    """A task's pods, with the flavor that is being tried for them."""

    task: str
    shape: Shape
    count: int
    pool: Pool | None


@dataclass(slots=True)
class Request:
    unit: Unit
    firm: bool
    """In quota, or else as a borrower."""
    start: float
    end: float
    rule: Rule | None = None
    """Who may be displaced for it."""
    prompt: bool = False
    """Use only room that is empty now, not room that pods are still leaving."""
    within: int = -1
    near: int = 0
    """Hosts to try first."""
    pools: dict[str, Pool | None] | None = None
    """Each task's flavor, if that is already settled."""
    bound_only: bool = False
    wide_first: bool = False
    ignore_holds: bool = False
    claim: Claim | None = None
    """The last claim that stood in its way."""

    def meets(self, claim: Claim) -> bool:
        """Whether in-quota work of this unit has to leave room for the claim."""
        if self.end <= claim.start or claim.end <= self.start:
            return False
        if holder := claim.holder:
            ahead = holder.job.tenant is self.unit.job.tenant and self.unit.order <= holder.order
            # A promotion or a move is no turn in the queue, so age gives it no right of way.
            ahead &= not self.unit.started or self.unit.order[0] < holder.order[0]
            return not ahead and not self.ignore_holds
        return True
