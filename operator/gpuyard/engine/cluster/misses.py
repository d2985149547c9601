"""Why a unit was not placed, and whose work could change that."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto

from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.claims import Claim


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
    UNDECIDED = auto()
    """It waits for the solver, or for word that its pods can be made."""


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
