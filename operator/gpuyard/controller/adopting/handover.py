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
from gpuyard.controller.writing.admission import Admission
from gpuyard.controller.writing.statuses import reread
from gpuyard.controller.writing.writer import Context, Writer
from gpuyard.engine.model import Owner, Pod, PodPhase
from gpuyard.engine.record import Entitlement, Reason, Record, Run, Spot, Stage
from gpuyard.intake.containers import main_containers
from gpuyard.intake.cost import pod_requests
from gpuyard.intake.lenient import mapping
from gpuyard.intake.pods import HALTED, seat_text
from gpuyard.kube import ApiError, Object, resources
from gpuyard.workloads.pinning import pinned
from gpuyard.workloads.refusal import Refused, refusals

_RECOUNTED_IN = 0.1


async def hand_over(
    context: Context, feeds: dict[str, Feed], admission: Admission, job: Job, record: Record
) -> float | None:
    """`feeds` are by kind of workload. Returns when to call it again even if nothing changes."""
    if workload := context.jobs.workloads.behind(job.obj):
        return await Handover(context, feeds, admission, job, record, workload).apply()
    if record.entitlement and not context.jobs.workloads.unseen(job.obj):
        context.state.requeue(job.uid, record.runs[0].serial, Reason.POD_DELETED, "its pods are gone")
        context.wake()
    return None


class Handover(Writer):
    """The `adoption.steps.Steps` for one workload and one record."""

    def __init__(
        self,
        context: Context,
        feeds: dict[str, Feed],
        admission: Admission,
        job: Job,
        record: Record,
        workload: Workload,
    ) -> None:
        super().__init__(context)
        self._feeds, self._job, self._workload = feeds, job, workload
        self._admission = admission
        self.uid, self.record = job.uid, record
        self.run = record.runs[0] if record.entitlement else None
        self._put_off = False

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
        if self._put_off:
            return time.time() + _RECOUNTED_IN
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
        if run.stage is Stage.CREATED and self._workload.service and self._job.spec:
            tasks = {task.name for task in self._job.spec.tasks}
            changed = [pod for task, pods in waiting.items() if task not in tasks for pod in reversed(pods)]
            if changed and self._state.recounting:  # It can't say now what fits.
                self._put_off = True
                return True
            pairs += self._rolled(changed, [spot for spot in vacant if all(spot != s for _, s in pairs)])
        enough, starting = len(pairs) == len(vacant), run.stage is Stage.STARTING
        enough |= self._workload.piecemeal and bool(pairs)
        if enough or not starting or self._workload.seated(self):
            await each(pairs, lambda pair: self._ungate(run, *pair))
            if starting and self._current():
                self._state.pods_created(self.uid, run.serial)
                self._wake()
        return enough

    def _rolled(self, pods: list[Member], vacant: list[Spot]) -> list[tuple[Member, Spot]]:
        """The next pod of a rolling update takes its forerunner's spot. If it can't, the gang starts anew."""
        if not (pods and vacant):
            return []
        task = self._catalog.read_pod_as_task(pods[0].spec)
        if spot := next((s for s in vacant if self._state.fits_in_place(self.uid, s, task)), None):
            return [(pods[0], spot)]
        self.requeue(
            Reason.POD_DELETED, f"pod {pods[0].name} has changed, and no longer fits on {vacant[0].node}"
        )
        return []

    async def admit(self) -> None:
        await self._admission.admit(self._job)

    async def _ungate(self, run: Run, pod: Member, spot: Spot) -> None:
        if not self._current():
            return
        job, seat = self._job, Owner(self.uid, run.serial, spot.task, spot.replica)
        spec = pinned(pod.spec, spot.node, self._catalog.flavor_tolerations(spot.flavor))
        # The stand-in of a Job has its template, without the containers that admission adds.
        written = self._catalog.templates(job.obj).get(spot.task, {}).get("spec", pod.spec)
        main = main_containers(written, {flavor.resource_name for flavor in self._catalog.flavors.values()})
        notes = {names.SEAT_ANNOTATION: seat_text(seat), names.MAIN_ANNOTATION: ",".join(main)}
        notes |= {key: value for key, value in names.PROTECTION.items() if key not in pod.meta["annotations"]}
        pin = {key: spec.get(key) for key in ("affinity", "tolerations", "schedulingGates")}
        expected = Pod(f"{job.namespace}/{pod.name}", spot.node, pod_requests(pod.spec), seat, bound=False)
        with self._pods.assuming(expected), refusals(f"pod {pod.name} can't be pinned"):
            await self._patch(self._pods.feed, pod.meta, {"metadata": {"annotations": notes}, "spec": pin})

    async def patch(self, change: Object, part: str | None = None, of: Object | None = None) -> None:
        kind, meta = (of["kind"], of["metadata"]) if of else (self._workload.kind, self._workload.meta)
        await self._patch(self._feeds[kind], meta, change, part)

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
        stop = self.record.stop
        preempted = stop is not None and stop.reason is Reason.PREEMPTED and not self.record.phase.finished
        shown = {pod.name: self._state.pod(f"{self._job.namespace}/{pod.name}") for pod in pods}
        guarded = {name for name, pod in shown.items() if preempted and pod and pod.budgets and pod.ready}
        await self._delete_pods(pod.meta for pod in pods if pod.name not in guarded)
        for pod in pods:  # one by one, since each changes the budget's status
            if pod.name in guarded:
                await self._evict(pod)

    async def _evict(self, pod: Member) -> None:
        """A refusal stands, and is asked again, unless an owner wants its own GPUs back."""
        options = {"preconditions": {"uid": pod.meta["uid"]}}
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        path = resources.PODS.path(pod.name, self._job.namespace, "eviction")
        try:
            await self._kube.request("POST", path, body | {"deleteOptions": options})
        except ApiError as error:
            several = "more than one PodDisruptionBudget" in error.message  # the engine has counted them all
            if several or (error.status in (403, 429) and self._for_an_owner()):
                await self._delete_pods([pod.meta])
            elif error.status != 404:
                raise

    def _for_an_owner(self) -> bool:
        by = self.record.stop.by if self.record.stop else ""
        taker = self._jobs.named(by)
        record = self._jobs.record(taker) if taker else None
        if not (record and record.runs):  # a reservation, or a job that has gone again
            return True
        owns = any(run.entitlement is Entitlement.IN_QUOTA for run in record.runs)
        return owns and record.team != self.record.team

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
