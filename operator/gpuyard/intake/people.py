"""What a team's `people` says about one person, and what that does to their jobs' templates."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from gpuyard.api import names
from gpuyard.api.job import JobSpec
from gpuyard.api.people import People, Terms
from gpuyard.api.units import millis
from gpuyard.api.usage import Budget
from gpuyard.engine.model import Amounts
from gpuyard.intake.cost import amounts
from gpuyard.intake.lenient import Json, mapping, mappings, text

_VOLUME = "gpuyard-workspace"
_CONTAINERS = ("initContainers", "containers")


@dataclass(frozen=True, slots=True)
class Person:
    user: str = ""
    priority: int | None = None
    limits: Amounts = ()
    pod_defaults: dict[str, str] = field(default_factory=dict)
    workspace: str = ""
    """Its size."""
    reject_at_limit: bool = False
    fault: str = ""
    """Why they may not submit."""


class Roster:
    def __init__(self, team: str, people: People) -> None:
        self._team = team
        self._people = people
        self._group_of = {user: group for group in reversed(people.groups) for user in group.members}
        self._default = next((group for group in people.groups if group.name == people.default_group), None)
        self._overrides = {override.user: override for override in people.overrides}

    def budgets(self) -> dict[str, Budget | None]:
        """Everyone's under the empty name, and by user those that differ. Empty if nobody has one."""
        usual = self._default.budget if self._default else None
        own = {user: group.budget for user, group in self._group_of.items()}
        own |= {user: override.budget for user, override in self._overrides.items() if override.budget}
        differing = {user: budget for user, budget in own.items() if budget != usual}
        return differing | {"": usual} if usual or differing else {}

    def person(self, user: str) -> Person:
        if not user:
            return Person(
                fault=f"spec.user: {self._team} has limits per person, so a job must say whose it is; "
                "submit it again with the name that `kubectl auth whoami` shows"
            )
        found = (self._group_of.get(user, self._default), self._overrides.get(user))
        sources: list[Terms] = [source for source in found if source]
        if not sources and self._people.groups:
            return Person(
                user,
                fault=f"spec.user: {user} is in no group of {self._team}, which has no defaultGroup; "
                "ask an admin to add them to one",
            )
        return Person(
            user,
            priority=next((s.priority for s in reversed(sources) if s.priority is not None), None),
            limits=amounts(_merged(sources, "limits")),
            pod_defaults={name: str(n) for name, n in _merged(sources, "pod_defaults").items() if millis(n)},
            workspace=_workspace(sources),
            reject_at_limit=self._people.at_limit == "Reject",
        )


def _merged(sources: list[Terms], part: str) -> Json:
    stated = filter(None, (getattr(source, part) for source in sources))
    return {name: value for values in stated for name, value in values if value is not None}


def _workspace(sources: list[Terms]) -> str:
    size = next((source.workspace for source in reversed(sources) if source.workspace is not None), 0)
    return str(size) if millis(size) else ""


def workspace_name(user: str) -> str:
    """Valid for any user name, and different for names that only look alike once simplified."""
    readable = re.sub("[^a-z0-9]+", "-", user.lower())[:32].strip("-")
    digest = hashlib.sha256(user.encode(errors="replace")).hexdigest()[:12]
    return "-".join(filter(None, (_VOLUME, readable, digest)))


def workspace_claim(person: Person) -> Json:
    return {
        "metadata": {
            "name": workspace_name(person.user),
            "annotations": {names.USER_ANNOTATION: person.user},
        },
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": person.workspace}}},
    }


def faults(person: Person, spec: JobSpec) -> Iterator[str]:
    if person.fault:
        yield person.fault
    if person.priority is not None and (spec.priority or 0) > person.priority:
        yield (
            f"spec.priority: {spec.priority} is above the highest priority of {person.user}, which is "
            f"{person.priority}; lower it or leave it out"
        )
    for index, task in enumerate(() if spec.adopted else spec.tasks):
        for volume in mappings(mapping(task.template, "spec").get("volumes")):
            claim = text(mapping(volume, "persistentVolumeClaim").get("claimName"))
            if claim.startswith(f"{_VOLUME}-") and claim != workspace_name(person.user):
                yield f"spec.tasks[{index}].template.spec.volumes: {claim} is another person's workspace"


def unbounded(person: Person, spec: JobSpec, defaulted: Mapping[str, Json]) -> Iterator[str]:
    """Containers that could use any amount of something that the person has a limit of.

    Only the API server's version of a pod tells: a LimitRange adds limits, and an older one drops the pod's.
    """
    for index, task in enumerate(() if spec.adopted else spec.tasks):
        pod, written = defaulted.get(task.name, {}), mapping(task.template, "spec")
        for key in _CONTAINERS:
            own = [container.get("name") for container in mappings(written.get(key))]
            for container in mappings(pod.get(key)):
                for name in sorted(_bounded(person) - _limited(pod) - _limited(container)):
                    if container.get("name") in own:
                        yield (
                            f"spec.tasks[{index}].template.spec.{key}: {person.user} has a limit of {name}, "
                            f"so the container {container['name']} needs resources.limits.{name}"
                        )


def _bounded(person: Person) -> set[str]:
    return {"cpu", "memory"} & dict(person.limits).keys()


def _limited(holder: Json) -> set[str]:
    """To a kubelet, a limit of 0 is no limit."""
    return {name for name, amount in amounts(mapping(holder, "resources", "limits")) if amount}


def personalised(template: Json, person: Person) -> Json:
    """An effective template with the person's default limits and workspace. A malformed part stays as is."""
    wanted = dict.fromkeys(sorted(_bounded(person)), "0") | person.pod_defaults
    if not (wanted or person.workspace):
        return template
    spec = dict(template["spec"])
    defaults = {name: amount for name, amount in wanted.items() if name not in _limited(spec)}
    volumes = spec.get("volumes") or []
    mount = bool(person.workspace) and isinstance(volumes, list)
    for key in _CONTAINERS:
        if spec.get(key) and mappings(spec[key]) == spec[key]:
            limited = [_with_limits(container, defaults) for container in spec[key]]
            spec[key] = [_with_workspace(container) for container in limited] if mount else limited
    if mount:
        claim = {"claimName": workspace_name(person.user)}
        spec["volumes"] = [*volumes, {"name": _VOLUME, "persistentVolumeClaim": claim}]
    return {**template, "spec": spec}


def _with_limits(container: Json, defaults: dict[str, str]) -> Json:
    resources = container.get("resources") or {}
    if not defaults or not isinstance(resources, dict) or not isinstance(resources.get("limits") or {}, dict):
        return container
    limits = dict(resources.get("limits") or {})
    for name, default in defaults.items():
        with suppress(ValueError):
            fill = max(default, mapping(resources, "requests").get(name) or 0, key=millis)
            if millis(fill) and not millis(limits.get(name) or 0):
                limits[name] = fill
    return {**container, "resources": {**resources, "limits": limits}}


def _with_workspace(container: Json) -> Json:
    mounts = container.get("volumeMounts") or []
    paths = [text(mount.get("mountPath")).rstrip("/") for mount in mappings(mounts)]
    if not isinstance(mounts, list) or names.WORKSPACE_PATH in paths:
        return container
    return {**container, "volumeMounts": [*mounts, {"name": _VOLUME, "mountPath": names.WORKSPACE_PATH}]}
