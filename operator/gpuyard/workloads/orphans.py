"""Pods that were made for a GpuJob and have no owner, as a backup tool restores them.

Labels name the job, but anyone can write them and any job can take a name. So a pod also bears a digest of
what the job was: its namespace, name, user, team and tasks. Only a job that is all of that is its origin.
"""

import hashlib
import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from gpuyard.api import names
from gpuyard.engine.model import Amounts, JobSpec
from gpuyard.engine.record import Entitlement, Phase, Reason, Record, Run, Spot, Stage
from gpuyard.intake.cost import pod_requests
from gpuyard.intake.lenient import mapping, number, time
from gpuyard.kube import Object

ORIGIN = f"{names.GROUP}/origin"
"""On a pod, `<digest of its job>/<entitlement when it was made>`. On a Service, the digest alone."""
_MOST_RUNS = 2**31


@dataclass(frozen=True, slots=True)
class Orphan:
    meta: Object
    origin: str
    entitlement: Entitlement
    attempt: int
    serial: int
    spot: Spot
    """Its node is empty until it is bound."""
    requests: Amounts
    live: bool

    @property
    def job(self) -> str:
        return f"{self.meta['namespace']}/{self.meta['labels'][names.JOB_LABEL]}"

    def belongs_to(self, record: Record) -> bool:
        spots = (spot for run in record.runs if run.serial == self.serial for spot in run.spots)
        own = self.spot
        return any((s.task, s.replica) == (own.task, own.replica) and own.node in ("", s.node) for s in spots)


def origin_of(job: Object) -> str:
    facts = [job["metadata"]["namespace"], job["metadata"]["name"]]
    facts += [job["spec"].get(name) for name in ("user", "virtualCluster", "framework", "tasks")]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]


def read_orphan(pod: Object) -> Orphan | None:
    """Every pod of the cluster comes by here, so most must leave early."""
    meta = pod["metadata"]
    if meta.get("ownerReferences") or "deletionTimestamp" in meta:
        return None
    origin, _, entitled = mapping(meta, "annotations").get(ORIGIN, "").partition("/")
    labels = mapping(meta, "labels")
    if not (origin and names.JOB_LABEL in labels and names.TASK_LABEL in labels):
        return None
    attempt, serial, replica = (
        number(labels.get(key)) for key in (names.ATTEMPT_LABEL, names.RUN_LABEL, names.REPLICA_LABEL)
    )
    if not attempt or not serial or replica is None or max(attempt, serial) > _MOST_RUNS:
        return None
    entitlement = Entitlement.IN_QUOTA if entitled == Entitlement.IN_QUOTA else Entitlement.BORROWED
    spot = Spot(labels[names.TASK_LABEL], replica, pod["spec"].get("nodeName", ""))
    live = mapping(pod, "status").get("phase") not in ("Succeeded", "Failed")
    return Orphan(meta, origin, entitlement, attempt, serial, spot, pod_requests(pod["spec"]), live)


def record_from(orphans: Iterable[Orphan], spec: JobSpec, gpu_names: Collection[str]) -> Record | None:
    """What a job's lost status said, if its whole gang is there.

    Only pods count that are bound and have just the GPUs of their task, so nothing is claimed that they
    don't hold already. The engine then checks the entitlement, as it does that of any stored record.
    """
    tasks = {task.name: task for task in spec.tasks}
    newest: dict[tuple[str, int], Orphan] = {}
    for pod in sorted(orphans, key=lambda pod: pod.serial):
        task = tasks.get(pod.spot.task)
        gpus = {name: amount for name, amount in pod.requests if amount and name in gpu_names}
        fits = task and gpus == ({task.resource: task.gpus} if task.gpus else {})
        if task and fits and pod.spot.node and 0 <= pod.spot.replica < task.replicas:
            newest[task.name, pod.spot.replica] = pod
    needed = [(task.name, replica) for task in spec.tasks for replica in range(task.min_replicas)]
    gang = [newest.pop(key) for key in needed if key in newest]
    if len(gang) < len(needed) or len({pod.serial for pod in gang}) != 1 or not any(p.live for p in gang):
        return None
    extras = {pod.serial: pod for pod in newest.values() if pod.serial > gang[0].serial}
    runs = (_run(gang, extra=False), *(_run([pod], extra=True) for pod in extras.values()))
    return Record(
        Phase.ADMITTED,
        Reason.ADMITTED,
        "it has taken its pods back",
        team=spec.team,
        attempt=gang[0].attempt,
        serial=max(run.serial for run in runs),
        runs=runs,
        queued=(spec.created, spec.sequence),
        restarts=0,
        time_limit=spec.time_limit,
        retry_token=spec.retry_token,
    )


def _run(pods: list[Orphan], *, extra: bool) -> Run:
    since = max(time(pod.meta["creationTimestamp"]) or 0 for pod in pods)
    return Run(pods[0].serial, pods[0].entitlement, Stage.CREATED, since, tuple(p.spot for p in pods), extra)
