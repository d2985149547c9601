"""What the loop hands to the ledger's thread. Immutable values only."""

from dataclasses import dataclass
from typing import NamedTuple

from gpuyard.hooks import Stored


@dataclass(frozen=True, slots=True)
class Census:
    """Every job's stored status. It comes first in a term, and after anything was dropped."""

    at: float
    jobs: tuple[Stored, ...]
    cause: str
    """Why nothing was recorded before it."""


@dataclass(frozen=True, slots=True)
class Window:
    """A reservation that is in force."""

    reservation: str
    team: str
    person: str
    """Empty unless it is for exactly one person."""
    flavor: str
    gpus: int
    nodes: str
    reason: str
    since: float
    planned_end: float | None


@dataclass(frozen=True, slots=True)
class Windows:
    """All the reservations that are in force."""

    at: float
    active: tuple[Window, ...]
    after_census: bool


@dataclass(frozen=True, slots=True)
class Terms:
    """Each flavor's price, and each team's departments as a path from the top."""

    at: float
    prices: tuple[tuple[str, float], ...]
    parents: tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True)
class Beat:
    """Nothing else has happened until now."""

    at: float


Entry = Stored | Census | Windows | Terms | Beat


class Queued(NamedTuple):
    """An entry that is still to be written."""

    writer: str
    number: int
    entry: Entry


BEAT_SECONDS = 10
