"""Makes an adopted workload match its stored record, and tells the engine what its controller has decided.

To start, a Job is unsuspended and each pod is pinned and ungated. To stop, a Job is suspended, which spends
none of its backoffLimit, and other pods are deleted. A pod's seat is written with its pin, so the pods and
the record say all that a restart needs. A Job that is stopped for good is then let go with a deadline of
zero, so that the Job controller fails it and whoever waits for its end can go on.
"""

import time
from collections.abc import Callable

from gpuyard.adoption import batch, retries
from gpuyard.adoption.members import Member, controller_of
from gpuyard.adoption.source import Source
from gpuyard.api import names
from gpuyard.controller.reading.jobs import Jobs
from gpuyard.controller.reading.pods import Pods
from gpuyard.controller.reading.tracked import Job
from gpuyard.controller.watching.feed import Feed
from gpuyard.controller.writing.applier import each
from gpuyard.controller.writing.events import Events
from gpuyard.engine.model import Owner, Pod, PodPhase
from gpuyard.engine.record import Reason, Record, Run, Spot, Stage
from gpuyard.engine.scheduler import Scheduler
from gpuyard.intake.catalog import Catalog
from gpuyard.intake.containers import main_containers
from gpuyard.intake.cost import pod_requests
from gpuyard.intake.lenient import mapping
from gpuyard.intake.pods import HALTED, seat_text
from gpuyard.kube import ApiError, Client, Object, resources
from gpuyard.workloads.pinning import pinned
from gpuyard.workloads.refusal import Refused, refusals

_DEADLINE = "activeDeadlineSeconds"
_OUT_OF_RETRIES = "more pods have failed than its Job's backoff limit allows"


