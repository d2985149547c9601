"""The simulated cluster: manifests and trace rows, read by the same intake as the operator's objects."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

from gpuyard.api import names
from gpuyard.api.manifests import Manifest
from gpuyard.api.units import millis
from gpuyard.checker.snapshot import Snapshot, promised
from gpuyard.engine.model import Assignment, Flavor, JobSpec, Node, Readiness, Reservation, Settings, Team
from gpuyard.engine.tree import Tree
from gpuyard.intake.catalog import Catalog
from gpuyard.intake.errors import Invalid
from gpuyard.intake.lenient import Json, conditions, mapping
from gpuyard.intake.nodes import diagnosed, read_node, true_conditions
from gpuyard.intake.reservations import read_reservation
from gpuyard.intake.shares import name_of
from gpuyard.simulator import InputError
from gpuyard.simulator.trace import Row, Trace

_KUBELET_PODS = 110
_LATEST = 1.28e11
_AMPLE = {"cpu": "100k", "memory": "100Ti"}
_KINDS = {
    ("v1", "Node"),
    (names.API_VERSION, names.FLAVOR_KIND),
    (names.API_VERSION, names.TEAM_KIND),
    (names.API_VERSION, names.RESERVATION_KIND),
}
_ALWAYS_READY = Readiness(timeout=inf, recovery_timeout=inf)


@dataclass(frozen=True, slots=True)
class Submission:
    """A job of the trace. It is submitted at `spec.created`, in seconds after the first."""

    spec: JobSpec
    duration: float
    line: int = 0

    @property
    def gpus(self) -> int:
        return sum(task.gpus * task.replicas for task in self.spec.tasks)


@dataclass(frozen=True)
class Cluster:
    settings: Settings
    nodes: tuple[Node, ...]
    flavors: tuple[Flavor, ...]
    teams: tuple[Team, ...]
    reservations: tuple[Reservation, ...] = ()

    def snapshot(self) -> Snapshot:
        return Snapshot(0, self.settings, self.nodes, self.flavors, self.teams)

    @property
    def gpus(self) -> int:
        """Those on healthy nodes that belong to a flavor."""
        pools = self.snapshot().hardware.pools.values()
        return sum(pool.gpus[node] for pool in pools for node in pool.healthy)

    @cached_property
    def tree(self) -> Tree:
        return Tree(self.teams)

    def share(self, team: Team) -> int:
        return sum(promised(self.snapshot(), quota) for quota in team.quotas)


class Scenario:
    """Makes a Cluster of manifests, and Submissions of a trace. Raises InputError."""

    def __init__(self, manifests: Iterable[Manifest], settings: Settings, origin: float = 0) -> None:
        """`origin` is the date of the first submit, from which reservations and budgets are counted."""
        settings = replace(settings, epoch=origin)
        self._catalog = Catalog(settings)
        self._namespaces: dict[str, str] = {}
        self._specs: dict[Row, JobSpec] = {}
        self.notes: list[str] = []
        """What was in the manifests and is not simulated."""
        found = self._sort(manifests)
        self._flavors = {name: self._flavor(one) for name, one in found[names.FLAVOR_KIND].items()}
        self._teams = {name: self._team(one) for name, one in found[names.TEAM_KIND].items()}
        nodes = tuple(
            diagnosed(_node(one), true_conditions(one.body), self._catalog.flavors)
            for _, one in sorted(found["Node"].items())
        )
        teams = tuple(team for _, team in sorted(self._teams.items()))
        reservations = tuple(self._reservation(one, origin) for one in found[names.RESERVATION_KIND].values())
        self.cluster = Cluster(settings, nodes, tuple(self._flavors.values()), teams, reservations)
        for name, problems in self.cluster.tree.problems.items():
            self.notes += [f"{found[names.TEAM_KIND][name].where}: {name}: {text}" for text in problems]
        if origin > _LATEST and any(team.allowance or team.personal_allowances for team in teams):
            raise InputError("the trace begins after the year 6000, too late for a budget; check --start")
        if any(team.idle for team in teams):
            self.notes.append("spec.idle is not simulated: a trace's jobs all work")
        if not self.cluster.gpus:
            raise InputError(
                "no healthy Node has GPUs of a ResourceFlavor; compare the Nodes' labels, taints and "
                "status.allocatable with the flavors' nodeLabels, tolerations and resourceName"
            )
        pools = self.cluster.snapshot().hardware.pools
        self.notes += [f"ResourceFlavor {name} has no nodes" for name, pool in pools.items() if not pool.gpus]

    def submissions(self, trace: Trace) -> list[Submission]:
        rows = sorted(trace.rows, key=lambda row: row.submit_s)
        jobs = []
        for sequence, row in enumerate(rows, 1):
            spec = replace(
                self._spec(row, trace.file),
                uid=str(sequence),
                name=row.name or f"line-{row.line}",
                created=row.submit_s - rows[0].submit_s,
                sequence=sequence,
            )
            jobs.append(Submission(spec, row.duration_s, row.line))
        return jobs

    def _sort(self, manifests: Iterable[Manifest]) -> dict[str, dict[str, Manifest]]:
        found: dict[str, dict[str, Manifest]] = {kind: {} for _, kind in sorted(_KINDS)}
        skipped: dict[str, str] = {}
        for one in manifests:
            if (one.body["apiVersion"], one.kind) not in _KINDS:
                skipped.setdefault(f"{one.kind} of {one.body['apiVersion']}", one.where)
                continue
            name = name_of(one.body)
            if odd := sorted(one.body.keys() - {"apiVersion", "kind", "metadata", "spec", "status"}):
                raise InputError(f"{one.file}:{one.line_of(odd[0])}: {one.kind}: unknown field {odd[0]!r}")
            if not name:
                raise InputError(f"{one.where}: the {one.kind} needs a metadata.name that is text")
            if (first := found[one.kind].setdefault(name, one)).body != one.body:
                raise InputError(f"{one.where}: {one.kind} {name} differs from the one at {first.where}")
        self.notes += [f"{where}: {kind} is not simulated" for kind, where in skipped.items()]
        if absent := [
            kind for kind, objects in found.items() if not objects and kind != names.RESERVATION_KIND
        ]:
            raise InputError("; ".join([f"the manifests have no {' and no '.join(absent)}", *self.notes]))
        return found

    def _flavor(self, one: Manifest) -> Flavor:
        try:
            flavor = self._catalog.set_flavor(one.body)
        except Invalid as error:
            raise InputError(f"{one.where}: {error}") from None
        if flavor.assignment is not Assignment.COUNT:
            self.notes.append(f"{one.where}: devices are simulated as a count, from status.allocatable")
        if flavor.autoscale:
            self.notes.append(f"{one.where}: autoscale is not simulated; only the Nodes that are given count")
        return replace(flavor, assignment=Assignment.COUNT, pods_per_device=1, autoscale=None)

    def _team(self, one: Manifest) -> Team:
        try:
            team = self._catalog.set_team(one.body)
        except Invalid as error:
            raise InputError(f"{one.where}: {error}") from None
        for index, quota in enumerate(team.quotas):
            if quota.flavor not in self._flavors:
                where = f"{one.file}:{one.line_of('spec', 'quotas', index, 'flavor')}"
                raise InputError(
                    f"{where}: {one.kind} {team.name}: there is no ResourceFlavor {quota.flavor}"
                )
        # A trace names teams and no namespaces, so each team gets one of its own for its jobs.
        namespace = self._namespaces[team.name] = f"team-{len(self._namespaces)}"
        serves = {"namespaces": [namespace], "namespaceSelector": None}
        self._catalog.set_team(one.body | {"spec": {**mapping(one.body, "spec"), **serves}})
        return team

    def _reservation(self, one: Manifest, origin: float) -> Reservation:
        try:
            read = read_reservation(one.body)
        except Invalid as error:
            raise InputError(f"{one.where}: {error}") from None
        start, end = (None if at is None else at - origin for at in (read.start, read.end))
        return replace(read, start=start, end=end, created=read.created - origin)

    def _spec(self, row: Row, file: str) -> JobSpec:
        kind = replace(row, line=0, submit_s=0, duration_s=0, name="")
        if kind not in self._specs:
            if row.team not in self._teams:
                known = ", ".join(sorted(self._teams)[:12])
                raise InputError(
                    f"{file}:{row.line}: there is no team {row.team!r}; the manifests have {known}"
                )
            if row.team in self.cluster.tree.children:
                raise InputError(f"{file}:{row.line}: {row.team} is a department; name one of its teams")
            spec = self._catalog.read_job(self._gpu_job(row))
            if spec.invalid:
                raise InputError(f"{file}:{row.line}: as a GpuJob it is invalid: {spec.invalid}")
            self._specs[kind] = replace(spec, readiness=_ALWAYS_READY, needs_vetting=False)
        return self._specs[kind]

    def _gpu_job(self, row: Row) -> Json:
        choices = [row.flavor, *(quota.flavor for quota in self._teams[row.team].quotas), *self._flavors]
        resource = next(self._flavors[name].resource for name in choices if name in self._flavors)
        limits = _stated({resource: row.gpus, "cpu": row.cpu or None, "memory": row.memory or None})
        container = {"name": "main", "resources": {"limits": limits}}
        task = {
            "name": "main",
            "replicas": row.replicas,
            "minReplicas": row.min_replicas,
            "reservation": row.reservation or None,
            "flavors": [row.flavor] if row.flavor else [],
            "template": {"spec": {"containers": [container], "terminationGracePeriodSeconds": 0}},
        }
        spec = {
            "user": row.user or None,
            "priority": row.priority,
            "schedulingClass": row.scheduling_class or None,
            "portability": row.portability,
            "timeLimit": f"{row.time_limit_s:.3f}s" if row.time_limit_s else None,
            "topology": {"required": row.topology} if row.topology else None,
            "tasks": [_stated(task)],
        }
        return {"metadata": {"name": "job", "namespace": self._namespaces[row.team]}, "spec": _stated(spec)}


def _stated(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _node(one: Manifest) -> Node:
    """Fills in what a kubelet would: that the node is Ready, how many pods fit, its CPUs and memory."""
    status, name = mapping(one.body, "status"), name_of(one.body)
    for side in ("capacity", "allocatable"):
        for resource, quantity in mapping(status, side).items():
            try:
                millis(quantity)
            except ValueError as error:
                where = f"{one.file}:{one.line_of('status', side, resource)}"
                raise InputError(f"{where}: Node {name}: status.{side}[{resource}] {error}") from None
    for key, value in mapping(one.body, "metadata", "labels").items():
        if not isinstance(value, str | None):
            where = f"{one.file}:{one.line_of('metadata', 'labels', key)}"
            raise InputError(f"{where}: Node {name}: the label {key} must be a string; put it in quotes")
    offered = mapping(status, "allocatable") or mapping(status, "capacity")
    if not offered:
        raise InputError(f"{one.where}: Node {name} needs status.allocatable, such as {{nvidia.com/gpu: 8}}")
    usual = {key: mapping(status, "capacity").get(key, ample) for key, ample in _AMPLE.items()}
    allocatable = {"pods": _KUBELET_PODS, **usual, **offered}
    node = read_node(one.body | {"status": {**status, "allocatable": allocatable}})
    ready = str(conditions(status).get("Ready", {}).get("status", True)) == "True"
    return replace(node, not_ready_since=None if ready else 0)
