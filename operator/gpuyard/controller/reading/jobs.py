"""Shows GpuJobs to the engine: in their order of arrival, each once the API server has priced its pods."""

import time
from collections.abc import Callable
from dataclasses import replace

import structlog

from gpuyard.adoption.heritage import Heritage
from gpuyard.adoption.kinds import Workloads, is_stand_in
from gpuyard.api.job import FIXED_ONCE_PLACED
from gpuyard.controller.reading.dryrun import DryRuns
from gpuyard.controller.reading.quarantine import Quarantine
from gpuyard.controller.reading.relations import Relations
from gpuyard.controller.reading.tracked import Job
from gpuyard.controller.watching.feed import Feed
from gpuyard.engine.model import JobSpec
from gpuyard.engine.record import Reason, Record
from gpuyard.engine.scheduler import Scheduler
from gpuyard.intake.arrays import index_of
from gpuyard.intake.catalog import Catalog
from gpuyard.intake.lenient import labels, mapping
from gpuyard.intake.status import is_over, read_record
from gpuyard.kube import Client, Object, resources
from gpuyard.workloads import GpuJobWorkload, workload_of

PATIENCE = 1.0
"""For how many seconds a job whose dry run is slow keeps later arrivals of its namespace from passing it."""
_REMEMBERED = 1000
_QUEUED = (Reason.WAITING_FOR_QUOTA, Reason.WAITING_FOR_NODES, Reason.RESERVED, Reason.USER_AT_LIMIT)
_log = structlog.get_logger()


