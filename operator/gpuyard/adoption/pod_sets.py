"""The pods that an object of the table asks for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpuyard.adoption.expressions import Scope, at
from gpuyard.adoption.members import digest
from gpuyard.adoption.table import PodSet, Row
from gpuyard.api import names
from gpuyard.intake.errors import Invalid
from gpuyard.intake.lenient import Json, mapping, mappings

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@dataclass(frozen=True, slots=True)
class Part:
    """One pod template."""

    name: str
    path: tuple[str, ...]
    template: Json
    """As it is written, or else its default."""
    labels: Json
    """Those that its controller adds."""
    pods: int
    completions: int
    """These two are of one copy."""
    copies: int
    finished_copies: int
    follows: bool
    topology_key: str
    terms: PodSet

    def task_of(self, labels: Json) -> str:
        """Copies that need a domain each are a task each."""
        exclusive = self.terms.exclusive if self.topology_key else None
        return f"{self.name}-{labels.get(exclusive.copy_label or '')}" if exclusive else self.name

    def tasks(self, uid: str) -> Iterator[tuple[str, Json, int, int]]:
        """Each one's name and template, the most pods that it runs at once, and how many must succeed."""
        labels = mapping(self.template, "metadata", "labels") | self.labels
        template = {"metadata": {"labels": labels}, "spec": mapping(self.template, "spec")}
        if not (self.topology_key and (exclusive := self.terms.exclusive)):
            unfinished = max(self.copies - self.finished_copies, 0)
            yield self.name, template, unfinished * self.pods, self.copies * self.completions
            return
        for copy in range(min(self.copies, names.MAX_TASKS + 1)):
            key = digest(f"{uid}/{self.name}") + digest(uid) + str(copy)
            own = alone(template, self.topology_key, exclusive.key_label, key)
            pods = self.pods if self.finished_copies < self.copies else 0
            yield f"{self.name}-{copy}", own, pods, self.completions


def parts_of(row: Row, obj: Json) -> list[Part]:
    """Those that have any pods. Raises Invalid."""
    parts: dict[str, Part] = {}
    for terms in row.pod_sets:
        for key, path, item in _items(terms, obj):
            if part := _part(terms, obj, Scope(obj, key, item), (*path, *terms.template.split("."))):
                name = f"{part.name}-{digest('.'.join(part.path))}" if part.name in parts else part.name
                parts[name] = replace(part, name=name)
    return list(parts.values())


def _items(terms: PodSet, obj: Json) -> Iterator[tuple[str, tuple[str, ...], object]]:
    if not terms.each:
        yield "", (), None
        return
    found = at(obj, terms.each)
    for key, item in enumerate(found) if isinstance(found, list) else sorted(mapping(found).items()):
        yield str(key), (*terms.each.split("."), str(key)), item


def _part(terms: PodSet, obj: Json, scope: Scope, path: tuple[str, ...]) -> Part | None:
    pods, copies = scope.read(terms.pods, int), scope.read(terms.copies, int)
    completions = scope.read(terms.completions, int) if terms.completions else pods
    if min(pods, copies, completions) <= 0:
        return None
    template = mapping(at(obj, path))
    if not template and terms.default_template:
        template = scope.read(terms.default_template, dict)
    if not mappings(mapping(template, "spec").get("containers")):
        raise Invalid(f"{'.'.join(path)} is not a pod template with containers")
    name = re.sub(r"[^a-z0-9]+", "-", scope.read(terms.name, str).lower())[:36].strip("-") or "pods"
    return Part(
        name,
        path,
        template,
        scope.read(terms.labels, dict),
        min(pods, completions),
        completions,
        copies,
        scope.read(terms.finished_copies, int),
        scope.read(terms.follows, bool),
        scope.read(terms.exclusive.topology_key, str) if terms.exclusive else "",
        terms,
    )


def alone(template: Json, topology_key: str, label: str, key: str) -> Json:
    """A template whose pods share one domain, and with no pod that has another value of the label."""
    spec = mapping(template, "spec")
    affinity, named = dict(mapping(spec, "affinity")), {"key": label, "values": [key]}
    selectors = {
        "podAffinity": [named | {"operator": "In"}],
        "podAntiAffinity": [{"key": label, "operator": "Exists"}, named | {"operator": "NotIn"}],
    }
    for rule, selector in selectors.items():
        term = {"labelSelector": {"matchExpressions": selector}, "topologyKey": topology_key}
        terms = [*mappings(mapping(affinity, rule).get(_REQUIRED)), term | {"namespaceSelector": {}}]
        affinity[rule] = mapping(affinity, rule) | {_REQUIRED: terms}
    labels = mapping(template, "metadata", "labels") | {label: key}
    return {"metadata": {"labels": labels}, "spec": spec | {"affinity": affinity}}
