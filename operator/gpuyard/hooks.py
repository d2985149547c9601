"""Where whatever only observes the operator, such as logs, accounts and pages, is attached to it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

import structlog
from aiohttp import web
from aiohttp.typedefs import Middleware

from gpuyard.engine.explain.views import View
from gpuyard.engine.model import JobSpec
from gpuyard.engine.plan import Decision
from gpuyard.engine.record import Record

_log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Decided:
    """A decision, with what it takes to understand it after the job is gone."""

    decision: Decision
    job: JobSpec
    at: float
    by: str = ""
    """The `namespace/name` of the job that it was done for."""


@dataclass(frozen=True, slots=True)
class Stored:
    """What a job's status holds now, and the decisions that have led there since it was last told."""

    uid: str
    job: JobSpec | None
    record: Record | None
    """None once the job is deleted."""
    at: float
    decisions: tuple[Decided, ...] = ()


class Witness(Protocol):
    """Follows what is stored, term by term. Nothing in it may block."""

    def term_began(self, state: View, statuses: Callable[[], list[Stored]]) -> None:
        """The cluster has been read, and nothing is decided yet."""

    def cycled(self, state: View) -> None: ...

    def stored(self, stored: Stored) -> None: ...

    def term_ended(self) -> None: ...


class Timed(StrEnum):
    CYCLE = "cycle"
    SOLVED = "solved"
    UNSOLVED = "unsolved"
    FAILED_TERM = "failed term"


def log_decision(decided: Decided) -> None:
    decision, run = decided.decision, decided.decision.run
    _log.info(
        "decision",
        action=decision.action.value,
        job=decided.job.name,
        team=decided.job.team,
        run=run.serial,
        entitlement=run.entitlement.value,
        pods=len(run.spots),
        nodes=list(dict.fromkeys(spot.node for spot in run.spots)),
        reason=decision.reason,
        message=decision.message,
        by=decided.by,
    )


@dataclass(slots=True)
class Hooks:
    listeners: list[Callable[[Decided], None]] = field(default_factory=lambda: [log_decision])
    """Each hears a job's decisions in order, once they are stored or the job is deleted. None may block."""
    witnesses: list[Witness] = field(default_factory=list)
    routes: list[web.AbstractRouteDef] = field(default_factory=list)
    """Served beside the health checks."""
    middlewares: list[Middleware] = field(default_factory=list)
    timers: list[Callable[[Timed, float], None]] = field(default_factory=list)
    """Each hears how many seconds something took."""

    def timed(self, what: Timed, seconds: float) -> None:
        for timer in self.timers:
            timer(what, seconds)

    def tell(self, news: Callable[[Witness], None]) -> None:
        for witness in self.witnesses:
            try:
                news(witness)
            except Exception:
                _log.exception("a witness failed")

    def publish(self, decided: Decided) -> None:
        for listener in self.listeners:
            try:
                listener(decided)
            except Exception:
                _log.exception("a listener failed", job=decided.job.name)
