"""What is put off is done in the end, and what doesn't bear on a decision changes none."""

import random

from gpuyard.engine.model import PodPhase
from tests.engine.builders import GUARANTEED, amounts, node, nodes, task, team
from tests.support.world import Behaviour, World


def test_a_fair_share_comes_once_the_borrowers_have_had_their_minimum_on_a_large_flavor_too():
    w = World(nodes(17, 1), team("a"), team("b", min_runtime=60))
    for index in range(17):
        w.submit(f"b{index}", "b")
    for index in range(8):
        w.submit(f"a{index}", "a")
    w.advance(60)
    assert sum(name.startswith("a") for name in w.running) == 8


def test_an_entitled_job_gets_its_move_once_the_minimum_has_passed():
    w = World(nodes(17, 2), team("a", gpus=2), team("b", gpus=32, min_runtime=60))
    for index in range(34):
        w.submit(f"b{index}", "b", **({} if index < 32 else {"suspend": True}))
    w.delete("b0", "b2")
    w.submit("filler", "b", task(1, 2))
    w.submit("entitled", "a", task(1, 2), **GUARANTEED)
    assert "entitled" not in w.running
    w.advance(60)
    assert "entitled" in w.running


def test_a_label_that_nothing_selects_disturbs_nobody():
    rng, teams = random.Random(1), [team(f"t{index}", gpus=16, weight=1 + index % 3) for index in range(6)]
    w = World(nodes(40, 8), teams, solver=None)
    for index in range(260):
        w.paused = index % 10 != 9
        w.submit(
            f"j{index}",
            rng.choice(teams[: 1 + index // 40]).name,
            task(rng.choice([1, 1, 2]), rng.choice([1, 2, 4, 8])),
        )
    for name in sorted(w.running)[::7]:
        w.finish(name)
    decided = len(w.decisions)
    w.put(node("n7", 8, foo="bar"))
    assert w.decisions[decided:] == []


def test_an_entitled_job_does_not_evict_teammates_who_would_then_take_its_quota():
    w = World(nodes(2, 4), team("a", cells={"node": 1}, borrow_limit=0), team("b", gpus=1))
    w.submit("neighbour", "b", task(on="n1"))
    for index in range(3):
        w.submit(f"high{index}", "a", task(on="n1"), priority=2)
    w.submit("low", "a", task(1, 4))
    assert (w.evicted, w.borrowed) == ([], {"high0", "high1", "high2"})


def test_timers_work_after_the_clock_has_been_ahead_for_one_cycle():
    w = World(nodes(1, 8), team("a", gpus=8))
    w.now += 3600
    w.run()
    w.now -= 3600
    w.submit("stuck", "a", pods=Behaviour(ready=False))
    w.advance(300)
    assert w.status("stuck") == "PodsReadyTimeout"


def test_a_pod_that_has_succeeded_makes_no_room_under_a_limit_twice():
    w = World(nodes(2, 8), team("a", gpus=16, limits=amounts(pods=5), hold_after=0))
    w.submit("first", "a", task(3), time_limit=60)
    w.submit("endless", "a", task(2))
    w.submit("holder", "a", task(3))
    w.submit("passer", "a", time_limit=400)
    w.change_pods(w.pods_of("first")[:1], phase=PodPhase.SUCCEEDED, ready=False)
    w.advance(90)
    assert w.running == {"endless", "holder"}
