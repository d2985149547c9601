"""Packing Alibaba's real pods onto its real nodes, against best fit and FGD's rule.

The data is from Weng et al., "Beware of Fragmentation", USENIX ATC '23. Pods are drawn until they ask for
130% of the GPUs, and each is placed or dropped: first only those that take whole GPUs, and then all.
"""

import csv
import random
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, Options, Skipped, show
from benchmarks.packing_rules import Size, best_fit, fgd
from benchmarks.synthetic import GPU, Cluster, with_cards
from gpuyard.engine.cluster.wakeups import AMONG_PARTS
from gpuyard.engine.model import (
    CARD,
    Amounts,
    Assignment,
    Flavor,
    Fractions,
    Node,
    Quota,
    SchedulingClass,
    Settings,
    Team,
)
from gpuyard.engine.plan import Action

SEEDS = (42, 1, 2)
ASKED = 1.3


def run(options: Options) -> Iterator[Figure]:
    if options.openb is None:
        raise Skipped("it needs OPENB=DIR, a directory with nodes.csv and pods.csv")
    nodes, sizes = _read(options.openb / "nodes.csv"), _read(options.openb / "pods.csv")
    percent = sum(node.load for node in nodes) / 100
    for seed in SEEDS:
        pods = _draw(seed, nodes, [size for size in sizes if not size.load % CARD])
        plain = f"best fit: {show(best_fit(nodes, pods) / percent, '%')}"
        used = _gpuyard(nodes, pods)[0] / percent
        yield Figure(f"whole GPUs allocated, seed {seed}", used, "%", at_least=99, baseline=plain)
    for seed in SEEDS:
        pods = _draw(seed, nodes, sizes)
        plain, published = (
            f"best fit: {show(best_fit(nodes, pods) / percent, '%')}",
            fgd(nodes, pods, sizes) / percent,
        )
        used = _gpuyard(nodes, pods)[0] / percent
        yield Figure(f"with fractions, seed {seed}", used, "%", at_least=95, baseline=plain)
        yield Figure(
            "  points ahead of FGD's rule", used - published, at_least=0.01, baseline=show(published, "%")
        )
        with_moves, moves = _gpuyard(nodes, pods, moves=True)
        yield Figure("  points that moves add", with_moves / percent - used, baseline=f"{moves} moves")


def _read(path: Path) -> list[Size]:
    with path.open(newline="", encoding="utf-8-sig") as stream:
        rows = list(csv.DictReader(stream))
    return [
        Size(round(CARD * float(row["gpus"])), int(row["cpu_milli"]), int(row["memory_mib"])) for row in rows
    ]


def _draw(seed: int, nodes: list[Size], sizes: list[Size]) -> list[Size]:
    rng, pods, left = random.Random(seed), list[Size](), ASKED * sum(node.load for node in nodes)
    while left > 0:
        pods.append(rng.choice(sizes))
        left -= pods[-1].load
    return pods


def _amounts(size: Size, pods: int) -> Amounts:
    named = (("cpu", size.cpu), ("memory", size.memory << 20), (GPU, -(-size.load // CARD)), ("pods", pods))
    return tuple(entry for entry in named if entry[1])


def _gpuyard(nodes: list[Size], pods: list[Size], moves: bool = False) -> tuple[float, int]:
    """The load that it allocates, and how many moves that takes. One team owns all the GPUs.

    Its jobs are Guaranteed, so that none is moved; or else Flexible, and minutes apart.
    """
    cluster = Cluster(
        0, [Team("team", (Quota("gpu", sum(node.load for node in nodes) // CARD),))], Settings()
    )
    if fractions := any(pod.load % CARD for pod in pods):
        cluster.state.set_flavor(Flavor("gpu", assignment=Assignment.DRA, fractions=Fractions.WITHIN_TEAM))
    for index, node in enumerate(nodes):
        plain = Node(f"n{index}", _amounts(node, 110))
        cluster.state.set_node(with_cards(plain) if fractions else plain)
    kind, moved = SchedulingClass.FLEXIBLE if moves else SchedulingClass.GUARANTEED, 0
    for pod in pods:
        task = {"requests": _amounts(pod, 1), "resource": GPU if pod.load else "", "part": pod.load % CARD}
        uid = cluster.submit("team", (1, 1), kind, task=task)
        cluster.now += AMONG_PARTS * moves
        moved += sum(decision.action is Action.MOVE for decision in cluster.run())
        if uid not in cluster.pods:
            cluster.remove(uid)
    return CARD * cluster.state.flavor_report("gpu").used, moved
