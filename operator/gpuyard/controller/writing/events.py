"""Kubernetes Events, derived from the difference between two stored records.

An Event's name follows from what it reports, so the API server refuses a repeat, also after a restart.
"""

import hashlib
from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import structlog

from gpuyard.controller.reading.tracked import Job
from gpuyard.controller.workqueue import WorkQueue
from gpuyard.engine.model import Suspicion
from gpuyard.engine.record import Entitlement, Phase, Reason, Record
from gpuyard.intake.reports import suspect_text
from gpuyard.kube import ApiError, Client, Object, resources
from gpuyard.workloads.refusal import passing

_BACKLOG, _BACKLOG_OF_EACH = 10_000, 100
"""Unsent Events are dropped beyond the first in all, but never within the second for their namespace."""
_MESSAGE_LENGTH = 1024
_WARNINGS = {
    Phase.FAILED,
    Phase.DEACTIVATED,
    Reason.INVALID_SPEC,
    Reason.NEVER_FITS,
    Reason.NODE_LOST,
    Reason.POD_DELETED,
    Reason.POD_EVICTED,
    Reason.POD_FAILED,
    Reason.POD_REFUSED,
    Reason.PODS_READY_TIMEOUT,
    Reason.PREEMPTED,
    Reason.TIME_LIMIT,
}
_log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Notice:
    reason: str
    message: str
    occasion: str = ""
    """Tells it from other notices with the same reason in the same attempt."""


def notices(old: Record, new: Record) -> Iterator[Notice]:
    """What users should hear about the step from `old` to `new`."""
    stop = new.stop
    if stop and stop.reason is not Reason.SUSPENDED and not new.phase.finished and _stopped_anew(old, new):
        yield Notice(stop.reason, stop.message, str(int(stop.at)))
    if new.entitlement and (new.attempt != old.attempt or not old.entitlement):
        yield Notice(Reason.ADMITTED, _placement(new))
    elif new.entitlement and new.entitlement != old.entitlement:
        if new.entitlement is Entitlement.IN_QUOTA:
            yield Notice("Promoted", "now within its team's quota")
        else:
            yield Notice("Demoted", "now borrowing: it runs on, but can be evicted")
    elif new.phase in (Phase.SUCCEEDED, Phase.FAILED, Phase.SUSPENDED, Phase.DEACTIVATED):
        if new.phase != old.phase:
            yield Notice(new.phase, new.message)
    elif new.phase is Phase.PENDING and new.reason and new.reason != old.reason:  # noqa: SIM102
        if not (stop and stop.reason is new.reason):
            yield Notice(new.reason, new.message)


def _stopped_anew(old: Record, new: Record) -> bool:
    return not (old.stop and new.stop and (old.stop.reason, old.stop.at) == (new.stop.reason, new.stop.at))


def _placement(record: Record) -> str:
    gang = record.runs[0]
    nodes = list(dict.fromkeys(spot.node for spot in gang.spots))
    where = ", ".join(nodes[:4]) + (f" and {len(nodes) - 4} more" if len(nodes) > 4 else "")
    pods = "1 pod" if len(gang.spots) == 1 else f"{len(gang.spots)} pods"
    how = "in quota" if gang.entitlement is Entitlement.IN_QUOTA else "borrowing"
    return f"attempt {record.attempt}: {pods} on {where}, {how}"


class Events:
    def __init__(self, kube: Client) -> None:
        self._kube = kube
        self._unsent: dict[str, Object] = {}
        self._recent: OrderedDict[str, None] = OrderedDict()
        self.queue = WorkQueue("event", self._send, 2, self._namespace_of)
        self._backlogs: Counter[str] = Counter()

    def announce(self, job: Job) -> None:
        record = job.stored
        if record is None or record is job.announced:
            return
        old, job.announced = job.announced or Record(), record
        for notice in notices(old, record):
            occasion = f"{job.uid}/{record.attempt}/{notice.reason}/{notice.occasion}"
            name = f"{job.name[:200].rstrip('.-')}.{hashlib.sha256(occasion.encode()).hexdigest()[:16]}"
            self.post(name, _subject(job), notice, warning=notice.reason in _WARNINGS)

    def accuse(self, suspicion: Suspicion) -> None:
        """A node has no namespace, and like its kubelet's Events this one takes its name for its UID."""
        node = suspicion.node
        name = f"{node[:200].rstrip('.-')}.suspect-{int(suspicion.since)}"
        subject = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node}
        self.post(name, subject, Notice("SuspectNode", suspect_text(node)), warning=True)

    def post(self, name: str, subject: Object, notice: Notice, *, warning: bool) -> None:
        namespace = subject.get("namespace", "default")
        full = len(self._unsent) >= _BACKLOG and self._backlogs[namespace] >= _BACKLOG_OF_EACH
        if full or name in self._recent or name in self._unsent:
            return
        self._backlogs[namespace] += 1
        self._recent[name] = None
        if len(self._recent) > _BACKLOG:
            self._recent.popitem(last=False)
        self._unsent[name] = event(name, subject, notice, warning)
        self.queue.add(name)

    def _namespace_of(self, name: str) -> str:
        return str(self._unsent[name]["metadata"]["namespace"])

    async def _send(self, name: str) -> None:
        if name not in self._unsent:
            return
        try:
            await self._kube.create(resources.EVENTS, self._unsent[name])
        except ApiError as error:
            if passing(error):
                raise
            if error.status != 409 and "being terminated" not in error.message:
                _log.warning("an Event was refused", name=name, error=str(error))
        self._backlogs[self._namespace_of(name)] -= 1
        del self._unsent[name]


def _subject(job: Job) -> Object:
    return {
        "apiVersion": resources.GPU_JOBS.api_version,
        "kind": resources.GPU_JOBS.kind,
        "namespace": job.namespace,
        "name": job.name,
        "uid": job.uid,
    }


def event(name: str, subject: Object, notice: Notice, warning: bool) -> Object:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "metadata": {"name": name, "namespace": subject.get("namespace", "default")},
        "involvedObject": subject,
        "type": "Warning" if warning else "Normal",
        "reason": notice.reason,
        "message": notice.message[:_MESSAGE_LENGTH],
        "source": {"component": "gpuyard"},
        "reportingComponent": "gpuyard",
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
