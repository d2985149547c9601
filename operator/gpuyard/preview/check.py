"""Whether well-formed manifests fit together: their references, and their promises if Nodes are given.

A reference is checked only if some object of the kind that it names is among the manifests.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpuyard.api import names
from gpuyard.api.manifests import Manifest
from gpuyard.engine.model import NODE, Settings
from gpuyard.engine.tree import IGNORED, Tree
from gpuyard.intake.catalog import Catalog
from gpuyard.intake.lenient import Json, mapping, mappings
from gpuyard.intake.shares import name_of
from gpuyard.preview.forms import Finding, Reading, Steps, finding, read_all, suggestion, worded

Known = dict[str, dict[str, Json]]
"""Objects by kind and name."""


def check(paths: Sequence[Path], namespace: str | None = None) -> Reading:
    reading = read_all(paths, namespace)
    if not (reading.sound or reading.skipped or reading.findings):
        reading.findings = [Finding(str(path), 0, "error", "has no objects") for path in paths]
    known: Known = {}
    for one in (*reading.flawed, *reading.sound):
        known.setdefault(one.kind, {})[name_of(one.body)] = one.body
    dangling = [] if reading.unreadable else [f for one in reading.sound for f in _references(one, known)]
    dangling += _misplaced(reading.sound)
    # What follows would only repeat, in other words, what is already wrong with a team or its hardware.
    if not (reading.unreadable or dangling or any(one.kind != names.JOB_KIND for one in reading.flawed)):
        reading.findings += [*_jobs(reading.sound, known, namespace), *_promises(reading.sound)]
    reading.findings = sorted({*reading.findings, *dangling})
    return reading


def _misplaced(sound: list[Manifest]) -> Iterator[Finding]:
    """Loops, and parents that can't be departments. One that is missing is a dangling reference."""
    teams = {name_of(one.body): one for one in sound if one.kind == names.TEAM_KIND}
    catalog = Catalog(Settings())
    read = (catalog.set_team(one.body) for one in teams.values())
    tree = Tree(team if team.parent in teams else replace(team, parent="") for team in read)
    for name, problems in tree.problems.items():
        own = (text.removeprefix(f"{IGNORED}: ") for text in problems if text.startswith(IGNORED))
        yield from (finding(teams[name], ("spec", "parent"), text) for text in own)


def _named(one: Manifest) -> Iterator[tuple[Steps, str, str | None]]:
    spec = mapping(one.body, "spec")
    yield ("spec", "virtualCluster"), names.TEAM_KIND, spec.get("virtualCluster")
    yield ("spec", "parent"), names.TEAM_KIND, spec.get("parent")
    yield ("spec", "flavor"), names.FLAVOR_KIND, spec.get("flavor")
    for index, quota in enumerate(mappings(spec.get("quotas"))):
        yield ("spec", "quotas", index, "flavor"), names.FLAVOR_KIND, quota["flavor"]
    for index, task in enumerate(mappings(spec.get("tasks"))):
        yield ("spec", "tasks", index, "reservation"), names.RESERVATION_KIND, task.get("reservation")
        for place, flavor in enumerate(task.get("flavors") or ()):
            yield ("spec", "tasks", index, "flavors", place), names.FLAVOR_KIND, flavor
    for index, node in enumerate(spec.get("nodes") or ()):
        yield ("spec", "nodes", index), "Node", node
    for index, cards in enumerate(mappings(spec.get("devices"))):
        yield ("spec", "devices", index, "node"), "Node", cards["node"]


def _references(one: Manifest, known: Known) -> Iterator[Finding]:
    if one.body["apiVersion"] != names.API_VERSION:
        return
    for path, kind, name in _named(one):
        if name and kind in known and name not in known[kind]:
            yield finding(one, path, f"there is no {kind} {name}{suggestion(name, known[kind])}")
    for index, quota in enumerate(mappings(mapping(one.body, "spec").get("quotas"))):
        if flavor := known.get(names.FLAVOR_KIND, {}).get(quota["flavor"]):
            levels = [
                NODE,
                *(str(level.get("name")) for level in mappings(mapping(flavor, "spec").get("topology"))),
            ]
            for place, cell in enumerate(quota.get("cells") or ()):
                if (cell.get("level") or NODE) not in levels:
                    problem = f"{quota['flavor']} has no level {cell['level']}; it has {', '.join(levels)}"
                    yield finding(one, ("spec", "quotas", index, "cells", place, "level"), problem)


def _jobs(sound: list[Manifest], known: Known, default: str | None) -> Iterator[Finding]:
    """What the operator would call InvalidSpec. A job whose namespace can't be judged counts as served."""
    teams = known.get(names.TEAM_KIND, {})
    if not teams or names.FLAVOR_KIND not in known:
        return
    catalog = Catalog(Settings())
    for flavor in known[names.FLAVOR_KIND].values():
        catalog.set_flavor(flavor)
    for namespace in known.get("Namespace", {}).values():
        catalog.set_namespace(namespace)
    homes = {name: f"any-{index}" for index, name in enumerate(teams)}
    for name, team in teams.items():
        spec = mapping(team, "spec")
        catalog.set_team(
            team | {"spec": spec | {"namespaces": [*(spec.get("namespaces") or ())[:1023], homes[name]]}}
        )
    for one in (one for one in sound if one.kind == names.JOB_KIND):
        meta, spec = one.body["metadata"], one.body["spec"]
        where, named = meta.get("namespace") or default, spec.get("virtualCluster")
        possible = [named] if named else list(teams)
        selective = any(mapping(teams[name], "spec").get("namespaceSelector") for name in possible)
        if not where or (selective and where not in known.get("Namespace", {})):
            if len(possible) > 1:
                continue
            where, spec = homes[possible[0]], spec | {"virtualCluster": possible[0]}
        if fault := catalog.read_job({"metadata": meta | {"namespace": where}, "spec": spec}).invalid:
            yield worded(one, fault)


def _promises(sound: list[Manifest]) -> Iterator[Finding]:
    nodes = [one for one in sound if one.kind == "Node"]
    if not nodes:
        return
    from gpuyard.preview.mirror import SURROUNDINGS, Mirror  # slow to import
    from gpuyard.preview.promises import broken_promises
    from gpuyard.preview.proposal import stored

    if bare := next(
        (one for one in nodes if not mapping(one.body, "status").keys() & {"capacity", "allocatable"}), None
    ):
        yield finding(bare, (), "has no status.capacity, so promises are not checked", "warning")
        return
    mirror, by_name = Mirror(Settings(), time.time()), {(one.kind, name_of(one.body)): one for one in sound}
    for version, one in enumerate(sound, 1):
        if one.kind in SURROUNDINGS:
            mirror.put(one.kind, stored(one.body, None, mirror.now, version))
    mirror.settle()
    unseen = {name for name, flavor in mirror.catalog.flavors.items() if flavor.devices.assignment == "DRA"}
    for name in unseen:
        problem = "its devices are in ResourceSlices, so its promises are not checked"
        yield finding(by_name[names.FLAVOR_KIND, name], (), problem, "warning")
    if not mirror.catalog.flavors:
        return
    for broken in broken_promises(mirror.state):
        if broken.flavors.isdisjoint(unseen):
            yield finding(by_name[broken.kind, broken.name], (), broken.problem)
