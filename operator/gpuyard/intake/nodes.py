"""A Node as the engine sees it. Whatever a heartbeat changes is left out, so that it gives an equal value."""

import sys
from collections.abc import Mapping
from dataclasses import replace

from gpuyard.api.flavor import FlavorSpec
from gpuyard.engine.model import Amounts, Node, Taint
from gpuyard.intake.cost import amounts
from gpuyard.intake.lenient import Json, conditions, labels, mapping, mappings, shared, text, time

_MOST_DEVICES = 2**50
"""So that the sum over all nodes fits in the 64 bits of a status."""


def read_node(obj: Json) -> Node:
    metadata, spec, status = mapping(obj, "metadata"), mapping(obj, "spec"), mapping(obj, "status")
    allocatable = _amounts(status.get("allocatable") or status.get("capacity"))
    offered = dict(allocatable)
    # CPU and memory fall short of capacity by design; only a device that does so is broken.
    broken = [
        (name, n) for name, n in _amounts(status.get("capacity")) if "/" in name and n > offered.get(name, 0)
    ]
    taints = [
        Taint(text(taint.get("key")), text(taint.get("value")), taint["effect"])
        for taint in mappings(spec.get("taints"))
        if taint.get("effect") in ("NoSchedule", "NoExecute")
    ]
    return Node(
        name=sys.intern(text(metadata.get("name"))),
        allocatable=allocatable,
        capacity=tuple(broken),
        labels=labels(metadata.get("labels")),
        taints=shared(tuple(sorted(taints, key=lambda taint: (taint.key, taint.effect)))),
        cordoned=bool(spec.get("unschedulable") or metadata.get("deletionTimestamp")),
        not_ready_since=_not_ready_since(metadata, status),
        created=time(metadata.get("creationTimestamp")) or 0,
    )


def true_conditions(obj: Json) -> frozenset[str]:
    return frozenset(
        kind for kind, one in conditions(mapping(obj, "status")).items() if one.get("status") == "True"
    )


def in_flavor(flavor: FlavorSpec, node: Node) -> bool:
    """Going by labels alone."""
    known = {"kubernetes.io/hostname": node.name, **dict(node.labels)}
    return flavor.node_labels.items() <= known.items()


def flavors_of(node: Node, flavors: Mapping[str, FlavorSpec]) -> list[FlavorSpec]:
    """Those whose labels it has, in the order in which the engine gives them its GPUs."""
    ranked = sorted(flavors, key=lambda name: (-len(flavors[name].node_labels), name))
    return [flavors[name] for name in ranked if in_flavor(flavors[name], node)]


def diagnosed(node: Node, true: frozenset[str], flavors: Mapping[str, FlavorSpec]) -> Node:
    """The node, marked as broken if one of its flavors says that a condition of it means so."""
    if all(true.isdisjoint(flavor.unhealthy_conditions) for flavor in flavors.values()):
        return node
    has = {name for name, n in (*node.allocatable, *node.capacity) if n} | {d.resource for d in node.devices}
    own: dict[str, FlavorSpec] = {}
    for flavor in flavors_of(node, flavors):
        if flavor.resource_name in has:
            own.setdefault(flavor.resource_name, flavor)
    bad = sorted(true.intersection(kind for flavor in own.values() for kind in flavor.unhealthy_conditions))
    return replace(node, broken=f"it has the condition {' and '.join(bad)}") if bad else node


def _amounts(resources: object) -> Amounts:
    return shared(
        tuple((name, min(n, _MOST_DEVICES) if "/" in name else n) for name, n in amounts(resources))
    )


def _not_ready_since(metadata: Json, status: Json) -> float | None:
    ready = conditions(status).get("Ready", {})
    if ready.get("status") == "True":
        return None
    return time(ready.get("lastTransitionTime"), metadata.get("creationTimestamp")) or 0
