"""`--observe-only`: says what gpuyard would do, and does none of it.

The live engine only accounts. Decisions are played out on a copy that is then thrown away, and nothing of
them is stored but words, which a real run overwrites.
"""

import asyncio
import time
from dataclasses import replace
from typing import Any

import structlog

from gpuyard.adoption.observed import Observed
from gpuyard.controller.leading.leadership import LeaderClient
from gpuyard.controller.reading.tracked import Job
from gpuyard.controller.writing.statuses import write_status
from gpuyard.controller.writing.writer import Context, Writer
from gpuyard.engine.model import JobSpec
from gpuyard.engine.plan import Action
from gpuyard.engine.record import Entitlement, Phase, Reason, Record
from gpuyard.engine.scheduler import Scheduler
from gpuyard.engine.wording import some
from gpuyard.intake.status import job_status
from gpuyard.kube import KubeError, Object

PREFIX = "observe-only: "
_PAUSE, _PAUSE_PER_WRITE = 0.5, 0.02
_log = structlog.get_logger()

Words = tuple[Reason | None, str]


class ObserverClient(LeaderClient):
    """Whatever else asks, it sends only reads, dry runs and the statuses of gpuyard's own kinds."""

    async def request(self, method: str, path: str, body: Any = None, **options: Any) -> Object:
        own_status = path.startswith("/apis/gpuyard.io/") and path.endswith("/status") and method == "PUT"
        if not (method == "GET" or own_status or (options.get("params") or {}).get("dryRun")):
            raise KubeError(f"{method} {path} is not sent under --observe-only")
        return await super().request(method, path, body, **options)


class Observer(Writer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._observed = Observed(self._jobs.workloads, self._catalog, self._state)
        self._logged: dict[str, Words] = {}

    async def run(self, changed: asyncio.Event) -> None:
        while True:
            await changed.wait()
            changed.clear()
            if self._state.paused:  # The next cycle asks again.
                continue
            started = time.monotonic()
            waiting = self._observed.account({job.key for job in self._jobs.by_uid.values()})
            if self._state.work_changed:
                self._wake()  # for the teams' statuses
            self._state.settle(time.time())
            words, specs = _what_if(self._state, waiting, time.time())
            took = time.monotonic() - started
            self._log(words, specs)
            try:
                await self._write(words)
            except KubeError as error:
                _log.warning("cannot write a status", error=str(error))
                changed.set()
            await asyncio.sleep(max(_PAUSE, 4 * took))

    def _log(self, words: dict[str, Words], specs: dict[str, JobSpec]) -> None:
        """Jobs and pods have no GpuJob to carry their explanation."""
        told = {uid: said for uid, said in words.items() if uid not in self._jobs.by_uid}
        for uid, said in told.items():
            if said != self._logged.get(uid):
                spec = specs[uid]
                _log.info("observed", workload=spec.name, team=spec.team, reason=said[0], message=said[1])
        self._logged = told

    async def _write(self, words: dict[str, Words]) -> None:
        for uid, job in list(self._jobs.by_uid.items()):
            if job.withdrawn:
                del self._jobs.by_uid[uid]
            elif record := self._reworded(job, words.get(uid)):
                status = job_status(record, job.obj, time.time())
                if status != job.obj.get("status"):
                    await write_status(self._kube, self._jobs.feed, job.obj, status)
                    await asyncio.sleep(_PAUSE_PER_WRITE)

    def _reworded(self, job: Job, words: Words | None) -> Record | None:
        """The stored record, with other words. None where a real run would not replace them."""
        live = self._jobs.record(job)
        if live is None or job.spec is None:
            return None
        stored = job.stored or Record(queued=live.queued, retry_token=live.retry_token, team=job.spec.team)
        if stored.entitlement:
            if words is None and not stored.message.startswith(PREFIX):
                return None
            return replace(stored, message=PREFIX + words[1] if words else live.message)
        if words and stored.phase is Phase.PENDING and stored.requeue_at is None and not stored.runs:
            return replace(stored, reason=words[0], message=PREFIX + words[1], expected_start=None)
        return None


def _what_if(
    state: Scheduler, more: list[JobSpec], now: float
) -> tuple[dict[str, Words], dict[str, JobSpec]]:
    """By UID, what would become of each job that waits or would be stopped."""
    copy = state.copy(replace(state.settings, observe_only=False))
    for spec in more:
        copy.set_job(spec)
    plan = copy.settle(now, None)
    copy.explain(now)
    specs = {uid: copy.spec(uid) for uid in copy.jobs}
    words: dict[str, Words] = {}
    victims: dict[str, list[str]] = {}
    for decision in plan.decisions:
        if decision.action in (Action.EVICT, Action.MOVE) and not decision.run.extra:
            words[decision.job] = (None, f"would be stopped: {decision.message}")
            victims.setdefault(decision.by, []).append(specs[decision.job].name)
    for uid in specs:
        record = copy.record(uid)
        if uid in words or record.phase.finished or (uid in state.jobs and state.record(uid).entitlement):
            continue
        if record.runs:
            gang = record.runs[0]
            how = "in quota" if gang.entitlement is Entitlement.IN_QUOTA else "as a borrower"
            after = f", after stopping {some(victims[uid])}" if uid in victims else ""
            words[uid] = (None, f"would start on {some(sorted({s.node for s in gang.spots}))} {how}{after}")
        else:
            words[uid] = (record.reason, record.message)
    return words, specs
