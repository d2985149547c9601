"""Bridges the moments in which a node seems to have no GPUs, though nothing is wrong with them.

When a kubelet or a device plugin restarts, the node's GPUs read 0 and its ResourceSlices vanish, for some
seconds. Pods that hold those GPUs run on.
"""

import time
from collections import Counter
from dataclasses import replace

from gpuyard.engine.model import Amounts, Node

BRIDGED_FOR = 60.0


class Lapses:
    """Remembers what each node last had, and goes on showing it for a while after it has all gone."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._last: dict[str, Node] = {}
        self._since: dict[tuple[str, str], float] = {}
        self.in_use: dict[str, Counter[str]] = {}
        """By node, the devices that pods hold although it offers none."""

    def open(self) -> set[str]:
        """The nodes that must be looked at again later."""
        return {node for node, _ in self._since} | self.in_use.keys()

    def bridge(self, node: Node, slices_gone: bool) -> Node:
        last = self._last.get(node.name)
        offered, capacity = dict(node.allocatable), dict(node.capacity)
        had = {name: n for name, n in last.allocatable if "/" in name and n} if last else {}
        gone = {name: n for name, n in had.items() if not offered.get(name)}
        if last and self._lasts(node.name, "resources", bool(gone)):
            capacity = {name: n for name, n in capacity.items() if name not in gone}
            capacity |= {name: n for name, n in last.capacity if name in gone}
            node = replace(node, allocatable=_sorted(offered | gone), capacity=_sorted(capacity))
        if last and self._lasts(
            node.name, "devices", slices_gone and bool(last.devices) and not node.devices
        ):
            node = replace(node, devices=last.devices)
        self._last[node.name] = node
        # Without this the node would leave its flavor, and its pods would be charged to nobody.
        has = {name for name, n in (*node.allocatable, *node.capacity) if n}
        if held := {name: n for name, n in self.in_use.get(node.name, {}).items() if name not in has}:
            node = replace(node, capacity=_sorted(dict(node.capacity) | held))
        return node

    def forget(self, node: str) -> None:
        self._last.pop(node, None)
        self.in_use.pop(node, None)
        self._since = {key: at for key, at in self._since.items() if key[0] != node}

    def _lasts(self, node: str, what: str, lacking: bool) -> bool:
        now = time.monotonic()
        if lacking and now < self._since.setdefault((node, what), now) + self._seconds:
            return True
        self._since.pop((node, what), None)
        return False


def _sorted(amounts: dict[str, int]) -> Amounts:
    return tuple(sorted(amounts.items()))
