"""Who goes first: priorities inside a team, elastic replicas, and fair shares between teams."""

import pytest

from gpuyard.engine.model import ANYWHERE, PodPhase, WithinTeam
from tests.engine.builders import GUARANTEED, OPPORTUNISTIC, nodes, task, team, ties
from tests.support.world import World


def count(w, prefix):
    return sum(name.startswith(prefix) for name in w.running)


def test_free_quota_goes_by_priority_and_then_age():
    w = World(nodes(1, 1), team("a", gpus=1, within_team=WithinTeam.NEVER))
    for name, priority in (("first", 0), ("low", 0), ("old", 5), ("young", 5)):
        w.submit(name, "a", priority=priority, portability=0)
    for name in ("first", "old", "young", "low"):
        assert w.running == {name}
        w.finish(name)


@pytest.mark.parametrize(
    ("policy", "low", "high"),
    [
        (WithinTeam.LAZY, "Borrowed", "InQuota"),
        (WithinTeam.IMMEDIATE, None, "InQuota"),
        (WithinTeam.NEVER, "InQuota", None),
    ],
)
def test_the_teams_policy_says_what_a_higher_priority_may_do(policy, low, high):
    w = World(nodes(2, 4), team("a", gpus=4, within_team=policy))
    w.submit("low", "a", task(1, 4), **GUARANTEED)
    w.submit("high", "a", task(1, 4), priority=1, **GUARANTEED)
    assert (w["low"].entitlement, w["high"].entitlement) == (low, high)


def test_a_demoted_job_is_evicted_if_it_would_exceed_the_borrow_limit():
    w = World(nodes(2, 4), team("a", gpus=4, borrow_limit=0))
    w.submit("low", "a", task(1, 4))
    w.submit("high", "a", task(1, 4), priority=1)
    assert (w.evicted, w.running) == (["low"], {"high"})


def test_quota_is_taken_from_the_lowest_priority_and_only_as_needed():
    w = World(nodes(2, 4), team("a", gpus=3))
    for name, priority in (("mid", 2), ("low", 1), ("upper", 3), ("top", 9)):
        w.submit(name, "a", priority=priority)
    assert (w.borrowed, w.evicted) == ({"low"}, [])


def test_nothing_is_taken_for_a_higher_priority_that_cannot_be_placed():
    w = World(nodes(2, 4), team("a", gpus=8))
    w.submit("low", "a", task(2, 4))
    w.submit("high", "a", task(1, 8), priority=9)
    assert w.statuses("low", "high") == ["InQuota", "NeverFits"]


def test_priority_means_nothing_between_teams():
    w = World(nodes(1, 4), team("a", gpus=4), team("b"))
    w.submit("loud", "b", task(1, 4), priority=1000)
    w.submit("owner", "a", task(1, 4))
    assert w.running == {"owner"}


def test_raising_a_waiting_jobs_priority_takes_effect_at_once():
    w = World(nodes(1, 4), team("a", gpus=4))
    w.submit("first", "a", task(1, 4))
    w.submit("second", "a", task(1, 4))
    w.edit("second", priority=1)
    assert w.running == {"second"}


def test_elastic_replicas_borrow_are_evicted_and_return_one_by_one():
    w = World(nodes(1, 8), team("a", gpus=2), team("b", gpus=6))
    w.submit("job", "a", task(8, 1, minimum=2))
    gang = w.pods_of("job")[:2]
    assert (len(w.where("job")), w.team_report("a").quotas[0].borrowed) == (8, 6)
    w.submit("owed", "b", task(1, 3))
    assert (len(w.where("job")), w.pods_of("job")[:2], w["job"].attempt) == (5, gang, 1)
    w.finish("owed")
    assert len(w.where("job")) == 8


def test_replicas_above_the_minimum_go_with_their_gang():
    w = World(nodes(2, 4), team("a"), team("b", gpus=8))
    w.submit("job", "a", task(2, 4, minimum=1))
    w.submit("owed", "b", task(2, 4))
    assert (w["job"].runs, w.running) == ((), {"owed"})


def test_an_elastic_job_succeeds_when_all_its_replicas_have_had_their_turn():
    w = World(nodes(1, 2), team("a", gpus=2))
    w.submit("job", "a", task(3, 1, minimum=1))
    w.change_pods(w.pods_of("job")[1:], phase=PodPhase.SUCCEEDED, ready=False)
    w.finish("job")
    assert (w.status("job"), w.created["job"]) == ("Succeeded", 3)


@pytest.mark.parametrize(("weight", "shares"), [(1, (4, 4)), (3, (2, 6))])
def test_lent_gpus_are_shared_by_weight_whoever_came_first(weight, shares):
    w = World(nodes(2, 4), team("a"), team("b", weight=weight))
    for name in "ab":
        for index in range(8):
            w.submit(f"{name}{index}", name)
    assert (count(w, "a"), count(w, "b"), len(w.evicted)) == (*shares, shares[1])


def test_the_lowest_share_borrows_first():
    w = World(nodes(1, 4), team("a", min_runtime=999), team("b"))
    for name in ("a0", "a1", "a2", "a3", "a4", "b0"):
        w.submit(name, name[0])
    w.finish("a0")
    assert w.running == {"a1", "a2", "a3", "b0"}


def test_a_swap_that_leaves_the_smaller_share_as_it_is_does_not_happen():
    w = World(nodes(1, 4), team("a"), team("b"))
    w.submit("a", "a", task(1, 4))
    w.submit("b", "b", task(1, 4))
    assert (w.running, w.evicted) == ({"a"}, [])


