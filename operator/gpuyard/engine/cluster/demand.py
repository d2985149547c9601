"""The sizes of pod that jobs ask for, learned as they come, and the GPUs that such pods can't use."""

from collections import Counter
from typing import NamedTuple

from gpuyard.engine.model import Task

COMMON = 48
"""How many sizes are weighed."""
REMEMBERED = 1024
"""At so many sizes, or 16 times as many pods, all counts are halved, so that old habits fade."""


class Amount(NamedTuple):
    gpus: int
    cpu: int
    memory: int


class Demand:
    """For one GPU resource."""

    def __init__(self) -> None:
        self._seen: Counter[Amount] = Counter()
        self._pods = self._weighed_at = 0
        self._common: list[tuple[Amount, int]] = []
        self._stranded: dict[tuple[int, int, int], float] = {}
        self._cpu = self._memory = 0.0

    def learn(self, task: Task) -> None:
        requests = dict(task.requests)
        self._seen[Amount(task.gpus, requests.get("cpu", 0), requests.get("memory", 0))] += 1
        self._pods += 1
        if len(self._seen) > REMEMBERED or self._pods > 16 * REMEMBERED:
            self._seen = Counter({size: n // 2 or 1 for size, n in self._seen.most_common(REMEMBERED // 2)})
            self._pods, self._weighed_at = self._seen.total(), 0
        if self._pods > 1.1 * self._weighed_at:
            self._weighed_at, self._common, self._stranded = self._pods, self._seen.most_common(COMMON), {}
            self._cpu = max(size.cpu / size.gpus for size, _ in self._common)
            self._memory = max(size.memory / size.gpus for size, _ in self._common)

    def ample(self, gpus: int, cpu: int, memory: int) -> bool:
        """Whether a node with that much free runs out of GPUs first, whatever comes."""
        return cpu >= gpus * self._cpu and memory >= gpus * self._memory

    def stranded(self, gpus: int, cpu: int, memory: int) -> float:
        """The GPUs left if such a node were filled with pods of one size, summed by how common each is."""
        found = self._stranded.get((gpus, cpu, memory))
        if found is None:
            found = 0.0
            for size, weight in self._common:
                pods = min(gpus // size.gpus, cpu / (size.cpu or 1e-9), memory / (size.memory or 1e-9))
                found += weight * (gpus - size.gpus * pods if pods >= 1 else gpus)
            if len(self._stranded) > 16 * REMEMBERED:
                self._stranded.clear()
            self._stranded[gpus, cpu, memory] = found
        return found
