"""Every kind of fault, under a running workload. SEED varies the order and the jobs.

`make soak` sets SOAK=1 for the long run. A fraction shortens it, down to one fault of each kind.
"""

import math
import os
import random
import time

import pytest

from tests.faults.ordeal import Ordeal
from tests.faults.replicas import Replicas
from tests.faults.witness import Witness
from tests.faults.workload import GPUS_PER_NODE, Workload
from tests.scenarios.stage import Stage
from tests.support.promises import promises_hold

SEED = int(os.environ.get("SEED") or 1)
LENGTH = float(os.environ.get("SOAK") or 0)
SOAK = {
    "kill -9 at a random instant": 16,
    "API server restart, with deletions": 3,
    "expired watches (410)": 25,
    "409 replies": 35,
    "429 replies": 20,
    "500 replies": 35,
    "lost replies": 40,
    "rotated token": 10,
    "solver hangs": 3,
    "solver crashes": 5,
    "leader stopped": 5,
    "leader frozen": 2,
    "webhook hangs": 3,
    "webhook fails real pods": 3,
    "etcd restored": 2,
    "etcd restored, revision bumped": 2,
    "jobs restored with new UIDs": 3,
}


@pytest.fixture
def stage(cluster, operator):
    operator.start()
    return Stage(cluster, operator)


@pytest.fixture
def witness(cluster):
    with Witness(cluster.sandbox, GPUS_PER_NODE) as watching:
        yield watching


@pytest.fixture
def workload(stage, witness):
    running = Workload(stage, witness, random.Random(SEED))
    running.set_up()
    return running


@pytest.fixture
def ordeal_of(cluster, stage, proxy, sabotage, workload, witness):
    def ordeal(*members):
        replicas = Replicas(cluster, *members)
        replicas.start()
        return Ordeal(stage, replicas, proxy, sabotage, workload, witness, random.Random(SEED))

    return ordeal


def survive(ordeal, kinds):
    random.Random(SEED).shuffle(kinds)
    for kind in kinds:
        assert ordeal.inflict(kind), f"{kind} did not strike"


def finish(cluster, workload, witness):
    workload.drain()
    promises_hold(cluster)
    assert not workload.wrongs()
    witness.check()


def test_every_job_finishes_once_through_one_fault_of_each_kind(
    cluster, ordeal_of, operator, workload, witness
):
    ordeal = ordeal_of(operator)
    survive(ordeal, list(ordeal.kinds))
    finish(cluster, workload, witness)
    assert witness.seen["Preempted"] and witness.seen["Moved"]


@pytest.mark.skipif(not LENGTH, reason="takes minutes: make soak")
@pytest.mark.timeout(1800)
def test_soak(cluster, ordeal_of, operator, second_replica, workload, witness, capsys):
    ordeal, began = ordeal_of(operator, second_replica), time.monotonic()
    if LENGTH >= 1:
        ordeal.kill_in_every_gap()
    else:
        survive(ordeal, ["kill -9 between two writes of a plan"])
    survive(ordeal, [kind for kind, count in SOAK.items() for _ in range(math.ceil(count * LENGTH))])
    stops = ", ".join(f"{count} {why}" for why, count in witness.seen.most_common())
    with capsys.disabled():
        print(f"\n\n{ordeal.table()}\n\nGangs stopped: {stops}")
        finish(cluster, workload, witness)
        print(f"Seed {SEED}, {time.monotonic() - began:.0f} s: {len(workload.replicas)} jobs finished once.")
    assert sum(map(len, ordeal.seconds.values())) >= 200 * LENGTH


def test_a_solver_that_never_returns_holds_up_neither_later_reclaims_nor_the_exit(
    cluster, operator, workload, sabotage
):
    with sabotage("hang-the-solver"):
        for _ in range(2):
            workload.set_the_scene()()
            cluster.wait(workload.scene_is_played)
            workload.clear_the_scene()
        assert "the solver is late" in operator.log()
        assert operator.stop() == 0
