"""Lets a gang's pods be made only if the namespace's ResourceQuotas have room for all of them.

A quota's status knows only pods that exist. Two gangs that were made at once could each get a part.
"""

from collections.abc import Iterable

from gpuyard.controller.reading.tracked import Job
from gpuyard.controller.workqueue import namespace_in
from gpuyard.controller.writing.resource_quotas import shortfall
from gpuyard.controller.writing.writer import Context, Writer
from gpuyard.engine.record import Stage
from gpuyard.kube import ApiError, Object, resources
from gpuyard.workloads import Refused

Gang = list[tuple[Object, int]]


class Admission(Writer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._quotas: dict[str, dict[str, Object]] = {}
        self._launched: dict[Job, None] = {}
        self._short: dict[Job, None] = {}

    def see_quota(self, key: str, obj: Object | None) -> None:
        namespace = namespace_in(key)
        known = self._quotas.pop(namespace, {})
        known.pop(key, None)
        if known := known | ({key: obj} if obj else {}):
            self._quotas[namespace] = known
        for job in [job for job in self._short if job.namespace == namespace or job.deleted]:
            if job.deleted or not shortfall(known.values(), self._gang(job)):
                del self._short[job]
                job.over_quota = ""
                self._jobs.show_again(job.uid)

    def promised(self, job: Job) -> Gang:
        """The pods of the namespace's other gangs that are admitted, and may not exist yet."""
        return self._gangs(job, (*self._claimed(), *self._starting()))

    async def admit(self, job: Job) -> None:
        """Raises Refused, or an ApiError while it is too early to tell."""
        if job.namespace not in self._quotas:
            return
        earlier = self._starting()
        quotas = await self._kube.list(resources.RESOURCE_QUOTAS, job.namespace)
        own, claimed = self._gang(job), self._gangs(job, self._claimed())
        if problem := shortfall(quotas, own + claimed):
            if shortfall(self._quotas.get(job.namespace, {}).values(), own):
                job.over_quota, self._short[job] = problem, None
                self._jobs.show_again(job.uid)
            raise Refused(problem)
        # Those that are being made may be counted twice, so they only make it wait.
        if shortfall(quotas, own + claimed + self._gangs(job, earlier + self._starting())):
            raise ApiError(409, "Conflict", "another gang's pods are being made under its ResourceQuota")
        self._launched[job] = None

    def _claimed(self) -> list[Job]:
        return [job for uid in self._state.claimed() if (job := self._jobs.by_uid.get(uid))]

    def _starting(self) -> list[Job]:
        records = ((job, self._jobs.record(job)) for job in self._launched)
        self._launched = {
            job: None for job, one in records if one and one.runs and one.runs[0].stage is Stage.STARTING
        }
        return list(self._launched)

    def _gangs(self, job: Job, others: Iterable[Job]) -> Gang:
        rivals = (one for one in dict.fromkeys(others) if one is not job and one.namespace == job.namespace)
        return [pods for one in rivals for pods in self._gang(one)]

    def _gang(self, job: Job) -> Gang:
        """Gated pods have no dry run, and are counted already. Nor does a quota see exact devices."""
        specs, record = self._jobs.dry_runs.verdict(job.uid).defaulted or {}, self._jobs.record(job)
        exact = {spot.task for run in (record.runs if record else ()) for spot in run.spots if spot.devices}
        return [
            ({"spec": specs[task.name], "without": task.resource * (task.name in exact)}, task.min_replicas)
            for task in (job.spec.tasks if job.spec else ())
            if task.name in specs
        ]
