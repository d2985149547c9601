"""Count quotas: borrowing, promotion, reclaim, caps and the scheduling classes."""

import pytest

from gpuyard.engine.model import PodPhase, Taint, Toleration
from tests.engine.builders import GUARANTEED, OPPORTUNISTIC, amounts, flavor, node, nodes, quota, task, team
from tests.support.world import Behaviour, World


def two_teams(count=2, gpus=2, **options):
    share = count * gpus // 2
    return World(nodes(count, gpus), team("a", gpus=share), team("b", gpus=share), **options)


def test_r1_to_r4_borrow_reclaim_return_and_consolidate():
    w = two_teams()
    w.submit("a2", "a", task(1, 2))
    w.submit("a1", "a")
    w.submit("b1", "b")
    assert w.statuses("a2", "a1", "b1") == ["InQuota", "Borrowed", "InQuota"]
    w.submit("b2", "b")
    assert (w.evicted, w.running) == (["a1"], {"a2", "b1", "b2"})
    w.delete("a2")
    assert w.running == {"a1", "b1", "b2"}
    w.delete("b1")
    assert w.where("a1") != w.where("b2")
    w.submit("a2-again", "a", task(1, 2))
    assert (w.moved, w.running) == (["a1"], {"a1", "b2", "a2-again"})
    assert w.where("a1") == w.where("b2")


def test_a_borrower_is_promoted_in_place_when_quota_frees():
    w = two_teams()
    w.submit("first", "a", task(1, 2))
    w.submit("second", "a", task(1, 2))
    pods = w.pods_of("second")
    w.finish("first")
    assert (w.status("second"), w.pods_of("second")) == ("InQuota", pods)


def test_guaranteed_never_borrows_and_opportunistic_always_does():
    w = two_teams()
    w.submit("spare", "a", **OPPORTUNISTIC)
    w.submit("firm", "a", task(1, 2), **GUARANTEED)
    w.submit("over", "a", **GUARANTEED)
    assert w.statuses("spare", "firm", "over") == ["Borrowed", "InQuota", "WaitingForQuota"]


def test_the_borrow_limit_bounds_total_use():
    w = World(nodes(1, 8), team("a", gpus=2, borrow_limit=1))
    for name in "pqrs":
        w.submit(name, "a")
    assert w.statuses(*"pqrs") == ["InQuota", "InQuota", "Borrowed", "WaitingForQuota"]


def test_a_teams_own_borrower_makes_way_under_the_borrow_limit():
    w = World(nodes(1, 8), team("a", gpus=2, borrow_limit=0))
    w.submit("spare", "a", task(1, 2), **OPPORTUNISTIC)
    w.submit("owed", "a", task(1, 2))
    assert (w.evicted, w.running) == (["spare"], {"owed"})


def test_limits_cap_a_team_and_nobody_is_evicted_for_them():
    w = World(nodes(1, 8), team("a", gpus=8, limits=amounts(cpu=10)))
    w.submit("first", "a", task(cpu=6), **OPPORTUNISTIC)
    w.submit("second", "a", task(cpu=6), priority=9)
    assert (w.status("second"), w.evicted) == ("WaitingForQuota", [])
    assert "cpu" in w["second"].message
    w.finish("first")
    assert w.running == {"second"}


def test_flavors_are_tried_in_order_and_an_unlisted_one_is_off_limits():
    hardware = [
        flavor(),
        flavor("m60"),
        flavor("h100"),
        node("k", 4),
        node("m", 4, "m60"),
        node("h", 4, "h100"),
    ]
    w = World(hardware, team("a", quota("k80", 4), quota("m60", 4)))
    for name in "pqr":
        w.submit(name, "a", task(1, 4, flavors=("m60", "k80")))
    w.submit("any", "a", task(1, 4))
    assert [w.where(name) for name in ("p", "q", "r", "any")] == [["m"], ["k"], [], []]


def test_a_taint_keeps_out_those_who_do_not_tolerate_it():
    w = World(nodes(1, 4), team("a", gpus=4))
    w.edit_node("n0", taints=(Taint("special"),))
    w.submit("plain", "a")
    w.submit("tolerant", "a", task(tolerations=(Toleration("special", "Exists"),)))
    assert w.running == {"tolerant"}


def test_a_job_without_gpus_is_in_quota_with_no_quota():
    w = World(nodes(1, 4), team("a"))
    w.submit("prepare", "a", task(gpus=0))
    assert w.status("prepare") == "InQuota"


def test_f4_exactly_as_many_borrowers_go_as_are_needed_youngest_first():
    w = World(nodes(1, 7), team("a", gpus=3), team("b"))
    for index in range(7):
        w.submit(f"b{index}", "b")
        w.advance(1)
    w.submit("owed", "a", task(1, 2))
    assert (sorted(w.evicted), w.status("owed")) == (["b5", "b6"], "InQuota")


def test_f5_a_bare_pod_is_counted_and_named():
    w = World(nodes(1, 8), team("a", gpus=8))
    w.bare_pod("rogue/squatter", "n0", 8)
    w.submit("blocked", "a")
    assert w.status("blocked") == "WaitingForNodes"
    assert "rogue/squatter" in w["blocked"].message
    w.remove_pods("rogue/squatter")
    assert w.running == {"blocked"}


def test_f6_of_two_gangs_one_gets_everything_and_the_other_nothing():
    w = World(nodes(4, 4), team("a", gpus=16))
    w.submit("full", "a", task(4, 4))
    w.submit("first", "a", task(3, 4))
    w.submit("second", "a", task(3, 4))
    w.finish("full")
    assert (len(w.where("first")), w["second"].runs) == (3, ())


