"""The kinds of workload, and all that have joined the queue, by the `namespace/name` of their stand-ins."""

from collections.abc import Iterator
from dataclasses import replace

from gpuyard.adoption.batch import BatchJob
from gpuyard.adoption.gangs import Gang, SinglePod
from gpuyard.adoption.groups import Group, group_of, queues_its_groups
from gpuyard.adoption.members import Member, controller_of, read_member
from gpuyard.adoption.rollouts import Rollouts
from gpuyard.adoption.suspendable import Suspendable, mark_of
from gpuyard.adoption.table import GROUPED, OWN_KINDS, SHIPPED
from gpuyard.adoption.workload import FIXED, Workload, differing, in_its_terms, stand_in_name
from gpuyard.api import names
from gpuyard.engine.model import JobSpec
from gpuyard.engine.record import Entitlement, Record
from gpuyard.intake.catalog import Catalog
from gpuyard.intake.lenient import Json, mapping

GANGS = (Gang.kind, *GROUPED)
_SIZES = tuple(terms.size_annotation for terms in GROUPED.values())


def is_stand_in(gpu_job: Json) -> bool:
    return bool(mapping(gpu_job, "spec").get("adopted"))


class Workloads:
    """The setters return the keys of the workloads that changed."""

    def __init__(self) -> None:
        self.all_job_pods = False
        """Also keep the pods of Jobs that gpuyard did not start."""
        self.rows = dict(SHIPPED)
        self.readable: set[str] = set()
        """The kinds of the table whose objects are all known."""
        self.uninstalled: set[str] = set()
        """The kinds whose CRD was seen to go, and all their objects with it."""
        self._objects: dict[str, tuple[str, Json]] = {}
        self._made: dict[str, dict[str, Json]] = {}
        """By their maker's key and their kind, the objects that a controller has made for another."""
        self._sets: dict[tuple[str, str], Json] = {}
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
        if obj:
            obj["metadata"].pop("managedFields", None)
            notes = obj["metadata"].setdefault("annotations", {})
            notes.pop("kubectl.kubernetes.io/last-applied-configuration", None)
        if kind in GROUPED:
            return self._forget(self._set_of_groups(kind, name, obj))
        changed = []
        if former := self._key_of_object.pop((kind, name), None):
            made = self._made.pop(former, {})
            if made.pop(kind, None) is None:
                self._objects.pop(former, None)
            self._made |= {former: made} if made else {}
            changed.append(former)
        if obj and "deletionTimestamp" not in obj["metadata"] and (key := self._keep(kind, obj)):
            self._key_of_object[kind, name] = key
            changed.append(key)
        return self._forget(changed)

    def _keep(self, kind: str, obj: Json) -> str:
        """Returns the key of the workload that it is, or is part of; empty for none."""
        meta = obj["metadata"]
        maker = controller_of(meta) or {}
        row = self.rows.get(maker.get("kind", ""))
        if row and maker["apiVersion"].partition("/")[0] == row.api_version.partition("/")[0]:
            if row.pods_of != kind:
                return ""
            key = _key(meta, row.kind, maker["name"], maker["uid"])
            self._made.setdefault(key, {})[kind] = obj
            return key
        if names.TEAM_LABEL not in mapping(meta, "labels") or not (kind in self.rows or BatchJob.joins(obj)):
            return ""
        key = _key(meta, kind, meta["name"], meta["uid"])
        self._objects[key] = kind, obj
        return key

    def _set_of_groups(self, kind: str, name: str, obj: Json | None) -> list[str]:
        old = self._sets.pop((kind, name), {})
        if obj and queues_its_groups(GROUPED[kind], obj):
            self._sets[kind, name] = {"metadata": obj["metadata"], "spec": obj["spec"]}
        new = self._sets.get((kind, name), {})
        if all(mapping(old, *at) == mapping(new, *at) for at in (["spec"], ["metadata", "annotations"])):
            return []
        prefix = name.partition("/")[0] + "/"
        return [key for of, key in self._key_of_pod.values() if of == kind and key.startswith(prefix)]

    def names_of(self, kind: str) -> list[str]:
        return [name for of, name in (*self._key_of_object, *self._sets) if of == kind]

    def unseen(self, stand_in: Json) -> bool:
        """Whether its workload may exist and not be known. Then it is left as it is."""
        return stand_in["spec"]["adopted"] not in (*OWN_KINDS, *GROUPED, *self.readable, *self.uninstalled)

    def set_pod(self, name: str, pod: Json | None) -> list[str]:
        changed, old, new = [], None, None
        if former := self._key_of_pod.pop(name, None):
            key = former[1]
            old = key, self._pods[key].pop(name)
            if not self._pods[key]:
                del self._pods[key]
            changed.append(key)
        joined = _joined(pod, self.all_job_pods) if pod else None
        if pod and joined and _matters(joined[0], pod):
            self._key_of_pod[name] = joined
            new = joined[1], read_member(pod, *_SIZES)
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
            unseen = f"gpuyard can't read the kind {stored['adopted']}; gpuyard doctor says why"
            why = unseen if self.unseen(obj) else "no Job or pod stands behind it"
            return replace(read, invalid=why, lacks="Pods")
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
        read = replace(read, followers=workload.followers)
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
        if kind == SinglePod.kind:
            return SinglePod.read(members[0])
        if kind == Gang.kind:
            return Gang.read(members, stand_in)
        if kind in GROUPED and (group := group_of(members[0].meta)):
            its_set = self._sets.get((kind, f"{members[0].meta['namespace']}/{group[1]}"))
            return Group.of(kind, group[2], its_set, members, stand_in)
        if obj and (row := self.rows.get(kind)):
            made = self._made.get(key, {}).get(row.pods_of or "")
            return Suspendable.of(self.rows, row, obj, made, members)
        return BatchJob.read(obj, members) if obj and kind == BatchJob.kind else None

    def _forget(self, keys: list[str]) -> list[str]:
        for key in keys:
            self._read.pop(key, None)
        return list(dict.fromkeys(keys))


def workload_key(pod: Json) -> str:
    """Empty if it belongs to none."""
    joined = _joined(pod, all_job_pods=False)
    return joined[1] if joined else ""


def _matters(kind: str, pod: Json) -> bool:
    """A Job may leave thousands of finished pods, and counts them itself."""
    phase = mapping(pod, "status").get("phase")
    if kind in (SinglePod.kind, *GANGS) or phase not in ("Succeeded", "Failed"):
        return True
    return kind != BatchJob.kind and phase == "Succeeded"


def _key(meta: Json, kind: str, name: str, identity: str) -> str:
    return f"{meta['namespace']}/{stand_in_name(kind, name, identity)}"


def _joined(pod: Json, all_job_pods: bool) -> tuple[str, str] | None:
    """The kind and key of its workload. Every pod of the cluster comes by here, so most must leave early."""
    meta = pod["metadata"]
    marked = names.OF_JOB_ANNOTATION in (meta.get("annotations") or ())
    if not (marked or all_job_pods or names.TEAM_LABEL in (meta.get("labels") or ())):
        return None
    if (controller_of(meta) or {}).get("kind") == names.JOB_KIND:
        return None
    if (mark := mark_of(meta)) and mark[0] not in (*OWN_KINDS, *GROUPED):
        return mark[0], _key(meta, *mark[:3])
    if group := group_of(meta):
        return group[0], _key(meta, group[0], group[2], group[2])
    for kind in (BatchJob, Gang, SinglePod):
        if identity := kind.identify(meta):
            return kind.kind, _key(meta, kind.kind, *identity)
    return None
