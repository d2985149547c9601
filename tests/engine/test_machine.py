"""Random histories on random hardware. The world checks the promises at every cycle; probes prove safety."""

import random
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine

from gpuyard.checker.cells import Account
from gpuyard.engine.model import Assignment, Disruption, PodPhase, Taint, WithinTeam
from gpuyard.engine.record import Entitlement
from tests.engine.builders import (
    GUARANTEED,
    OPPORTUNISTIC,
    amounts,
    flavor,
    node,
    nodes,
    reservation,
    task,
    team,
    with_devices,
)
from tests.support.world import Behaviour, BrokenPromise, World, solve_fully

TEAMS = ("a", "b", "c")
QUICK = settings(
    max_examples=40,
    stateful_step_count=30,
    derandomize=True,
    database=None,
    deadline=None,
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
ENDS = {
    "one succeeds": {"phase": PodPhase.SUCCEEDED, "ready": False},
    "one fails": {"phase": PodPhase.FAILED, "ready": False},
    "one is evicted": {"phase": PodPhase.FAILED, "ready": False, "disruption": Disruption.OWN_USE},
    "one crashes in place": {"crashes": 1},
    "a main container fails": {"outcome": PodPhase.FAILED, "ready": False},
    "a main container succeeds": {"outcome": PodPhase.SUCCEEDED},
}
picks = st.integers(0, 63)
seeds = st.integers(0, 9999)


def divide(rng, racks, per_rack, gpus):
    """Teams whose mixed cells and counts exactly tile the hardware, or leave some of it unpromised."""
    cells = {name: dict.fromkeys(("rack", "node", 2), 0) for name in TEAMS}
    counts = dict.fromkeys(TEAMS, 0)
    for _ in range(racks):
        if rng.random() < 0.25:
            cells[rng.choice(TEAMS)]["rack"] += 1
            continue
        for _ in range(per_rack):
            if rng.random() < 0.5:
                cells[rng.choice(TEAMS)]["node"] += 1
                continue
            for _ in range(gpus // 2):
                if (roll := rng.random()) < 0.3:
                    cells[rng.choice(TEAMS)][2] += 1
                elif roll < 0.9:
                    counts[rng.choice(TEAMS)] += 2
    return [
        team(
            name,
            gpus=counts[name],
            cells={shape: count for shape, count in cells[name].items() if count},
            borrow_limit=rng.choice([None, None, None, 0, 3]),
            limits=rng.choice([(), (), (), amounts(pods=5)]),
            weight=rng.choice([1, 1, 2]),
            within_team=rng.choice([WithinTeam.LAZY, *WithinTeam]),
            min_runtime=rng.choice([0, 0, 0, 30]),
        )
        for name in TEAMS
    ]


class Healthy(RuleBasedStateMachine):
    """Jobs come and go on sound hardware that covers the promises, so every free shape must be obtainable."""

    holds = False

    @initialize(racks=st.integers(1, 3), per_rack=st.integers(1, 3), gpus=st.sampled_from([4, 8]), seed=seeds)
    def build(self, racks, per_rack, gpus, seed):
        rng = random.Random(seed)
        self.shape, self.disturbed = (racks, per_rack, gpus), False
        self.hardware = nodes(racks * per_rack, gpus, per_rack=per_rack)
        self.w = World(
            flavor(levels=["rack"]),
            self.hardware,
            divide(rng, *self.shape),
            solver=rng.choice([solve_fully, solve_fully, None]),
            weight=rng.choice(["gpus", "jobs"]),
            holds=self.holds,
        )
        self.equip(rng)

    def equip(self, rng):
        """What a machine adds to the new cluster."""

    def vary(self, rng, owner, tasks, fields):
        """What a machine adds to a new job."""

    def pick(self, values, index):
        return sorted(values)[index % len(values)]

    @rule(owner=st.sampled_from(TEAMS), seed=seeds, copies=st.integers(1, 3))
    def submit(self, owner, seed, copies):
        rng = random.Random(seed)
        replicas, gpus = rng.choice([1, 1, 1, 2, 3]), rng.choice([1, 1, 2, 2, 3, 4, self.shape[2]])
        on = rng.choice([None, None, None, rng.choice(self.hardware).name])
        tasks = [task(replicas, gpus, minimum=rng.choice([None, None, 1]), cpu=gpus, on=on)]
        if (roll := rng.random()) < 0.15:
            tasks.append(task(1, rng.choice([0, 1]), "chief"))
        elif roll < 0.2:
            tasks = [task(gpus=0)]
        fields = {
            "priority": rng.choice([0, 0, 1, 2]),
            "required_level": rng.choice(["", "", "", "rack"]),
            "max_retries": rng.choice([0, 1]),
            "pods": Behaviour(ready=rng.random() < 0.95, stops_in=rng.choice([0, 0, 10])),
            **rng.choice([{}, {}, GUARANTEED, OPPORTUNISTIC]),
        }
        self.vary(rng, owner, tasks, fields)
        for _ in range(copies):
            self.w.submit(f"j{self.w.sequence}", owner, *tasks, **fields)

    @precondition(lambda self: self.w.running)
    @rule(
        index=picks,
        how=st.sampled_from(["succeed", "succeed", "succeed", "succeed", "one is deleted", *ENDS]),
    )
    def end(self, index, how):
        pods = self.w.pods_of(self.pick(self.w.running, index))
        if how == "one is deleted":
            self.w.remove_pods(*(pod.name for pod in pods[-1:]))
        elif how == "succeed":
            self.w.change_pods(pods, phase=PodPhase.SUCCEEDED, ready=False, outcome=None)
        else:
            self.w.change_pods(pods[-1:], **{"outcome": None, "ended_at": self.w.now, **ENDS[how]})

    @precondition(lambda self: self.w.specs)
    @rule(index=picks, what=st.sampled_from(["delete", "suspend", "priority"]))
    def edit_job(self, index, what):
        name = self.pick(self.w.specs, index)
        if what == "delete":
            self.w.delete(name)
        elif what == "suspend":
            self.w.edit(name, suspend=not self.w.specs[name].suspend)
        else:
            self.w.edit(name, priority=(self.w.specs[name].priority + 1) % 3)

    @rule(seconds=st.sampled_from([1, 10, 100, 400]))
    def wait(self, seconds):
        self.w.advance(seconds)

    @rule(seed=seeds)
    def restart(self, seed):
        # A new engine can't tell whose the pods of a deleted job were, so a claim need not wait for them.
        if any(pod.owner and pod.owner.job not in self.w.specs for pod in self.w.pods.values()):
            self.w.advance(10)
        runs, pods = {name: record.runs for name, record in self.w.stored.items()}, dict(self.w.pods)
        self.w.restart(order=lambda calls: random.Random(seed).sample(calls, len(calls)))
        assert {name: record.runs for name, record in self.w.stored.items()} == runs
        assert self.w.pods == pods

    @invariant()
    def no_level_is_short(self):
        assert self.disturbed or not self.account().deficits()

    def account(self):
        snapshot = self.w.snapshot()
        return Account(snapshot, snapshot.hardware.pools["k80"], snapshot.seats)

    @rule()
    def every_free_shape_can_be_had(self):
        account = self.account()
        if self.w.exits or not account.pool.gpus or not account.plain or account.deficits():
            return
        snapshot = self.w.snapshot()
        if snapshot.windows or (self.holds and any(tenant.hold for tenant in self.w.state.tenants.values())):
            return
        singles = [(name, 1) for name, quota in account.quotas.items() if quota.gpus > account.counted[name]]
        for owner, shape in [*(account.owned - account.bound()), *singles]:
            if not self.w.objects["team"][owner].limits:
                self.probe(owner, shape, account.pool)

    def probe(self, owner, shape, pool):
        w = self.w.fork()
        theirs = {
            (name, run.serial)
            for name, record in w.stored.items()
            for run in record.runs
            if record.team != owner and run.entitlement is Entitlement.IN_QUOTA
        }
        gpus = min(pool.gpus_in(shape), pool.node_size)
        wanted = task(pool.gpus_in(shape) // gpus, gpus, cpu=8 * gpus if shape in pool.levels else 1)
        w.submit("probe", owner, wanted, required_level="rack" * (shape == "rack"), **GUARANTEED)
        assert w["probe"].runs, f"{owner} can't have its free {shape}: {w['probe'].message}"
        assert w["probe"].runs[0].entitlement is Entitlement.IN_QUOTA
        assert not [d for d in w.decisions if d.by == "probe" and (d.job, d.run.serial) in theirs]


class Troubled(Healthy):
    """The same, while hardware fails and admins change their minds."""

    @rule(seed=seeds, extra_racks=st.sampled_from([0, 0, 1]), only=st.sampled_from([None, *TEAMS]))
    def reconfigure(self, seed, extra_racks, only):
        self.disturbed = True
        racks, per_rack, gpus = self.shape
        teams = divide(random.Random(seed), racks + extra_racks, per_rack, gpus)
        self.w.put([new for new in teams if only in (None, new.name)])

    @rule(name=st.sampled_from(TEAMS))
    def delete_team(self, name):
        self.disturbed = True
        if name in self.w.objects["team"]:
            self.w.remove("team", name)

    @rule(
        index=picks,
        how=st.sampled_from(["dies", "cordon", "taint", "gpu", "label", "deleted", "bare pod", "condition"]),
    )
    def break_node(self, index, how):
        self.disturbed = True
        w, gpus, name = self.w, self.shape[2], self.hardware[index % len(self.hardware)].name
        if name not in w.objects["node"]:
            return
        if how == "deleted":
            w.remove("node", name)
        elif how == "bare pod":
            if not any(seat.spot.node == name for seat in w.snapshot().seats):
                w.bare_pod(f"other/{name}", name, 1, team=("", *TEAMS)[index // 16])
        else:
            changes = {
                "dies": {"not_ready_since": w.now},
                "condition": {"broken": "it has the condition GpuFault"},
                "cordon": {"cordoned": True},
                "taint": {"taints": (Taint("broken"),)},
                "gpu": {"allocatable": amounts(gpus - 1, 8 * gpus, 32 * gpus, 110)},
                "label": {"labels": node(name, gpus, "other").labels},
            }
            w.edit_node(name, **changes[how])

    @rule()
    def repair(self):
        self.w.put(self.hardware)
        self.w.remove_pods(
            *(name for name, pod in self.w.pods.items() if not pod.owner or name in self.w.exits)
        )


class Timed(Healthy):
    """Holds are on, most jobs have time limits, and users edit those."""

    holds = True
    LIMITS = (None, 20, 60, 60, 150, 400)

    def equip(self, rng):
        teams = self.w.objects["team"].values()
        self.w.put([replace(one, hold_after=rng.choice([0, 0, 15])) for one in teams])

    def vary(self, rng, owner, tasks, fields):
        fields.update(time_limit=rng.choice(self.LIMITS), grace=rng.choice([10, 30]))

    @precondition(lambda self: self.w.specs)
    @rule(index=picks, limit=st.sampled_from(LIMITS))
    def edit_limit(self, index, limit):
        self.w.edit(self.pick(self.w.specs, index), time_limit=limit)


class Reserved(Timed):
    """The same, while admins reserve nodes and cards, and announce maintenance."""

    NAMES = ("r0", "r1", "r2")
    USERS = ("ann", "bob")

    def vary(self, rng, owner, tasks, fields):
        super().vary(rng, owner, tasks, fields)
        fields["user"] = rng.choice(self.USERS)
        own = [name for name, one in self.w.objects["reservation"].items() if one.team == owner]
        if own and rng.random() < 0.3:
            tasks[0] = replace(tasks[0], reservation=rng.choice(own))

    @rule(name=st.sampled_from(NAMES), owner=st.sampled_from(["", *TEAMS]), seed=seeds)
    def reserve(self, name, owner, seed):
        self.disturbed = True
        rng, now = random.Random(seed), self.w.now
        where = rng.choice(self.hardware).name
        what = [
            {"nodes": (where,)},
            {"node_count": rng.choice([1, 2])},
            {"cards": ((where, (rng.choice("01"),)),)},
        ]
        start = rng.choice([None, now + 5, now + 50, now + 200])
        new = reservation(
            name,
            owner,
            created=now,
            start=start,
            end=rng.choice([None, (start or now) + 30, (start or now) + 300]),
            users=rng.choice([(), self.USERS[:1]]) if owner else (),
            lend_idle=rng.random() < 0.3,
        )
        self.w.put(replace(new, **rng.choice(what)))

    @precondition(lambda self: self.w.objects["reservation"])
    @rule(index=picks)
    def cancel(self, index):
        self.w.remove("reservation", self.pick(self.w.objects["reservation"], index))


class Personal(Reserved):
    """The same on exact devices, with a limit for each person."""

    def equip(self, rng):
        super().equip(rng)
        self.hardware = [with_devices(one, slices=rng.choice([1, 1, 2])) for one in self.hardware]
        cells = any(one.quotas[0].cells for one in self.w.objects["team"].values())
        shared = 1 if cells else rng.choice([1, 2])
        exact = flavor(levels=["rack"], assignment=Assignment.VISIBLE_DEVICES, pods_per_device=shared)
        self.w.put(self.hardware, exact)

    def vary(self, rng, owner, tasks, fields):
        super().vary(rng, owner, tasks, fields)
        limits = {"ann": (("cpu", 5000), ("gpus", 4)), "bob": (("gpus", 10),)}
        fields.update(user_limits=limits[fields["user"]], reject_at_limit=rng.random() < 0.2)
        tasks[:] = [replace(one, limits=(("cpu", 2000),)) for one in tasks]


class Everything(Reserved, Troubled):
    """Holds and reservations, while hardware fails and quotas change."""


@pytest.mark.parametrize("machine", [Healthy, Troubled, Timed, Reserved, Personal, Everything])
def test_the_promises_hold_through_random_histories(machine):
    run_machine(machine, settings=settings(QUICK, max_examples=20) if machine.holds else QUICK)


def fill_random_clusters():
    for seed in range(30):
        rng, machine = random.Random(seed), Healthy()
        machine.build(racks=2, per_rack=2, gpus=4, seed=seed)
        for _ in range(8):
            machine.submit(owner=rng.choice(TEAMS), seed=rng.randrange(10_000), copies=1)


def test_the_checker_catches_an_engine_without_its_cell_invariant(monkeypatch):
    fill_random_clusters()
    monkeypatch.setattr("gpuyard.engine.cells.Pool.deepens", lambda *args, **kwargs: False)
    with pytest.raises(BrokenPromise, match=r"promise 3 \(deficit\)"):
        fill_random_clusters()
