"""Keeps each array's status, and a GpuJob for each of its indexes that runs or is next in line."""

import time
from collections.abc import Callable
from dataclasses import replace

from gpuyard.controller.reading.tracked import Job
from gpuyard.controller.workqueue import TURN, WorkQueue, each, namespace_in
from gpuyard.controller.writing.statuses import Store, reread
from gpuyard.controller.writing.writer import Context, Writer
from gpuyard.engine.record import Record
from gpuyard.intake.arrays import Index, Tally, following, index_job, round_of, summed_up, tally
from gpuyard.intake.dependencies import Known
from gpuyard.kube import ApiError, Object, resources
from gpuyard.workloads.refusal import passing

_SECOND_LOOK = 10.0


class Arrays(Writer):
    def __init__(self, context: Context, store: Store, attend: Callable[[str], None]) -> None:
        super().__init__(context)
        self._store, self._attend = store, attend
        self._refused: dict[str, str] = {}
        self.queue = WorkQueue("array", self._look, 4, namespace_in)

    def begin(self) -> None:
        """Every job has been listed, so an index that is not known has none."""
        self._jobs.on_array = lambda job: self.queue.add(f"{job.key}/{job.uid}")
        self._jobs.relations.on_index = self._see_index

    def _see_index(self, namespace: str, index: Index) -> None:
        self.queue.add(f"{namespace}/{index.array}/{index.array_uid}")

    async def _look(self, key: str) -> None:
        uid = key.rpartition("/")[2]
        array, refused = self._jobs.by_uid.get(uid), self._refused.pop(uid, "")
        if array is None or array.deleted or not array.array:
            return
        jobs, old = self._jobs.relations.indexes_of(array), array.aside or array.stored
        spec = self._jobs.relations.applied(array, self._catalog.read_job(array.obj), old)
        old = old or Record(queued=(spec.created, spec.sequence))
        known = {index: Known(job.obj, job.stored) for index, job in jobs.items()}
        counts = tally(array.obj, old, known)
        array.aside = summed_up(replace(spec, invalid=spec.invalid or refused), old, counts, time.time())
        if not (record := await self._store.save(array, words=array.stored is None)):
            return
        self._attend(uid)
        try:
            await self._correct(array, jobs, counts)
            for index in [] if record.phase.finished or spec.invalid or spec.suspend else counts.due():
                await self._issue(array, index, jobs.get(index), counts.token)
                TURN.get().progress()
            await each([jobs[index] for index in counts.surplus(known)], self._delete_job)
        except ApiError as error:
            if passing(error):
                raise
            self._refused[uid] = f"the job of an index was refused: {error.message}"
        if refused or uid in self._refused:
            self.queue.add_later(key, _SECOND_LOOK if self._refused.get(uid) == refused else 0)

    async def _correct(self, array: Job, jobs: dict[int, Job], counts: Tally) -> None:
        """Unfinished indexes follow the array's spec, as far as they still can."""
        held = set(counts.beyond_the_limit())

        async def correct(index: int) -> None:
            job, wanted = jobs[index], index_job(array.obj, index, counts.token)
            spec = following(array.obj, job.obj) | ({"suspend": True} if index in held else {})
            if spec != job.obj["spec"] or round_of(job.obj) != counts.token:
                await self._rewrite(job, wanted | {"spec": spec})

        await each([*counts.running, *counts.waiting], correct)

    async def _issue(self, array: Job, index: int, failed: Job | None, token: str) -> None:
        """One after another, since that is their order in the queue."""
        wanted, feed = index_job(array.obj, index, token), self._jobs.feed
        if array.deleted:
            return
        if failed and following(array.obj, failed.obj) != wanted["spec"]:
            await self._delete_job(failed)
        elif failed:
            await self._rewrite(failed, wanted)
        else:
            try:
                feed.observe(await self._kube.create(resources.GPU_JOBS, wanted))
            except ApiError as error:
                if error.status == 409 and not self._jobs.named(
                    f"{array.namespace}/{wanted['metadata']['name']}"
                ):
                    await reread(self._kube, feed, wanted["metadata"])  # an earlier request got no reply
                raise

    async def _rewrite(self, job: Job, wanted: Object) -> None:
        meta = job.obj["metadata"]
        notes = wanted["metadata"]["annotations"] if round_of(job.obj) != round_of(wanted) else {}
        body = wanted | {"metadata": meta | {"annotations": meta.get("annotations", {}) | notes}}
        self._jobs.feed.observe(await self._kube.replace(resources.GPU_JOBS, body))
