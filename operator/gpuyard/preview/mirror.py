"""A private engine that is shown a cluster's objects, through the operator's own intake.

Here pods obey at once: a victim exits and a new pod is Ready, so that `settle` reaches the end of a change.
"""

from contextlib import suppress
from dataclasses import replace

from gpuyard.api import names
from gpuyard.engine.model import JobSpec, Owner, Pod, PodPhase, Settings
from gpuyard.engine.plan import Decision
from gpuyard.engine.problem import Problem, Solution
from gpuyard.engine.record import Record, Stage
from gpuyard.engine.scheduler import Scheduler, Solver
from gpuyard.intake.arrays import following, index_job, index_of, is_array, tally
from gpuyard.intake.catalog import Catalog
from gpuyard.intake.dependencies import Known, judged
from gpuyard.intake.errors import Invalid
from gpuyard.intake.lenient import Json, mapping, mappings
from gpuyard.intake.pods import read_pod
from gpuyard.intake.reports import stored_suspicions
from gpuyard.intake.shares import in_force
from gpuyard.intake.status import is_over, read_record
from gpuyard.intake.surroundings import Surroundings
from gpuyard.preview.live import DEVICES, TIES, Live

SURROUNDINGS = (
    "Namespace",
    names.FLAVOR_KIND,
    names.TEAM_KIND,
    *dict.fromkeys(resource.kind for resource in (*DEVICES, *TIES)),
    "Node",
    names.RESERVATION_KIND,
)
_HORIZON = 3.0
"""For how many seconds the engine's own short pauses are waited out."""
_MOST_ROUNDS = 1000
_INDEXES_SHOWN = 100


def _key(job: Json) -> tuple[str, str]:
    return job["metadata"]["namespace"], job["metadata"]["name"]


def _solve(problem: Problem) -> Solution | None:
    from gpuyard.engine.reshuffle.program import solve  # slow to import, and seldom needed

    return solve(problem)