class Handover:
    def __init__(
        self,
        kube: Client,
        state: Scheduler,
        catalog: Catalog,
        jobs: Jobs,
        pods: Pods,
        batch_jobs: Feed,
        events: Events,
        wake: Callable[[], None],
    ) -> None:
        self._kube = kube
        self._state = state
        self._catalog = catalog
        self._jobs = jobs
        self._pods = pods
        self._batch_jobs = batch_jobs
        self._events = events
        self._wake = wake

    async def apply(self, job: Job, record: Record) -> float | None:
        """Returns when to call it again even if nothing changes."""
        source = self._jobs.sources.behind(job.obj)
        run = record.runs[0] if record.entitlement else None
        if source is None:
            if run:
                self._requeue(job, run, Reason.POD_DELETED, "its pods are gone")
        elif source.outcome and not record.phase.finished:
            self._state.finish(job.uid, *source.outcome)
            self._wake()
        else:
            if record.phase.finished and record.reason is Reason.USER_AT_LIMIT:
                self._tell_stop(source, record)
            try:
                if source.job is None:
                    await self._apply_to_pods(job, record, run, source)
                elif not source.outcome:
                    await self._apply_to_job(job, record, run, source, source.job)
            except Refused as refused:
                if run and self._current(job, run):
                    self._requeue(job, run, Reason.INVALID_SPEC, str(refused))
            if run and job.spec:
                return await self._end_stragglers(job, run, source, job.spec.readiness.recovery_timeout)
        return None

    async def _end_stragglers(self, job: Job, run: Run, source: Source, patience: float) -> float | None:
        """End the pods whose main containers have ended, since their controller goes by the phase alone."""
        later = []
        for _, pod in _seated(job, run, source):
            meta: Object = {"resourceVersion": pod.meta["resourceVersion"]}
            if not pod.live or not pod.outcome or pod.halted:
                continue
            if pod.outcome is PodPhase.FAILED:
                change = {"metadata": meta, "spec": {_DEADLINE: HALTED}}
                await self._patch(self._pods.feed, pod.meta, change)
            elif time.time() >= pod.ended_at + patience:  # a kubelet stops a pod that is marked as finished
                meta["annotations"] = {
                    names.STOPPED_ANNOTATION: "true"
                }  # at once, if more than status changes
                change = {"metadata": meta, "status": {"phase": "Succeeded"}}
                await self._patch(self._pods.feed, pod.meta, change, "status")
            else:
                later.append(pod.ended_at + patience)
        return min(later, default=None)

    async def _apply_to_job(
        self, job: Job, record: Record, run: Run | None, source: Source, obj: Object
    ) -> None:
        admission = f"{job.uid}/{run.serial}" if run else None
        let_go = mapping(obj, "metadata", "annotations").get(names.ADMISSION_ANNOTATION)
        if source.outside:
            if run:
                self._requeue(job, run, Reason.INVALID_SPEC, source.problem)
        elif await self._count_retries(job, record, run, obj):
            pass
        elif _stopped_for_good(record) and (batch.suspended(obj) or obj["spec"].get(_DEADLINE) == 0):
            if batch.suspended(obj):
                await self._unsuspend(obj, None, {_DEADLINE: 0})
        elif run is None or _unwanted(job, run, source):
            if not batch.suspended(obj) and not (
                record.phase.finished and record.reason is Reason.POD_FAILED
            ):
                await self._patch_job(obj, {"suspend": True}, None)
                self._tell_stop(source, record)
        elif let_go != admission:
            await self._unsuspend(obj, admission)
        elif batch.suspended(obj):
            message = "its Job was suspended by someone else, which sends it to the back of the queue"
            self._events.tell(source, "Requeued", f"attempt {record.attempt}: {message}")
            self._requeue(job, run, Reason.SUSPENDED, message)
        elif obj["spec"].get("parallelism") == 0:
            self._requeue(job, run, Reason.SUSPENDED, source.problem)
        else:
            vacant = _vacant(job, record, run, source)
            open_ = len(run.spots) - len(record.succeeded)
            spare = min(max(open_ - max(source.size, 1), 0), len(vacant))
            self._release(job, run, vacant[len(vacant) - spare :])
            if source.size > len(run.spots):
                self._events.tell(
                    source, "PodsWaiting", "a higher parallelism counts from the next admission"
                )
            if any(pod.waiting for pod in source.members) and not self._state.may_replace(job.uid):
                self._wake()
            else:
                await self._fill(job, run, source, vacant[: len(vacant) - spare])

    async def _count_retries(self, job: Job, record: Record, run: Run | None, obj: Object) -> bool:
        """Returns whether that is all there is to do for now."""
        counted = retries.read_retries(obj)
        if counted is None or not retries.in_care(obj) or batch.failing(obj):
            return False
        recent = record.disrupted_at is not None and time.time() < record.disrupted_at + retries.AFTERMATH
        current = counted.disrupted() if recent and not record.phase.finished else counted
        if record.phase.finished and record.reason is Reason.POD_FAILED:
            await self._patch_job(obj, {"suspend": False}, None, current.exhausted().handing_back())
        elif current.spent and run:
            self._requeue(job, run, Reason.POD_FAILED, _OUT_OF_RETRIES)
        elif current.spent and batch.suspended(obj) and not record.failure:
            self._state.finish(job.uid, False, _OUT_OF_RETRIES)
            self._wake()
        elif current != counted or obj["spec"].get("backoffLimit") != current.limit + retries.HEADROOM:
            change = current.patch()
            change["metadata"]["resourceVersion"] = obj["metadata"]["resourceVersion"]
            await self._patch(self._batch_jobs, obj["metadata"], change)
        else:
            return False
        return True

    async def _apply_to_pods(self, job: Job, record: Record, run: Run | None, source: Source) -> None:
        async def delete(pod: Member) -> None:
            await self._kube.delete(resources.PODS, pod.name, job.namespace, uid=pod.meta["uid"])

        def is_ours(pod: Member) -> bool:
            return bool(controller_of(pod.meta) or (pod.seat and self._jobs.key_of(pod.seat.job)))

        if unwanted := list(filter(is_ours, _unwanted(job, run, source))):
            self._tell_stop(source, record)
            await each(unwanted, delete)
        if run is None:
            return
        seated = _seated(job, run, source)
        won = {(seat.task, seat.replica) for seat, pod in seated if pod.phase == "Succeeded" and _stays(pod)}
        done = won | record.succeeded
        if len(done) == len(run.spots):
            self._state.finish(job.uid, True, "all its pods succeeded")
            self._wake()
        elif not any(not pod.finished for _, pod in seated) and (
            run.stage is Stage.CREATED or source.missing
        ):
            self._requeue(job, run, Reason.POD_DELETED, "its pods are gone")
        else:
            self._release(job, run, [s for s in run.spots if (s.task, s.replica) in won - record.succeeded])
            vacant = [s for s in _vacant(job, record, run, source) if (s.task, s.replica) not in done]
            if not await self._fill(job, run, source, vacant) and not seated:
                self._requeue(job, run, Reason.POD_DELETED, "its pods changed as it was admitted")
            elif sum(pod.live for pod in source.members) > source.size:
                message = "the gang has more pods than its size; the others wait for one of them to go"
                self._events.warn(source, "PodsWaiting", message)

    async def _fill(self, job: Job, run: Run, source: Source, vacant: list[Spot]) -> bool:
        """Give vacant spots to waiting pods, at first all or none. Returns whether there were enough."""
        waiting: dict[str, list[Member]] = {}
        for pod in reversed(source.members):
            if pod.waiting and (source.job is None or _as_templated(pod, job)):
                waiting.setdefault(batch.TASK if source.job else pod.task, []).append(pod)
        pairs = [(waiting[spot.task].pop(), spot) for spot in vacant if waiting.get(spot.task)]
        enough, starting = len(pairs) == len(vacant), run.stage is Stage.STARTING
        if enough or not starting or _seated(job, run, source):
            await each(pairs, lambda pair: self._ungate(job, run, *pair))
            if starting and self._current(job, run):
                self._state.pods_created(job.uid, run.serial)
                self._wake()
        return enough

    async def _ungate(self, job: Job, run: Run, pod: Member, spot: Spot) -> None:
        if not self._current(job, run):
            return
        seat = Owner(job.uid, run.serial, spot.task, spot.replica)
        spec = pinned(pod.spec, spot.node, self._catalog.flavor_tolerations(spot.flavor))
        # The stand-in of a Job has its template, without the containers that admission adds.
        written = self._catalog.templates(job.obj).get(spot.task, {}).get("spec", pod.spec)
        main = main_containers(written, {flavor.resource_name for flavor in self._catalog.flavors.values()})
        change = {
            "metadata": {
                "resourceVersion": pod.meta["resourceVersion"],
                "annotations": {
                    names.SEAT_ANNOTATION: seat_text(seat),
                    names.MAIN_ANNOTATION: ",".join(main),
                },
            },
            "spec": {key: spec.get(key) for key in ("affinity", "tolerations", "schedulingGates")},
        }
        expected = Pod(f"{job.namespace}/{pod.name}", spot.node, pod_requests(pod.spec), seat, bound=False)
        with self._pods.assuming(expected), refusals(f"pod {pod.name} can't be pinned"):
            await self._patch(self._pods.feed, pod.meta, change)

    async def _unsuspend(self, obj: Object, admission: str | None, more: Object | None = None) -> None:
        spec = {"suspend": False, **(more or {})}
        counted = retries.read_retries(obj) if admission else None
        care = counted.admitted().patch() if counted else None
        with refusals("its Job can't be started"):
            if batch.gated(obj):
                await self._patch_job(obj, spec, admission, care)
            elif mapping(obj, "status").get("startTime"):
                # The template of a Job that has run can be changed only once that is forgotten.
                meta = {"resourceVersion": obj["metadata"]["resourceVersion"]}
                change = {"metadata": meta, "status": {"startTime": None}}
                await self._patch(self._batch_jobs, obj["metadata"], change, "status")
            elif not mapping(obj, "status").get("active"):
                await self._patch_job(obj, spec | {"template": batch.gate(obj)}, admission, care)

    async def _patch_job(
        self, obj: Object, spec: Object, admission: str | None, more: Object | None = None
    ) -> None:
        meta = obj["metadata"]
        notes = {names.ADMISSION_ANNOTATION: admission} | mapping(more, "metadata", "annotations")
        own = {"resourceVersion": meta["resourceVersion"], "annotations": notes}
        change = {"metadata": own, "spec": spec | mapping(more, "spec")}
        await self._patch(self._batch_jobs, meta, change)

    async def _patch(self, feed: Feed, meta: Object, change: Object, part: str | None = None) -> None:
        """After a failure the feed gets the newest, since a patch that got no reply may have landed."""
        resource, name, namespace = feed.resource, meta["name"], meta["namespace"]
        try:
            feed.observe(await self._kube.patch(resource, name, change, namespace, subresource=part))
        except ApiError as error:
            current = await self._kube.find(resource, name, namespace)
            if current is None:
                feed.forget({"metadata": meta})
                raise ApiError(409, "Conflict", f"{namespace}/{name} is gone") from error
            if feed.labels is None or feed.labels in mapping(current, "metadata", "labels"):
                feed.observe(current)
            raise

    def _current(self, job: Job, run: Run) -> bool:
        record = self._jobs.record(job)
        return bool(record and record.runs and record.runs[0].serial == run.serial)

    def _release(self, job: Job, run: Run, spots: list[Spot]) -> None:
        if spots:
            self._state.release(job.uid, run.serial, [(spot.task, spot.replica) for spot in spots])
            self._wake()

    def _requeue(self, job: Job, run: Run, reason: Reason, message: str) -> None:
        self._state.requeue(job.uid, run.serial, reason, message)
        self._wake()

    def _tell_stop(self, source: Source, record: Record) -> None:
        if record.phase.finished:
            self._events.warn(source, record.reason or record.phase, record.message)
        elif record.stop:
            self._events.warn(source, record.stop.reason, f"attempt {record.attempt}: {record.stop.message}")


