"""Writes the engine's records into the jobs' statuses, which is what makes a decision survive a crash."""

import time
from dataclasses import replace
from enum import Enum, auto

from gpuyard.controller.reading.tracked import Job
from gpuyard.controller.watching.feed import Feed
from gpuyard.controller.writing.displaced import Displaced
from gpuyard.controller.writing.writer import Context, Writer
from gpuyard.engine.record import Phase, Record, Run, Stage
from gpuyard.hooks import Hooks, Stored
from gpuyard.intake.status import job_status
from gpuyard.kube import ApiError, Client, Object

_WORDS = ("reason", "message", "expected_start", "held")


class Lag(Enum):
    """What a job's status lacks of its record."""

    NOTHING = auto()
    DETAIL = auto()
    """A message, or something else that a restart would work out again."""
    REASON = auto()
    STATE = auto()
    PLACEMENT = auto()
    """Pods are waiting to be created or stopped."""


def lag(job: Job, record: Record) -> Lag:
    stored = job.stored
    if stored is None:
        if record.serial or record.phase is not Phase.PENDING:
            return Lag.PLACEMENT if record.runs else Lag.STATE
        return Lag.REASON if record.reason else Lag.NOTHING
    if record != stored:
        runs, stored_runs = _started(record.runs), _started(stored.runs)
        if runs != stored_runs:
            return Lag.PLACEMENT
        words = replace(stored, **{name: getattr(record, name) for name in _WORDS})
        if replace(words, runs=record.runs) != record:
            return Lag.STATE
        if record.reason and record.reason != stored.reason:
            return Lag.REASON
        # That a gang's pods were created can wait for the write that says they are Ready: until then, it
        # does no harm if a restart creates a missing one again.
        if record.phase is not Phase.ADMITTED or replace(stored, runs=record.runs) != record:
            return Lag.DETAIL if record.reason or record.runs else Lag.NOTHING
    observed = job.obj.get("status", {}).get("observedGeneration") == job.obj["metadata"].get("generation")
    return Lag.NOTHING if observed else Lag.REASON


def _started(runs: tuple[Run, ...]) -> list[Run]:
    return [replace(run, stage=Stage.CREATED) if run.stage is Stage.STARTING else run for run in runs]


async def reread(kube: Client, feed: Feed, meta: Object) -> bool:
    """Give the feed the newest state of an object. Returns whether it still exists."""
    current = await kube.find(feed.resource, meta["name"], meta.get("namespace"))
    if current is None:
        if "resourceVersion" in meta:  # Else it was yet to be created.
            feed.forget({"metadata": meta})
    elif "labels" not in feed.scope or feed.scope["labels"] in current["metadata"].get("labels", ()):
        feed.observe(current)
    return current is not None


async def write_status(kube: Client, feed: Feed, obj: Object, status: Object) -> bool:
    """Replace the status if the object is still as `obj` shows it. Either way the feed gets the newest."""
    resource = feed.resource
    body = {**obj, "apiVersion": resource.api_version, "kind": resource.kind, "status": status}
    try:
        feed.observe(await kube.replace(resource, body, subresource="status"))
    except ApiError as error:
        if error.status not in (404, 409):
            raise
        await reread(kube, feed, obj["metadata"])
        return False
    return True


class Store(Writer):
    def __init__(self, context: Context, hooks: Hooks) -> None:
        super().__init__(context)
        self._hooks = hooks
        self.displaced = Displaced(context.jobs.by_uid)

    async def save(self, job: Job, *, words: bool = False, for_: tuple[str, ...] = ()) -> Record | None:
        """Store the job's record, after those of the jobs that evicted it, and return it if it has one.

        Reasons and messages alone are worth a write only with `words`.
        """
        while True:
            await self._save_evictors(job, for_)
            async with job.writing:
                if any(uid not in for_ for uid in job.evictors):
                    continue
                record, decisions = self._jobs.record(job), job.unpublished
                if record is None:
                    return None
                self._events.announce(job)  # a write that got no reply may have landed
                behind, before = lag(job, record), job.obj
                due = behind in (Lag.STATE, Lag.PLACEMENT) or (words and behind is not Lag.NOTHING)
                if (due or job.sent) and not await self._write(job, record):
                    if job.uid in self._jobs.unread or job.obj is before:
                        raise ApiError(409, "Conflict", f"{job.key} was changed while its status was written")
                    continue
                self._events.announce(job)
                self.publish(job, len(decisions), record)
                return record

    def publish(self, job: Job, count: int, record: Record | None = None) -> None:
        """Without a record, the job is deleted."""
        decisions, job.unpublished = job.unpublished[:count], job.unpublished[count:]
        for decided in decisions:
            self._hooks.publish(decided)
        stored = Stored(job.uid, job.spec, record, time.time(), decisions)
        self._hooks.tell(lambda witness: witness.stored(stored))

    async def _save_evictors(self, job: Job, for_: tuple[str, ...]) -> None:
        """Jobs that took each other's places before either was stored must not wait for each other."""
        evictors = job.evictors
        for uid in dict.fromkeys(evictors):
            if uid not in for_ and (evictor := self._jobs.by_uid.get(uid)):
                await self.save(evictor, for_=(*for_, job.uid))
        if job.evictors[: len(evictors)] == evictors:
            job.evictors = job.evictors[len(evictors) :]

    async def _write(self, job: Job, record: Record) -> bool:
        status = job_status(record, job.obj, time.time())
        self.displaced.name_in(status, job, record)
        if job.sent or status != job.obj.get("status"):
            job.sent = (status, record)
            written = await write_status(self._kube, self._jobs.feed, job.obj, status)
            job.sent = None
            if not written:
                return False
            job.written_at = time.monotonic()
        job.stored = record
        return True
