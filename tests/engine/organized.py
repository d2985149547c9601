"""Histories with a tree of departments, people with past use, budgets that run out, and idle jobs."""

from collections import Counter
from dataclasses import replace
from math import isclose

from gpuyard.engine.record import Stage
from gpuyard.engine.tree import Tree
from gpuyard.engine.usage import HOUR, WEEK, Allowance, IdlePolicy
from tests.engine.builders import amounts, task, team
from tests.engine.machine import TEAMS, Everything, Healthy, Timed, Troubled, rule

DEPARTMENTS = ("d", "e", "f")
BORROWERS = ("x", "y")
"""Teams with no quota."""
USERS = ("ann", "bob", "cy", "")


class Organized:
    WAITS = (1, 10, 100, 400, 400, 4000)

    def equip(self, rng):
        super().equip(rng)
        self.w.put([team(name) for name in BORROWERS], self._departments(rng))
        self._organize(rng, [*TEAMS, *BORROWERS])

    def _departments(self, rng):
        return [
            team(
                name,
                parent=rng.choice(["", *DEPARTMENTS[:at] * 2]),
                borrow_limit=rng.choice([None, None, None, 0, 4]),
                limits=rng.choice([(), (), (), (), amounts(pods=7)]),
                weight=rng.choice([1, 1, 3]),
                allowance=self._allowance(rng),
            )
            for at, name in enumerate(DEPARTMENTS)
        ]

    def _allowance(self, rng):
        return rng.choice([None] * 6 + [Allowance(rng.choice([0.3, 2, 8]), "Day", waits=rng.random() < 0.4)])

    def _organize(self, rng, names):
        known = [self.w.objects["team"][name] for name in names if name in self.w.objects["team"]]
        self.w.put(
            [
                replace(
                    one,
                    parent=rng.choice(["", *DEPARTMENTS, *DEPARTMENTS]),
                    has_namespaces=True,
                    half_life=rng.choice([WEEK, WEEK, 600, 0]),
                    allowance=self._allowance(rng),
                    personal_allowances=rng.choice([(), (("", self._allowance(rng)), ("ann", None))]),
                    idle=rng.choice(
                        [None, *(IdlePolicy(8, action) for action in ("Demote", "Demote", "Stop"))]
                    ),
                )
                for one in known
            ]
        )

    def vary(self, rng, owner, tasks, fields):
        super().vary(rng, owner, tasks, fields)
        fields.setdefault("user", rng.choice(USERS))
        fields["priority"] *= rng.random() < 0.4

    @rule(3)
    def submit_equals(self, rng):
        """The same job, of several people."""
        owner, users = rng.choice([*TEAMS, *BORROWERS]), rng.choices(USERS, k=rng.randint(1, 5))
        work = task(gpus=rng.choice([1, 1, 2, self.shape[2]]))
        for user in users:
            self.w.submit(f"j{self.w.sequence}", owner, work, user=user)

    @rule()
    def reorganize(self, rng):
        pods = dict(self.w.pods)
        self.w.paused = True
        if rng.random() < 0.5:
            self._organize(rng, [rng.choice([*TEAMS, *BORROWERS])])
        else:
            self.w.put(
                replace(rng.choice(self._departments(rng)), parent=rng.choice(["", "a", "z", *DEPARTMENTS]))
            )
        self.w.paused = False
        told = len(self.w.decisions)
        self.w.run()
        stopped = {one.job for one in self.w.decisions[told:] if one.by}
        assert all(self.w.pods.get(name) == pod or pod.owner.job in stopped for name, pod in pods.items())

    @rule(2)
    def observe(self, rng):
        names = rng.sample(sorted(self.w.running), min(len(self.w.running), 3))
        idle = rng.random() < 0.75
        self.w.observe(*names, idle=idle)
        if idle and rng.random() < 0.7:
            self.w.advance(3)
            self.w.observe(*names)

    @rule(0.3)
    def next_day(self, rng):
        self.w.advance(24 * HOUR)

    def step(self, seed):
        super().step(seed)
        rates = Counter()
        snapshot = self.w.snapshot()
        for seat in (seat for seat in snapshot.seats if seat.run.stage is not Stage.CLAIMED):
            rates.update(dict.fromkeys(snapshot.line.get(seat.team, ()), seat.gpus))
        for name, usage in self.w.usage.items() if not self.disturbed else ():
            assert not usage.spending or isclose(usage.spending.rate, rates[name]), f"{name} spends {usage}"

    def probe(self, owner, shape, pool):
        """A spent budget, or a department's limits, may keep a team from its quota."""
        if owner in Tree(self.w.objects["team"].values()).children:
            return  # An edit can make a team a department, in which no job runs.
        teams = [self.w.objects["team"][name] for name in self.w.snapshot().line[owner]]
        if not any(one.allowance or one.limits for one in teams):
            super().probe(owner, shape, pool)


ORGANIZED = [type(kind.__name__, (Organized, kind), {}) for kind in (Healthy, Timed, Troubled, Everything)]
