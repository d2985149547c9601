"""What is put off is done in the end, and what doesn't bear on a decision changes none."""

import random

from gpuyard.engine.model import PodPhase
from tests.engine.builders import GUARANTEED, amounts, flavor, node, nodes, reservation, task, team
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


def test_nor_does_it_evict_their_replicas_above_the_minimum():
    w = World(nodes(2, 4), team("a", gpus=1, cells={"node": 1}, borrow_limit=0), team("b", gpus=1))
    w.submit("neighbour", "b", task(on="n1"))
    w.submit("elastic", "a", task(2, 1, minimum=1, on="n1"), priority=2)
    runs = w["elastic"].runs
    assert [run.entitlement for run in runs] == ["InQuota", "Borrowed"]
    w.submit("low", "a", task(1, 4), **GUARANTEED)
    assert w["elastic"].runs == runs and not w.evicted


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


def test_a_borrower_is_promoted_when_enough_of_its_pods_have_succeeded():
    w = World(nodes(2, 4), team("a", gpus=4))
    w.submit("wide", "a", task(2, 4))
    w.change_pods(w.pods_of("wide")[1:], phase=PodPhase.SUCCEEDED, ready=False)
    assert w.status("wide") == "InQuota"


def test_a_rack_that_is_held_is_held_whole():
    hardware = nodes(2, 4, per_rack=2)
    w = World(
        flavor(levels=["rack"]), hardware, team("a", cells={"rack": 1}, hold_after=0), team("b", gpus=8)
    )
    w.submit("short", "b", task(on="n0"), time_limit=100)
    w.submit("holder", "a", task(on="n0"), **GUARANTEED)
    w.submit("long", "b", task(on="n1"))
    assert w.status("long") == "Borrowed"
    w.advance(100)
    assert w.status("holder") == "InQuota"


def test_a_hold_is_the_same_after_a_restart():
    w = World(nodes(3, 4), team("a", gpus=4, cells={"node": 1}, hold_after=0))
    w.submit("first", "a", task(2, 3), time_limit=100)
    w.submit("holder", "a", task(2, 4), **GUARANTEED)
    held, writes = w["holder"].held, w.writes["holder"]
    w.restart()
    assert {spot.charge for spot, _ in held.spots} == {"node", "count"}
    assert (w["holder"].held, w.writes["holder"]) == (held, writes)


def test_a_reservation_of_any_node_leaves_one_that_a_pod_outside_the_queue_takes():
    w = World(nodes(2, 4), team("a", gpus=4), reservation("r", "a", node_count=1))
    (had,) = w.reservation("r").nodes
    w.bare_pod("other/pod", had, 1)
    assert w.reservation("r").nodes != (had,)


def test_a_replica_that_must_stay_in_its_rack_does_not_hide_an_equal_jobs_fair_share():
    w = World(flavor(levels=["rack"]), nodes(3, 4, per_rack=1), team("a", gpus=4), team("b"))
    w.submit("elastic", "a", task(2, 4, minimum=1), required_level="rack")
    w.submit("one", "b", task(1, 4))
    w.submit("two", "b", task(1, 4))
    w.submit("equal", "a", task(1, 4), required_level="rack")
    assert w.status("equal") == "Borrowed"
