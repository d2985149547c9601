"""The operator as a process: its start, its end and its health checks. It alone wires in ledger and web."""

import asyncio
import contextlib
import gc
import os
import sys
from asyncio.sslproto import SSLProtocol
from collections.abc import Awaitable

import structlog
from aiohttp import web

from gpuyard.api import names
from gpuyard.controller import access, signals
from gpuyard.controller.leading.lease import Lease
from gpuyard.controller.logs import log_as_json
from gpuyard.controller.loop import Loop
from gpuyard.controller.office import Office
from gpuyard.engine.explain.views import View
from gpuyard.hooks import Hooks
from gpuyard.kube import Client, Config, KubeError, load_config, resources
from gpuyard.ledger.accounts import Accounts, LedgerSettings
from gpuyard.settings import OperatorSettings
from gpuyard.web.forwarding import Forwarder
from gpuyard.web.gate import Gate, Right
from gpuyard.web.listening import listening
from gpuyard.web.metrics import Health, Metrics
from gpuyard.web.passes import Passes, audience_at
from gpuyard.web.sight import Sight
from gpuyard.web.site import Site
from gpuyard.web.usage import SharedUsage

_OBSERVE = Right("get", "pods/proxy", namespace=names.SYSTEM_NAMESPACE, role="gpuyard-observer")
_SCRAPE = Right("get", "/metrics", role="gpuyard-metrics")
"""What Kubernetes' own components ask of a scraper, so most installs of Prometheus have it already."""
_LINGER_SECONDS = 5
"""After giving way. A standby has the Lease by then, so this replica's restart cannot take it back."""
_log = structlog.get_logger()


def serve(settings: OperatorSettings) -> None:
    """Run until SIGTERM or SIGINT. Raises KubeError or OSError if it can't start, or gives way."""
    log_as_json()
    config = load_config(settings.kubeconfig, settings.context)
    tune_collector()
    # Each TLS connection has such a buffer. At asyncio's 256 kB, a burst of writes costs 30 MB for good.
    SSLProtocol.max_size = 64 * 1024
    asyncio.run(Process(settings, config).run())


def tune_collector() -> None:
    """Watches make many short-lived objects, so the collector can look at the young less often.

    Not so at the old: a deleted job is a reference cycle, which stays in memory until it does.
    """
    gc.freeze()
    gc.set_threshold(20_000, 1, 1)


