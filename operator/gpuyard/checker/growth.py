"""The nodes that autoscaled flavors could have, and what holds about claims on them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from gpuyard.engine.model import Flavor, JobSpec, Node, Taint, is_prospect
from gpuyard.engine.record import Record


def named(records: Iterable[Record]) -> set[str]:
    """The prospects that are claimed."""
    return {spot.node for one in records for run in one.runs for spot in run.spots if is_prospect(spot.node)}


def prospects(flavor: Flavor, real: int, jobs: Sequence[tuple[JobSpec, Record]]) -> Iterator[Node]:
    """Those that are claimed, and up to the maximum those that are held, and others."""
    assert flavor.autoscale is not None
    prefix, most = f"{flavor.name}/new-", flavor.autoscale.max_nodes - real
    names = {name for name in named(record for _, record in jobs) if name.startswith(prefix)}
    held = [spot.node for _, record in jobs if record.held for spot, _ in record.held.spots]
    numbered = (f"{prefix}{number}" for number in count(1))
    while len(names) < most:
        name = held.pop() if held else next(numbered)
        names |= {name} if name.startswith(prefix) else set()
    tolerated = (one for one in flavor.tolerations if one.key)
    taints = tuple(Taint(one.key, one.value, one.effect or "NoSchedule") for one in tolerated)
    return (Node(name, flavor.autoscale.node, labels=flavor.labels, taints=taints) for name in sorted(names))
