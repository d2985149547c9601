"""The state machine with crashes in which only some of a plan's records were stored."""

from random import Random

from tests.engine.machine import rule
from tests.engine.passing import BASES


class Crashing:
    LARGE = 0.02

    @rule(4)
    def crash(self, rng):
        w = self.w
        w.paused = True
        for _ in range(rng.choice([0, 1, 2, 3])):  # These are stored, and have no pods yet.
            self._act(rng)
        w.now += rng.choice([0, 1])
        before, told = dict(w.stored), len(w.decisions)
        for _ in range(rng.choice([1, 2])):
            self._act(rng)
        evictors = {one.by for one in w.decisions[told:]}
        lost = {name for name in sorted(w.stored) if rng.random() < (0.1 if name in evictors else 0.6)}
        while victims := {one.job for one in w.decisions[told:] if one.by in lost} - lost:
            lost |= victims
        older = {name: before.get(name) for name in sorted(lost) if name in w.specs}
        w.crash(older, rng.random() < 0.5, w.decisions[told:])

    def step(self, seed):
        """Short queues let new jobs start."""
        super().step(seed)
        if len(self.w.specs) > 4 * len(self.hardware):
            self.w.delete(*Random(seed).sample(sorted(self.w.specs), len(self.w.specs) * 3 // 4))

    def _act(self, rng):
        rng.choice([self.submit, self.submit, self.submit, self.edit_job, self.end])(rng)
        self.w.decide()


CRASHING = [type(f"Crashing{base.__name__}", (Crashing, base), {}) for base in BASES]
