"""The sizes of pod that jobs ask for, learned as they come, and the GPUs that such pods can't use."""

from collections import Counter
from operator import add
from typing import NamedTuple

from gpuyard.engine.model import CARD, Task, in_gpus

COMMON = 48
"""How many sizes are weighed."""
REMEMBERED = 1024
"""At so many sizes, or 16 times as many pods, all counts are halved, so that old habits fade."""


class Amount(NamedTuple):
    load: int
    cpu: int
    memory: int


class Demand:
    """For one GPU resource."""

    def __init__(self) -> None:
        self._seen: Counter[Amount] = Counter()
        self._pods = self._weighed_at = 0
        self._loads: list[int] = []
        self._common: list[tuple[int, float, float, float]] = []
        """Each size's count, GPUs, CPU and memory."""
        self._stranded: dict[tuple[int, ...], float] = {}
        self._slots: dict[tuple[int, ...], list[int]] = {}
        self._cpu = self._memory = 0.0
        self.divided = False
        """Whether any common size is a part of a GPU."""

    def learn(self, task: Task, load: int) -> None:
        requests = dict(task.requests)
        self._seen[Amount(load, requests.get("cpu", 0), requests.get("memory", 0))] += 1
        self._pods += 1
        if len(self._seen) > REMEMBERED or self._pods > 16 * REMEMBERED:
            self._seen = Counter({size: n // 2 or 1 for size, n in self._seen.most_common(REMEMBERED // 2)})
            self._pods, self._weighed_at = self._seen.total(), 0
        if self._pods > 1.1 * self._weighed_at:
            common, self._weighed_at = self._seen.most_common(COMMON), self._pods
            self._loads, self._stranded, self._slots = [size.load for size, _ in common], {}, {}
            self._common = [
                (n, in_gpus(size.load), size.cpu or 1e-9, size.memory or 1e-9) for size, n in common
            ]
            self.divided = any(load % CARD for load in self._loads)
            self._cpu = max(size.cpu * CARD / size.load for size, _ in common)
            self._memory = max(size.memory * CARD / size.load for size, _ in common)

    def ample(self, gpus: int, cpu: int, memory: int) -> bool:
        """Whether a node with that much free runs out of GPUs first, whatever comes."""
        return cpu >= gpus * self._cpu and memory >= gpus * self._memory

    def stranded(self, gpus: int, cpu: int, memory: int, *rests: int) -> float:
        """The GPUs left if such a node were filled with pods of one size, summed by how common each is.

        `rests` are what is left of its shared cards, in order.
        """
        key = gpus, cpu, memory, *rests
        if (found := self._stranded.get(key)) is None:
            if len(self._stranded) > 16 * REMEMBERED:
                self._stranded, self._slots = {}, {}
            found, free = 0.0, gpus + sum(rests) / CARD
            for slots, (weight, each, its_cpu, its_memory) in zip(
                self._fit(gpus, *rests), self._common, strict=True
            ):
                pods = slots and min(slots, cpu / its_cpu, memory / its_memory)
                found += weight * (free - each * pods if pods >= 1 else free)
            self._stranded[key] = found
        return found

    def _fit(self, *cards: int) -> list[int]:
        """How many pods of each size go on so many whole cards, and on those rests."""
        if (found := self._slots.get(cards)) is None:
            if len(cards) > 1:
                found = [*map(add, self._fit(*cards[:-1]), (cards[-1] // load for load in self._loads))]
            else:
                whole = cards[0]
                found = [whole * (CARD // n) if n < CARD else whole * CARD // n for n in self._loads]
            self._slots[cards] = found
        return found
