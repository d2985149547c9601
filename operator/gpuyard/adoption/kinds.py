"""The kinds of workload, and all that have joined the queue, by the `namespace/name` of their stand-ins."""

from collections.abc import Iterator
from dataclasses import replace

from gpuyard.adoption.batch import BatchJob
from gpuyard.adoption.gangs import Gang, SinglePod
from gpuyard.adoption.members import Member, controller_of, own_annotations, read_member
from gpuyard.adoption.rollouts import Rollouts
from gpuyard.adoption.workload import FIXED, Workload, differing, in_its_terms, stand_in_name
from gpuyard.api import names
from gpuyard.engine.model import JobSpec
from gpuyard.engine.record import Entitlement, Record
from gpuyard.intake.catalog import Catalog
from gpuyard.intake.lenient import Json, mapping

KINDS: dict[str, type[Workload]] = {kind.kind: kind for kind in (BatchJob, Gang, SinglePod)}
"""A pod belongs to the first that identifies it."""


def is_stand_in(gpu_job: Json) -> bool:
    return bool(mapping(gpu_job, "spec").get("adopted"))


class Workloads:
    """Both setters return the keys of the workloads that changed."""

    def __init__(self) -> None:
        self.all_job_pods = False
        """Also keep the pods of Jobs that gpuyard did not start."""
        self._objects: dict[str, tuple[str, Json]] = {}
        self._pods: dict[str, dict[str, Member]] = {}
        self._key_of_object: dict[tuple[str, str], str] = {}
        self._key_of_pod: dict[str, tuple[str, str]] = {}
        self._rollouts = Rollouts()
        self._read: dict[str, tuple[str, Workload | None]] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._objects or key in self._pods

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys((*self._objects, *self._pods)))

    def set_object(self, kind: str, name: str, obj: Json | None) -> list[str]:
        changed = []
        if former := self._key_of_object.pop((kind, name), None):
            del self._objects[former]
            changed.append(former)
        if obj and "deletionTimestamp" not in (meta := obj["metadata"]) and KINDS[kind].joins(obj):
            meta.pop("managedFields", None)
            meta["annotations"] = own_annotations(meta)
            key = self._key_of_object[kind, name] = _key(meta, kind, meta["name"], meta["uid"])
            self._objects[key] = kind, obj
            changed.append(key)
        return self._forget(changed)

    def set_pod(self, name: str, pod: Json | None) -> list[str]:
        changed, old, new = [], None, None
        if former := self._key_of_pod.pop(name, None):
            key = former[1]
            old = key, self._pods[key].pop(name)
            if not self._pods[key]:
                del self._pods[key]
            changed.append(key)
        joined = _joined(pod, self.all_job_pods) if pod else None
        if pod and joined and not (KINDS[joined[0]].resource and _finished(pod)):  # a Job may leave thousands
            self._key_of_pod[name] = joined
            new = joined[1], read_member(pod)
            self._pods.setdefault(joined[1], {})[name] = new[1]
            changed.append(joined[1])
        return self._forget(changed + self._rollouts.replace(old, new))

    def get(self, key: str, stand_in: str = "") -> Workload | None:
        """`stand_in` is the UID of its GpuJob, if it has one."""
        if key not in self:
            return None
        if key not in self._read or self._read[key][0] != stand_in:
            self._read[key] = (stand_in, self._workload(key, stand_in))
        return self._read[key][1]

    def behind(self, stand_in: Json) -> Workload | None:
        """Found by the name alone: what a GpuJob says about its owner is anybody's word."""
        meta = stand_in["metadata"]
        return self.get(f"{meta['namespace']}/{meta['name']}", meta["uid"])

    def probes(self, stand_in: Json) -> dict[str, Json]:
        workload = self.behind(stand_in)
        return workload.probes() if workload else {}

    def read_job(
        self,
        catalog: Catalog,
        obj: Json,
        defaulted: dict[str, Json] | None,
        error: str,
        record: Record | None,
        before: JobSpec | None,
    ) -> JobSpec:
        """A stand-in as its workload would have it, so that writing or editing one achieves nothing."""
        workload, stored, started = self.behind(obj), obj["spec"], record and record.entitlement
        # The stored value of these counts only after it was found equal, and then can't be changed.
        spec = {name: value for name, value in stored.items() if name in FIXED}
        if workload is None:
            read = catalog.read_job({**obj, "spec": spec | {"portability": 0}})
            return replace(read, invalid="no Job or pod stands behind it", lacks="Pods")
        spec |= {name: value for name, value in workload.spec.items() if name not in FIXED}
        notes = (mapping(meta, "annotations") for meta in (obj["metadata"], workload.meta))
        retry = {names.RETRY_ANNOTATION: "".join(one.get(names.RETRY_ANNOTATION, "") for one in notes)}
        meta = {**obj["metadata"], "annotations": retry, "labels": mapping(workload.meta, "labels")}
        view = {**obj, "metadata": meta, "spec": spec}
        read = catalog.read_job(view, defaulted, error, workload.service)
        if started is not Entitlement.IN_QUOTA and any(map(self._rollouts.surges, workload.members[:1])):
            read = replace(read, surge=True)
        elif started is Entitlement.BORROWED and before:  # until it has inherited the quota
            read = replace(read, surge=before.surge)
        rejects = read.reject_at_limit and workload.rejectable
        read = replace(read, invalid=in_its_terms(read.invalid), reject_at_limit=rejects)
        read = replace(read, family=workload.family, counts_failures=workload.counts_failures)
        if workload.problem:
            return replace(read, invalid=workload.problem)
        if workload.missing and not (started and any(pod.seat and pod.live for pod in workload.members)):
            fault = read.invalid if any(pod.waiting for pod in workload.members) else ""
            return replace(read, invalid=fault or workload.missing, lacks="" if fault else "Pods")
        if not started and (workload.outcome or differing(stored, workload.spec).intersection(FIXED)):
            return replace(read, invalid="its workload has changed, and is being read again", lacks="Pods")
        return read

    def _workload(self, key: str, stand_in: str) -> Workload | None:
        pods = self._pods.get(key, {})
        members = sorted(pods.values(), key=lambda pod: pod.order)
        kind, obj = self._objects.get(key) or (self._key_of_pod[next(iter(pods))][0], None)
        return KINDS[kind].read(obj, members, stand_in)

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
    marked = names.OF_JOB_ANNOTATION in (meta.get("annotations") or ())
    if not (marked or all_job_pods or names.TEAM_LABEL in (meta.get("labels") or ())):
        return None
    if (controller_of(meta) or {}).get("kind") != names.JOB_KIND:
        for name, kind in KINDS.items():
            if identity := kind.identify(meta):
                return name, _key(meta, name, *identity)
    return None
