"""Keeps one GpuJob, equal to what it asks for, for each workload that has joined the queue."""

import time
from functools import partial

from gpuyard.adoption.kinds import GANGS, is_stand_in
from gpuyard.adoption.workload import FIXED, IMMUTABLE, Workload, differing
from gpuyard.api import names
from gpuyard.controller.reading.tracked import Job
from gpuyard.controller.watching.feed import Feed
from gpuyard.controller.workqueue import WorkQueue, namespace_in
from gpuyard.controller.writing.writer import Context, Writer
from gpuyard.intake.lenient import mapping
from gpuyard.kube import ApiError, Object, resources
from gpuyard.workloads.refusal import passing

_SECOND_LOOK = 15.0
_LINGER = 30.0
"""Seconds for which a gang keeps its stand-in, and so its place in the queue, once it has no pods."""


class StandIns(Writer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._workloads = self._jobs.workloads
        self._empty_since: dict[str, float] = {}
        self._begun = False
        self.feeds = {"Job": Feed(resources.JOBS, partial(self.see_object, "Job"), labels=names.TEAM_LABEL)}
        """By kind. Those of the table come and go."""
        # One worker keeps a namespace's order of arrival.
        self.queue = WorkQueue("adopt", self._match, 1, namespace_in, self._note_delay)

    def begin(self) -> None:
        """Every kind has been listed, so what is not known does not exist."""
        self._begun = True
        found = [(workload, key) for key in self._workloads if (workload := self._workloads.get(key))]
        for _, key in sorted(found, key=lambda item: item[0].meta["creationTimestamp"]):
            self.queue.add(key)
        for job in self._jobs.by_uid.values():
            if is_stand_in(job.obj):
                self.queue.add(job.key)

    def see_pod(self, name: str, pod: Object | None) -> None:
        for key in self._workloads.set_pod(name, pod):
            self._touch(key)

    def see_gpu_job(self, key: str, obj: Object | None) -> None:
        if key in self._workloads or (obj and is_stand_in(obj)):
            self._touch(key)

    def see_object(self, kind: str, name: str, obj: Object | None) -> None:
        for key in self._workloads.set_object(kind, name, obj):
            self._touch(key)

    def see_kind(self, kind: str) -> None:
        """Its objects have become known, or unknown."""
        for job in list(self._jobs.by_uid.values()):
            if job.obj["spec"].get("adopted") == kind:
                self._touch(job.key)

    def _touch(self, key: str) -> None:
        if job := self._jobs.named(key):
            self._jobs.unread[job.uid] = None
        self._wake()
        if self._begun:
            self.queue.add(key)

    def _note_delay(self, key: str, trouble: str) -> None:
        if trouble and not self._jobs.named(key) and (workload := self._workloads.get(key)):
            self._events.warn(workload, "NotQueued", f"its GpuJob can't be created yet: {trouble}")

    async def _match(self, key: str) -> None:
        job = self._jobs.named(key)
        workload = self._workloads.get(key, job.uid if job else "")
        if job and not is_stand_in(job.obj):
            if workload:
                self._events.warn(workload, "NotQueued", f"it needs the name of the GpuJob {job.name}")
        elif workload is None:
            await self._retire(key, job)
        else:
            self._empty_since.pop(key, None)
            if workload.problem and not workload.outcome:
                self._events.warn(
                    workload, "OutsideQueue" if workload.outside else "InvalidSpec", workload.problem
                )
            if job:
                await self._correct(job, workload)
            elif workload.may_run:
                await self._create(key, workload)

    async def _retire(self, key: str, job: Job | None) -> None:
        if job and self._workloads.unseen(job.obj):
            return
        if job and job.stored and job.stored.attempt and job.obj["spec"]["adopted"] in GANGS:
            left = self._empty_since.setdefault(key, time.monotonic()) + _LINGER - time.monotonic()
            if left > 0:
                self.queue.add_later(key, left)
                return
        self._empty_since.pop(key, None)
        if job:
            await self._delete_job(job)

    async def _create(self, key: str, workload: Workload) -> None:
        namespace, _, name = key.partition("/")
        meta: Object = {"name": name, "namespace": namespace, "ownerReferences": workload.owners}
        if notes := workload.notes():
            meta["annotations"] = notes
        body = {"apiVersion": names.API_VERSION, "kind": names.JOB_KIND, "metadata": meta}
        try:
            self._jobs.feed.observe(
                await self._kube.create(resources.GPU_JOBS, body | {"spec": workload.spec})
            )
        except ApiError as error:
            if passing(error):
                raise
            if error.status != 409:  # otherwise the watch is about to bring it
                self._events.warn(workload, "NotQueued", f"its GpuJob was refused: {error.message}")
            self.queue.add_later(key, _SECOND_LOOK)
        else:
            if not workload.problem:
                self._events.tell(workload, "Queued", f"see kubectl get gpujob {name} -o wide")

    async def _correct(self, job: Job, workload: Workload) -> None:
        meta, stored = job.obj["metadata"], job.stored
        if stored and stored.phase.finished:
            if workload.starts_over(mapping(meta, "annotations")):
                await self._delete_job(job)
            return
        stale = differing(job.obj["spec"], workload.spec)
        if (stored and stored.runs) or workload.outcome:
            stale.difference_update(FIXED)
        elif workload.missing:
            stale.discard("tasks")
        if stale.intersection(IMMUTABLE):
            await self._delete_job(job)
            return
        change: Object = {"metadata": {"resourceVersion": meta["resourceVersion"]}}
        owned_by = {owner["uid"] for owner in meta.get("ownerReferences", ())}
        if any(owner["uid"] not in owned_by for owner in workload.owners):
            change["metadata"]["ownerReferences"] = workload.owners
        elif not stale:
            return
        change["spec"] = {name: workload.spec.get(name) for name in stale}
        self._jobs.feed.observe(await self._kube.patch(resources.GPU_JOBS, job.name, change, job.namespace))
