"""Packing Alibaba's real pods onto its real nodes, against best fit.

The data is from Weng et al., "Beware of Fragmentation", USENIX ATC '23. Pods that ask for a part of a GPU
are left out. The others are drawn until they ask for 130% of the GPUs, and each is placed or dropped.
"""

import csv
import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.figures import Figure, Options, Skipped, show
from benchmarks.synthetic import GPU, Cluster
from gpuyard.engine.model import Amounts, Node, Quota, SchedulingClass, Settings, Team

SEEDS = (42, 1, 2)
ASKED = 1.3


class Size(NamedTuple):
    gpus: int
    cpu: int
    memory: int

    def amounts(self, pods: int) -> Amounts:
        named = (("cpu", self.cpu), ("memory", self.memory << 20), (GPU, self.gpus), ("pods", pods))
        return tuple(entry for entry in named if entry[1])


def run(options: Options) -> Iterator[Figure]:
    if options.openb is None:
        raise Skipped("it needs OPENB=DIR, a directory with nodes.csv and pods.csv")
    nodes, sizes = _read(options.openb / "nodes.csv"), _read(options.openb / "pods.csv")
    gpus = sum(node.gpus for node in nodes)
    for seed in SEEDS:
        rng, pods, asked = random.Random(seed), list[Size](), 0
        while asked < ASKED * gpus:
            pods.append(rng.choice(sizes))
            asked += pods[-1].gpus
        plain = f"best fit: {show(100 * _best_fit(nodes, pods) / gpus, '%')}"
        used = 100 * _gpuyard(nodes, pods) / gpus
        yield Figure(f"GPUs allocated, seed {seed}", used, "%", at_least=99, baseline=plain)


def _read(path: Path) -> list[Size]:
    with path.open(newline="", encoding="utf-8-sig") as stream:
        rows = [(float(row["gpus"]), row["cpu_milli"], row["memory_mib"]) for row in csv.DictReader(stream)]
    return [Size(int(gpus), int(cpu), int(memory)) for gpus, cpu, memory in rows if gpus.is_integer()]


def _best_fit(nodes: list[Size], pods: list[Size]) -> int:
    """The node with the fewest GPUs left, and then the least CPU."""
    free, used = list(nodes), 0
    for pod in pods:
        left = (Size(n.gpus - pod.gpus, n.cpu - pod.cpu, n.memory - pod.memory) for n in free)
        if best := min(((rest, at) for at, rest in enumerate(left) if min(rest) >= 0), default=None):
            free[best[1]], used = best[0], used + pod.gpus
    return used


def _gpuyard(nodes: list[Size], pods: list[Size]) -> int:
    """One team owns all the GPUs. Its jobs are Guaranteed, so none is moved."""
    cluster = Cluster(0, [Team("team", (Quota("gpu", sum(node.gpus for node in nodes)),))], Settings())
    for index, node in enumerate(nodes):
        cluster.state.set_node(Node(f"n{index}", node.amounts(110)))
    for pod in pods:
        task = {"requests": pod.amounts(1), "resource": GPU if pod.gpus else ""}
        uid = cluster.submit("team", (1, pod.gpus), SchedulingClass.GUARANTEED, task=task)
        cluster.run()
        if uid not in cluster.pods:
            cluster.remove(uid)
    return cluster.state.flavor_report("gpu").used
