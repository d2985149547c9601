"""Histories with volumes, rules between pods, disruption budgets, services, and work that needs only CPU."""

from dataclasses import replace

from gpuyard.engine.model import ANYWHERE, ELSEWHERE
from tests.engine.builders import HOST, task, ties
from tests.engine.machine import TEAMS, Everything, Healthy, Personal, Timed, Troubled, rule

MARKS = ("x", "y")


class Tied:
    def vary(self, rng, owner, tasks, fields):
        super().vary(rng, owner, tasks, fields)
        if rng.random() < 0.1:
            tasks[:] = [task(gpus=0, cpu=rng.choice([4, 12]))]
        tasks[:] = [replace(one, ties=self._ties(rng)) for one in tasks]
        fields["pod_priority"] = rng.choice([0, 0, 0, 900])
        if rng.random() < 0.35:
            fields |= {"service": True, "time_limit": None, "in_quota_for": rng.choice([None, None, 60])}
            fields["pods"] = replace(fields["pods"], budget=rng.choice(["", owner, owner]))
        elif rng.random() < 0.05:
            refusing = tuple(one.name for one in self.hardware if rng.random() < 0.7)
            fields["pods"] = replace(fields["pods"], unschedulable=refusing)

    def _ties(self, rng):
        mark, other, by = rng.choice(MARKS), rng.choice(MARKS), rng.choice([HOST, HOST, "rack"])
        rack = dict(rng.choice(self.hardware).labels)["rack"]
        return rng.choice(
            [None] * 5
            + [ties(mark), ties(mark), ties(volume={"rack": rack}), ties(mark, volume={"rack": rack})]
            + [ties(mark, shuns=other, by=by), ties(shuns=other, by=by), ties(mark, leans=other, by=by)]
            + [ties(mark, seeks=other, by=by), ties(mark, spreads=mark, by=by)]
            + [ties("disk", shuns="disk", by=rng.choice([ANYWHERE, ELSEWHERE]))]
        )

    @rule()
    def edit_budget(self, rng):
        self.w.set_budget(rng.choice(TEAMS), rng.choice([0, 1, 1, 2, 99]))

    @rule(0.5)
    def other_pod(self, rng):
        name, mark = f"other/{rng.choice(MARKS)}", rng.choice(MARKS)
        if name in self.w.pods:
            self.w.remove_pods(name)
        elif node := self.pick(rng, self.w.objects["node"]):
            self.w.bare_pod(name, node, 0, ties=rng.choice([ties(mark), ties(shuns=mark)]))

    def probe(self, owner, shape, pool):
        """A team's own budgets may keep it from its quota; no other team's may."""
        if not self.w.budgets.get(owner):
            super().probe(owner, shape, pool)


TIED = [type(kind.__name__, (Tied, kind), {}) for kind in (Healthy, Troubled, Timed, Personal, Everything)]
