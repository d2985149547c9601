"""Shows pods to the engine, and remembers which of them belong to which GpuJob."""

import time
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain

from gpuyard.adoption.kinds import workload_key
from gpuyard.adoption.members import controller_of
from gpuyard.api import names
from gpuyard.controller.reading.tracked import OwnPod
from gpuyard.controller.watching.feed import Feed
from gpuyard.engine.model import Pod
from gpuyard.engine.scheduler import Scheduler
from gpuyard.intake.catalog import Catalog
from gpuyard.intake.pod_events import Cause
from gpuyard.intake.pods import HALTED, holds_devices, kept_until, read_pod, seat_of
from gpuyard.kube import Object, resources
from gpuyard.workloads.gpujob import trial_owner


@dataclass(slots=True)
class _Unready:
    uid: str
    pod: Pod
    """As its status alone shows it."""
    cause: Cause | None = None


class Pods:
    def __init__(
        self, state: Scheduler, catalog: Catalog, wake: Callable[[], None], on_new: Callable[[str], None]
    ) -> None:
        """`on_new` gets the UID of a job when one of its pods is first seen, or a kept one has ended."""
        self._state = state
        self._catalog = catalog
        self._wake = wake
        self._with_devices: dict[str, set[str]] = {}
        self._on_new = on_new
        self._shown: dict[str, Pod] = {}
        self._job_of: dict[str, str] = {}
        self._by_job: dict[str, dict[str, OwnPod]] = {}
        self.on_change: Callable[[str, Object | None], None] = lambda key, obj: None
        self._key_of_job: Callable[[str], str | None] | None = None
        self._unchecked: dict[str, tuple[str, bool]] = {}
        self._unready: dict[str, _Unready] = {}
        self.on_unready: Callable[[str], None] = lambda job: None
        self.feed = Feed(resources.PODS, self._receive)

    def of(self, uid: str) -> Mapping[str, OwnPod]:
        """A job's pods, by `namespace/name`."""
        return self._by_job.get(uid, {})

    def unready(self, job: str) -> list[tuple[str, str]]:
        """The keys and UIDs of a job's pods that have a node and are not Ready, by task and replica."""
        pods = (pod for pod in self._state.pods_of(job) if pod.name in self._unready)
        return [(pod.name, self._unready[pod.name].uid) for pod in sorted(pods, key=_place)]

    def explain(self, key: str, uid: str, cause: Cause | None) -> None:
        """Add what a pod's Events say to what its status does."""
        one, shown = self._unready.get(key), self._shown.get(key)
        if one and one.uid == uid and shown and shown.owner:
            one.cause = cause
            self._show(key, cause.explaining(one.pod) if cause else one.pod)

    def recharge(self, namespaces: Container[str | None]) -> None:
        """Other teams may serve these namespaces now. None stands for all."""
        for namespace, keys in list(self._with_devices.items()):
            if None in namespaces or namespace in namespaces:
                team = self._catalog.payer(namespace)
                for key in sorted(key for key in keys if self._shown[key].team != team):
                    self._show(key, self._shown[key])

    def tie_again(self) -> None:
        stale = self._catalog.ties.stale
        for key in [key for key in stale if key.kind == "pod"]:
            del stale[key]
            self._show(key.name, self._shown.get(key.name))

    def check_seats(self, key_of_job: Callable[[str], str | None]) -> None:
        """Call it once GpuJobs are listed. From then on, a pod can't claim another workload's seat."""
        self._key_of_job = key_of_job
        unchecked, self._unchecked = self._unchecked, {}
        for key, (workload, bare) in unchecked.items():
            self._show(key, self._checked(self._shown[key], workload, bare))

    def _checked(self, pod: Pod, workload: str, bare: bool) -> Pod | None:
        """A bare pod of an unknown job, as after a restore, runs on outside the queue: it would be lost."""
        if self._key_of_job is None:
            self._unchecked[pod.name] = workload, bare
        elif pod.owner and self._key_of_job(pod.owner.job) not in ((workload,) if bare else (None, workload)):
            holds_room = pod.bound and not pod.finished
            return replace(pod, owner=None) if holds_room else None
        return pod

    def expect(self, pod: Pod) -> None:
        """Count a pod that is about to be created, so that an eviction in the meantime waits for it."""
        if pod.name not in self.feed:
            self._show(pod.name, pod)

    def stop_expecting(self, key: str) -> None:
        if key not in self.feed:
            self._show(key, None)

    @contextmanager
    def assuming(self, pod: Pod) -> Iterator[None]:
        """The same for a pod that is being ungated, until the feed tells what became of it."""
        self._show(pod.name, pod)
        shown = self._shown[pod.name]
        try:
            yield
        except Exception:
            if self._shown.get(pod.name) is shown:
                self._show(pod.name, None)
            raise

    def _receive(self, key: str, obj: Object | None) -> None:
        pod = read_pod(obj) if obj else None
        owner = pod.owner if pod else None
        self._unchecked.pop(key, None)
        if obj and pod and owner and owner == seat_of(obj):  # adopted, so not ours to delete
            pod, owner = self._checked(pod, workload_key(obj), not controller_of(obj["metadata"])), None
        self._catalog.ties.note_pod(key, obj, pod)
        self._show(key, self._explained(key, obj, pod))
        if self._catalog.ties.stale:
            self._wake()
        self.on_change(key, obj)
        uid = owner.job if owner else trial_owner(obj) if obj else None
        if (former := self._job_of.get(key)) and former != uid:
            del self._job_of[key], self._by_job[former][key]
            if not self._by_job[former]:
                del self._by_job[former]
        if obj and uid:
            own = self._by_job.setdefault(uid, {})
            own[key] = _own(obj, pod if owner else None, own.get(key))
            self._job_of[key] = uid
            if former != uid or (own[key].gone_by is not None and own[key].ended and own[key].listed):
                self._on_new(uid)

    def _explained(self, key: str, obj: Object | None, pod: Pod | None) -> Pod | None:
        known = self._unready.pop(key, None)
        if not (obj and pod and pod.owner and pod.bound) or pod.ready or pod.finished or pod.deleted_by:
            return pod
        uid = obj["metadata"]["uid"]
        unchanged = known and known.uid == uid and known.pod.phase is pod.phase
        cause = known.cause if known and unchanged else None
        self._unready[key] = _Unready(uid, pod, cause)
        self.on_unready(pod.owner.job)
        return cause.explaining(pod) if cause else pod

    def _show(self, key: str, pod: Pod | None) -> None:
        namespace, pod = key.partition("/")[0], pod and self._catalog.ties.tie_pod(pod)
        if pod and holds_devices(pod):
            self._with_devices.setdefault(namespace, set()).add(key)
            pod = self._catalog.charged(pod)
        elif keys := self._with_devices.get(namespace):
            keys.discard(key)
            if not keys:
                del self._with_devices[namespace]
        if self._shown.get(key) == pod:
            return
        if pod:
            self._state.set_pod(pod)
            self._shown[key] = pod
        else:
            self._state.remove_pod(key)
            del self._shown[key]
        self._wake()


