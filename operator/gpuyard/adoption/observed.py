"""Under `--observe-only` no stand-in is made, so labelled Jobs and pods become jobs in memory alone."""

from collections.abc import Container
from dataclasses import replace

from gpuyard.adoption.kinds import Workloads
from gpuyard.adoption.workload import Workload, in_its_terms
from gpuyard.engine.model import JobSpec, Owner, Pod, PodPhase, Task, Team
from gpuyard.engine.record import Entitlement, Phase, Record, Run, Spot, Stage
from gpuyard.engine.scheduler import Scheduler
from gpuyard.intake.catalog import Catalog


class Observed:
    def __init__(self, workloads: Workloads, catalog: Catalog, state: Scheduler) -> None:
        workloads.all_job_pods = True
        self._workloads = workloads
        self._catalog = catalog
        self._state = state
        self._charged: dict[str, tuple[JobSpec, tuple[Spot, ...]]] = {}
        self._users: dict[str, tuple[Team, list[JobSpec]]] = {}

    def account(self, stand_ins: Container[str]) -> list[JobSpec]:
        """Charge the workloads that run to their teams, and return those that wait."""
        waiting, charged = [], {}
        for key in self._workloads:
            workload = None if key in stand_ins else self._workloads.get(key)
            if workload is None or workload.outcome:
                continue
            spec, pods = self._spec(key, workload), self._bound(workload)
            if pods and spec.team:
                charged[key] = self._charge(spec, pods)
            elif not workload.outside:
                waiting.append(spec)
        for key in self._charged.keys() - charged.keys():
            self._state.remove_job(key)
            for pod in self._state.pods_of(key):
                self._state.set_pod(replace(pod, owner=None))
        self._charged = charged
        self._promote()
        return waiting

    def _promote(self) -> None:
        """An observing engine promotes nobody, so borrowers claim anew when their team changes."""
        state = self._state
        users: dict[str, tuple[Team, list[JobSpec]]] = {
            name: (team, []) for name, team in state.teams.items()
        }
        for uid in state.jobs:
            if (record := state.record(uid)).runs and record.team in users:
                users[record.team][1].append(state.spec(uid))
        changed = {name for name, now in users.items() if now != self._users.get(name)}
        for uid, (spec, spots) in self._charged.items():
            if spec.team in changed and state.record(uid).entitlement is Entitlement.BORROWED:
                self._claim_quota(spec, spots)
        self._users = users

    def _spec(self, key: str, workload: Workload) -> JobSpec:
        kept = ("name", "namespace", "creationTimestamp", "resourceVersion")
        meta = {name: workload.meta[name] for name in kept}
        spec = self._catalog.read_job({"metadata": meta | {"uid": key}, "spec": workload.spec})
        spec = replace(spec, reject_at_limit=spec.reject_at_limit and workload.rejectable)
        fault = workload.problem or in_its_terms(spec.invalid)
        return replace(
            spec, invalid=fault or workload.missing, lacks="Pods" if workload.missing and not fault else ""
        )

    def _bound(self, workload: Workload) -> list[Pod]:
        keys = (f"{workload.meta['namespace']}/{pod.name}" for pod in workload.members if not pod.finished)
        pods = filter(None, map(self._state.pod, keys))
        return [pod for pod in pods if pod.bound and self._state.flavors_on(pod.node) is not None]

    def _charge(self, spec: JobSpec, pods: list[Pod]) -> tuple[JobSpec, tuple[Spot, ...]]:
        """Each pod is a task."""
        state, tasks, spots = self._state, [], []
        for pod in pods:
            flavors = state.flavors_on(pod.node) or {}
            resource = next((name for name, _ in pod.requests if name in flavors), "")
            tasks.append(Task(pod.name, pod.requests, resource))
            spots.append(Spot(pod.name, 0, pod.node, flavors.get(resource, "")))
            owner = Owner(spec.uid, 1, pod.name, 0)
            state.set_pod(replace(pod, owner=owner, phase=PodPhase.RUNNING, ready=True))
        if known := self._charged.get(spec.uid):
            spec = replace(spec, sequence=known[0].sequence)
        now = (
            replace(spec, tasks=tuple(tasks), time_limit=None, invalid="", lacks="", in_quota_for=None),
            tuple(spots),
        )
        if self._charged.get(spec.uid) != now or not state.record(spec.uid).runs:
            self._claim_quota(*now)
        return now

    def _claim_quota(self, spec: JobSpec, spots: tuple[Spot, ...]) -> None:
        """The engine demotes what the quota doesn't cover."""
        run = Run(1, Entitlement.IN_QUOTA, Stage.CREATED, spec.created, spots)
        self._state.set_job(spec, Record(Phase.RUNNING, team=spec.team, attempt=1, serial=1, runs=(run,)))