class Mirror:
    def __init__(self, settings: Settings, now: float, solver: Solver | None = _solve) -> None:
        self.state = Scheduler(settings)
        self.catalog = Catalog(settings)
        self.now = now
        self.jobs: dict[str, Json] = {}
        self._named: dict[tuple[str, str], Json] = {}
        self._solver = solver
        self._refused: dict[str, str] = {}
        self._limit_ranges: dict[str, list[Json]] = {}
        self._unsynced: list[str] = []
        self._surroundings = Surroundings(self.state, self.catalog, lambda: None, bridged_for=0)

    def show_hardware(self, live: Live) -> None:
        """All but jobs and pods. What is invalid is left out, as by the operator."""
        self.catalog.ties.sees_claims = live.has(TIES[:3])
        for kind in SURROUNDINGS:
            for obj in live[kind]:
                with suppress(Invalid):
                    self.put(kind, in_force(kind, obj))
        for flavor in live[names.FLAVOR_KIND]:
            for suspicion in stored_suspicions(flavor):
                self.state.suspect(suspicion)

    def show(self, live: Live) -> None:
        self.show_hardware(live)
        for limits in live["LimitRange"]:
            items = (item for item in mappings(limits["spec"].get("limits")) if item["type"] == "Container")
            self._limit_ranges.setdefault(limits["metadata"]["namespace"], []).extend(items)
        self._named = {_key(job): job for job in live[names.JOB_KIND]}
        for job in live[names.JOB_KIND]:
            status = mapping(job, "status")
            if status.get("reason") == "InvalidSpec" and not self.catalog.read_job(job).invalid:
                self._refused[job["metadata"]["uid"]] = status.get("message", "")  # by a dry run
            if "deletionTimestamp" not in job["metadata"]:
                self.put_job(job, read_record(job))
        for obj in live["Pod"]:
            if pod := read_pod(obj):
                self.catalog.ties.note_pod(pod.name, obj, pod)
                self.state.set_pod(self.catalog.charged(self.catalog.ties.tie_pod(pod)))
        self._tie_again()
        self._surroundings.hardware.count_held()
        self._unsynced += [*self.state.jobs, *(pod.owner.job for pod in self.state.pods() if pod.owner)]

    def put(self, kind: str, obj: Json) -> None:
        """One of SURROUNDINGS. Raises Invalid. Follow it with `reread_jobs`."""
        self._surroundings.put(kind, obj)

    def remove(self, kind: str, obj: Json) -> None:
        name = obj["metadata"]["name"]
        if kind == names.JOB_KIND:
            for index in self._indexes(obj).values():
                self.remove(kind, index)
            self.jobs.pop(obj["metadata"]["uid"], None)
            self.catalog.ties.forget_job(obj["metadata"]["uid"])
            self.state.remove_job(obj["metadata"]["uid"])
            self._unsynced.append(obj["metadata"]["uid"])
        else:
            self._surroundings.remove(kind, name)
            for pod in [pod for pod in self.state.pods() if kind == "Node" and pod.node == name]:
                self.state.remove_pod(pod.name)

    def put_job(self, obj: Json, record: Record | None = None) -> None:
        uid = obj["metadata"]["uid"]
        self._named[_key(obj)] = obj
        if is_array(obj):
            if record is None:
                self._put_array(obj)
            return
        if uid in self.jobs and self.jobs[uid]["spec"] != obj["spec"]:
            self._refused.pop(uid, None)
        self.jobs[uid] = obj
        spec = self.catalog.read_job(obj, self._defaulted(obj), self._refused.get(uid, ""))
        if mapping(obj, "status").get("reason") == "WaitingForPods":  # an adopted gang, still short of pods
            spec = replace(spec, invalid=obj["status"].get("message") or "pods are missing", lacks="Pods")
        known = record or (self.state.record(uid) if uid in self.state.jobs else None)
        if not is_over(obj, known):
            spec = self.catalog.tied(spec, obj)
        self.state.set_job(self._judged(spec, obj, known), record)

    def _judged(self, spec: JobSpec, obj: Json, record: Record | None) -> JobSpec:
        def find(name: str) -> Known | None:
            other = self._named.get((obj["metadata"]["namespace"], name))
            return Known(other, read_record(other)) if other else None

        return judged(spec, Known(obj, record), find, "", self.now)

    def _indexes(self, array: Json) -> dict[int, Json]:
        found = ((index_of(job), job) for job in self.jobs.values()) if is_array(array) else ()
        return {its.number: job for its, job in found if its and its.array_uid == array["metadata"]["uid"]}

    def _put_array(self, array: Json) -> None:
        """A proposed one. Its jobs follow it, and the first of its other indexes get theirs."""
        own, record, meta = self._indexes(array), read_record(array) or Record(), array["metadata"]
        spec = self._judged(self.catalog.read_job(array), array, record)
        counts = tally(array, record, {n: Known(job, read_record(job)) for n, job in own.items()})
        for index in (*counts.running, *counts.waiting):
            self.put_job(own[index] | {"spec": following(array, own[index])})
        for index in counts.due(_INDEXES_SHOWN if not (spec.invalid or spec.doomed) else 1):
            job = own.get(index) or index_job(array, index, counts.token)
            stamp = {"uid": f"{meta['uid']}/{index:09}", "creationTimestamp": meta["creationTimestamp"]}
            after = {"after": array["spec"].get("after")} if spec.lacks or spec.doomed else {}
            stamp["resourceVersion"] = meta["resourceVersion"]
            self.put_job(
                job | {"metadata": job["metadata"] | stamp, "spec": job["spec"] | after, "status": {}}
            )

    def _tie_again(self) -> None:
        ties = self.catalog.ties
        while ties.stale:
            key, _ = ties.stale.popitem()
            if key.kind == "job" and key.name in self.jobs:
                self.put_job(self.jobs[key.name])
            elif key.kind == "pod" and (pod := self.state.pod(key.name)):
                self.state.set_pod(ties.tie_pod(pod))

    def reread_jobs(self) -> None:
        for job in list(self.jobs.values()):
            self.put_job(job)
        for pod in self.state.pods():
            self.state.set_pod(self.catalog.charged(pod))

    def settle(self) -> list[Decision]:
        """Run the engine until nothing more happens. Returns its decisions."""
        self._tie_again()
        decisions, horizon = [], self.now + _HORIZON
        for _ in range(_MOST_ROUNDS):
            plan = self.state.settle(self.now, self._solver)
            decisions += plan.decisions
            obeyed = [self._obey(uid) for uid in dict.fromkeys((*self._unsynced, *plan.changed))]
            self._unsynced = []
            if not any(obeyed):
                if plan.wake_at is None or plan.wake_at > horizon:
                    self.state.explain(self.now)
                    return decisions
                self.now = max(self.now, plan.wake_at)
        raise RuntimeError(f"the engine does not come to rest: {decisions[-4:]}")

    def _obey(self, uid: str) -> bool:
        """Make a job's pods match its record, and say whether they did not."""
        state = self.state
        record = state.record(uid) if uid in state.jobs else Record()
        runs = [run for run in record.runs if run.stage is not Stage.CLAIMED]
        wanted = {Owner(uid, run.serial, spot.task, spot.replica) for run in runs for spot in run.spots}
        pods = state.pods_of(uid)
        leaving = [pod for pod in pods if (pod.owner not in wanted or pod.deleted_by) and self._can_exit(pod)]
        for pod in leaving:
            state.remove_pod(pod.name)
        starting, present = [run for run in runs if run.stage is Stage.STARTING], {pod.owner for pod in pods}
        for run in starting:
            tasks = {task.name: task for task in state.spec(uid).tasks}
            for spot in run.spots:
                owner = Owner(uid, run.serial, spot.task, spot.replica)
                if owner not in present and (spot.task, spot.replica) not in record.succeeded:
                    name = f"{uid}/{run.serial}-{spot.task}-{spot.replica}"
                    pod = Pod(name, spot.node, tasks[spot.task].requests, owner, PodPhase.RUNNING, ready=True)
                    state.set_pod(replace(pod, devices=spot.devices, part=spot.part))
            state.pods_created(uid, run.serial)
        return bool(leaving or starting)

    def _can_exit(self, pod: Pod) -> bool:
        stuck = pod.deleted_by is not None and pod.deleted_by + self.state.settings.stuck_margin < self.now
        return not pod.finished and not stuck

    def _defaulted(self, job: Json) -> dict[str, Json] | None:
        """Its pods as the namespace's LimitRanges fill them in; the operator learns that from a dry run."""
        ranges = self._limit_ranges.get(job["metadata"]["namespace"])
        if not ranges:
            return None
        specs = {task: dict(template["spec"]) for task, template in self.catalog.templates(job).items()}
        for spec in specs.values():
            for key in ("containers", "initContainers"):
                spec[key] = [_with_defaults(container, ranges) for container in mappings(spec.get(key))]
        return specs


def _with_defaults(container: Json, ranges: list[Json]) -> Json:
    limits = mapping(container, "resources", "limits")
    requests = limits | mapping(container, "resources", "requests")
    for item in ranges:
        limits, requests = mapping(item, "default") | limits, mapping(item, "defaultRequest") | requests
    return container | {"resources": {"limits": limits, "requests": requests}}
