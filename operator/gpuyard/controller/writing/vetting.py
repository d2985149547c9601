"""Vouches for a job's pods before anyone is evicted for them.

Normally that takes a dry run and a sum against the namespace's ResourceQuotas. Once the API server has
refused one of the job's pods, it takes a trial: all of them are really created, gated, and deleted again.

The engine lends nothing while it waits for the answer. So in a namespace whose requests hang it is told no,
the vetting goes on, and a late yes is kept for when it asks again.
"""

import asyncio
import contextlib
from collections.abc import Callable

from gpuyard.controller.reading.tracked import Job
from gpuyard.controller.workqueue import TURN, UNANSWERED, WorkQueue, each
from gpuyard.controller.writing.admission import Admission
from gpuyard.controller.writing.resource_quotas import shortfall
from gpuyard.controller.writing.writer import Context, Writer
from gpuyard.engine.model import JobSpec
from gpuyard.kube import ApiError, Object, resources
from gpuyard.workloads import GpuJobWorkload, Refused
from gpuyard.workloads.references import must_exist
from gpuyard.workloads.refusal import of_a_webhook, refusal, refusals

_DEADLINE, _DEADLINE_PER_POD = 40, 0.1
_REFUND_SECONDS = 5


class Vetting(Writer):
    def __init__(self, context: Context, admission: Admission, done: Callable[[str], None]) -> None:
        super().__init__(context)
        self._admission, self._done = admission, done
        self.queue = WorkQueue("vet", self._vet, 4, self._jobs.namespace_of, self._note_delay)
        self._asked: set[str] = set()

    def ask(self, uid: str) -> None:
        self._asked.add(uid)
        if (job := self._jobs.by_uid.get(uid)) and job.vouched:
            job.vouched = False
            self._answer(uid, "")
        else:
            self.queue.add(uid)
            self._note_delay(uid, self.queue.trouble(self._jobs.namespace_of(uid)))

    def _note_delay(self, uid: str, trouble: str) -> None:
        if trouble and uid in self._asked:
            self._answer(uid, trouble)

    def _answer(self, uid: str, error: str) -> None:
        self._asked.discard(uid)
        self._state.vetted(uid, error)
        self._done(uid)

    async def _vet(self, uid: str) -> None:
        job, error = self._jobs.by_uid.get(uid), ""
        if job and job.spec and (record := self._jobs.record(job)):
            pods = sum(task.min_replicas for task in job.spec.tasks)
            try:
                async with asyncio.timeout(_DEADLINE + _DEADLINE_PER_POD * pods):
                    await self._insist(job, job.spec, record.attempt + 1, trial=record.refusals > 0)
            except TimeoutError:
                error = UNANSWERED
            except ApiError as refused:
                error = refusal(refused)
            except Exception as refused:
                error = str(refused) or repr(refused)
        if job and uid not in self._asked and (record := self._jobs.record(job)) and not record.runs:
            job.vouched = not error
            if error:
                self._state.pods_refused(uid, error)
        self._answer(uid, error)

    async def _insist(self, job: Job, spec: JobSpec, attempt: int, *, trial: bool) -> None:
        while True:
            try:
                return await self._try(job, spec, attempt, trial=trial)
            except ApiError as error:
                if of_a_webhook(error) or not (error.transient or error.status == 409):
                    raise
                await asyncio.sleep(0.5)

    async def _try(self, job: Job, spec: JobSpec, attempt: int, *, trial: bool) -> None:
        if job.adopted:
            return await self._try_adopted(job)
        workload = self._jobs.workload(job)
        gang = []
        for task in spec.tasks:
            if size := task.min_replicas:
                gang.append((await workload.rehearse(self._kube, attempt, task.name, size - 1), size))
                TURN.get().progress()
        for probe in workload.probes().values():
            await must_exist(self._kube, job.namespace, probe["spec"])
        if problem := await self._shortfall(job, gang):
            raise Refused(problem)
        if trial:
            await self._trial(job, spec, workload, attempt)
            await self._await_refund(job, gang)

    async def _try_adopted(self, job: Job) -> None:
        """Gated pods have passed admission, but must still be there. A Job's have yet to pass it."""
        workload = self._jobs.workloads.behind(job.obj)
        if workload is None or workload.missing:
            raise Refused(workload.missing if workload else "its pods are gone")
        sizes, gang = {task["name"]: task.get("replicas", 1) for task in workload.spec["tasks"]}, []
        for task, probe in workload.probes().items():
            await must_exist(self._kube, job.namespace, probe["spec"])
            with refusals(f"its {workload.kind}"):
                pod = await self._kube.create(resources.PODS, probe, job.namespace, dry_run=True)
            gang.append((pod, sizes.get(task, 0)))
        # Pods of its own that are still leaving count against the ResourceQuotas, and will be refunded.
        leaving = any(not pod.finished for pod in workload.members)
        if gang and not leaving and (problem := await self._shortfall(job, gang)):
            raise Refused(problem)

    async def _shortfall(self, job: Job, gang: list[tuple[Object, int]]) -> str:
        quotas = await self._kube.list(resources.RESOURCE_QUOTAS, job.namespace)
        return shortfall(quotas, gang + self._admission.promised(job)) if quotas else ""

    async def _trial(self, job: Job, spec: JobSpec, workload: GpuJobWorkload, attempt: int) -> None:
        """Pods that a crash leaves behind belong to no run, so the applier deletes them."""
        made: list[Object] = []

        async def create(pod: tuple[str, int]) -> None:
            made.append(await workload.rehearse(self._kube, attempt, *pod, for_real=True))

        job.on_trial = True
        try:
            await workload.prepare(self._kube, renew=False)
            await each(((task.name, n) for task in spec.tasks for n in range(task.min_replicas)), create)
            await self._delete_pods(pod["metadata"] for pod in made)
        finally:
            job.on_trial = False

    async def _await_refund(self, job: Job, gang: list[tuple[Object, int]]) -> None:
        """A ResourceQuota is refunded only after a while, and the real pods need what the trial took."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_REFUND_SECONDS):
                while await self._shortfall(job, gang):
                    TURN.get().progress()
                    await asyncio.sleep(0.1)