def test_min_runtime_delays_rebalancing_but_not_an_owners_reclaim():
    w = World(nodes(1, 4), team("a", min_runtime=100), team("b"), team("owner", gpus=1))
    for name in ("a0", "a1", "a2", "a3", "b0"):
        w.submit(name, name[0])
    w.submit("owed", "owner")
    w.advance(99)
    assert (count(w, "a"), count(w, "b"), count(w, "owed")) == (3, 0, 1)
    w.advance(1)
    assert (count(w, "a"), count(w, "b")) == (2, 1)


def test_an_elastic_job_says_who_took_a_replicas_gpus_until_it_has_them_back():
    w = World(nodes(2, 4), team("a", gpus=4), team("b", gpus=4))
    w.submit("elastic", "a", task(2, 4, minimum=1))
    w.submit("owner", "b", task(1, 4))
    assert "worker-1 was evicted: its GPUs were needed for ns/owner" in w["elastic"].message
    w.finish("owner")
    assert "evicted" not in w["elastic"].message


def test_a_borrower_stays_in_the_room_of_a_job_that_is_evicted_for_its_quota():
    w = World(nodes(1, 8), team("a", gpus=4, within_team=WithinTeam.IMMEDIATE), team("b"))
    w.submit("low", "a", task(1, 4))
    w.submit("guest", "b", task(1, 4))
    w.submit("high", "a", task(1, 4), priority=1)
    assert (w.evicted, w.running) == (["low"], {"guest", "high"})


def beside_a_borrower(**policy):
    w = World(nodes(2, 4), team("a", gpus=4, **policy), team("b", gpus=4))
    w.submit("low", "a", task(1, 4))
    w.submit("own", "b", task(1, 2))
    w.submit("guest", "b", task(1, 2), **OPPORTUNISTIC)
    w.submit("high", "a", task(1, 2), priority=5)
    return w


@pytest.mark.parametrize("policy", [{"borrow_limit": 0}, {"within_team": WithinTeam.IMMEDIATE}], ids=str)
def test_a_higher_priority_uses_the_room_of_a_job_that_must_stop_anyway(policy):
    w = beside_a_borrower(**policy)
    assert (w.evicted, w.moved, w.running) == (["low"], [], {"own", "guest", "high"})


def test_another_teams_borrower_is_not_told_that_it_lost_quota():
    w = beside_a_borrower()
    assert w["guest"].stop.message == "its GPUs were needed for ns/high, which is within team a's quota"


def test_soon_after_a_large_flavor_was_evened_out_only_a_large_gap_evicts():
    w = World(nodes(18, 1), team("a"), team("b"), team("c"))
    for n in range(18):
        w.submit(f"a{n}", "a", task(1, 1))
    w.submit("b", "b", task(18, 1, minimum=1))
    assert len(w.pods_of("b")) == 9
    w.advance(1)
    w.submit("idle", "a", task(1, 1))
    w.submit("c", "c", task(18, 1, minimum=1))
    assert len(w.pods_of("c")) == 4
    w.advance(58)
    assert len(w.pods_of("c")) == 4
    w.advance(1)
    assert len(w.pods_of("b")) == len(w.pods_of("c")) == 6


def test_a_gang_of_many_pods_evicts_no_more_than_it_needs():
    w = World(nodes(20, 8), team("a", gpus=160), team("b"))
    w.paused = True
    for n in range(160):
        w.submit(f"b{n}", "b", task(1, 1))
    w.paused = False
    w.run()
    w.submit("x", "a", task(147, 1))
    assert w.status("x") == "InQuota" and len(w.evicted) == 147


@pytest.mark.parametrize("size", [4, 20])
def test_a_job_that_its_ties_hold_back_does_not_cost_its_team_the_fair_share(size):
    w = World(nodes(size, 1), team("a"), team("b"))
    exclusive = task(ties=ties("disk", shuns="disk", by=ANYWHERE))
    w.submit("mounted", "a", exclusive)
    w.submit("blocked", "a", exclusive)
    for n in range(size - 1):
        w.submit(f"b{n}", "b")
    w.submit("plain", "a")
    w.advance(60)
    assert {"mounted", "plain"} <= w.running


def test_a_gang_that_is_too_large_to_lose_does_not_hide_the_small_jobs_of_a_large_flavor():
    w = World(nodes(24, 1), team("a"), team("b", weight=0.1))
    w.submit("gang", "a", task(22, 1))
    w.submit("small", "a")
    w.submit("first", "b")
    w.submit("second", "b")
    assert w.evicted == ["small"] and w.running == {"gang", "first", "second"}


def test_an_evicted_teammate_has_its_turn_before_lower_priorities():
    w = World(nodes(2, 2), team("a", cells={"node": 2}), holds=False, reshuffle=False)
    w.submit("middle", "a", task(1, 2), priority=2, **GUARANTEED)
    w.submit("top", "a", task(1, 2), priority=9, **GUARANTEED)
    w.paused = True
    w.submit("high", "a", task(1, 2, on=w.where("middle")), priority=3, needs_vetting=False, **GUARANTEED)
    w.submit("low", "a", task(1, 2), priority=1, needs_vetting=False, **GUARANTEED)
    w.finish("top")
    w.paused = False
    w.run()
    assert w.running == {"high", "middle"} and "low" not in {decision.job for decision in w.decisions}
