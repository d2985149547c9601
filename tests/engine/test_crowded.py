"""Owners arriving on clusters that borrowers have filled, which random histories seldom reach."""

import random
from dataclasses import replace

import pytest

from gpuyard.engine.model import WithinTeam
from tests.engine.builders import GUARANTEED, flavor, nodes, task, team
from tests.engine.machine import divide
from tests.support.world import World


def crowd(seed):
    """The world checks the promises after every step."""
    rng = random.Random(seed)
    racks, per_rack, gpus = rng.choice([1, 2]), rng.choice([1, 2]), rng.choice([4, 8])
    owners = [
        replace(one, within_team=rng.choice(list(WithinTeam))) for one in divide(rng, racks, per_rack, gpus)
    ]
    hardware = nodes(racks * per_rack, gpus, per_rack=per_rack)
    w = World(flavor(levels=["rack"]), hardware, owners, team("guest"), reshuffle=rng.random() < 0.7)
    for n in range(racks * per_rack * gpus):
        w.submit(f"g{n}", "guest", task(rng.choice([1, 1, 2]), rng.choice([1, 1, 2])))
    for n in range(10):
        pods = task(
            rng.choice([1, 2, 3, 4]), rng.choice([1, 1, 2, gpus]), minimum=rng.choice([None, None, 1])
        )
        w.submit(
            f"j{n}",
            rng.choice(owners).name,
            pods,
            priority=rng.choice([0, 0, 1, 2]),
            **rng.choice([{}, GUARANTEED]),
        )
        if w.running and rng.random() < 0.25:
            w.finish(rng.choice(sorted(w.running)))
    return w


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_the_promises_hold_when_owners_reclaim_a_full_cluster(first):
    assert sum(len(crowd(seed).evicted) for seed in range(first, first + 10)) > 10
