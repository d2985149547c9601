"""Vouches for a job's pods before anyone is evicted for them.

Normally that takes a dry run and a sum against the namespace's ResourceQuotas. Once the API server has
refused one of the job's pods, it takes a trial: all of them are really created, gated, and deleted again.
"""

import asyncio
import contextlib
from collections.abc import Callable

from gpuyard.controller.applier import each
from gpuyard.controller.job import Job
from gpuyard.controller.jobs import Jobs
from gpuyard.controller.quotas import shortfall
from gpuyard.controller.workqueue import WorkQueue
from gpuyard.engine.model import JobSpec
from gpuyard.engine.state import State
from gpuyard.kube import ApiError, Client, Object, resources
from gpuyard.workloads import Refused, Workload
from gpuyard.workloads.refusal import refusals

_DEADLINE, _DEADLINE_PER_POD = 20, 0.1
_REFUND_SECONDS = 5


class Vetting:
    def __init__(self, kube: Client, state: State, jobs: Jobs, done: Callable[[str], None]) -> None:
        self._kube = kube
        self._state = state
        self._jobs = jobs
        self._done = done
        self.queue = WorkQueue("vet", self._vet, workers=4)

    async def _vet(self, uid: str) -> None:
        """Always answers, and in bounded time, since the engine lends nothing until it has."""
        job, error = self._jobs.by_uid.get(uid), ""
        if job and job.spec and (record := self._jobs.record(job)):
            pods = sum(task.min_replicas for task in job.spec.tasks)
            try:
                async with asyncio.timeout(_DEADLINE + _DEADLINE_PER_POD * pods):
                    await self._insist(job, job.spec, record.attempt + 1, trial=record.refusals > 0)
            except TimeoutError:
                error = "the API server did not say in time whether it would accept the pods"
            except Exception as refused:
                error = str(refused) or repr(refused)
        if uid in self._state.jobs:
            self._state.vetted(uid, error)
        self._done(uid)

    async def _insist(self, job: Job, spec: JobSpec, attempt: int, *, trial: bool) -> None:
        while True:
            try:
                return await self._try(job, spec, attempt, trial=trial)
            except ApiError as error:
                if not error.transient and error.status != 409:
                    raise
                await asyncio.sleep(0.5)

    async def _try(self, job: Job, spec: JobSpec, attempt: int, *, trial: bool) -> None:
        if job.adopted:
            return await self._try_adopted(job)
        workload = self._jobs.workload(job)
        gang = [
            (
                await workload.rehearse(self._kube, attempt, task.name, task.min_replicas - 1),
                task.min_replicas,
            )
            for task in spec.tasks
            if task.min_replicas
        ]
        if problem := await self._shortfall(job, gang):
            raise Refused(problem)
        if trial:
            await self._trial(job, spec, workload, attempt)
            await self._await_refund(job, gang)

    async def _try_adopted(self, job: Job) -> None:
        """Gated pods have passed admission, but must still be there. A Job's have yet to pass it."""
        source = self._jobs.sources.behind(job.obj)
        if source is None or source.missing:
            raise Refused(source.missing if source else "its pods are gone")
        for probe in self._jobs.sources.probes(job.obj).values():
            with refusals("its Job"):
                pod = await self._kube.create(resources.PODS, probe, job.namespace, dry_run=True)
            # Pods of its own that are still leaving count against the ResourceQuotas, and will be refunded.
            if not source.members and (problem := await self._shortfall(job, [(pod, source.size)])):
                raise Refused(problem)

    async def _shortfall(self, job: Job, gang: list[tuple[Object, int]]) -> str:
        return shortfall(await self._kube.list(resources.RESOURCE_QUOTAS, job.namespace), gang)

    async def _trial(self, job: Job, spec: JobSpec, workload: Workload, attempt: int) -> None:
        """Pods that a crash leaves behind belong to no run, so the applier deletes them."""
        made: list[Object] = []

        async def create(pod: tuple[str, int]) -> None:
            made.append(await workload.rehearse(self._kube, attempt, *pod, for_real=True))

        async def delete(pod: Object) -> None:
            await self._kube.delete(resources.PODS, pod["metadata"]["name"], job.namespace)

        job.on_trial = True
        try:
            await workload.prepare(self._kube, renew=False)
            await each(((task.name, n) for task in spec.tasks for n in range(task.min_replicas)), create)
            await each(made, delete)
        finally:
            job.on_trial = False

    async def _await_refund(self, job: Job, gang: list[tuple[Object, int]]) -> None:
        """A ResourceQuota is refunded only after a while, and the real pods need what the trial took."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_REFUND_SECONDS):
                while await self._shortfall(job, gang):
                    await asyncio.sleep(0.1)
