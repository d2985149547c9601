"""The nodes as hosts: which flavors and domains each is in, and sets of them by health, taint and label."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from operator import and_

from gpuyard.engine.cluster.cells import NodeInFlavor, Pool
from gpuyard.engine.cluster.hosts import HOSTNAME, Host, hosts_in, labels_of, mask_of, toggle
from gpuyard.engine.matching import NAME, holds
from gpuyard.engine.model import Assignment, Device, Flavor, Node, Requirement, Taint, Terms, is_prospect

Owned = list[tuple[Pool, tuple[Device, ...]]]


class Layout:
    def __init__(self, flavors: Iterable[Flavor] = ()) -> None:
        self.pools = {flavor.name: Pool(flavor) for flavor in sorted(flavors, key=lambda flavor: flavor.name)}
        self.hosts: list[Host] = []
        """By bit. One that was removed stays until its bit is given out again."""
        self.named: dict[str, Host] = {}
        self.present = self.healthy = self.with_gpus = self.with_fixed_gpus = 0
        self.prospects = 0
        """The hosts that don't exist yet. They count for promises, and only `growth` places on them."""
        self.tainted: dict[tuple[Taint, ...], int] = {}
        self.kinds: dict[Hashable, int] = {}
        """The sets of hosts that have the same resources."""
        self.consulted: set[str] = set()
        """The labels that anything has been worked out from. A change of any other wakes nobody."""
        self._labelled: dict[str, dict[str, int]] = {}
        self._having: dict[str, int] = {}
        self._most_specific = sorted(self.pools.values(), key=lambda pool: -len(pool.flavor.labels))

    def _owned(self, node: Node) -> Owned:
        """For each of its GPU resources, the most specific flavor that matches, with its exact devices."""
        labels = set(node.labels)
        has = {name for name, amount in (*node.allocatable, *node.capacity) if amount > 0}
        owned: dict[str, tuple[Pool, tuple[Device, ...]]] = {}
        for pool in self._most_specific:
            if pool.resource not in owned and labels.issuperset(pool.flavor.labels):
                exact = pool.flavor.assignment is not Assignment.COUNT
                devices = [device for device in node.devices if exact and device.resource == pool.resource]
                devices.sort(key=lambda device: (device.group, len(device.card), device.card))
                if devices if exact else pool.resource in has:
                    owned[pool.resource] = (pool, tuple(devices))
        return list(owned.values())

    def pools_of(self, node: Node) -> list[Pool]:
        return [pool for pool, _ in self._owned(node)]

    def rank(self, node: Node) -> tuple[tuple[int, str], ...]:
        """An order in which neighbours are adjacent."""
        levels = [level for pool, _ in self._owned(node)[:1] for level in pool.flavor.topology]
        path = (*(dict(node.labels).get(level.label, "") for level in levels), node.name)
        return ((len(levels), ""), *((len(value), value) for value in path))

    def keeps_place(self, host: Host, node: Node) -> bool:
        """Whether the node, as it is now, has the same resources, flavors and domains."""
        old, labels = host.node, labels_of(node)
        return (
            (old.allocatable, old.capacity, old.devices) == (node.allocatable, node.capacity, node.devices)
            and self._owned(old) == self._owned(node)
            and all(pool.keys(host.labels) == pool.keys(labels) for pool in self.pools.values())
        )

    def add(self, node: Node) -> Host:
        owned, index = self._owned(node), (~self.present & (self.present + 1)).bit_length() - 1
        capacity = dict(node.allocatable)
        capacity.update((pool.resource, len(own) * pool.flavor.pods_per_device) for pool, own in owned if own)
        host = self.named[node.name] = Host(node, index, capacity, self.rank(node))
        self.hosts[index : index + 1] = [host]
        for pool, devices in owned:
            host.members[pool.resource] = NodeInFlavor(host, pool, devices)
        self._count(host)
        for pool in self.pools.values():
            for level, key in enumerate(pool.keys(host.labels)):
                if domain := pool.domains[level].get(key):
                    domain.reach = domain.reach | host.bit if domain.reach else self._reach(pool, level, host)
        return host

    def _reach(self, pool: Pool, level: int, host: Host) -> int:
        if level == pool.node_level:
            return host.bit
        key, alike = pool.keys(host.labels)[level], self.alike(host, pool.flavor.topology[level].label)
        return mask_of(one for one in hosts_in(self.hosts, alike) if pool.keys(one.labels)[level] == key)

    def remove(self, host: Host) -> None:
        """It must be empty, and in no cell."""
        self.restate(host, replace(host.node, cordoned=True))
        self._count(host)
        del self.named[host.name]
        self.with_fixed_gpus &= ~host.bit
        while host.members:
            host.members.popitem()[1].leave()
        for pool in self.pools.values():
            for level, key in enumerate(pool.keys(host.labels)):
                if domain := pool.domains[level].get(key):
                    domain.reach &= ~host.bit

    def restate(self, host: Host, node: Node) -> None:
        """For a node that keeps its place."""
        self._count(host)
        host.node, host.labels, host.healthy = node, labels_of(node), node.healthy
        self._count(host)
        host.refresh()

    def _count(self, host: Host) -> None:
        """Put the host into the sets that it belongs to, or take it out of them."""
        node, bit = host.node, host.bit
        self.present ^= bit
        self.healthy ^= bit if node.healthy else 0
        self.prospects ^= bit if is_prospect(node.name) else 0
        self.with_gpus ^= bit if host.members else 0
        toggle(self.kinds, (node.capacity, *host.capacity.items()), bit)
        if node.taints:
            toggle(self.tainted, node.taints, bit)
        for key, value in host.labels.items():
            toggle(self._having, key, bit)
            toggle(self._labelled.setdefault(key, {}), value, bit)

    def mask(self, names: Iterable[str]) -> int:
        """The hosts of those nodes that exist."""
        return mask_of(filter(None, map(self.named.get, names)))

    def alike(self, host: Host, label: str) -> int:
        """The hosts that have the same value of a label as this one."""
        self.consulted.add(label)
        return self._labelled[label][host.labels[label]] if label in host.labels else 0

    def domains(self, label: str, hosts: int) -> Iterator[int]:
        """The sets of hosts with one value of a label, of which any is among these."""
        self.consulted.add(label)
        return (alike for alike in self._labelled.get(label, {}).values() if alike & hosts)

    def matching(self, terms: Terms) -> int:
        hosts = 0
        for term in terms:
            hosts |= reduce(and_, map(self.selected, term), self.present)
        return hosts

    def selected(self, need: Requirement) -> int:
        """A prospect can be asked for with any label that its flavor leaves open."""
        self.consulted.add(need.key)
        having = self._having.get(need.key, 0)
        return self._selected(need, having) | (
            0 if need.key in (NAME, HOSTNAME) else self.prospects & ~having
        )

    def _selected(self, need: Requirement, having: int) -> int:
        masks = self._labelled.get(need.key, {})
        if need.operator in ("Exists", "DoesNotExist"):
            return having if need.operator == "Exists" else self.present ^ having
        listed = need.operator in ("In", "NotIn")
        values = need.values if listed else (value for value in masks if holds(need, value))
        hosts = 0
        for value in values:
            hosts |= masks.get(value, 0)
        return self.present ^ hosts if need.operator == "NotIn" else hosts
