"""The same as `engine`, on exact devices, where two jobs in five take a part of a card."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from benchmarks.engine import Load, measure
from benchmarks.figures import Figure, Options
from benchmarks.synthetic import node, resources, with_cards
from gpuyard.engine.model import CARD, Assignment, Fractions, Node

SHARING = 0.4
PARTS = (100, 200, 250, 330, 500, 750)


def run(options: Options) -> Iterator[Figure]:
    return measure(options, Shared)


class Shared(Load):
    def waiting(self, distinct: bool) -> int:
        """More jobs run, so fewer must wait for the target's 6,000 on 1,000 nodes."""
        return 3 if distinct else 4

    def furnish(self, nodes: int) -> None:
        state = self.cluster.state
        state.set_flavor(
            replace(state.flavors["gpu"], assignment=Assignment.DRA, fractions=Fractions.WITHIN_TEAM)
        )
        for index in range(nodes):
            state.set_node(self.node(index))

    def node(self, index: int) -> Node:
        return with_cards(node(index))

    def work(self) -> tuple[tuple[int, int] | None, dict[str, Any]]:
        """A part comes with as much of a GPU's CPU and memory."""
        if self.cluster.random.random() >= SHARING:
            return None, {}
        part = self.cluster.random.choice(PARTS)
        requests = tuple((name, n * part // CARD or n) for name, n in resources(1, 1))
        return (1, 1), {"part": part, "requests": requests}
