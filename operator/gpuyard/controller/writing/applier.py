"""Makes each job's status and pods match the engine's record: the status first, then the pods.

It works from the record as it is now, never from a list of steps, so anything may be repeated or lost.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace

from gpuyard.controller.reading.tracked import Job, OwnPod
from gpuyard.controller.workqueue import TURN, URGENT, WorkQueue, each
from gpuyard.controller.writing.admission import Admission
from gpuyard.controller.writing.statuses import Lag, Store, lag
from gpuyard.controller.writing.stopping import Stopping
from gpuyard.controller.writing.writer import Context, Writer
from gpuyard.engine.model import Owner, Pod
from gpuyard.engine.record import Phase, Reason, Record, Run, Spot, Stage
from gpuyard.hooks import Decided
from gpuyard.intake.status import is_over
from gpuyard.kube import ApiError
from gpuyard.workloads import GpuJobWorkload, Refused
from gpuyard.workloads.refusal import of_a_webhook, refusal

_JOBS_AT_ONCE = 16
_WEBHOOK_PATIENCE = 5.0
"""Seconds for which a run keeps its GPUs while a webhook fails its pods."""
_MESSAGE_AGE = 3.0
"""Seconds for which a status stands before a newer message, under the same reason, replaces it."""
_READY_WAITS = 10.0
"""Seconds after a gang's start for which saying that it runs gives way to its namespace's other pods."""
_PAUSES = {Lag.REASON: 0.01, Lag.DETAIL: 0.1}
"""Seconds after each write of words, which caps them at 100 and 10 a second in all."""


class Applier(Writer):
    def __init__(
        self,
        context: Context,
        store: Store,
        admission: Admission,
        hand_over: Callable[[Job, Record], Awaitable[float | None]],
    ) -> None:
        super().__init__(context)
        self._store, self._admission = store, admission
        self._hand_over = hand_over
        self._starting: list[str] = []
        """The namespace of each pod that is being created."""
        lanes = context.jobs.namespace_of
        self.queue = WorkQueue("apply", self._apply, _JOBS_AT_ONCE, lanes, self._tell)
        # Creating pods is what hangs most, and must hold up neither statuses nor evictions.
        self.starts = WorkQueue("start", self._start_pods, _JOBS_AT_ONCE, lanes, self._tell)
        self._stopping = Stopping(context, lambda uid, seconds: self.queue.add_later(uid, seconds, rank=1))
        self.words = WorkQueue("explain", self._write_words, 1, lanes)

    @property
    def _requests(self) -> asyncio.Semaphore:
        return TURN.get().lane.requests

    @property
    def saturated(self) -> bool:
        return len(self._starting) >= _JOBS_AT_ONCE // 2

    def attend(self, uid: str) -> None:
        """Have a job looked at, the sooner if pods wait for it."""
        if job := self._jobs.by_uid.get(uid):
            record = self._jobs.record(job)
            rank = 1 if record and lag(job, record) is not Lag.PLACEMENT else 0
            self.queue.add(uid, URGENT if job.evictors else rank)

    def retell(self, uid: str) -> None:
        """Have a job's reason and message written when nothing more urgent is left."""
        job = self._jobs.by_uid.get(uid)
        if job and (record := self._jobs.record(job)):
            behind = lag(job, record)
            if behind is Lag.REASON:
                self.words.add(uid)
            elif behind is Lag.DETAIL:
                self.words.add_later(uid, job.written_at + _MESSAGE_AGE - time.monotonic(), rank=1)

    async def lull(self, longest: float, namespace: str | None = None) -> None:
        until = time.monotonic() + longest
        for queue in (self.queue, self.starts):
            await queue.lull(until - time.monotonic(), namespace)

    def _tell(self, uid: str, trouble: str) -> None:
        job = self._jobs.by_uid.get(uid)
        if job and job.trouble != trouble:
            job.trouble = trouble
            self.retell(uid)
        if not (job and job.to_start and any(self._still_starting(job, run) for run in job.to_start.runs)):
            self.starts.abandon(uid)  # whoever evicted it waits for the pods that are being created

    async def _write_words(self, uid: str) -> None:
        await self.lull(0.5, self._jobs.namespace_of(uid))
        job = self._jobs.by_uid.get(uid)
        if job and (record := self._jobs.record(job)) and (pause := _PAUSES.get(lag(job, record))):
            await self._store.save(job, words=True)
            await asyncio.sleep(pause * self.words.crowd)

    async def _apply(self, uid: str) -> None:
        job = self._jobs.by_uid.get(uid)
        if job is None:
            return
        if job.withdrawn and self._state.removals_pending:  # its last decisions are yet to be published
            self.queue.add_later(uid, 0.05, rank=1)
        elif job.withdrawn:
            await self._clear_away(job)
        elif self._can_wait(job):
            self.queue.add_later(uid, 1, rank=1)
        elif record := await self._store.save(job):
            if job.adopted:
                if again := await self._hand_over(job, record):
                    self.queue.add_later(uid, again - time.time(), rank=1)
            else:
                await self._stopping.stop_pods(job, record)
                job.to_start = record if any(run.stage is Stage.STARTING for run in record.runs) else None
                if job.to_start:
                    self.starts.add(uid)
            await self._expire(job, record)
            self.retell(uid)

    def _can_wait(self, job: Job) -> bool:
        """Whether its status lacks only that it is Ready, in a burst in which GPUs are waiting for pods."""
        burst = self._starting.count(job.namespace) >= _JOBS_AT_ONCE // 4
        if not burst or job.adopted or job.evictors or time.monotonic() > job.written_at + _READY_WAITS:
            return False
        stored, record = job.stored, self._jobs.record(job)
        if not (stored and record and (stored.phase, record.phase) == (Phase.ADMITTED, Phase.RUNNING)):
            return False
        return lag(job, record) is Lag.STATE

    async def _clear_away(self, job: Job) -> None:
        """The garbage collector would delete a deleted job's pods too, but others are waiting for them."""
        job.unpublished = tuple(_last_words(job))
        self._store.publish(job, len(job.unpublished))
        if "orphan" not in job.obj["metadata"].get("finalizers", ()):
            await self._stopping.stop_pods(job, Record())
            await each(self._unfinished_indexes(job), self._delete_job)
        self.queue.cancel_timer(job.uid)
        del self._jobs.by_uid[job.uid]

    def _unfinished_indexes(self, array: Job) -> list[Job]:
        return [job for job in self._jobs.relations.indexes_of(array).values() if not job.over]

    async def _start_pods(self, uid: str) -> None:
        job = self._jobs.by_uid.get(uid)
        if not (job and (record := job.to_start)):
            return
        job.vouched = False
        job.created &= {run.serial for run in record.runs}
        runs = [run for run in record.runs if run.stage is Stage.STARTING and run.serial not in job.created]
        if not any(self._still_starting(job, run) for run in runs):
            return
        workload = self._jobs.workload(job)
        there = {pod.owner for pod in self._pods.of(job.uid).values()}
        missing = [
            (run, spot)
            for run in runs
            for spot in run.spots
            if (spot.task, spot.replica) not in record.succeeded and _owner(job, run, spot) not in there
        ]
        try:
            await self._take_names_back(job, workload, record)
            if not runs[0].extra:
                if len(missing) >= len(runs[0].spots):
                    await self._admission.admit(job)
                await workload.prepare(self._kube, renew=len(missing) >= len(runs[0].spots))
            await each(missing, lambda item: self._start_pod(job, workload, record.attempt, *item))
        except (Refused, ApiError) as error:
            patient = time.time() < runs[0].since + _WEBHOOK_PATIENCE
            if isinstance(error, ApiError) and (patient or not of_a_webhook(error)):
                raise
            if any(self._still_starting(job, run) for run in runs):
                self._state.pods_refused(uid, refusal(error) if isinstance(error, ApiError) else str(error))
        else:
            for run in runs:
                if self._still_starting(job, run):
                    job.created |= {run.serial}
                    self._state.pods_created(job.uid, run.serial)
        self._wake()

    async def _take_names_back(self, job: Job, workload: GpuJobWorkload, record: Record) -> None:
        """A pod on a lost node stays for as long as the node does, and would share its successor's name."""
        serials = {run.serial for run in record.runs}

        async def take_back(pod: OwnPod) -> None:
            async with self._requests:
                await workload.unname(self._kube, pod.name)
            pod.addressed = False

        pods = self._pods.of(job.uid).values()
        await each([p for p in pods if p.addressed and p.owner and p.owner.serial not in serials], take_back)

    async def _start_pod(
        self, job: Job, workload: GpuJobWorkload, attempt: int, run: Run, spot: Spot
    ) -> None:
        async with self._requests:
            if not (job.spec and self._still_starting(job, run)):
                return
            key = f"{job.namespace}/{workload.pod_name(attempt, run, spot)}"
            requests = next((task.requests for task in job.spec.tasks if task.name == spot.task), ())
            self._pods.expect(Pod(key, spot.node, requests, _owner(job, run, spot), bound=False))
            self._starting.append(job.namespace)
            try:
                self._pods.feed.observe(await workload.start(self._kube, attempt, run, spot))
            finally:
                self._starting.remove(job.namespace)
                self._pods.stop_expecting(key)

    def _still_starting(self, job: Job, run: Run) -> bool:
        record = self._jobs.record(job)
        return bool(record and any(r.serial == run.serial and r.stage is Stage.STARTING for r in record.runs))

    async def _expire(self, job: Job, record: Record) -> None:
        if not is_over(job.obj, record):
            return
        self._jobs.dry_runs.release(job.uid)
        self._catalog.ties.forget_job(job.uid)
        ttl = job.obj["spec"].get("ttlSecondsAfterFinished")
        if ttl is None or record.finished_at is None:
            return
        if (left := record.finished_at + ttl - time.time()) > 0 or self._jobs.relations.awaited(job):
            self.queue.add_later(job.uid, max(left, 0.2), rank=2)
            return
        try:
            await self._delete_job(job)
        except ApiError as error:
            if error.status != 409 or not job.deleted:
                raise


def _owner(job: Job, run: Run, spot: Spot) -> Owner:
    return Owner(job.uid, run.serial, spot.task, spot.replica)


def _last_words(job: Job) -> Iterator[Decided]:
    """A deleted job's pods may be seen to go before it does. That lost it no pod, and began no new run."""
    for one in job.unpublished:
        if job.stored and one.decision.run.serial <= job.stored.serial:
            lost = one.decision.reason is Reason.POD_DELETED
            told = replace(one.decision, reason=Reason.DELETED, message="the job was deleted")
            yield replace(one, decision=told) if lost else one