def _stopped_for_good(record: Record) -> bool:
    return record.phase.finished and record.reason in (Reason.TIME_LIMIT, Reason.USER_AT_LIMIT)


def _stays(pod: Member) -> bool:
    return "deletionTimestamp" not in pod.meta


def _seated(job: Job, run: Run | None, source: Source) -> list[tuple[Owner, Member]]:
    ours = (job.uid, run.serial) if run else None
    return [(pod.seat, pod) for pod in source.members if pod.seat and (pod.seat.job, pod.seat.serial) == ours]


def _unwanted(job: Job, run: Run | None, source: Source) -> list[Member]:
    """The pods that were let go for another run than this."""
    wanted = {pod.name for _, pod in _seated(job, run, source)}
    return [pod for pod in source.members if pod.seat and pod.live and pod.name not in wanted]


def _vacant(job: Job, record: Record, run: Run, source: Source) -> list[Spot]:
    """A pod that is terminating still has its spot."""
    taken = {(seat.task, seat.replica) for seat, pod in _seated(job, run, source) if not pod.finished}
    taken |= record.succeeded
    return [spot for spot in run.spots if (spot.task, spot.replica) not in taken]


def _as_templated(pod: Member, job: Job) -> bool:
    """Anyone can name a Job as a pod's owner, but must not get more GPUs than it was admitted with."""
    task = job.spec.tasks[0] if job.spec and job.spec.tasks else None
    asked = pod_requests(pod.spec)
    return task is not None and dict(asked).get(task.resource, 0) <= task.gpus
