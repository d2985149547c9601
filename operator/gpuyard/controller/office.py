"""One term after another while this replica holds the Lease, until it is plain that it cannot work.

Only what another process might do better counts against it. So neither does an outage of the API server,
nor a fault that the engine traces to one job, which the quarantine deals with.
"""

import asyncio
import time
from collections.abc import Callable

import structlog

from gpuyard.controller.leading.leadership import LeaderClient, NotLeader
from gpuyard.controller.leading.lease import Lease
from gpuyard.controller.loop import Loop
from gpuyard.controller.observe_only import ObserverClient
from gpuyard.controller.reading.quarantine import Quarantine
from gpuyard.controller.watching import liveness
from gpuyard.engine.faults import JobFault
from gpuyard.engine.model import Settings
from gpuyard.hooks import Hooks, Timed
from gpuyard.kube import ApiError, Client, KubeError

MOST_FAILURES = 5
_STEADY_SECONDS = 10
"""A term that has scheduled for this long shows that the replica can work."""
_TICK = 0.5
_log = structlog.get_logger()


class Office:
    def __init__(
        self,
        kube: Client,
        lease: Lease,
        settings: Settings,
        hooks: Hooks,
        claim: Callable[[], None],
        prometheus_url: str | None,
    ) -> None:
        """Each term starts with the credentials that `kube` has by then. `claim` takes the signals back."""
        self._kube = kube
        self._lease = lease
        self._settings = settings
        self._hooks = hooks
        self._claim = claim
        self._prometheus_url = prometheus_url
        self._quarantine = Quarantine()
        self._left_off = 0.0
        """When its own last term ended, of those that scheduled."""
        self._failures = 0
        self._closed = asyncio.Event()
        self.loop: Loop | None = None
        self.unfit = ""
        """Why this replica gives way."""

    async def closed(self) -> None:
        """Returns as soon as it gives way, even if its term then hangs instead of ending."""
        await self._closed.wait()

    def close(self, unfit: str = "") -> None:
        """No term begins after this."""
        self.unfit = self.unfit or unfit
        self._closed.set()

    async def run(self) -> None:
        while not self._closed.is_set():
            await self._lease.acquire()
            began = time.monotonic()
            try:
                await self._serve()
            except* NotLeader:
                _log.warning("another replica leads; standing by")
            except* Exception as failure:
                _log.exception("scheduling stopped; starting afresh from the API server")
                self._hooks.timed(Timed.FAILED_TERM, time.monotonic() - began)
                self._judge(failure)
            finally:
                self.loop = None
            if not self._closed.is_set():
                await asyncio.sleep(1)

    async def _serve(self) -> None:
        client = ObserverClient if self._settings.observe_only else LeaderClient
        async with client(self._kube.config, self._lease) as kube:
            loop = self.loop = Loop(kube, self._settings, self._hooks, self._quarantine, self._prometheus_url)
            if left_off := max(self._left_off, self._lease.predecessor_seen):
                loop.state.take_over(left_off)
            running = asyncio.create_task(loop.run(self._claim))
            try:
                await self._oversee(kube, loop, running)
            finally:
                self._left_off = time.time() if loop.ready else self._left_off
                running.cancel()
                await asyncio.gather(running, return_exceptions=True)
            if not self._closed.is_set():
                raise (not running.cancelled() and running.exception()) or NotLeader()

    async def _oversee(self, kube: LeaderClient, loop: Loop, running: asyncio.Task[None]) -> None:
        """Until the term is over. Time is counted in ticks, so a pause of the whole process is none."""
        scheduled = ailing = 0.0
        while not (running.done() or self._closed.is_set()):
            await asyncio.wait([running], timeout=_TICK)
            if kube.deposed and not loop.vitals.ended:
                running.cancel()
            scheduled += _TICK * (loop.ready and not loop.vitals.ended)
            if scheduled >= _STEADY_SECONDS:
                self._failures = 0
            problem = "the last term does not end" if loop.vitals.ended else loop.vitals.problem()
            ailing = ailing + _TICK if problem and kube.in_touch and not running.done() else 0
            if ailing >= liveness.GRACE:
                self.close(problem)

    def _judge(self, failure: BaseException) -> None:
        ours = [cause for cause in _causes(failure) if not _is_excused(cause)]
        if not (self._lease.reachable and self._lease.held()):
            self._failures = 0
        elif ours:
            self._failures += 1
            if self._failures >= MOST_FAILURES:
                cause = ours[0] if isinstance(ours[0], KubeError) else repr(ours[0])
                self.close(f"scheduling failed {self._failures} times in a row, last with: {cause}")


def _causes(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [cause for member in error.exceptions for cause in _causes(member)]
    return [error]


def _is_excused(cause: BaseException) -> bool:
    return isinstance(cause, JobFault) or (isinstance(cause, ApiError) and cause.transient)