def _place(pod: Pod) -> tuple[str, int]:
    return (pod.owner.task, pod.owner.replica) if pod.owner else ("", 0)


def _own(obj: Object, pod: Pod | None, before: OwnPod | None) -> OwnPod:
    meta, spec = obj["metadata"], obj["spec"]
    ended = obj.get("status", {}).get("phase") in ("Succeeded", "Failed")
    deleted, kept = "deletionTimestamp" in meta, kept_until(obj)
    over = ended or deleted or kept is not None
    own = OwnPod(meta["name"], meta["uid"], meta["resourceVersion"], pod.owner if pod else None, over)
    own.ended, own.deleted, own.gone_by = ended, deleted, kept
    own.listed = names.JOB_LABEL in meta.get("labels", ())
    statuses = (
        obj.get("status", {}).get("containerStatuses", ()),
        obj.get("status", {}).get("initContainerStatuses", ()),
    )
    own.started = any(
        "waiting" not in one.get("state", ()) or one.get("restartCount") for one in chain(*statuses)
    )
    own.worth_keeping = bool(pod and (pod.outcome or pod.crashes))
    own.grace = spec.get("terminationGracePeriodSeconds", own.grace)
    own.addressed = not ended and names.ADDRESS_LABEL in meta.get("labels", ())
    if spec.get("activeDeadlineSeconds") == HALTED:
        own.halted_at = (before and before.halted_at) or time.monotonic()
    return own
