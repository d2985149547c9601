"""Nodes sorted into flavors and topology domains, and which of them a pod may use."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from gpuyard.engine.model import (
    NODE,
    PORT,
    Assignment,
    Flavor,
    JobSpec,
    Node,
    Requirement,
    Taint,
    Task,
    Terms,
    Toleration,
    Volume,
    is_prospect,
)
from gpuyard.engine.record import Record

if TYPE_CHECKING:
    from gpuyard.checker.snapshot import Seat

Domain = tuple[str, ...]
"""A domain's label values, from the widest level down to its own; or a node's name."""


class Pool:
    """The nodes of one flavor."""

    def __init__(self, flavor: Flavor, nodes: list[Node]) -> None:
        self.flavor = flavor
        self.levels = [*(level.name for level in flavor.topology), NODE]
        self.gpus = {node.name: dict(node.allocatable).get(flavor.resource, 0) for node in nodes}
        built = {node.name: dict(node.capacity).get(flavor.resource, self.gpus[node.name]) for node in nodes}
        self.node_size = _commonest(built.values())
        tolerated = (*flavor.tolerations, Toleration(flavor.resource, "Exists"))
        self.healthy = {node.name for node in nodes if node.healthy and _tolerates(tolerated, node)}
        self.whole = {name for name in self.healthy if self.gpus[name] >= self.node_size}
        self.domain: dict[str, dict[str, Domain]] = {NODE: {name: (name,) for name in self.gpus}}
        for depth, level in enumerate(flavor.topology, 1):
            paths = {n.name: [dict(n.labels).get(up.label) for up in flavor.topology[:depth]] for n in nodes}
            self.domain[level.name] = {
                n: tuple(v or "" for v in p) for n, p in paths.items() if p[-1] is not None
            }
        self.members: dict[str, dict[Domain, list[str]]] = {level: defaultdict(list) for level in self.levels}
        for name, domains in self.domain.items():
            for node, domain in domains.items():
                self.members[name][domain].append(node)
        self.width = {level: _commonest(map(len, self.members[level].values())) for level in self.levels}
        self.regular = len(set(built.values())) <= 1 and all(
            len(members) <= self.width[level]
            for level in self.levels
            for members in self.members[level].values()
        )
        """No node is of another size and no domain is oversized, so what a cell is can't be disputed."""

    def gpus_in(self, shape: str | int) -> int:
        return shape if isinstance(shape, int) else self.width.get(shape, 0) * self.node_size


class Hardware:
    def __init__(self, nodes: tuple[Node, ...], flavors: tuple[Flavor, ...]) -> None:
        self.source = nodes, flavors
        flavors = tuple(sorted(flavors, key=lambda flavor: (-len(flavor.labels), flavor.name)))
        if any(flavor.assignment is not Assignment.COUNT for flavor in flavors):
            nodes = tuple(_with_inventory(node, flavors) for node in nodes)
        self.nodes = {node.name: node for node in nodes}
        self.labels = {node.name: {**dict(node.labels), "metadata.name": node.name} for node in nodes}
        self.allocatable = {node.name: dict(node.allocatable) for node in nodes}
        self.capacity = {node.name: dict(node.allocatable) | dict(node.capacity) for node in nodes}
        self.pools: dict[str, Pool] = {}
        self.seated: dict[str, tuple[JobSpec, Record, list[Seat]]] = {}
        """The seats last worked out for each job on this hardware."""
        self._usable: dict[tuple[object, ...], frozenset[str]] = {}
        taken: set[tuple[str, str]] = set()
        for flavor in flavors:
            own = [
                node
                for node in nodes
                if (node.name, flavor.resource) not in taken
                and self.capacity[node.name].get(flavor.resource, 0) > 0
                and set(flavor.labels) <= set(node.labels)
                and (flavor.assignment is Assignment.COUNT or _inventory(node, flavor))
            ]
            taken.update((node.name, flavor.resource) for node in own)
            self.pools[flavor.name] = Pool(flavor, own)

    def allows(self, task: Task, flavor: str, name: str) -> bool:
        """Whether a new pod of the task may go to this node, as part of this flavor if one is named."""
        node, pool = self.nodes.get(name), self.pools.get(flavor)
        if node is None or not node.healthy or (flavor and (pool is None or name not in pool.gpus)):
            return False
        if not all(one.terms and self.selects(one.terms, name) for one in _volumes(task)):
            return False
        return self.tolerates(task, flavor, name) and self.selects(task.affinity, name)

    def tolerates(self, task: Task, flavor: str, name: str) -> bool:
        pool = self.pools.get(flavor)
        return _tolerates(task.tolerations + (pool.flavor.tolerations if pool else ()), self.nodes[name])

    def selects(self, terms: Terms, name: str) -> bool:
        """A prospect can be bought with any label that it does not have already."""
        labels = self.labels[name]
        fixed = {*labels, "kubernetes.io/hostname"} if is_prospect(name) else None
        stated = ([need for need in term if fixed is None or need.key in fixed] for term in terms)
        return not terms or any(all(_holds(need, labels) for need in term) for term in stated)

    def usable(self, task: Task, flavor: str) -> frozenset[str]:
        key = task.affinity, task.tolerations, _volumes(task), flavor
        if key not in self._usable:
            self._usable[key] = frozenset(
                name for name in self.nodes if not is_prospect(name) and self.allows(task, flavor, name)
            )
        return self._usable[key]


