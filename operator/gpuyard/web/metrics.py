"""`/metrics`: what this replica has counted and timed, and the leader's view of the cluster."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import Metric

from gpuyard.engine.explain.views import View
from gpuyard.engine.plan import Action
from gpuyard.engine.record import Entitlement, Reason
from gpuyard.hooks import Decided, Timed
from gpuyard.web.cache import Cache
from gpuyard.web.gauges import gauge, gauges, team_label
from gpuyard.web.site import counted
from gpuyard.web.tables import waiting_since

_WORK = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_WAITS = (1, 2, 5, 15, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400, 7 * 86400)
_STOPS = (Action.EVICT, Action.MOVE, Action.RELEASE)
_USUAL_STOPS = (
    Reason.PREEMPTED,
    Reason.MOVED,
    Reason.NODE_LOST,
    Reason.PODS_READY_TIMEOUT,
    Reason.POD_FAILED,
)


@dataclass(frozen=True, slots=True)
class Health:
    leads: bool
    stale_kinds: int = 0
    ledger_backlog: int = 0
    ledger_gap: bool = False
    ledger_failing: bool = False
    prometheus_failing: bool = False


class Metrics:
    def __init__(self, state: Callable[[], View | None], health: Callable[[], Health]) -> None:
        self._state = state
        self._health = health
        self._page = Cache("text/plain; version=0.0.4; charset=utf-8")
        own = self._counted = CollectorRegistry()
        ProcessCollector(registry=own)
        self._decisions = Counter(
            "gpuyard_decisions", "Decisions about runs.", ["team", "action"], registry=own
        )
        self._stops = Counter("gpuyard_stops", "Runs that ended, by reason.", ["reason"], registry=own)
        self._failures = Counter(
            "gpuyard_failures", "Errors that made scheduling start afresh.", registry=own
        )
        self._waits = Histogram(
            "gpuyard_wait_seconds",
            "From a job's creation, or its last stop, to its start.",
            ["team", "entitlement"],
            buckets=_WAITS,
            registry=own,
        )
        self._cycles = Histogram(
            "gpuyard_cycle_seconds", "One scheduling cycle.", buckets=_WORK, registry=own
        )
        self._solves = Histogram(
            "gpuyard_solver_seconds", "One reshuffle's solving.", ["outcome"], buckets=_WORK, registry=own
        )
        for reason in _USUAL_STOPS:
            self._stops.labels(reason.value)
        for outcome in (Timed.SOLVED, Timed.UNSOLVED):
            self._solves.labels(outcome.value)

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/metrics", self._serve)]

    def count(self, decided: Decided) -> None:
        decision, state = decided.decision, self._state()
        team = team_label(state, decided.job.team)
        self._decisions.labels(team, decision.action.value).inc()
        if decision.action in _STOPS and decision.reason:
            self._stops.labels(decision.reason.value).inc()
        if decision.action is Action.START and not decision.run.extra:
            since = decided.job.created
            if state and decision.job in state.jobs:
                since = waiting_since(decided.job, state.record(decision.job))
            self._waits.labels(team, decision.run.entitlement.value).observe(max(decided.at - since, 0))

    def observe(self, what: Timed, seconds: float) -> None:
        if what is Timed.CYCLE:
            self._cycles.observe(seconds)
        elif what is Timed.FAILED_TERM:
            self._failures.inc()
        else:
            self._solves.labels(what.value).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        state, health = self._state(), self._health()
        yield gauge("leader", "Whether this replica holds the Lease.", [], {(): health.leads})
        yield gauge("scheduling", "Whether it leads and has read the cluster.", [], {(): state is not None})
        yield gauge("stale_kinds", "Kinds whose watch has long been silent.", [], {(): health.stale_kinds})
        yield gauge("ledger_backlog", "Ledger entries not yet written.", [], {(): health.ledger_backlog})
        yield gauge("ledger_gap", "Whether ledger entries are being dropped.", [], {(): health.ledger_gap})
        yield gauge("ledger_failing", "Whether nothing stores the ledger.", [], {(): health.ledger_failing})
        blind: dict[tuple[str, ...], bool] = {(): health.prometheus_failing}
        yield gauge("prometheus_failing", "Whether the last look for idle GPUs failed.", [], blind)
        if state:
            yield from gauges(state, time.time())
            self._start_at_zero(state)
        for family in self._counted.collect():
            family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
            yield family

    def _start_at_zero(self, state: View) -> None:
        """Prometheus does not see the step by which a series comes into being."""
        for team in state.teams:
            for action in Action:
                self._decisions.labels(team, action.value)
            for entitlement in Entitlement:
                self._waits.labels(team, entitlement.value)

    async def _serve(self, request: web.Request) -> web.Response:
        await counted(self._state)
        return self._page.get(lambda: generate_latest(self)).response(request)