class Jobs:
    def __init__(
        self,
        kube: Client,
        state: Scheduler,
        catalog: Catalog,
        wake: Callable[[], None],
        quarantine: Quarantine | None = None,
    ) -> None:
        self.quarantine = quarantine or Quarantine()
        self._state = state
        self._catalog = catalog
        self._wake = wake
        self._uid_of: dict[str, str] = {}
        self.unread: dict[str, None] = {}
        self._repriced: dict[str, None] = {}
        self._arriving: dict[str, float] = {}
        self._overdue: dict[str, float] = {}  # arrivals that hold up nobody any more
        self._overruled: dict[str, Record] = {}
        self._touched: dict[str, None] = {}
        self.by_uid: dict[str, Job] = {}
        self.workloads = Workloads()
        self.heritage = Heritage()
        self._deleted_stand_ins: dict[str, str] = {}
        self.on_change: Callable[[str, Object | None], None] = lambda key, obj: None
        self.holds: Callable[[Job], bool] = lambda job: False
        self.on_array: Callable[[Job], None] = lambda job: None
        self.relations = Relations(self.named, self.show_again)
        self.dry_runs = DryRuns(kube, self.show_again)
        self.feed = Feed(resources.GPU_JOBS, self._receive)

    def record(self, job: Job) -> Record | None:
        """The engine's record; None for a job that it doesn't know yet, or any more."""
        if job.deleted:
            return None
        record = self._state.record(job.uid) if job.spec else job.aside
        if record and (added := [text for text in (job.trouble, job.blocks) if text not in record.message]):
            return replace(record, message="; ".join((record.message, *added)))
        return record

    def namespace_of(self, uid: str) -> str:
        return self.by_uid[uid].namespace if uid in self.by_uid else ""

    def key_of(self, uid: str) -> str | None:
        """Also of a stand-in that was deleted a short while ago, since that evicts its pods."""
        return self.by_uid[uid].key if uid in self.by_uid else self._deleted_stand_ins.get(uid)

    def named(self, key: str) -> Job | None:
        return self.by_uid.get(self._uid_of.get(key, ""))

    def workload(self, job: Job) -> GpuJobWorkload:
        return workload_of(
            job.obj, self._catalog, job.spec.tasks if job.spec else (), job.stored, self._state.nodes
        )

    def reread(self, namespace: str | None = None) -> None:
        """What jobs inherit from flavors, teams or a namespace has changed."""
        for uid, job in self.by_uid.items():
            if namespace in (None, job.namespace) and not job.over:
                self.unread[uid] = None
        self._wake()

    def request_prices(self) -> None:
        unread, self.unread = self.unread, {}
        for uid in unread:
            if job := self.by_uid.get(uid):
                self._request_price(job)
                self._repriced[uid] = None

    @property
    def held_back(self) -> bool:
        return bool(self._arriving)

    def refresh(self) -> list[str]:
        """Give the engine what has changed. Returns the jobs whose status or pods may no longer be right."""
        self.request_prices()
        self.relations.find_cycles()
        if self._state.paused:  # It would not show any other change yet.
            self._let_in()
        else:
            self._show_changes()
        touched, self._touched = self._touched, {}
        return list(touched)

    def _show_changes(self) -> None:
        repriced, self._repriced = self._repriced, {}
        for uid in repriced:
            job = self.by_uid.get(uid)
            if job and job.deleted:
                self._withdraw(job)
            elif job and (job.spec or job.aside or job.array or (job.stored and job.stored.runs)):
                self._show(job)
        for uid in sorted(repriced.keys() & self._overdue.keys(), key=self._overdue.__getitem__):
            if self.dry_runs.answered(uid):
                self._show(self.by_uid[uid])
        self._let_in()
        stale = self._catalog.ties.stale
        for key in [key for key in stale if key.kind == "job"]:
            if key in stale and (job := self.by_uid.get(key.name)) and job.spec and not job.deleted:
                self._show(job)
            stale.pop(key, None)

    def _let_in(self) -> None:
        impatient_before = time.monotonic() - PATIENCE
        held: set[str] = set()
        for uid, since in list(self._arriving.items()):
            if (namespace := self.by_uid[uid].namespace) in held:
                continue
            if self._state.paused and self.by_uid[uid].shown:
                held.add(namespace)
            elif self.dry_runs.answered(uid):
                self._show(self.by_uid[uid])
            elif since > impatient_before:
                held.add(namespace)
            else:
                self._overdue[uid] = self._arriving.pop(uid)

    def _end_arrival(self, uid: str) -> None:
        self._arriving.pop(uid, None)
        self._overdue.pop(uid, None)

    def _receive(self, key: str, obj: Object | None) -> None:
        meta = obj["metadata"] if obj else {}
        uid = None if "deletionTimestamp" in meta else meta.get("uid")
        if (former := self._uid_of.get(key)) and former != uid:
            job = self.by_uid[self._uid_of.pop(key)]
            job.deleted = True
            if obj and meta["uid"] == former:
                job.obj = obj
            self._end_arrival(former)
            self._repriced[former] = None
            self.relations.see(job)
        if obj and uid:
            meta.pop("managedFields", None)
            meta.get("annotations", {}).pop("kubectl.kubernetes.io/last-applied-configuration", None)
        if not (obj and uid) or self._update(self.by_uid.get(uid), key, obj):
            self._wake()
        if uid:
            self.relations.see(self.by_uid[uid])
        self.on_change(key, obj)

    def _update(self, job: Job | None, key: str, obj: Object) -> bool:
        """Returns whether there is anything new in it, beyond the echo of our own write."""
        uid = obj["metadata"]["uid"]
        if job is None:
            stored = _stored_record(key, obj)
            namespace, _, name = key.partition("/")
            job = self.by_uid[uid] = Job(uid, namespace, name, key, obj, stored, announced=stored)
            job.accepted = _accepted(obj, stored)
            self._uid_of[key] = uid
            self._arriving[uid] = time.monotonic()
            self.unread[uid] = None
            return True
        old, was_over, job.obj = job.obj, job.over, obj
        if _written_by_users(old) != _written_by_users(obj):
            self.unread[uid], job.accepted = None, False
        if job.sent and obj.get("status") == job.sent[0]:
            job.stored, job.sent = job.sent[1], None
        elif obj.get("status") != old.get("status"):
            self._take_foreign_status(job)
        revived = was_over and not job.over  # so it has no price
        if (
            (job.spec or job.aside)
            and uid in self.unread
            and (revived or _fixed_fields(old) != _fixed_fields(obj))
        ):
            self._start_over(job)
        return uid in self.unread

    def _start_over(self, job: Job) -> None:
        """It asks for something else now, so its price and any placement that isn't stored yet are void."""
        if not (job.array or (job.stored and job.stored.runs)):
            self._state.remove_job(job.uid)
            self._overruled.pop(job.uid, None)
            self._end_arrival(job.uid)
            self._arriving[job.uid] = time.monotonic()
            job.spec, job.aside, job.unpublished, job.created = None, None, (), frozenset()
            job.vouched, job.over_quota = False, ""

    def _take_foreign_status(self, job: Job) -> None:
        """A record ahead of ours, such as a predecessor's last write, wins; any other is written over."""
        stored = job.stored = _stored_record(job.key, job.obj)
        ours = self.record(job)
        if stored and ours and (stored.serial, stored.phase.finished) > (ours.serial, ours.phase.finished):
            self._overruled[job.uid] = stored
        self.unread[job.uid] = None

    def show_again(self, uid: str) -> None:
        self._repriced[uid] = None
        if (job := self.by_uid.get(uid)) and job.accepted and self.dry_runs.verdict(uid).error:
            self.unread[uid] = None
        self._wake()

    def _request_price(self, job: Job) -> None:
        if job.deleted or job.over or job.array:
            self.dry_runs.release(job.uid)
            return
        try:
            probes = self.workloads.probes(job.obj) if job.adopted else self.workload(job).probes()
        except Exception:
            _log.exception("cannot build a job's pods", job=job.key)
            probes = {}
        urgent = bool(job.stored and job.stored.runs)
        if job.accepted:
            self.dry_runs.request(job.uid, job.namespace, probes, urgent=urgent, price_only=True)
            job.accepted = not self.dry_runs.verdict(job.uid).error  # the fault may be another job's
        if not job.accepted:
            self.dry_runs.request(job.uid, job.namespace, probes, urgent=urgent)

    def _show(self, job: Job) -> None:
        uid, job.shown = job.uid, True
        if job.array:
            self._end_arrival(uid)
            self.on_array(job)
            return
        if self.holds(job):
            self._start_over(job)
            self._state.set_aside(uid)  # so that its pods keep their room
            self._overdue[uid] = self._arriving.pop(uid, 0)
            return
        self._end_arrival(uid)
        job.aside = None if job.spec else self.quarantine.record(job.obj, job.stored)
        if job.aside:
            self._state.set_aside(uid)
            self._touched[uid] = None
            return
        try:
            spec = self._read(job)
            if not spec.invalid and (delay := self.dry_runs.verdict(uid).delay):
                spec = replace(spec, invalid=f"its pods have yet to pass a dry run: {delay}", lacks="Pods")
            if job.over_quota and not spec.invalid:
                spec = replace(spec, invalid=job.over_quota)
            if not is_over(job.obj, known := self.record(job) or job.stored):
                spec = self._catalog.tied(spec, job.obj, self.dry_runs.verdict(uid).defaulted)
            spec = self.relations.applied(job, spec, known)
            record = self._overruled.pop(uid, None) if job.spec else self._first_record(job, spec)
            self._state.set_job(spec, record)
        except Exception:
            _log.exception("cannot schedule a job", job=job.key)
            return
        if not job.spec or job.spec.time_limit != spec.time_limit:
            self.relations.wake_waiters(job)
        job.spec = spec
        self._touched[uid] = None

    def _first_record(self, job: Job, spec: JobSpec) -> Record | None:
        return job.stored or self.heritage.inherit(spec, time.time())

    def _read(self, job: Job) -> JobSpec:
        verdict = self.dry_runs.verdict(job.uid)
        try:
            if job.adopted:
                record = self.record(job) or job.stored
                return self.workloads.read_job(
                    self._catalog, job.obj, verdict.defaulted, verdict.error, record, job.spec
                )
            spec = self._catalog.read_job(job.obj, verdict.defaulted, verdict.error)
            if (index := index_of(job.obj)) and (array := self.by_uid.get(index.array_uid)):
                return replace(
                    spec, labels=labels(dict(spec.labels) | mapping(array.obj, "metadata", "labels"))
                )
            return spec
        except Exception as error:
            _log.exception("cannot read a job", job=job.key)
            return job.spec or JobSpec(job.uid, job.key, "", (), invalid=f"gpuyard cannot read it: {error!r}")

    def _withdraw(self, job: Job) -> None:
        self.dry_runs.release(job.uid)
        self._overruled.pop(job.uid, None)
        self.quarantine.forget(job.uid)
        self.heritage.forget(job.uid)
        self._catalog.ties.forget_job(job.uid)
        if job.adopted:
            self._deleted_stand_ins[job.uid] = job.key
            if len(self._deleted_stand_ins) > _REMEMBERED:
                del self._deleted_stand_ins[next(iter(self._deleted_stand_ins))]
        self._state.remove_job(job.uid)
        job.withdrawn = True
        self._touched[job.uid] = None


def _accepted(obj: Object, stored: Record | None) -> bool:
    """Whether its status shows that it was queued or placed as it is now. A stand-in's can't tell."""
    if stored is None or is_stand_in(obj) or not (stored.runs or stored.reason in _QUEUED):
        return False
    return bool(mapping(obj, "status").get("observedGeneration") == obj["metadata"].get("generation"))


def _written_by_users(obj: Object) -> object:
    meta = obj["metadata"]
    return meta.get("generation"), meta.get("annotations"), meta.get("labels")


def _fixed_fields(obj: Object) -> list[object]:
    return [obj.get("spec", {}).get(name) for name in FIXED_ONCE_PLACED]


def _stored_record(key: str, obj: Object) -> Record | None:
    try:
        return read_record(obj)
    except Exception:
        _log.exception("cannot read a job's status; it counts as new", job=key)
        return None