def _volumes(task: Task) -> tuple[Volume, ...]:
    return task.ties.volumes if task.ties else ()


def _inventory(node: Node, flavor: Flavor) -> int:
    return sum(device.resource == flavor.resource for device in node.devices) * flavor.pods_per_device


def _with_inventory(node: Node, flavors: tuple[Flavor, ...]) -> Node:
    """Under an exact flavor a node has what its inventory lists, whatever its kubelet advertises."""
    allocatable, capacity = dict(node.allocatable), dict(node.capacity)
    settled: set[str] = set()
    for flavor in flavors:
        name = flavor.resource
        if name in settled or not set(flavor.labels) <= set(node.labels):
            continue
        if flavor.assignment is Assignment.COUNT:
            settled.update([name] if allocatable.get(name) or capacity.get(name) else [])
        elif gpus := _inventory(node, flavor):
            allocatable[name] = capacity[name] = gpus
            settled.add(name)
    return replace(node, allocatable=tuple(allocatable.items()), capacity=tuple(capacity.items()))


_recent: deque[Hardware] = deque(maxlen=2)


def survey(nodes: tuple[Node, ...], flavors: tuple[Flavor, ...]) -> Hardware:
    """Hardware seldom changes between snapshots, and comparing it is much cheaper than hashing it."""
    for hardware in tuple(_recent):
        if hardware.source == (nodes, flavors):
            return hardware
    _recent.append(hardware := Hardware(nodes, flavors))
    return hardware


def amount_of(amounts: Mapping[str, int], resource: str) -> int:
    return amounts.get(resource, 1 if resource.startswith(PORT) else 0)


def _commonest(sizes: Iterable[int]) -> int:
    counts = Counter(sizes)
    return max(counts, key=lambda size: (counts[size], size), default=0)


def _tolerates(tolerations: tuple[Toleration, ...], node: Node) -> bool:
    hard = (taint for taint in node.taints if taint.effect != "PreferNoSchedule")
    return all(any(_covers(toleration, taint) for toleration in tolerations) for taint in hard)


def _covers(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    return toleration.operator == "Exists" or toleration.value == taint.value


def _holds(need: Requirement, labels: Mapping[str, str]) -> bool:
    value = labels.get(need.key)
    if need.operator in ("Gt", "Lt"):
        try:
            difference = int(value or "") - int(need.values[0])
        except (ValueError, IndexError):
            return False
        return difference > 0 if need.operator == "Gt" else difference < 0
    return {
        "In": value in need.values,
        "NotIn": value not in need.values,
        "Exists": value is not None,
        "DoesNotExist": value is None,
    }.get(need.operator, False)
