"""Two published rules for placing pods that may take a part of a GPU. Each looks at every node."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuyard.engine.model import CARD

KNOWN = 100
"""How many of the commonest shapes FGD is told of in advance."""

Rooms = NDArray[np.int64]
"""A row for each state of a node: its free CPU, its free memory, and what is left of each card."""


class Size(NamedTuple):
    load: int
    cpu: int
    memory: int


def best_fit(nodes: list[Size], pods: list[Size]) -> int:
    """The load allocated on the node with the least GPU left, then the least CPU; on its fullest card."""
    return _replay(nodes, pods, lambda before, after: after[:, 2:].sum(axis=1) * 10**7 + after[:, 0])


def fgd(nodes: list[Size], pods: list[Size], workload: list[Size]) -> int:
    """The same where fragmentation grows least: the free GPU that each shape can't use, by its frequency.

    Of equal nodes it takes the fullest, which is worth half a point.
    """
    common = Counter(workload).most_common(KNOWN)
    (load, cpu, memory), weights = np.array([size for size, _ in common]).T, np.array([n for _, n in common])

    def fragmentation(rooms: Rooms) -> Rooms:
        cards = rooms[:, 2:, None]
        usable = cards >= np.minimum(load, CARD)
        fits = (
            (usable.sum(axis=1) * CARD >= load)
            & (rooms[:, :1] >= cpu)
            & (rooms[:, 1:2] >= memory)
            & (load > 0)
        )
        lost: Rooms = (cards.sum(axis=1) - fits * (cards * usable).sum(axis=1)) @ weights
        return lost

    def cost(before: Rooms, after: Rooms) -> Rooms:
        grown: Rooms = (fragmentation(after) - fragmentation(before)) * 10**4 + after[:, 2:].sum(axis=1)
        return grown

    return _replay(nodes, pods, cost)


def _replay(nodes: list[Size], pods: list[Size], cost: Callable[[Rooms, Rooms], Rooms]) -> int:
    """Keeps, for each node and shape, the best way to place it there and what that costs."""
    shapes = {size: at for at, size in enumerate(dict.fromkeys(pods))}
    costs = np.full((len(shapes), len(nodes)), np.inf)
    best: list[dict[int, list[int]]] = [{} for _ in nodes]

    def look(node: int, room: list[int]) -> None:
        ways = [(at, after) for size, at in shapes.items() for after in _placements(room, size)]
        costs[:, node], best[node] = np.inf, {}
        prices = cost(np.array([room]), np.array([after for _, after in ways])).tolist() if ways else []
        for price, (at, after) in sorted(zip(prices, ways, strict=True), key=lambda way: way[0])[::-1]:
            costs[at, node], best[node][at] = price, after

    for index, node in enumerate(nodes):
        look(index, [node.cpu, node.memory, *[CARD] * (node.load // CARD)])
    used = 0
    for pod in pods:
        index = int(costs[shapes[pod]].argmin())
        if room := best[index].get(shapes[pod]):
            look(index, room)
            used += pod.load
    return used


def _placements(room: list[int], pod: Size) -> list[list[int]]:
    """The node's states after each way of placing the pod, the fullest card first."""
    cpu, memory, cards = room[0] - pod.cpu, room[1] - pod.memory, sorted(room[2:])
    if min(cpu, memory) < 0:
        return []
    if pod.load % CARD:
        choices = {rest: at for at, rest in enumerate(cards) if rest >= pod.load}
        return [[cpu, memory, *cards[:at], rest - pod.load, *cards[at + 1 :]] for rest, at in choices.items()]
    whole = pod.load // CARD
    return [[cpu, memory, *[0] * whole, *cards[: len(cards) - whole]]] if cards.count(CARD) >= whole else []
