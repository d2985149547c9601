"""Histories in a cloud: nodes come late, tainted or never, and empty ones go."""

from dataclasses import replace

from gpuyard.engine.model import Autoscale, Taint
from tests.engine.machine import Everything, Healthy, Timed, Troubled, rule


class Growing:
    def equip(self, rng):
        super().equip(rng)
        self.disturbed = True  # A node that doesn't exist is in no rack.
        w, (_, per_rack, _) = self.w, self.shape
        terms = Autoscale(len(self.hardware), self.hardware[0].allocatable, rng.choice([50, 300, 900]))
        w.paused = True
        for name in [one.name for one in self.hardware if rng.random() < 0.7]:
            w.remove("node", name)
        w.put([self._by_nodes(one, per_rack) for one in w.objects["team"].values()])
        w.paused = False
        w.put(replace(w.objects["flavor"]["k80"], autoscale=terms))

    def _by_nodes(self, team, per_rack):
        (quota,) = team.quotas
        cells = dict(quota.cells)
        cells["node"] = cells.get("node", 0) + per_rack * cells.pop("rack", 0)
        return replace(team, quotas=(replace(quota, cells=tuple((k, n) for k, n in cells.items() if n)),))

    @rule(4)
    def deliver(self, rng):
        wanted = sum(one.nodes for each in self.w.state.purchases().values() for one in each)
        absent = [one for one in self.hardware if one.name not in self.w.objects["node"]]
        for node in rng.sample(absent, min(len(absent), rng.randint(0, wanted + 1))):
            self.w.put(replace(node, taints=(Taint("starting"),)) if rng.random() < 0.3 else node)

    @rule()
    def boot(self, rng):
        self.w.put([replace(one, taints=()) for one in self.w.objects["node"].values()])

    @rule()
    def shrink(self, rng):
        empty = self.w.objects["node"].keys() - {pod.node for pod in self.w.pods.values()}
        if name := self.pick(rng, empty):
            self.w.remove("node", name)

    @rule(0.5)
    def refuse(self, rng):
        if name := self.pick(rng, self.w.state.purchases()):
            self.w.state.scale_up_failed(name, "k80", "out of stock")
            self.w.run()


GROWING = tuple(
    type(f"Growing{base.__name__}", (Growing, base), {}) for base in (Healthy, Timed, Troubled, Everything)
)
