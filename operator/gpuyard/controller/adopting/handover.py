"""Makes an adopted workload match its stored record, and tells the engine what its controller has decided.

Each kind says in `adoption` how it is started and stopped, with the steps that are carried out here. A
pod's seat is written with its pin, so the pods and the record say all that a restart needs.
"""

import time

from gpuyard.adoption.members import Member
from gpuyard.adoption.workload import Workload
from gpuyard.api import names
from gpuyard.controller.reading.tracked import Job
from gpuyard.controller.watching.feed import Feed
from gpuyard.controller.workqueue import each
from gpuyard.controller.writing.statuses import reread
from gpuyard.controller.writing.writer import Context, Writer
from gpuyard.engine.model import Owner, Pod, PodPhase
from gpuyard.engine.record import Reason, Record, Run, Spot, Stage
from gpuyard.intake.containers import main_containers
from gpuyard.intake.cost import pod_requests
from gpuyard.intake.lenient import mapping
from gpuyard.intake.pods import HALTED, seat_text
from gpuyard.kube import ApiError, Object
from gpuyard.workloads.pinning import pinned
from gpuyard.workloads.refusal import Refused, refusals


async def hand_over(context: Context, feeds: dict[str, Feed], job: Job, record: Record) -> float | None:
    """`feeds` are by kind of workload. Returns when to call it again even if nothing changes."""
    if workload := context.jobs.workloads.behind(job.obj):
        return await Handover(context, feeds, job, record, workload).apply()
    if record.entitlement:
        context.state.requeue(job.uid, record.runs[0].serial, Reason.POD_DELETED, "its pods are gone")
        context.wake()
    return None


class Handover(Writer):
    """The `adoption.steps.Steps` for one workload and one record."""

    def __init__(
        self, context: Context, feeds: dict[str, Feed], job: Job, record: Record, workload: Workload
    ) -> None:
        super().__init__(context)
        self._feeds, self._job, self._workload = feeds, job, workload
        self.uid, self.record = job.uid, record
        self.run = record.runs[0] if record.entitlement else None

    async def apply(self) -> float | None:
        workload, record, run = self._workload, self.record, self.run
        if workload.outcome and not record.phase.finished:
            self.finish(*workload.outcome)
            return None
        if record.phase.finished and record.reason is Reason.USER_AT_LIMIT:
            self.tell_stop()
        try:
            if not await workload.stop(self) and run:
                await workload.start(self, run)
        except Refused as refused:
            if self._current():
                self.requeue(Reason.INVALID_SPEC, str(refused))
        spec = self._job.spec
        return await self._end_stragglers(spec.readiness.recovery_timeout) if spec else None

    async def _end_stragglers(self, patience: float) -> float | None:
        """End the pods whose main containers have ended, since their controller goes by the phase alone."""
        later = []
        for _, pod in self._workload.seated(self):
            if not pod.live or not pod.outcome or pod.halted:
                continue
            if pod.outcome is PodPhase.FAILED:
                await self._patch(self._pods.feed, pod.meta, {"spec": {"activeDeadlineSeconds": HALTED}})
            elif time.time() >= pod.ended_at + patience:
                # A kubelet stops a pod that is marked as finished: at once, if more than its status changes.
                meta = {"annotations": {names.STOPPED_ANNOTATION: "true"}}
                change = {"metadata": meta, "status": {"phase": "Succeeded"}}
                await self._patch(self._pods.feed, pod.meta, change, "status")
            else:
                later.append(pod.ended_at + patience)
        return min(later, default=None)

    async def fill(self, vacant: list[Spot]) -> bool:
        run = self.run
        assert run
        waiting: dict[str | None, list[Member]] = {}
        for pod in reversed(self._workload.members):
            if pod.waiting:
                waiting.setdefault(self._workload.task_of(pod, self._job.spec), []).append(pod)
        pairs = [(waiting[spot.task].pop(), spot) for spot in vacant if waiting.get(spot.task)]
        enough, starting = len(pairs) == len(vacant), run.stage is Stage.STARTING
        if enough or not starting or self._workload.seated(self):
            await each(pairs, lambda pair: self._ungate(run, *pair))
            if starting and self._current():
                self._state.pods_created(self.uid, run.serial)
                self._wake()
        return enough

    async def _ungate(self, run: Run, pod: Member, spot: Spot) -> None:
        if not self._current():
            return
        job, seat = self._job, Owner(self.uid, run.serial, spot.task, spot.replica)
        spec = pinned(pod.spec, spot.node, self._catalog.flavor_tolerations(spot.flavor))
        # The stand-in of a Job has its template, without the containers that admission adds.
        written = self._catalog.templates(job.obj).get(spot.task, {}).get("spec", pod.spec)
        main = main_containers(written, {flavor.resource_name for flavor in self._catalog.flavors.values()})
        notes = {names.SEAT_ANNOTATION: seat_text(seat), names.MAIN_ANNOTATION: ",".join(main)}
        pin = {key: spec.get(key) for key in ("affinity", "tolerations", "schedulingGates")}
        expected = Pod(f"{job.namespace}/{pod.name}", spot.node, pod_requests(pod.spec), seat, bound=False)
        with self._pods.assuming(expected), refusals(f"pod {pod.name} can't be pinned"):
            await self._patch(self._pods.feed, pod.meta, {"metadata": {"annotations": notes}, "spec": pin})

    async def patch(self, change: Object, part: str | None = None) -> None:
        await self._patch(self._feeds[self._workload.kind], self._workload.meta, change, part)

    async def _patch(self, feed: Feed, meta: Object, change: Object, part: str | None = None) -> None:
        """After a failure the feed gets the newest, since a patch that got no reply may have landed."""
        name, namespace, version = meta["name"], meta["namespace"], meta["resourceVersion"]
        change = change | {"metadata": mapping(change, "metadata") | {"resourceVersion": version}}
        try:
            feed.observe(await self._kube.patch(feed.resource, name, change, namespace, subresource=part))
        except ApiError as error:
            if not await reread(self._kube, feed, meta):
                raise ApiError(409, "Conflict", f"{namespace}/{name} is gone") from error
            raise

    async def delete(self, pods: list[Member]) -> None:
        await self._delete_pods(pod.meta for pod in pods)

    def _current(self) -> bool:
        record = self._jobs.record(self._job)
        return bool(self.run and record and record.runs and record.runs[0].serial == self.run.serial)

    def knows(self, stand_in: str) -> bool:
        return bool(self._jobs.key_of(stand_in))

    def may_replace(self) -> bool:
        if not (allowed := self._state.may_replace(self.uid)):
            self._wake()
        return allowed

    def release(self, spots: list[Spot]) -> None:
        if self.run and spots:
            self._state.release(self.uid, self.run.serial, [(spot.task, spot.replica) for spot in spots])
            self._wake()

    def requeue(self, reason: Reason, message: str) -> None:
        if self.run:
            self._state.requeue(self.uid, self.run.serial, reason, message)
            self._wake()

    def finish(self, succeeded: bool, message: str) -> None:
        self._state.finish(self.uid, succeeded, message)
        self._wake()

    def tell(self, reason: str, message: str, *, warning: bool = False) -> None:
        self._events.tell(self._workload, reason, message, warning=warning)

    def tell_stop(self) -> None:
        record = self.record
        if record.phase.finished:
            self.tell(record.reason or record.phase, record.message, warning=True)
        elif record.stop:
            self.tell(record.stop.reason, f"attempt {record.attempt}: {record.stop.message}", warning=True)