def test_f8_a_pod_larger_than_any_node_never_fits_and_blocks_nobody():
    w = World(nodes(2, 8), team("a", gpus=16))
    w.submit("huge", "a", task(1, 12))
    w.submit("small", "a")
    assert w.statuses("huge", "small") == ["NeverFits", "InQuota"]
    assert "8" in w["huge"].message


def test_f9_nobody_is_evicted_for_a_job_whose_pods_fail_the_dry_run():
    w = World(nodes(1, 4), team("a", gpus=4), team("b"))
    w.submit("borrower", "b", task(1, 4))
    w.submit("urgent", "a", task(2, 2), pods=Behaviour(vet_error="denied by policy"))
    w.advance(3600)
    assert (w.status("urgent"), w.evicted, w["urgent"].runs) == ("InvalidSpec", [], ())
    assert "denied by policy" in w["urgent"].message


def test_f9_a_refused_job_lets_go_and_its_retries_evict_nobody():
    w = World(nodes(1, 4), team("a", gpus=4), team("b"))
    w.submit("borrower", "b", task(1, 4))
    w.submit("urgent", "a", task(2, 2), pods=Behaviour(refused="exceeded quota"))
    assert (w.status("urgent"), w.where("urgent"), w.running) == ("InvalidSpec", [], {"borrower"})
    assert "exceeded quota" in w["urgent"].message
    # Once refused, a job is vouched for only when all its pods can be created.
    w.behaviours["urgent"] = Behaviour(refused="exceeded quota", vet_error="exceeded quota")
    w.advance(3600)
    assert w.evicted == ["borrower"]
    w.behaviours["urgent"] = Behaviour()
    w.advance(7200)
    assert w.running == {"urgent"}


def test_f10_nobody_is_evicted_when_fragmentation_would_remain():
    w = World(nodes(3, 8), team("a", gpus=15), team("b"), team("c", gpus=9))
    for name in ("n0", "n1", "n2"):
        w.submit(f"firm-{name}", "a", task(1, 5, on=name), **GUARANTEED)
        w.submit(f"loose-{name}", "b", task(1, 3))
    w.submit("whole", "c", task(1, 8))
    assert (w.status("whole"), w.evicted, w.moved) == ("WaitingForNodes", [], [])


def test_f11_a_borrowing_gang_is_evicted_whole():
    w = World(nodes(2, 8), team("owner", gpus=16), team("b"))
    w.submit("gang", "b", task(2, 8))
    w.submit("back", "owner", task(1, 4))
    assert (w.where("gang"), w.running, w["gang"].stop.reason) == ([], {"back"}, "Preempted")


def test_what_a_victim_frees_is_held_for_its_evictor_across_a_restart():
    w = World(nodes(1, 4), team("a", gpus=4), team("b"))
    w.submit("slow", "b", task(1, 2), pods=Behaviour(stops_in=20))
    w.submit("owed", "a", task(1, 4))
    w.submit("sneak", "b")
    w.restart()
    assert (w.status("owed"), w.running) == ("WaitingForVictims", set())
    w.advance(20)
    assert w.running == {"owed"}


@pytest.mark.parametrize("phase", [PodPhase.FAILED, PodPhase.SUCCEEDED])
def test_f13_eviction_is_neither_failure_nor_success_whatever_the_exit_code(phase):
    w = World(nodes(1, 4), team("a", gpus=4), team("b"))
    w.submit("victim", "b", task(2, 2), max_retries=1, pods=Behaviour(stops_in=1, dies_as=phase))
    for name in "pqr":
        w.submit(name, "a", task(1, 4))
        w.advance(1)
        w.finish(name)
    assert (w.status("victim"), w["victim"].attempt, w["victim"].failures) == ("Borrowed", 4, 0)


def test_f16_an_invalid_job_waits_uncharged_and_recovers():
    w = two_teams()
    w.submit("stray", "a", invalid="team a does not serve namespace ns")
    assert (w.status("stray"), w.team_report("a").quotas[0].in_quota) == ("InvalidSpec", 0)
    assert "does not serve" in w["stray"].message
    w.edit("stray", invalid="")
    assert w.running == {"stray"}


def test_f18_a_job_that_waits_for_an_hour_causes_no_writes():
    w = two_teams(holds=True)
    w.submit("full", "a", task(1, 2))
    w.submit("theirs", "b", task(1, 2))
    w.submit("waits", "a", task(1, 2))
    w.advance(700)
    writes, decisions = w.writes.copy(), len(w.decisions)
    for _ in range(6):
        w.advance(600)
    assert (w.writes, len(w.decisions), w.running) == (writes, decisions, {"full", "theirs"})


def test_a_job_larger_than_the_quota_is_told_that_no_wait_will_free_enough():
    w = two_teams()
    w.submit("other", "b", task(1, 2))
    w.submit("large", "a", task(2, 2))
    assert w["large"].message.startswith("needs 4 k80 GPUs, more than team a's whole quota of 2 GPUs; ")


def test_quota_that_a_takeover_leaves_over_goes_to_a_borrower_before_a_lower_job_evicts_for_it():
    w = World(nodes(1, 6), team("a", gpus=2), team("b"), reshuffle=False)
    w.submit("large", "a", task(1, 2), priority=5)
    w.submit("borrower", "a", priority=4)
    w.submit("guest", "b", task(1, 2))
    w.submit("low", "a", priority=3, needs_vetting=False, **GUARANTEED)
    w.submit("high", "a", priority=6)
    assert w.statuses("high", "large", "borrower") == ["InQuota", "Borrowed", "InQuota"]
    assert (w.evicted, w.status("low")) == ([], "WaitingForQuota")
