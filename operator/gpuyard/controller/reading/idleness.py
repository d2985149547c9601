"""Asks Prometheus which GPUs do nothing, and tells the engine. Scheduling never waits for it."""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Callable
from math import inf

import aiohttp
import structlog

from gpuyard.engine.scheduler import Scheduler
from gpuyard.intake.activity import Activity, load_query, loads, query
from gpuyard.intake.lenient import Json

_EVERY = 30.0
"""Seconds between two looks, or a quarter of the shortest `idle.after`."""
_TICK = 1.0
_PATIENCE = 10
_FAILURES = 3
"""After so many looks in a row have failed, jobs that were idle count as busy."""
_LARGEST = 64 << 20
_FAULTS = (aiohttp.ClientError, TimeoutError, ValueError, RecursionError)
_log = structlog.get_logger()


class Idleness:
    def __init__(self, state: Scheduler, url: str | None, wake: Callable[[], None]) -> None:
        self._state, self._url, self._wake = state, url, wake
        self.trouble = "" if url else "the operator has no --prometheus-url"
        """Why idle GPUs are not seen."""
        self.failures = 0

    async def run(self) -> None:
        """Begin it after the first cycle."""
        if not self._url:
            self._all_busy()
            return
        looked = -inf
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_PATIENCE)) as session:
            while True:
                windows = (team.idle.after / 4 for team in self._state.teams.values() if team.idle)
                due = time.monotonic() >= looked + min(_EVERY, min(windows, default=inf))
                if due and not self._state.configuration_changed:
                    looked = time.monotonic()
                    await self._look(session)
                await asyncio.sleep(_TICK)

    async def _look(self, session: aiohttp.ClientSession) -> None:
        state, by_window = self._state, defaultdict(list)
        for spec, record, _ in state.each_job():
            if record.entitlement:
                by_window[state.idle_after(spec.uid)].append(spec.uid)
        try:
            answers = {s: Activity(await self._ask(session, query(s))) for s in by_window or (_EVERY,)}
        except _FAULTS as error:
            self._fail(error)
            return
        self.failures = 0
        self._tell("")
        for seconds, uids in by_window.items():
            for uid in (uid for uid in uids if uid in state.jobs and state.idle_after(uid) == seconds):
                record = state.record(uid)
                idle = answers[seconds].is_idle(state.spec(uid), record, state.pods_of(uid))
                if idle or record.idle:
                    state.observe_gpus(uid, idle)
                    self._wake()

    async def load(self, node: str) -> list[Json] | str:
        """How busy a node's GPUs are, or why that is not known."""
        if not self._url:
            return self.trouble
        try:
            async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_PATIENCE)) as session:
                return loads(await self._ask(session, load_query(node)))
        except _FAULTS:
            return "Prometheus does not answer"

    async def _ask(self, session: aiohttp.ClientSession, promql: str) -> object:
        url, body = f"{self._url}/api/v1/query", bytearray()
        async with session.post(url, data={"query": promql}, allow_redirects=False) as reply:
            if reply.status != 200:
                raise ValueError(f"HTTP {reply.status}")
            async for chunk in reply.content.iter_any():
                body += chunk
                if len(body) > _LARGEST:
                    raise ValueError(f"the answer is larger than {_LARGEST >> 20} MiB")
        return json.loads(body)

    def _fail(self, error: Exception) -> None:
        self.failures += 1
        if self.failures == _FAILURES:
            # A client's error may repeat the URL, and so a password.
            cause = str(error)[:200] if type(error) is ValueError else type(error).__name__
            _log.warning("cannot read idle GPUs from Prometheus; all count as busy", cause=cause)
            self._tell("Prometheus does not answer; see the operator's log")
            self._all_busy()

    def _tell(self, trouble: str) -> None:
        if trouble != self.trouble:
            self.trouble = trouble
            self._wake()

    def _all_busy(self) -> None:
        for uid in [spec.uid for spec, record, _ in self._state.each_job() if record.idle]:
            self._state.observe_gpus(uid, idle=False)
            self._wake()
