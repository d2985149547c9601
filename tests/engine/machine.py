"""Random histories on random hardware. The world checks the promises at every cycle; probes prove safety."""

import random
from dataclasses import replace

from gpuyard.checker.cells import Account
from gpuyard.engine.model import Assignment, Disruption, PodPhase, Taint, WithinTeam
from gpuyard.engine.plan import Action
from gpuyard.engine.record import Entitlement, Reason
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
from tests.support.world import Behaviour, World, solve_fully

TEAMS = ("a", "b", "c")
ENDS = {
    "one succeeds": {"phase": PodPhase.SUCCEEDED, "ready": False},
    "one fails": {"phase": PodPhase.FAILED, "ready": False},
    "one is evicted": {"phase": PodPhase.FAILED, "ready": False, "disruption": Disruption.OWN_USE},
    "one crashes in place": {"crashes": 1},
    "a main container fails": {"outcome": PodPhase.FAILED, "ready": False},
    "a main container succeeds": {"outcome": PodPhase.SUCCEEDED},
}


def rule(weight=1):
    """Marks a method that a history may call, with a Random of its own."""

    def mark(method):
        method.weight = weight
        return method

    return mark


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


class Healthy:
    """Jobs come and go on sound hardware that covers the promises, so every free shape must be obtainable."""

    LARGE = 0.12
    """The share of clusters with 17 to 64 nodes, above which the engine stops searching exhaustively."""
    WAITS = (1, 10, 100, 400)

    def __init__(self, seed):
        rng = random.Random(seed)
        self.rules = {
            name: rule.weight for name in dir(self) if hasattr(rule := getattr(self, name), "weight")
        }
        self.large = rng.random() < self.LARGE
        racks, per_rack = (
            rng.choice([(17, 1), (6, 3), (8, 4), (16, 4)])
            if self.large
            else (rng.randint(1, 3), rng.randint(1, 3))
        )
        gpus = rng.choice([2, 4] if self.large else [4, 8])
        self.shape, self.disturbed = (racks, per_rack, gpus), False
        self.hardware = nodes(racks * per_rack, gpus, per_rack=per_rack)
        self.w = World(
            flavor(levels=["rack"]),
            self.hardware,
            divide(rng, *self.shape),
            solver=rng.choice([solve_fully, solve_fully, None]),
            weight=rng.choice(["gpus", "gpus", "jobs"]),
            **({"slice": 60} if seed % 7 == 0 else {}),
        )
        self.equip(rng)
        for _ in range(4 if self.large else 0):
            self.submit(rng)

    def step(self, seed):
        """Each step has its own seed, so that a failing history can be cut down."""
        rng = random.Random(seed)
        (self.last,) = rng.choices(list(self.rules), list(self.rules.values()))
        settled = self.w.settled
        getattr(self, self.last)(rng)
        if self.w.settled is settled:
            return
        assert self.disturbed or not self.account().deficits(), "a level is short on sound hardware"
        if not self._has_unknown_pods():
            fresh = self.w.fresh_engine()
            decided = fresh.settle(self.w.now, self.w.solver).decisions
            assert not decided, (
                f"a fresh engine would decide {[(d.action.value, d.job, d.message) for d in decided]}"
            )
            ours, theirs = self.w.flavor_report(), fresh.flavor_report("k80")
            assert ours == theirs, f"a fresh engine counts {theirs}, not {ours}"

    def _has_unknown_pods(self):
        """A new engine can't tell whose the pods of a deleted job were, so a claim need not wait for them."""
        return any(pod.owner and pod.owner.job not in self.w.specs for pod in self.w.pods.values())

    def equip(self, rng):
        """What a machine adds to the new cluster."""

    def vary(self, rng, owner, tasks, fields):
        """What a machine adds to a new job."""

    def pick(self, rng, values):
        return rng.choice(sorted(values)) if values else None

    @rule(4)
    def submit(self, rng):
        owner, copies = rng.choice(TEAMS), rng.randint(1, len(self.hardware) // 2 if self.large else 3)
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

    @rule(2)
    def end(self, rng):
        pods = self.w.pods_of(self.pick(rng, self.w.running))
        how = rng.choice(["succeed"] * 5 + ["one is deleted", *ENDS])
        if how == "one is deleted":
            self.w.remove_pods(*(pod.name for pod in pods[-1:]))
        elif how == "succeed":
            self.w.change_pods(pods, phase=PodPhase.SUCCEEDED, ready=False, outcome=None)
        else:
            self.w.change_pods(pods[-1:], **{"outcome": None, "ended_at": self.w.now, **ENDS[how]})

    @rule()
    def edit_job(self, rng):
        name, what = self.pick(rng, self.w.specs), rng.choice(["delete", "suspend", "priority"])
        if name is None:
            return
        if what == "delete":
            self.w.delete(name)
        elif what == "suspend":
            self.w.edit(name, suspend=not self.w.specs[name].suspend)
        else:
            self.w.edit(name, priority=(self.w.specs[name].priority + 1) % 3)

    @rule(2)
    def wait(self, rng):
        self.w.advance(rng.choice(self.WAITS))

    @rule()
    def restart(self, rng):
        if self._has_unknown_pods():
            self.w.advance(10)
        if self._has_unknown_pods():  # on a dead node
            return
        runs, pods = {name: record.runs for name, record in self.w.stored.items()}, dict(self.w.pods)
        self.w.restart(order=lambda calls: rng.sample(calls, len(calls)))
        assert {name: record.runs for name, record in self.w.stored.items()} == runs
        assert self.w.pods == pods

    def account(self):
        snapshot = self.w.snapshot()
        return Account(snapshot, snapshot.hardware.pools["k80"], snapshot.seats)

    @rule()
    def every_free_shape_can_be_had(self, rng):
        account = self.account()
        if self.w.exits or not account.pool.gpus or not account.plain or account.deficits():
            return
        snapshot = self.w.snapshot()
        if snapshot.windows or any(tenant.hold for tenant in self.w.state._state.team_states.values()):
            return
        singles = [(name, 1) for name, quota in account.quotas.items() if quota.gpus > account.counted[name]]
        if any(isinstance(shape, int) for _, shape in account.owned):  # Those keep their share of the CPUs.
            on_cpus = {s.team for s in snapshot.seats if s.in_quota and not any(t.gpus for t in s.job.tasks)}
            parts = (s for s in snapshot.seats if s.in_quota and s.spot.part)
            on_cpus |= {s.team for s in parts if dict(s.requests)["cpu"] > 8 * s.spot.part}
            singles = [(name, one) for name, one in singles if name not in on_cpus]
        for owner, shape in [*(account.owned - account.bound()), *singles]:
            if account.pool.gpus_in(shape) and not self.w.objects["team"][owner].limits:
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
        rivals = {name for name in w.specs for run in w[name].runs if run.entitlement is Entitlement.BORROWED}
        rivals |= {name for name in w.specs if w[name].reason is Reason.USER_AT_LIMIT}
        specs = (w.specs[name] for name in rivals if w.specs[name].team == owner)
        top = max(((spec.priority, spec.pod_priority) for spec in specs), default=(0, 0))
        fields = GUARANTEED | {"priority": top[0], "pod_priority": top[1]}
        w.submit("probe", owner, wanted, required_level="rack" * (shape == "rack"), **fields)
        assert w["probe"].runs, f"{owner} can't have its free {shape}: {w['probe'].message}"
        assert w["probe"].runs[0].entitlement is Entitlement.IN_QUOTA, f"{owner} only borrows its {shape}"
        hit = [d for d in w.decisions if d.by == "probe" and (d.job, d.run.serial) in theirs]
        hit = [
            d for d in hit if d.action is not Action.MOVE or {s.charge for s in d.run.spots} - {"", "count"}
        ]
        assert not hit, f"{owner}'s free {shape} costs in-quota work: {hit}"


class Troubled(Healthy):
    """The same, while hardware fails and admins change their minds."""

    @rule()
    def reconfigure(self, rng):
        extra_racks, only = rng.choice([0, 0, 1]), rng.choice([None, *TEAMS])
        self.disturbed = True
        racks, per_rack, gpus = self.shape
        teams = divide(rng, racks + extra_racks, per_rack, gpus)
        self.w.put([new for new in teams if only in (None, new.name)])

    @rule(0.3)
    def delete_team(self, rng):
        name = rng.choice(TEAMS)
        self.disturbed = True
        if name in self.w.objects["team"]:
            self.w.remove("team", name)

    @rule(2)
    def break_node(self, rng):
        how = rng.choice(
            ["dies", "cordon", "taint", "gpu", "label", "rack", "deleted", "bare pod", "condition"]
        )
        self.disturbed = True
        w, gpus, name = self.w, self.shape[2], rng.choice(self.hardware).name
        if name not in w.objects["node"]:
            return
        if how == "deleted":
            w.remove("node", name)
        elif how == "bare pod":
            if not any(seat.spot.node == name for seat in w.snapshot().seats):
                w.bare_pod(f"other/{name}", name, 1, team=rng.choice(["", *TEAMS]))
        else:
            changes = {
                "dies": {"not_ready_since": w.now},
                "condition": {"broken": "it has the condition GpuFault"},
                "cordon": {"cordoned": True},
                "taint": {"taints": (Taint("broken"),)},
                "gpu": {"allocatable": amounts(gpus - 1, 8 * gpus, 32 * gpus, 110)},
                "label": {"labels": node(name, gpus, "other").labels},
                "rack": {
                    "labels": tuple(
                        (k, "r0" if k == "rack" else v) for k, v in w.objects["node"][name].labels
                    )
                },
            }
            w.edit_node(name, **changes[how])

    @rule()
    def repair(self, rng):
        self.w.put(self.hardware)
        self.w.remove_pods(
            *(name for name, pod in self.w.pods.items() if not pod.owner or name in self.w.exits)
        )


class Timed(Healthy):
    """Holds come early, most jobs have time limits, and users edit those."""

    LIMITS = (None, 20, 60, 60, 150, 400)

    def equip(self, rng):
        teams = self.w.objects["team"].values()
        self.w.put([replace(one, hold_after=rng.choice([0, 0, 15])) for one in teams])

    def vary(self, rng, owner, tasks, fields):
        fields.update(time_limit=rng.choice(self.LIMITS), grace=rng.choice([10, 30]))

    @rule()
    def edit_limit(self, rng):
        if name := self.pick(rng, self.w.specs):
            self.w.edit(name, time_limit=rng.choice(self.LIMITS))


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

    @rule()
    def reserve(self, rng):
        self.disturbed = True
        name, owner, now = rng.choice(self.NAMES), rng.choice(["", *TEAMS]), self.w.now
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

    @rule(0.5)
    def cancel(self, rng):
        if name := self.pick(rng, self.w.objects["reservation"]):
            self.w.remove("reservation", name)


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


MACHINES = (Healthy, Troubled, Timed, Reserved, Personal, Everything)
