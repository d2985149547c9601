"""Gives a restored job its pods back, before the engine hears of it and finds them missing or in its way.

Once a job is in the queue it takes none: a pod of its origin that turns up then is deleted, so that the
job neither runs twice nor can be handed a pod that it did not make. Meanwhile its namespace's new jobs
wait too, or they would take its quota.
"""

import contextlib
import time
from math import inf

from gpuyard.controller.reading.tracked import Job
from gpuyard.controller.workqueue import WorkQueue, each, namespace_in
from gpuyard.controller.writing.statuses import write_status
from gpuyard.controller.writing.writer import Context, Writer
from gpuyard.engine.record import Reason
from gpuyard.intake.status import job_status
from gpuyard.kube import Object, resources
from gpuyard.workloads import Refused, naming
from gpuyard.workloads.orphans import Orphan, origin_of, read_orphan, record_from

_GATHERING, _PATIENCE = 10.0, 30.0
"""Seconds for which a job is held: for the rest of its gang to be bound, and in all."""


class Orphans(Writer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._job_of: dict[str, str] = {}
        self._by_job: dict[str, dict[str, Orphan]] = {}
        self._held: set[Job] = set()
        self._behind: set[str] = set()
        self.queue = WorkQueue("take back", self._settle, 8, namespace_in)

    def look(self, *, at_all: bool = False) -> None:
        """Call it before jobs are shown to the engine, since one that is held makes others wait."""
        for key in self._by_job:
            if (job := self._jobs.named(key)) and (at_all or job.uid in self._jobs.unread):
                self._consider(job)
        if over := {job for job in self._held if job.deleted or _held_for(job) >= _PATIENCE}:
            self._held -= over
            while self._behind:
                self._jobs.show_again(self._behind.pop())

    def see_pod(self, key: str, pod: Object | None) -> None:
        if former := self._job_of.pop(key, None):
            del self._by_job[former][key]
            if not self._by_job[former]:
                del self._by_job[former]
        if pod and (orphan := read_orphan(pod)):
            self._job_of[key] = orphan.job
            self._by_job.setdefault(orphan.job, {})[key] = orphan
            self.queue.add(orphan.job)

    def holds(self, job: Job) -> bool:
        """Whether the engine must not be shown the job yet."""
        if job.key in self._by_job:
            self._consider(job)
        waits = any(held.namespace == job.namespace for held in self._held) and _unqueued(job)
        if waits := waits or job in self._held:
            self._behind.add(job.uid)
        return waits

    def _consider(self, job: Job) -> None:
        self.queue.add(job.key)
        if job.held_since is None and self._may_take(job) and self._of(job):
            job.held_since = time.monotonic()
            self._held.add(job)

    def _of(self, job: Job) -> list[Orphan]:
        origin = "" if job.adopted else origin_of(job.obj)
        return [pod for pod in self._by_job.get(job.key, {}).values() if pod.origin == origin]

    def _may_take(self, job: Job) -> bool:
        """Without a placement it must be valid, which includes that its team serves its namespace."""
        if job.stored and job.stored.runs:
            return job.spec is None
        return _unqueued(job) and not self._catalog.read_job(job.obj).invalid

    async def _settle(self, key: str) -> None:
        job = self._jobs.named(key)
        if job is None:
            return
        if _held_for(job) < _PATIENCE and not await self._take_back(job):
            self.queue.add_later(key, 0.5)
            return
        if job.held_since not in (None, -inf):
            job.held_since = -inf
            self._jobs.show_again(job.uid)
        # What somebody took from this very job is theirs. One whose team is yet to be restored must wait.
        own = naming.pod_prefix(job.name, job.uid)
        strays = [pod for pod in self._of(job) if pod.live and not pod.meta["name"].startswith(own)]
        if strays and job.spec and (job.held_since or not _unqueued(job)) and await self._exists(job):
            await self._delete_pods(pod.meta for pod in strays)

    async def _take_back(self, job: Job) -> bool:
        """The status first, so that a restart can go on from it. False while it is too early to tell."""
        if not (job.stored and job.stored.runs):
            spec = self._catalog.read_job(job.obj, self._jobs.dry_runs.verdict(job.uid).defaulted)
            gpu_names = {flavor.resource_name for flavor in self._catalog.flavors.values()}
            record = None if spec.invalid else record_from(self._of(job), spec, gpu_names)
            if record is None:
                return _held_for(job) > _GATHERING
            await write_status(self._kube, self._jobs.feed, job.obj, job_status(record, job.obj, time.time()))
        stored, workload = job.stored, self._jobs.workload(job)
        if not (stored and stored.runs and await self._exists(job)):
            return False

        async def own(pod: Orphan) -> None:
            self._pods.feed.observe(await workload.own(self._kube, pod.meta))

        await each([pod for pod in self._of(job) if pod.belongs_to(stored)], own)
        with contextlib.suppress(Refused):  # its next attempt will say so
            await workload.prepare(self._kube, renew=False)
        return True

    async def _exists(self, job: Job) -> bool:
        """The pods of an orphaning deletion may be seen to lose their owner before the job is seen to go."""
        if current := await self._kube.find(resources.GPU_JOBS, job.name, job.namespace):
            self._jobs.feed.observe(current)
        return current is not None and not job.deleted


def _held_for(job: Job) -> float:
    return _PATIENCE if job.held_since is None else time.monotonic() - job.held_since


def _unqueued(job: Job) -> bool:
    """It has never been placed, and is new or invalid."""
    stored = job.stored
    if stored and (stored.serial or stored.phase.finished):
        return False
    return bool(job.spec.invalid) if job.spec else stored is None or stored.reason is Reason.INVALID_SPEC
