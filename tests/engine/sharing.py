"""Histories in which many pods take a part of a card, and the cards have two sizes."""

from dataclasses import replace

from gpuyard.engine.model import Assignment, Fractions
from tests.engine.builders import GI, flavor, task, with_devices
from tests.engine.machine import Everything, Healthy, Personal, Reserved, Timed, Troubled, rule
from tests.engine.organized import ORGANIZED
from tests.engine.tied import TIED

SHARED = (Fractions.WITHIN_TEAM, Fractions.ACROSS_TEAMS)


class Sharing:
    def equip(self, rng):
        super().equip(rng)
        sizes = rng.choice([[80], [40, 80]])
        self.hardware = [with_devices(one, memory=rng.choice(sizes)) for one in self.hardware]
        self.w.put(self.hardware, self._flavor(rng.choice(SHARED)))

    def _flavor(self, fractions):
        return flavor(levels=["rack"], assignment=Assignment.VISIBLE_DEVICES, fractions=fractions)

    def vary(self, rng, owner, tasks, fields):
        for at, old in enumerate(tasks):
            if old.gpus and rng.random() < 0.6:
                asked = {"part": rng.choice([100, 250, 300, 500, 500, 600, 700, 1000])}
                asked = {"gpu_memory": rng.choice([10, 30, 50]) * GI} if rng.random() < 0.2 else asked
                tasks[at] = replace(old, requests=task(cpu=rng.choice([1, 1, 6])).requests, **asked)
        super().vary(rng, owner, tasks, fields)

    @rule(0.2)
    def edit_fractions(self, rng):
        self.w.put(self._flavor(rng.choice([*SHARED, *Fractions])))


BASES = (Healthy, Troubled, Timed, Reserved, Personal, Everything, TIED[0], ORGANIZED[0], ORGANIZED[-1])
SHARING = [type(f"Sharing{base.__name__}", (Sharing, base), {}) for base in BASES]
