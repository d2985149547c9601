"""Keeps one GpuJob, equal to what it asks for, for each Job, pod and gang that has joined the queue."""

import time
from collections.abc import Callable

from gpuyard.adoption import batch
from gpuyard.adoption.members import digest
from gpuyard.adoption.source import FIXED, GANG, IMMUTABLE, Source, differing
from gpuyard.adoption.sources import is_stand_in
from gpuyard.api import names
from gpuyard.controller.reading.jobs import Jobs
from gpuyard.controller.reading.tracked import Job
from gpuyard.controller.watching.feed import Feed
from gpuyard.controller.workqueue import WorkQueue, namespace_in
from gpuyard.controller.writing.events import Events
from gpuyard.intake.lenient import mapping
from gpuyard.kube import ApiError, Client, Object, resources
from gpuyard.workloads.refusal import passing

LINGER = 30.0
"""Seconds for which a gang without pods keeps its GpuJob, and so its place in the queue."""
_SECOND_LOOK = 15.0
_MADE_FOR = f"{names.GROUP}/made-for"
"""On a gang's GpuJob: which pods were waiting when it was created."""


class StandIns:
    def __init__(self, kube: Client, jobs: Jobs, events: Events, wake: Callable[[], None]) -> None:
        self._kube = kube
        self._jobs = jobs
        self._events = events
        self._wake = wake
        self._sources = jobs.sources
        self._empty_since: dict[str, float] = {}
        self._begun = False
        self.feed = Feed(resources.JOBS, self._see_job, labels=names.TEAM_LABEL)
        # One worker keeps a namespace's order of arrival.
        self.queue = WorkQueue("adopt", self._match, 1, namespace_in, self._note_delay)

    def begin(self) -> None:
        """Every kind has been listed, so what is not known does not exist."""
        self._begun = True
        found = [(source, key) for key in self._sources if (source := self._sources.get(key))]
        for _, key in sorted(found, key=lambda item: item[0].meta["creationTimestamp"]):
            self.queue.add(key)
        for job in self._jobs.by_uid.values():
            if is_stand_in(job.obj):
                self.queue.add(job.key)

    def see_pod(self, name: str, pod: Object | None) -> None:
        for key in self._sources.set_pod(name, pod):
            self._touch(key)

    def see_gpu_job(self, key: str, obj: Object | None) -> None:
        if key in self._sources or (obj and is_stand_in(obj)):
            self._touch(key)

    def _see_job(self, name: str, job: Object | None) -> None:
        for key in self._sources.set_job(name, job):
            self._touch(key)

    def _touch(self, key: str) -> None:
        if job := self._jobs.named(key):
            self._jobs.unread[job.uid] = None
        self._wake()
        if self._begun:
            self.queue.add(key)

    def _note_delay(self, key: str, trouble: str) -> None:
        if trouble and not self._jobs.named(key) and (source := self._sources.get(key)):
            self._events.warn(source, "NotQueued", f"its GpuJob can't be created yet: {trouble}")

    async def _match(self, key: str) -> None:
        job = self._jobs.named(key)
        source = self._sources.get(key, job.uid if job else "")
        if job and not is_stand_in(job.obj):
            if source:
                self._events.warn(source, "NotQueued", f"it needs the name of the GpuJob {job.name}")
        elif source is None:
            await self._retire(key, job)
        else:
            self._empty_since.pop(key, None)
            if source.problem and not source.outcome:
                self._events.warn(source, "OutsideQueue" if source.outside else "InvalidSpec", source.problem)
            if job:
                await self._correct(job, source)
            elif _may_run(source):
                await self._create(key, source)

    async def _retire(self, key: str, job: Job | None) -> None:
        if job and job.obj["spec"]["adopted"] == GANG and job.stored and job.stored.attempt:
            left = self._empty_since.setdefault(key, time.monotonic()) + LINGER - time.monotonic()
            if left > 0:
                self.queue.add_later(key, left)
                return
        self._empty_since.pop(key, None)
        if job:
            await self._delete(job)

    async def _create(self, key: str, source: Source) -> None:
        namespace, _, name = key.partition("/")
        meta: Object = {"name": name, "namespace": namespace, "ownerReferences": source.owners}
        if source.kind == GANG:
            meta["annotations"] = {_MADE_FOR: _waiting(source)}
        body = {"apiVersion": names.API_VERSION, "kind": names.JOB_KIND, "metadata": meta}
        try:
            self._jobs.feed.observe(await self._kube.create(resources.GPU_JOBS, body | {"spec": source.spec}))
        except ApiError as error:
            if passing(error):
                raise
            if error.status != 409:  # otherwise the watch is about to bring it
                self._events.warn(source, "NotQueued", f"its GpuJob was refused: {error.message}")
            self.queue.add_later(key, _SECOND_LOOK)
        else:
            if not source.problem:
                self._events.tell(source, "Queued", f"see kubectl get gpujob {name} -o wide")

    async def _correct(self, job: Job, source: Source) -> None:
        meta, stored = job.obj["metadata"], job.stored
        if stored and stored.phase.finished:
            if source.kind == GANG and _starts_over(job, source):
                await self._delete(job)
            return
        stale = differing(job.obj["spec"], source.spec)
        if (stored and stored.runs) or source.outcome:
            stale.difference_update(FIXED)
        elif source.missing:
            stale.discard("tasks")
        if stale.intersection(IMMUTABLE):
            await self._delete(job)
            return
        change: Object = {"metadata": {"resourceVersion": meta["resourceVersion"]}}
        owned_by = {owner["uid"] for owner in meta.get("ownerReferences", ())}
        if any(owner["uid"] not in owned_by for owner in source.owners):
            change["metadata"]["ownerReferences"] = source.owners
        elif not stale:
            return
        change["spec"] = {name: source.spec.get(name) for name in stale}
        self._jobs.feed.observe(await self._kube.patch(resources.GPU_JOBS, job.name, change, job.namespace))

    async def _delete(self, job: Job) -> None:
        version = job.obj["metadata"]["resourceVersion"]
        await self._kube.delete(resources.GPU_JOBS, job.name, job.namespace, resource_version=version)


def _may_run(source: Source) -> bool:
    if source.outcome:
        return False
    return not batch.failing(source.job) if source.job else any(pod.live for pod in source.members)


def _waiting(source: Source) -> str:
    """Tells one set of waiting pods from another, and is empty for none."""
    uids = sorted(pod.meta["uid"] for pod in source.members if pod.waiting)
    return digest(" ".join(uids)) if uids else ""


def _starts_over(job: Job, source: Source) -> bool:
    """Never for the same pods again: they would fail the same way, without end."""
    tried = mapping(job.obj, "metadata", "annotations").get(_MADE_FOR)
    return _waiting(source) not in ("", tried) and not any(pod.seat and pod.live for pod in source.members)
