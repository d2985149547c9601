"""The state machine with a tiny slice, while small jobs of other teams come in the midst of its work."""

from dataclasses import replace
from random import Random

from tests.engine.builders import task
from tests.engine.growing import GROWING
from tests.engine.machine import MACHINES, TEAMS, rule
from tests.engine.organized import ORGANIZED
from tests.engine.sharing import SHARING
from tests.engine.tied import TIED
from tests.support.world import Behaviour


class Passing:
    LARGE = 0

    def equip(self, rng):
        self.w.settings = replace(self.w.settings, slice=rng.choice([16, 24, 40]))
        self.w.restart()
        super().equip(rng)

    def step(self, seed):
        rng = Random(f"meanwhile {seed}")
        self.w.meanwhile = [lambda: None] * rng.randrange(3) + [lambda: self._hurry(rng)]
        self.late = []
        super().step(seed)
        self.w.meanwhile = []
        self.w.delete(*(name for name in self.late if name in self.w.specs and rng.random() < 0.8))

    def _hurry(self, rng):
        """Each team's next job, which is mostly the first in its queue."""
        for owner in TEAMS:
            tasks = [task(rng.choice([1, 1, 2]), rng.choice([1, 1, 2]), cpu=1)]
            fields = {"priority": rng.choice([0, 3, 3]), "pods": Behaviour()}
            self.vary(rng, owner, tasks, fields)
            self.late.append(name := f"j{self.w.sequence}")
            self.w.submit(name, owner, *tasks, **fields)

    @rule(0.5)
    def restart(self, rng):
        self.w.meanwhile = []
        super().restart(rng)

    def probe(self, *shape):
        self.w.meanwhile = []
        super().probe(*shape)


BASES = (*MACHINES, TIED[2], ORGANIZED[0], ORGANIZED[1], GROWING[0], SHARING[0], SHARING[2])
PASSING = [type(f"Passing{base.__name__}", (Passing, base), {}) for base in BASES]
