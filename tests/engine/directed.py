"""Histories that reach rare corners sooner: on small clusters, each with its own mix of steps."""

import random

from gpuyard.engine.timeline.forecast import forecast
from tests.engine.machine import Everything, Personal, Reserved, Timed, Troubled


class Directed:
    LARGE = 0

    def __init__(self, seed):
        super().__init__(seed)
        rng = random.Random(f"mix of {seed}")
        self.rules = {name: weight * rng.choice([0, 1, 1, 3]) for name, weight in self.rules.items()}
        self.rules |= {"submit": rng.choice([4, 8]), "end": 2, "wait": 1, "every_free_shape_can_be_had": 0.1}
        self.queue = rng.choice([1, 2, 4])
        self.WAITS = rng.choice([self.WAITS, (1, 10, 10, 50), (1, 10, 10, 50)])
        self.LIMITS = rng.choice([Timed.LIMITS, (20, 60, 150, 400), (60, 150, 400, 400)])

    def step(self, seed):
        """Most holds are overtaken by events before their start. One that looks lost is waited for."""
        super().step(seed)
        if lost := [hold.start for hold in self._holds() if not self._in_reach(hold)]:
            self.w.advance(min(lost) - self.w.now)
        w = self.w
        waiting = [name for name in w.specs if not (w[name].runs or w[name].held or w.pods_of(name))]
        stale = set(waiting[: -self.queue]) - {pod.owner.job for pod in w.pods.values() if pod.owner}
        if len(stale) > 2:
            w.delete(*sorted(stale))

    def _holds(self):
        teams = self.w.state._state.team_states.values()
        return [team.hold for team in teams if team.hold and team.hold.start > self.w.now]

    def _in_reach(self, hold):
        return forecast(self.w.state._state, hold.unit, True, hold.start)


DIRECTED = [
    type(kind.__name__, (Directed, kind), {})
    for kind in (Troubled, Timed, Timed, Reserved, Personal, Everything)
]
