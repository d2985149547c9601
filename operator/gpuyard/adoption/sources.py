"""All the workloads that have joined the queue, each under the `namespace/name` of its stand-in."""

from collections.abc import Iterator
from dataclasses import replace

from gpuyard.adoption import batch
from gpuyard.adoption.gangs import gang_source, pod_source
from gpuyard.adoption.members import Member, controller_of, own_annotations, read_member
from gpuyard.adoption.source import FIXED, GANG, JOB, POD, Source, differing, in_its_terms, stand_in_name
from gpuyard.api import names
from gpuyard.engine.model import JobSpec
from gpuyard.intake.catalog import Catalog
from gpuyard.intake.lenient import Json, mapping


def is_stand_in(gpu_job: Json) -> bool:
    return bool(mapping(gpu_job, "spec").get("adopted"))


class Sources:
    """Both setters return the keys of the workloads that changed."""

    def __init__(self) -> None:
        self.all_job_pods = False
        """Also keep the pods of Jobs that gpuyard did not start."""
        self._jobs: dict[str, Json] = {}
        self._pods: dict[str, dict[str, Member]] = {}
        self._key_of_job: dict[str, str] = {}
        self._key_of_pod: dict[str, tuple[str, str]] = {}
        self._read: dict[str, tuple[str, Source | None]] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._jobs or key in self._pods

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys((*self._jobs, *self._pods)))

    def set_job(self, name: str, job: Json | None) -> list[str]:
        changed = []
        if former := self._key_of_job.pop(name, None):
            del self._jobs[former]
            changed.append(former)
        if job and "deletionTimestamp" not in (meta := job["metadata"]) and not batch.queues_by_pod(job):
            meta.pop("managedFields", None)
            meta["annotations"] = own_annotations(meta)
            key = self._key_of_job[name] = _key(meta, JOB, meta["name"], meta["uid"])
            self._jobs[key] = job
            changed.append(key)
        return self._forget(changed)

    def set_pod(self, name: str, pod: Json | None) -> list[str]:
        changed = []
        if former := self._key_of_pod.pop(name, None):
            key = former[1]
            del self._pods[key][name]
            if not self._pods[key]:
                del self._pods[key]
            changed.append(key)
        joined = _joined(pod, self.all_job_pods) if pod else None
        if pod and joined and not (joined[0] == JOB and _finished(pod)):  # a Job may leave thousands
            self._key_of_pod[name] = joined
            self._pods.setdefault(joined[1], {})[name] = read_member(pod)
            changed.append(joined[1])
        return self._forget(changed)

    def get(self, key: str, stand_in: str = "") -> Source | None:
        """`stand_in` is the UID of its GpuJob, if it has one."""
        if key not in self:
            return None
        if key not in self._read or self._read[key][0] != stand_in:
            self._read[key] = (stand_in, self._source(key, stand_in))
        return self._read[key][1]

    def behind(self, stand_in: Json) -> Source | None:
        """Found by the name alone: what a GpuJob says about its owner is anybody's word."""
        meta = stand_in["metadata"]
        return self.get(f"{meta['namespace']}/{meta['name']}", meta["uid"])

    def probes(self, stand_in: Json) -> dict[str, Json]:
        """Pods that exist need no dry run."""
        source = self.behind(stand_in)
        return {batch.TASK: batch.probe(source.job)} if source and source.job else {}

    def read_job(
        self, catalog: Catalog, obj: Json, defaulted: dict[str, Json] | None, error: str, started: bool
    ) -> JobSpec:
        """A stand-in as its workload would have it, so that writing or editing one achieves nothing."""
        source, stored = self.behind(obj), obj["spec"]
        # The stored value of these counts only after it was found equal, and then can't be changed.
        spec = {name: value for name, value in stored.items() if name in FIXED}
        if source is None:
            read = catalog.read_job({**obj, "spec": spec | {"portability": 0}})
            return replace(read, invalid="no Job or pod stands behind it", incomplete=True)
        spec |= {name: value for name, value in source.spec.items() if name not in FIXED}
        notes = (mapping(meta, "annotations") for meta in (obj["metadata"], source.meta))
        retry = {names.RETRY_ANNOTATION: "".join(one.get(names.RETRY_ANNOTATION, "") for one in notes)}
        view = {**obj, "metadata": {**obj["metadata"], "annotations": retry}, "spec": spec}
        read = catalog.read_job(view, defaulted, error)
        rejects = read.reject_at_limit and source.rejectable
        read = replace(read, invalid=in_its_terms(read.invalid), reject_at_limit=rejects)
        read = replace(read, family=source.family, counts_failures=source.kind == JOB)
        if source.problem:
            return replace(read, invalid=source.problem)
        if source.missing and not (started and any(pod.seat and pod.live for pod in source.members)):
            fault = read.invalid if any(pod.waiting for pod in source.members) else ""
            return replace(read, invalid=fault or source.missing, incomplete=not fault)
        if not started and (source.outcome or differing(stored, source.spec).intersection(FIXED)):
            return replace(read, invalid="its workload has changed, and is being read again", incomplete=True)
        return read

    def _source(self, key: str, stand_in: str) -> Source | None:
        pods = self._pods.get(key, {})
        members = sorted(pods.values(), key=lambda pod: pod.order)
        if key in self._jobs:
            return batch.job_source(self._jobs[key], members)
        kind = self._key_of_pod[next(iter(pods))][0]
        if kind == GANG:
            return gang_source(members, stand_in)
        return pod_source(members[0]) if kind == POD else None

    def _forget(self, keys: list[str]) -> list[str]:
        for key in keys:
            self._read.pop(key, None)
        return list(dict.fromkeys(keys))


def workload_key(pod: Json) -> str:
    """Empty if it belongs to none."""
    joined = _joined(pod, all_job_pods=False)
    return joined[1] if joined else ""


def _finished(pod: Json) -> bool:
    return mapping(pod, "status").get("phase") in ("Succeeded", "Failed")


def _key(meta: Json, kind: str, name: str, identity: str) -> str:
    return f"{meta['namespace']}/{stand_in_name(kind, name, identity)}"


def _joined(pod: Json, all_job_pods: bool) -> tuple[str, str] | None:
    """The kind and key of its workload. Every pod of the cluster comes by here, so most must leave early."""
    meta = pod["metadata"]
    labels, of_job = meta.get("labels") or {}, names.OF_JOB_ANNOTATION in (meta.get("annotations") or ())
    if not of_job and names.TEAM_LABEL not in labels:
        if not (all_job_pods and "batch.kubernetes.io/job-name" in labels):
            return None
        of_job = True
    controller = controller_of(meta) or {}
    if controller.get("kind") == names.JOB_KIND:
        return None
    if of_job and controller.get("kind") == JOB:
        return JOB, _key(meta, JOB, controller["name"], controller["uid"])
    if of_job:  # orphaned by its Job
        return None
    if gang := labels.get(names.GANG_LABEL):
        return GANG, _key(meta, GANG, gang, gang)
    return POD, _key(meta, POD, meta["name"], meta["uid"])
