"""One replica of the operator as the dashboard and the metrics see it, and how they are attached to it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpuyard.api import names
from gpuyard.controller.hooks import Hooks
from gpuyard.engine.explain.views import View
from gpuyard.web.forwarding import Forwarder
from gpuyard.web.metrics import Health, Metrics
from gpuyard.web.site import Site
from gpuyard.web.usage import SharedUsage

if TYPE_CHECKING:
    from gpuyard.controller.process import Process


def attach(process: Process, hooks: Hooks) -> None:
    def state() -> View | None:
        term = process.term
        return term.state if term and term.ready and process.lease and process.lease.held() else None

    def leader() -> str | None:
        rival = process.lease.rival if process.lease else None
        return None if rival is None else rival.get(names.ADDRESS_ANNOTATION, "")

    def health() -> Health:
        leads = bool(process.lease and process.lease.held())
        stale, ledger = process.term.stale_kinds() if process.term else (), process.ledger
        if ledger is None or not hooks.witnesses:  # an operator that only observes records nothing
            return Health(leads, len(stale))
        backlog = ledger.backlog
        return Health(
            leads, len(stale), len(backlog), bool(state() and backlog.lapse), leads and ledger.failing
        )

    metrics = Metrics(state, health)
    hooks.listeners.append(metrics.count)
    hooks.timers.append(metrics.observe)
    hooks.routes += [*Site(state).routes(), *metrics.routes()]
    hooks.middlewares += [
        Forwarder(leader, process.passes.authorization).middleware,
        SharedUsage().middleware,
    ]
