"""Why a unit was not placed, what would lift that, and for which other units it holds too."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from math import inf

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.claims import Claim
from gpuyard.engine.cluster.wakeups import Wait


class Cause(Enum):
    INVALID = auto()
    NEVER = auto()
    PERSON = auto()
    LIMIT = auto()
    BORROW_LIMIT = auto()
    QUOTA = auto()
    CELLS = auto()
    """The quota has the GPUs, but the team's own work leaves no cell, or no card, with room."""
    NODES = auto()
    CLAIM = auto()
    UNDECIDED = auto()
    """It waits for the solver, or for word that its pods can be made."""


@dataclass(slots=True)
class Miss:
    """As found by the code that tried. `explain` puts it into words."""

    cause: Cause
    pool: Pool | None = None
    task: str = ""
    claim: Claim | None = None
    resource: str = ""
    text: str = ""
    own: bool = False
    """The claim in its way takes its team's quota, not hardware."""
    by_gpus: bool = False
    """Nothing but GPUs was counted, and no search was needed."""
    unpaid: bool = False
    """No quota reaches any host, so it would not help if borrowers left."""
    any_size: bool = False
    """It holds for any pods with as many GPUs."""
    ending: float = -inf
    """It holds only for work that ends no earlier, since a claim was in the way."""
    by_moves: bool = False
    """Moving in-quota work might lift it, which was tried or put off."""
    by_labels: bool = False
    """Other labels on the nodes might lift it."""
    tied: bool = False
    """It holds only for lines with the same `EqualJobs.ties`."""
    minds_a_claim: bool = False
    """The first place that it found would have broken a rule of a unit that waits for its victims."""
    rivals: frozenset[str] = frozenset()
    """The teams whose holds keep it out of its own team's cells."""
    budget: str = ""
    """A disruption budget that kept a victim."""
    department: str = ""
    """The cap is not its team's own, but that department's."""
    wait: Wait | None = field(default=None, compare=False)
    outside: bool = field(init=False)
    """Whether it is other teams' work that is in the way."""
    watches: bool = field(init=False)
    """Whether a change in another team could lift it."""

    def __post_init__(self) -> None:
        shared = self.cause is Cause.BORROW_LIMIT and bool(self.department)
        self.watches = self.outside = shared or (self.cause in (Cause.NODES, Cause.CLAIM) and not self.own)
        self.any_size |= self.by_gpus

    @classmethod
    def at_borrow_limit(cls, account: Account, load: int = 0, by_gpus: bool = False) -> Miss:
        """For an account that may not run so much more."""
        full = next((one.team for one in account.path if one.room < load), account.team)
        department = "" if full is account.team else full.name
        return cls(Cause.BORROW_LIMIT, account.pool, by_gpus=by_gpus, department=department)

    def also(self, other: Miss) -> None:
        """Another way was tried for the same unit, and failed too."""
        self.watches |= other.watches
        self.by_labels |= other.by_labels
        self.tied |= other.tied
        self.minds_a_claim |= other.minds_a_claim
        self.rivals |= other.rivals
        self.by_gpus &= other.by_gpus
        self.unpaid &= other.unpaid
        self.any_size &= other.any_size
        self.ending = max(self.ending, other.ending)
