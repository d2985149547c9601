"""Sends Events.

An Event's name follows from what it reports, so the API server refuses a repeat, also after a restart.
"""

import hashlib
import time
from collections import Counter, OrderedDict

import structlog

from gpuyard.adoption.workload import Workload, reference
from gpuyard.api import names
from gpuyard.controller.reading.tracked import Job
from gpuyard.controller.workqueue import WorkQueue
from gpuyard.engine.model import Suspicion
from gpuyard.engine.record import Record
from gpuyard.intake.events import WARNINGS, Notice, event, notices
from gpuyard.intake.reports import suspect_text
from gpuyard.kube import ApiError, Client, Object, resources
from gpuyard.workloads.refusal import passing

_BACKLOG, _BACKLOG_OF_EACH = 10_000, 100
"""Unsent Events are dropped beyond the first in all, but never within the second for their namespace."""
_log = structlog.get_logger()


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
        subject = reference(names.API_VERSION, names.JOB_KIND, job.obj["metadata"])
        for notice in notices(old, record):
            occasion = f"{record.attempt}/{notice.reason}/{notice.occasion}"
            self._post_once(subject, job.namespace, occasion, notice, warning=notice.reason in WARNINGS)

    def tell(self, workload: Workload, reason: str, message: str, *, warning: bool = False) -> None:
        """On an adopted Job or pod, where its owner looks first. The same words make one Event."""
        namespace, notice = workload.meta["namespace"], Notice(reason, message)
        self._post_once(workload.subject, namespace, f"{reason}/{message}", notice, warning=warning)

    def warn(self, workload: Workload, reason: str, message: str) -> None:
        self.tell(workload, reason, message, warning=True)

    def warn_job(self, job: Job, reason: str, message: str) -> None:
        subject = reference(names.API_VERSION, names.JOB_KIND, job.obj["metadata"])
        self._post_once(subject, job.namespace, message, Notice(reason, message), warning=True)

    def warn_config(self, config_map: Object, reason: str, message: str) -> None:
        meta = config_map["metadata"]
        subject, occasion = reference("v1", "ConfigMap", meta), f"{meta['resourceVersion']}/{message}"
        self._post_once(subject, meta["namespace"], occasion, Notice(reason, message), warning=True)

    def warn_team(self, team: Object, notice: Notice) -> None:
        subject = reference(names.API_VERSION, names.TEAM_KIND, team["metadata"])
        self._post(_name(subject, f"{notice.reason}/{notice.occasion}"), subject, notice, warning=True)

    def accuse(self, suspicion: Suspicion) -> None:
        """A node has no namespace, and like its kubelet's Events this one takes its name for its UID."""
        node = suspicion.node
        name = f"{node[:200].rstrip('.-')}.suspect-{int(suspicion.since)}"
        subject = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node}
        self._post(name, subject, Notice("SuspectNode", suspect_text(node)), warning=True)

    def _post_once(
        self, subject: Object, namespace: str, occasion: str, notice: Notice, *, warning: bool
    ) -> None:
        self._post(_name(subject, occasion), subject | {"namespace": namespace}, notice, warning=warning)

    def _post(self, name: str, subject: Object, notice: Notice, *, warning: bool) -> None:
        namespace = subject.get("namespace", "default")
        full = len(self._unsent) >= _BACKLOG and self._backlogs[namespace] >= _BACKLOG_OF_EACH
        if full or name in self._recent or name in self._unsent:
            return
        self._backlogs[namespace] += 1
        self._recent[name] = None
        if len(self._recent) > _BACKLOG:
            self._recent.popitem(last=False)
        self._unsent[name] = event(name, subject, notice, warning, time.time())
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


def _name(subject: Object, occasion: str) -> str:
    digest = hashlib.sha256(f"{subject['uid']}/{occasion}".encode()).hexdigest()[:16]
    return f"{subject['name'][:200].rstrip('.-')}.{digest}"
