"""The flavors, teams and namespaces that a job refers to, and the job resolved against them."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError

from gpuyard.api import job as api
from gpuyard.api import names
from gpuyard.api.fields import describe
from gpuyard.api.flavor import FlavorSpec
from gpuyard.api.team import TeamSpec
from gpuyard.api.units import seconds
from gpuyard.engine.matching import selects
from gpuyard.engine.model import NODE, Flavor, JobSpec, Pod, Settings, Task, Team
from gpuyard.intake import fractions, people, policy, templates
from gpuyard.intake.arrays import index_of
from gpuyard.intake.lenient import Json, labels, mapping, mappings, number, salvage, text, time
from gpuyard.intake.per_gpu import with_shares
from gpuyard.intake.pods import holds_devices
from gpuyard.intake.selection import count_rules, label_selector
from gpuyard.intake.shares import flavor_of, name_of, parse_spec, team_of
from gpuyard.intake.storage import read_claim
from gpuyard.intake.tasks import gpu_resources, longest_grace, read_tasks, written_rules
from gpuyard.intake.ties import Template, TieBook

_OF_SERVICES = ("pod-template-hash", "statefulset.kubernetes.io/pod-name")
_JOB_SPEC: TypeAdapter[api.JobSpec] = TypeAdapter(api.CheckedJobSpec)


class Catalog:
    """A setter that raises Invalid changes nothing, so the last valid version stays in force."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._flavors: dict[str, FlavorSpec] = {}
        self._teams: dict[str, TeamSpec] = {}
        self._rosters: dict[str, people.Roster] = {}
        self._namespaces: dict[str, dict[str, str]] = {}
        self._serving: dict[str, list[str]] = {}
        # Never shrinks: a job's GPUs are still GPUs after their flavor is deleted.
        self._gpu_resources: set[str] = set()
        self._priorities: dict[str, tuple[int, bool]] = {}
        self.ties = TieBook(self._labels_of)

    @property
    def flavors(self) -> Mapping[str, FlavorSpec]:
        return self._flavors

    def set_flavor(self, obj: Json) -> Flavor:
        spec = self._flavors[name_of(obj)] = parse_spec(FlavorSpec, names.FLAVOR_KIND, obj)
        self._gpu_resources.add(spec.resource_name)
        return flavor_of(name_of(obj), spec)

    def set_team(self, obj: Json) -> Team:
        spec = self._teams[name_of(obj)] = parse_spec(TeamSpec, names.TEAM_KIND, obj)
        self._serving.clear()
        self._rosters.pop(name_of(obj), None)
        if spec.people is not None:
            self._rosters[name_of(obj)] = people.Roster(name_of(obj), spec.people)
        return team_of(name_of(obj), spec)

    def set_namespace(self, obj: Json) -> None:
        self._namespaces[name_of(obj)] = dict(labels(mapping(obj, "metadata", "labels")))
        self._serving.pop(name_of(obj), None)
        self.ties.marks.relabelled(name_of(obj))

    def set_priority_class(self, name: str, obj: Json | None) -> None:
        self._priorities.pop(name, None)
        self._priorities |= {name: (obj.get("value", 0), bool(obj.get("globalDefault")))} if obj else {}

    def remove_flavor(self, name: str) -> None:
        self._flavors.pop(name, None)

    def remove_team(self, name: str) -> None:
        self._teams.pop(name, None)
        self._rosters.pop(name, None)
        self._serving.clear()

    def remove_namespace(self, name: str) -> None:
        self._namespaces.pop(name, None)
        self._serving.pop(name, None)

    def flavor_tolerations(self, name: str) -> list[Json]:
        """What to add to a pod that is placed on the flavor; nothing if there is no such flavor."""
        stated = self._flavors[name].tolerations if name in self._flavors else []
        return [toleration.model_dump(by_alias=True, exclude_defaults=True) for toleration in stated]

    def person(self, obj: Json) -> people.Person:
        """Whose job it is, with what the job's team grants them."""
        user = text(mapping(obj, "spec").get("user"))
        if self._rosters and (team := self._team_of(obj)) in self._rosters:
            return self._rosters[team].person(user)
        return people.Person(user)

    def payer(self, namespace: str) -> str:
        """The team that is charged for what bypasses the queue there, if just one serves it."""
        serving = self._teams_serving(namespace)
        return serving[0] if len(serving) == 1 else ""

    def charged(self, pod: Pod) -> Pod:
        return replace(pod, team=self.payer(pod.name.partition("/")[0])) if holds_devices(pod) else pod

    def templates(self, obj: Json) -> dict[str, Json]:
        """Each task's effective pod template. It shares its parts with `obj`, so copy before changing."""
        tasks = mappings(mapping(obj, "spec").get("tasks"))
        # Pods that another controller makes can't be given a person's defaults or workspace.
        adopted = mapping(obj, "spec").get("adopted")
        person = people.Person() if adopted else self.person(obj)
        team = None if adopted else self._teams.get(self._team_of(obj))
        per_gpu = team.job_defaults.per_gpu if team and team.job_defaults else None
        shares = {name: value for name, value in per_gpu or () if value and name not in person.pod_defaults}
        return {
            text(task.get("name")): people.personalised(
                with_shares(templates.effective(task.get("template")), task, shares, self._gpu_resources),
                person,
            )
            for task in tasks
        }

    def _team_of(self, obj: Json) -> str:
        named = mapping(obj, "spec").get("virtualCluster")
        namespace = mapping(obj, "metadata").get("namespace")
        return self._team_for(text(named) or None, text(namespace))[0]

    def tied(self, spec: JobSpec, obj: Json, defaulted: Mapping[str, Json] | None = None) -> JobSpec:
        """What `read_job` gave, with its ties. From now on its rules mark others, until `ties.forget_job`."""
        templates, person = self.templates(obj), self.person(obj)
        missing = any(task.name not in templates for task in spec.tasks)
        if missing or count_rules(one["spec"] for one in templates.values()) > names.MAX_RULES:
            return spec
        workspace = None
        if person.workspace and not spec.adopted:
            workspace = people.workspace_name(person.user), read_claim(people.workspace_claim(person))
        if index := index_of(obj):
            added = {names.ARRAY_LABEL: index.array, names.INDEX_LABEL: str(index.number)}
            templates = {
                name: one | {"metadata": {"labels": mapping(one, "metadata", "labels") | added}}
                for name, one in templates.items()
            }
        own = {name: Template(one, (defaulted or {}).get(name), workspace) for name, one in templates.items()}
        return self.ties.tie_job(
            spec, own, {flavor.devices.device_class_name for flavor in self._flavors.values()}
        )

    def read_pod_as_task(self, pod_spec: Json) -> Task:
        return read_tasks([api.Task(name="pod", template={})], {"pod": pod_spec}, self._gpu_resources)[0]

    def read_job(
        self,
        obj: Json,
        defaulted: Mapping[str, Json] | None = None,
        invalid: str = "",
        service: bool | None = None,
    ) -> JobSpec:
        """Never raises: a job that can't be admitted as written says why in `invalid`, and keeps its cost.

        `defaulted` has the pod specs that a dry run returned, by task, and `invalid` that run's error.
        Unless the caller knows whether it stands for a `service`, its pods' labels tell.
        """
        metadata = mapping(obj, "metadata")
        namespace = text(metadata.get("namespace"))
        spec, spec_fault = _parse_job(obj.get("spec"))
        team_name, team_fault = self._team_for(spec.virtual_cluster, namespace)
        if team_fault and mapping(obj, "status").get("placement"):
            team_name = text(obj["status"].get("virtualCluster"))
        team = self._teams.get(team_name)
        defaults = team.job_defaults if team else None
        person = self.person(obj)
        priority = (person.priority or 0) if spec.priority is None else spec.priority
        ceiling = names.MAX_PRIORITY if person.priority is None else person.priority

        pod_specs = {name: template["spec"] for name, template in self.templates(obj).items()}
        pod_specs |= {name: pod for name, pod in (defaulted or {}).items() if name in pod_specs}
        tasks = read_tasks(spec.tasks, pod_specs, self._gpu_resources)
        if spec.adopted and team:
            tasks, uncountable = self._on_count_flavors(tasks, team)
            team_fault = team_fault or uncountable
        invalid = invalid or next(people.unbounded(person, spec, defaulted or {}), "")
        of_pods = [mapping(task.template, "metadata", "labels") for task in spec.tasks]
        if service is None:
            service = bool(spec.adopted) and any(name in found for found in of_pods for name in _OF_SERVICES)
        time_limit = policy.time_limit(spec, team)
        return JobSpec(
            uid=text(metadata.get("uid")),
            name=f"{namespace}/{name_of(obj)}",
            team=team_name,
            tasks=tasks,
            created=time(metadata.get("creationTimestamp")) or 0,
            sequence=number(metadata.get("resourceVersion")) or 0,
            scheduling_class=policy.scheduling_class(spec, defaults),
            priority=min(priority, ceiling, team.max_priority if team else ceiling),
            portability=policy.portability(spec, defaults, self._settings),
            pod_priority=0
            if team_name in self._rosters
            else min(map(self._priority, pod_specs.values()), default=0),
            time_limit=None if service else time_limit,
            in_quota_for=time_limit if service else None,
            service=service,
            inherits_time_limit=spec.time_limit is None,
            requeues=spec.on_time_limit == "Requeue",
            grace=longest_grace(pod_specs),
            max_retries=spec.max_retries,
            suspend=spec.suspend,
            required_level=(spec.topology and spec.topology.required) or "",
            preferred_level=(spec.topology and spec.topology.preferred) or "",
            success_tasks=tuple(spec.success_tasks),
            collective=spec.framework is not None,
            readiness=policy.readiness(spec, defaults),
            retry_token=text(mapping(metadata, "annotations").get(names.RETRY_ANNOTATION)),
            adopted=spec.adopted is not None,
            labels=labels(dict(ChainMap(mapping(metadata, "labels"), *of_pods))),
            user=person.user,
            user_limits=person.limits,
            reject_at_limit=person.reject_at_limit and not index_of(obj),
            invalid=spec_fault or team_fault or next(self._faults(spec, tasks, team_name, person), invalid),
        )

    def _priority(self, pod_spec: Json) -> int:
        if name := text(pod_spec.get("priorityClassName")):
            return self._priorities.get(name, (0, False))[0]
        return min((value for value, default in self._priorities.values() if default), default=0)

    def _on_count_flavors(self, tasks: tuple[Task, ...], team: TeamSpec) -> tuple[tuple[Task, ...], str]:
        """A pod that already exists can't be given the variable or the claim that names exact devices."""
        exact = {name for name, flavor in self._flavors.items() if flavor.devices.assignment != "Count"}
        narrowed, fault = [], ""
        for task in tasks:
            usable = task.flavors or tuple(quota.flavor for quota in team.quotas)
            if task.gpus and not exact.isdisjoint(usable):
                if counted := tuple(name for name in usable if name not in exact):
                    task = replace(task, flavors=counted)
                else:
                    fault = f"only a GpuJob can run on {_some(usable)}, where exact devices are assigned"
            narrowed.append(task)
        return tuple(narrowed), fault

    def _labels_of(self, namespace: str) -> dict[str, str]:
        return {"kubernetes.io/metadata.name": namespace} | self._namespaces.get(namespace, {})

    def _teams_serving(self, namespace: str) -> list[str]:
        if namespace not in self._serving:
            known = self._labels_of(namespace)
            self._serving[namespace] = sorted(
                n for n, team in self._teams.items() if _serves(team, namespace, known)
            )
        return self._serving[namespace]

    def _team_for(self, named: str | None, namespace: str) -> tuple[str, str]:
        """The team to charge, or else why there is none."""
        serving = self._teams_serving(namespace)
        if named in serving or (named is None and len(serving) == 1):
            return named or serving[0], ""
        advice = (
            f"name one that does: {_some(serving)}"
            if serving
            else "ask an admin to add it to a VirtualCluster"
        )
        if named in self._teams:
            return "", f"spec.virtualCluster: {named} does not serve the namespace {namespace}; {advice}"
        if named:
            others = f"the namespace {namespace} is served by {_some(serving)}"
            return "", f"spec.virtualCluster: there is no valid VirtualCluster {named}; {others}"
        how_many = "more than one team serves" if serving else "no team serves"
        return "", f"spec.virtualCluster: {how_many} the namespace {namespace}; {advice}"

    def _faults(
        self, spec: api.JobSpec, tasks: tuple[Task, ...], team: str, person: people.Person
    ) -> Iterator[str]:
        yield from people.faults(person, spec)
        ceiling = self._teams[team].max_priority
        if (spec.priority or 0) > ceiling:
            yield f"spec.priority: {spec.priority} is above the maxPriority of {team}, which is {ceiling}"
        longest = self._teams[team].max_time_limit
        if spec.time_limit and longest and seconds(spec.time_limit) > seconds(longest):
            yield f"spec.timeLimit: {spec.time_limit} is above the maxTimeLimit of {team}, which is {longest}"
        for index, (written, task) in enumerate(zip(spec.tasks, tasks, strict=True)):
            yield from (
                f"spec.tasks[{index}].template.{fault}" for fault in templates.faults(written.template)
            )
            yield from (f"spec.tasks[{index}].{fault}" for fault in self._flavor_faults(task))
            yield from (f"spec.tasks[{index}].{fault}" for fault in fractions.faults(written, task))
        if (rules := written_rules(spec.tasks)) > names.MAX_RULES:
            yield (
                f"spec.tasks: a job can have at most {names.MAX_RULES} tolerations, selector terms and "
                f"expressions, not {rules}; one expression can list many values"
            )
        yield from self._device_faults(tasks, team)
        for field, level in spec.topology or ():
            if level and level not in (levels := self._levels(tasks)):
                yield f"spec.topology.{field}: its flavors have no level {level}; they have {_some(levels)}"

    def _flavor_faults(self, task: Task) -> Iterator[str]:
        for name in task.flavors:
            if name not in self._flavors:
                yield f"flavors: there is no valid ResourceFlavor {name}; known: {_some(self._flavors)}"
        wanted = gpu_resources(task.requests, self._gpu_resources)
        if len(wanted) > 1:
            yield f"template: a pod takes one kind of GPU, but this asks for {' and '.join(wanted)}"
        if wanted and not self._candidates(task):
            offered = _some({self._flavors[name].resource_name for name in task.flavors or self._flavors})
            if task.flavors:
                yield f"flavors: the template asks for {task.resource}, but these offer {offered}"
            yield f"template: no ResourceFlavor offers {task.resource}; on offer: {offered}"

    def _device_faults(self, tasks: tuple[Task, ...], team: str) -> Iterator[str]:
        exact = 0
        for index, task in enumerate(tasks):
            usable = task.flavors or [quota.flavor for quota in self._teams[team].quotas]
            flavors = filter(None, map(self._flavors.get, usable))
            ways = {flavor.devices.assignment for flavor in flavors if flavor.resource_name == task.resource}
            exact += task.gpus * task.replicas if ways - {"Count"} else 0
            if "DRA" in ways and task.gpus > names.MAX_CLAIMED_GPUS:
                yield (
                    f"spec.tasks[{index}].template: under DRA a pod can have at most "
                    f"{names.MAX_CLAIMED_GPUS} GPUs, not {task.gpus}; use more replicas"
                )
        if exact > names.MAX_EXACT_GPUS:
            yield (
                f"spec.tasks: a job can have at most {names.MAX_EXACT_GPUS} exact GPUs, not {exact}; "
                "split it, or name only flavors that assign by Count"
            )

    def _candidates(self, task: Task) -> list[FlavorSpec]:
        flavors = (self._flavors[name] for name in task.flavors or self._flavors)
        return [flavor for flavor in flavors if task.resource in ("", flavor.resource_name)]

    def _levels(self, tasks: tuple[Task, ...]) -> set[str]:
        return {NODE} | {level.name for task in tasks for f in self._candidates(task) for level in f.topology}


def _serves(team: TeamSpec, namespace: str, namespace_labels: dict[str, str]) -> bool:
    if namespace in team.namespaces:
        return True
    selector = team.namespace_selector
    return selector is not None and selects(
        label_selector(selector.model_dump(by_alias=True)), namespace_labels
    )


def _parse_job(spec: object) -> tuple[api.JobSpec, str]:
    """The spec or, if it was stored under other rules than today's, what can be used of it and the fault."""
    try:
        return _JOB_SPEC.validate_python(spec), ""
    except ValidationError as error:
        usable = salvage(api.JobSpec, mapping(spec))
        return usable or api.JobSpec.model_construct(tasks=[]), describe(error, "spec")


def _some(choices: Iterable[str], most: int = 8) -> str:
    ordered = sorted(choices)
    more = f" and {len(ordered) - most} more" if len(ordered) > most else ""
    return (", ".join(ordered[:most]) or "none") + more