class Process:
    def __init__(self, settings: OperatorSettings, config: Config) -> None:
        self._settings = settings
        self._config = config
        self._office: Office | None = None
        self._outage = ""
        # With connections of its own, so that callers and scheduling never wait for each other.
        self._for_callers = Client(config, timeout=5)
        self._audiences = {"gpuyard"}
        self._gate = Gate(
            self._for_callers,
            _OBSERVE,
            also={"/metrics": _SCRAPE},
            audiences=self._audiences,
            trust_loopback=True,
            # A pod's loopback is its own. A Linux machine's is shared by all its users.
            local_users={os.geteuid(), 0} if sys.platform == "linux" and not settings.pod_name else None,
        )
        self._lease: Lease | None = None
        self._ledger: Accounts | None = None
        metrics = Metrics(self._state, self._measure)
        forwarder = Forwarder(self._leader, Passes(self._for_callers).authorization)
        self._hooks = Hooks(
            routes=[*Site(self._sight).routes(), *metrics.routes()],
            middlewares=[forwarder.middleware, SharedUsage().middleware],
            timers=[metrics.observe],
        )
        self._hooks.listeners.append(metrics.count)

    @property
    def _loop(self) -> Loop | None:
        return self._office.loop if self._office else None

    async def run(self) -> None:
        told = signals.Signals()
        async with Client(self._config) as kube, self._for_callers:
            # The probes are answered meanwhile. The other routes need the cluster's answers first.
            async with self._listening(Hooks()):
                await _first_of(self._prepare(kube), told.stopping.wait())
            if self._ledger is not None:
                async with self._listening(self._hooks) as address:
                    _log.info("listening", host=address[0], port=address[1])
                    await self._contend(kube, address, told)
        _log.info("stopped")

    def _listening(self, hooks: Hooks) -> contextlib.AbstractAsyncContextManager[tuple[str, int]]:
        app = web.Application(middlewares=[self._gate.middleware, *hooks.middlewares])
        app.add_routes([web.get("/healthz", self._health), web.get("/readyz", self._readiness)])
        app.add_routes(hooks.routes)
        return listening(app, self._settings.address, shutdown_timeout=1)

    async def _prepare(self, kube: Client) -> None:
        async def attempt() -> Accounts:
            await access.check(kube)
            cluster = (await kube.get(resources.NAMESPACES, "kube-system"))["metadata"]["uid"]
            own = LedgerSettings(**self._settings.model_dump(include=set(LedgerSettings.__slots__)))
            return Accounts(kube, own, cluster, self._hooks, self._leads)

        def note(outage: str) -> None:
            self._outage = outage

        self._ledger = await access.outwait_outage(attempt, note)
        self._outage = ""

    def _leads(self) -> bool:
        return bool(self._lease and self._lease.held())

    def _leader(self) -> str | None:
        rival = self._lease.rival if self._lease else None
        return None if rival is None else rival.get(names.ADDRESS_ANNOTATION, "")

    def _state(self) -> View | None:
        return self._loop.state if self._loop and self._loop.ready and self._leads() else None

    def _sight(self) -> Sight | None:
        state, loop = self._state(), self._loop
        return (
            Sight(state, loop.stored_jobs, loop.stored_teams, loop.idleness.load) if state and loop else None
        )

    def _measure(self) -> Health:
        leads, ledger = self._leads(), self._ledger
        stale = len(self._loop.vitals.silent_kinds()) if self._loop else 0
        if ledger is None or self._settings.observe_only:  # which records nothing
            return Health(leads, stale)
        gap = bool(self._state() and ledger.backlog.lapse)
        blind = bool(self._loop and self._loop.idleness.failures)
        return Health(leads, stale, len(ledger.backlog), gap, leads and ledger.failing, blind)

    async def _contend(self, kube: Client, address: tuple[str, int], told: signals.Signals) -> None:
        about, settings = self._whereabouts(*address), self._settings
        self._audiences.add(audience_at(about[names.ADDRESS_ANNOTATION]))
        lease = self._lease = Lease(kube, names.SYSTEM_NAMESPACE, about)
        office = self._office = Office(
            kube, lease, settings.engine(), self._hooks, told.claim, settings.prometheus_url
        )
        serving = asyncio.create_task(office.run())
        try:
            await _first_of(lease.run(), asyncio.shield(serving), office.closed(), told.stopping.wait())
        finally:
            told.exit_within(signals.STOP_SECONDS + _LINGER_SECONDS)
            office.close()
            serving.cancel()
            await asyncio.wait([serving], timeout=2)
            if self._ledger:
                await self._ledger.close()
            await lease.release()
        if office.unfit:
            _log.error("this replica cannot work, and has given way", cause=office.unfit)
            await _first_of(asyncio.sleep(_LINGER_SECONDS), told.stopping.wait())
            raise KubeError(f"the operator cannot work: {office.unfit}")

    def _whereabouts(self, host: str, port: int) -> dict[str, str]:
        settings = self._settings
        host = settings.pod_ip or ("127.0.0.1" if host in ("0.0.0.0", "::") else host)
        about = {names.ADDRESS_ANNOTATION: f"[{host}]:{port}" if ":" in host else f"{host}:{port}"}
        return about | ({names.POD_ANNOTATION: settings.pod_name} if settings.pod_name else {})

    async def _health(self, _: web.Request) -> web.Response:
        unfit = self._office.unfit if self._office else ""
        if problem := unfit or (self._loop.vitals.problem() if self._loop else ""):
            return web.Response(status=503, text=f"{problem}\n")
        return web.Response(text="ok\n")

    async def _readiness(self, _: web.Request) -> web.Response:
        if self._office and self._office.unfit:
            return web.Response(status=503, text=f"{self._office.unfit}\n")
        if self._loop and self._loop.ready:
            return web.Response(text="ok\n")
        if self._lease and self._lease.rival is not None:
            return web.Response(text="standing by\n")
        trouble = self._lease.trouble if self._lease else self._outage
        return web.Response(status=503, text=f"{trouble or 'still reading the cluster'}\n")


async def _first_of(*waits: Awaitable[object]) -> None:
    """Waits until one ends, cancels the others, and raises what that one raised."""
    tasks = [asyncio.ensure_future(wait) for wait in waits]
    done, rest = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in rest:
        task.cancel()
    await asyncio.gather(*rest, return_exceptions=True)
    for task in done:
        task.result()
