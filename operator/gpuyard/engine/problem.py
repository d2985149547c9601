"""A reshuffle as plain data, cut loose from the state so that another thread can solve it."""

from dataclasses import dataclass

from gpuyard.engine.model import Amounts


@dataclass(frozen=True, slots=True)
class Pods:
    """Equal pods of one gang."""

    requests: Amounts
    count: int
    nodes: tuple[str, ...]
    """Where they may be put."""


@dataclass(frozen=True, slots=True)
class Running:
    """A gang that stays (worth its weight), moves (weight x portability) or stops (nothing)."""

    key: int
    weight: float
    portability: float
    """0 if it may not move."""
    may_stop: bool
    holds: tuple[tuple[str, Amounts], ...]
    """What each of its pods frees, and on which node, when it goes."""
    pods: tuple[Pods, ...]
    """What it needs if it moves."""
    uses: Amounts = ()
    """What stopping it takes from the problem's budgets; a negative amount gives."""
    parent: int | None = None
    """The gang that it can't outlive."""
    after: tuple[int, ...] = ()
    """Waiting gangs that may not start if this one stops."""


@dataclass(frozen=True, slots=True)
class Waiting:
    """Up to `copies` equal gangs, each worth weight x the problem's portability if it starts."""

    key: int
    weight: float
    pods: tuple[Pods, ...]
    copies: int = 1
    required: bool = False
    """An entitled gang, which starts whatever it costs."""
    uses: Amounts = ()
    """What each start takes from the problem's budgets."""


@dataclass(frozen=True, slots=True)
class Problem:
    free: tuple[tuple[str, Amounts], ...]
    """What is free on each node now. A resource that a node leaves out is at 0."""
    running: tuple[Running, ...]
    """Those to disturb first come first."""
    waiting: tuple[Waiting, ...]
    portability: float
    budgets: Amounts = ()
    """Caps and fair shares, as what is left of each."""


Nodes = tuple[tuple[str, ...], ...]
"""For each `Pods` of a gang, a node for each pod."""


@dataclass(frozen=True, slots=True)
class Solution:
    gain: float
    """The objective, less its value with everything left as it is."""
    stops: tuple[int, ...] = ()
    moves: tuple[tuple[int, Nodes], ...] = ()
    starts: tuple[tuple[int, Nodes], ...] = ()
    """One entry for each copy that starts."""
