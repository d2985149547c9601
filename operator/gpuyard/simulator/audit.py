"""Shows a replay to the independent checker: what each step touched, and every so often all of it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from gpuyard.checker import Snapshot, Violation, check_settled, check_state, check_step
from gpuyard.checker.evictions import check_evictions
from gpuyard.checker.standing import quota_violations
from gpuyard.engine.model import JobSpec, Pod
from gpuyard.engine.plan import Action, Decision
from gpuyard.engine.record import Entitlement, Reason, Record
from gpuyard.engine.usage import Usage
from gpuyard.simulator.cluster import Cluster

Entry = tuple[JobSpec, Record]
_GAINS = (Action.CLAIM, Action.START, Action.PROMOTE)


@dataclass(frozen=True, slots=True)
class Finding:
    at: float
    violation: Violation


class Audit:
    """Knows the engine only by the records that it announces. A violation that lasts is found once."""

    def __init__(self, cluster: Cluster, pods: Mapping[str, Mapping[str, Pod]], explained: bool) -> None:
        self.findings: dict[Violation, Finding] = {}
        self.usage: Mapping[str, Usage] = {}
        """The counters of the teams that have budgets, while the whole cluster is checked."""
        self._cluster, self._pods, self._explained = cluster, pods, explained
        self._jobs: dict[str, Entry] = {}
        self._on_node: dict[str, set[str]] = defaultdict(set)
        self._in_quota: dict[str, set[str]] = defaultdict(set)

    def note(self, spec: JobSpec, record: Record) -> None:
        old = self._jobs.get(spec.uid)
        self._jobs[spec.uid] = spec, record
        for group in self._groups(*old) if old else ():
            group.discard(spec.uid)
        for group in self._groups(spec, record):
            group.add(spec.uid)

    def forget(self, uid: str) -> None:
        for group in self._groups(*self._jobs.pop(uid)):
            group.discard(uid)

    def step(self, now: float, changed: Iterable[Entry], decisions: Sequence[Decision], whole: bool) -> None:
        """Call it with a plan before any pod is touched."""
        earlier = {}
        for spec, record in changed:
            earlier[spec.uid] = self._jobs[spec.uid]
            self.note(spec, record)
        if whole:
            before, after = self._snapshot(now, self._jobs, earlier), self._snapshot(now, self._jobs)
            self._keep(now, check_step(before, after, decisions) + check_state(after))
            return
        if gains := [d for d in decisions if d.action in _GAINS]:
            teams = {self._jobs[d.job][0].team for d in gains if d.run.entitlement is Entitlement.IN_QUOTA}
            self._keep(now, check_state(self._snapshot(now, sorted(self._near(gains)), pods=False)))
            for team in sorted(teams):
                self._keep(now, quota_violations(self._snapshot(now, self._in_quota[team], pods=False)))
        if any(d.action not in _GAINS and d.reason is not Reason.COMPLETED for d in decisions):
            near = sorted(self._near(decisions))
            before, after = self._snapshot(now, near, earlier), self._snapshot(now, near)
            self._keep(now, check_evictions(before, after, decisions))

    def settled(self, now: float) -> None:
        found = check_settled(self._snapshot(now, self._jobs))
        self._keep(now, (one for one in found if self._explained or one.rule != "no reason"))

    def _groups(self, spec: JobSpec, record: Record) -> list[set[str]]:
        groups = [self._on_node[spot.node] for run in record.runs for spot in run.spots]
        if any(run.entitlement is Entitlement.IN_QUOTA for run in record.runs):
            groups.append(self._in_quota[spec.team])
        return groups

    def _near(self, decisions: Sequence[Decision]) -> set[str]:
        """The jobs that the decisions name, and all on their nodes."""
        named = {uid for d in decisions for uid in (d.job, d.by) if uid in self._jobs}
        return named.union(*(self._on_node[spot.node] for d in decisions for spot in d.run.spots))

    def _snapshot(
        self, now: float, uids: Iterable[str], instead: Mapping[str, Entry] | None = None, pods: bool = True
    ) -> Snapshot:
        cluster, known = self._cluster, self._jobs
        jobs = [instead.get(uid) or known[uid] for uid in uids] if instead else [known[uid] for uid in uids]
        theirs = [pod for spec, _ in jobs for pod in self._pods[spec.uid].values()] if pods else []
        return Snapshot(
            now,
            cluster.settings,
            cluster.nodes,
            cluster.flavors,
            cluster.teams,
            cluster.reservations,
            jobs,
            theirs,
            usage=self.usage,
        )

    def _keep(self, now: float, violations: Iterable[Violation]) -> None:
        for violation in violations:
            self.findings.setdefault(violation, Finding(now, violation))
