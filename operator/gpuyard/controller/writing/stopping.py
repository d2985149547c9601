"""Stops the pods that a job's record no longer wants.

A pod whose log may be wanted is halted rather than deleted. Its kubelet then goes on serving that log, within
its own limits of size, to just those who could read it before.
"""

import time
from collections.abc import Callable

from gpuyard.controller.reading.tracked import Job, OwnPod
from gpuyard.controller.workqueue import TURN, each
from gpuyard.controller.writing.writer import Context, Writer
from gpuyard.engine.model import Owner
from gpuyard.engine.record import Reason, Record, Stage
from gpuyard.kube import ApiError, resources
from gpuyard.workloads import GpuJobWorkload
from gpuyard.workloads.naming import lead_task
from gpuyard.workloads.refusal import of_a_webhook, passing

_ATTEMPTS_KEPT = 3
_HALTED_IN = 10.0
"""Seconds after its grace period by which a halted pod has ended, or else is deleted."""


class Stopping(Writer):
    def __init__(self, context: Context, look_again: Callable[[str, float], None]) -> None:
        """`look_again` gets a job's UID and a number of seconds."""
        super().__init__(context)
        self._look_again = look_again

    async def stop_pods(self, job: Job, record: Record) -> None:
        serials = {run.serial for run in record.runs if run.stage is not Stage.CLAIMED}

        def unwanted(owner: Owner | None) -> bool:
            if owner is None:
                return not job.on_trial
            return owner.serial not in serials or (owner.task, owner.replica) in record.succeeded

        pods = self._pods.of(job.uid).values()
        kept = [pod for pod in pods if pod.gone_by is not None and not pod.deleted]
        doomed = [pod for pod in pods if not pod.over and unwanted(pod.owner)]
        if not (doomed or kept):
            return
        workload = self._jobs.workload(job)
        await each(doomed, lambda pod: self._stop(job, record, workload, pod))
        kept.sort(key=lambda pod: pod.owner.serial if pod.owner else 0)
        await each(kept, lambda pod: self._tend(job, workload, pod, pod in kept[-_ATTEMPTS_KEPT:]))

    async def _stop(self, job: Job, record: Record, workload: GpuJobWorkload, pod: OwnPod) -> None:
        reason = record.reason if record.phase.finished or not record.stop else record.stop.reason
        done = pod.owner and (pod.owner.task, pod.owner.replica) in record.succeeded
        by_itself = pod.worth_keeping and (done or reason in (Reason.POD_FAILED, Reason.COMPLETED))
        # With no grace at all, it would be gone without a word from its kubelet, dead or alive.
        grace = 1 if pod.grace == 0 else None

        async def end(version: str | None) -> None:
            if not (reason is not Reason.COMPLETED and await self._keep(job, workload, pod, version)):
                await workload.stop(self._kube, pod.name, pod.uid, version, grace)

        async with TURN.get().lane.requests:
            if by_itself and await self._halt(job, workload, pod):
                return
            try:
                await end(pod.version)  # It may just have succeeded, or been orphaned.
            except ApiError as error:
                if error.status != 409 or job.deleted:
                    raise
                if not await self._has_succeeded(job, pod):
                    await end(None)
        pod.over = True

    async def _keep(self, job: Job, workload: GpuJobWorkload, pod: OwnPod, version: str | None) -> bool:
        """Halt the first replica, if it has a log and can have its whole grace period."""
        key, owner, gone_by = f"{job.namespace}/{pod.name}", pod.owner, time.time() + pod.grace
        shown = self._state.pod(key)
        node = self._state.nodes.get(shown.node) if shown else None
        first = owner and (owner.task, owner.replica) == (lead_task(job.obj), 0)
        if job.deleted or not (first and pod.started and node) or pod.halted_at is not None:
            return False
        if node.not_ready_since is not None or self._state.cut_at(key) < gone_by:
            return False
        try:
            self._pods.feed.observe(await workload.keep(self._kube, pod.name, pod.uid, version, gone_by))
        except ApiError as error:
            if passing(error) and not of_a_webhook(error):
                raise
            return False
        self._look_again(job.uid, pod.grace + _HALTED_IN)
        return True

    async def _tend(self, job: Job, workload: GpuJobWorkload, pod: OwnPod, recent: bool) -> None:
        """Once it has ended it leaves the job's label, as a deleted one would."""
        left = (pod.gone_by or 0) + _HALTED_IN - time.time()
        if not recent or not (pod.ended or left > 0):
            await workload.stop(self._kube, pod.name, pod.uid, None, 1)
        elif not pod.ended:
            self._look_again(job.uid, left)
        elif pod.listed:
            await workload.shelve(self._kube, pod.name)

    async def _halt(self, job: Job, workload: GpuJobWorkload, pod: OwnPod) -> bool:
        """For one whose main containers have ended. False if that can't be done, or wasn't in time."""
        if pod.halted_at is None:
            try:
                self._pods.feed.observe(await workload.halt(self._kube, pod.name, pod.uid))
            except ApiError as error:
                if passing(error):
                    raise
                return False
        left = (pod.halted_at or time.monotonic()) + pod.grace + _HALTED_IN - time.monotonic()
        if left > 0:
            self._look_again(job.uid, left)
        return left > 0

    async def _has_succeeded(self, job: Job, pod: OwnPod) -> bool:
        current = await self._kube.find(resources.PODS, pod.name, job.namespace)
        if current:
            self._pods.feed.observe(current)
        return bool(current and current.get("status", {}).get("phase") == "Succeeded")
