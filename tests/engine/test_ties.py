"""Volumes, rules between pods, disruption budgets, shares of CPU, and packing."""

from contextlib import nullcontext
from dataclasses import replace

import pytest

from gpuyard.engine.model import ANYWHERE
from gpuyard.engine.record import Entitlement, Reason
from tests.engine.builders import GUARANTEED, OPPORTUNISTIC, amounts, node, nodes, task, team, ties
from tests.support.world import Behaviour, BrokenPromise, World


def shunned_borrower_leaves():
    w = World(nodes(1, 4), team("a", gpus=4), team("b"))
    w.submit("borrower", "b", task(ties=ties("x")), pods=Behaviour(stops_in=10))
    w.submit("owner", "a", task(ties=ties(shuns="x")))
    return w


def owner_meets_a_budget():
    w = World(nodes(1, 4), team("a", gpus=4), team("b"))
    w.set_budget("all", 1)
    w.submit("service", "b", task(gpus=4), service=True, pods=Behaviour(budget="all"))
    w.submit("owner", "a", task(gpus=4))
    return w


def owner_uses_the_gpus_that_stood_for_its_cpus():
    w = World(nodes(1, 8), team("a", gpus=4), team("b", gpus=4))
    w.submit("prepare", "a", task(gpus=0, cpu=24))
    assert w.status("prepare") == Entitlement.IN_QUOTA
    w.submit("train", "a", task(gpus=4))
    return w


def test_an_owner_starts_only_when_the_borrower_that_it_shuns_has_gone():
    w = shunned_borrower_leaves()
    assert (w.evicted, w.status("owner")) == (["borrower"], Reason.WAITING_FOR_VICTIMS)
    w.advance(10)
    assert w.running == {"owner"}
    assert "anti-affinity by kubernetes.io/hostname with job ns/owner" in w["borrower"].message


def test_an_owner_breaks_a_borrowers_budget_and_says_so():
    w = owner_meets_a_budget()
    assert w.running == {"owner"}
    assert "there was no way that kept the disruption budget all" in w["service"].stop.message


def test_work_without_gpus_is_demoted_when_its_team_takes_up_the_gpus_of_its_share():
    w = owner_uses_the_gpus_that_stood_for_its_cpus()
    assert w.statuses("prepare", "train") == [Entitlement.BORROWED, Entitlement.IN_QUOTA]
    w.submit("other", "b", task(gpus=4, cpu=32, memory=128), **GUARANTEED)
    w.edit("train", suspend=True)
    assert w.status("other") == w.status("prepare") == Entitlement.IN_QUOTA


@pytest.mark.parametrize(
    ("rule", "without", "story", "violation"),
    [
        ("placing.ties.leaving", (), shunned_borrower_leaves, "anti-affinity"),
        ("cluster.budgets.Budgets.overridden_by", nullcontext(), owner_meets_a_budget, "promise 3"),
        ("steps.cpu_shares.enforce", None, owner_uses_the_gpus_that_stood_for_its_cpus, r"\(cpu"),
    ],
)
def test_the_checker_notices_an_engine_without_that_rule(monkeypatch, rule, without, story, violation):
    monkeypatch.setattr(f"gpuyard.engine.{rule}", lambda *_: without)
    with pytest.raises(BrokenPromise, match=violation):
        story()


def test_nobody_is_evicted_from_a_zone_that_the_volume_is_not_in():
    w = World(nodes(2, 4, per_rack=1), team("a", gpus=8), team("b"))
    w.submit("near", "b", task(gpus=4, on="n1"))
    w.advance(100)
    w.submit("far", "b", task(gpus=4, on="n0"))
    w.submit("owner", "a", task(gpus=4, ties=ties(volume={"rack": "r1"})))
    assert (w.evicted, w.where("owner")) == (["near"], ["n1"])


def test_a_job_does_not_count_on_the_neighbour_whose_quota_it_takes():
    w = World(nodes(2, 4, per_rack=1), team("a", gpus=4), team("b"))
    w.submit("slow", "b", task(2, 4), pods=Behaviour(stops_in=10))
    w.submit("low", "a", task(gpus=4, ties=ties("y")))
    w.submit("high", "a", task(ties=ties("y", seeks="y", by="rack")), priority=1)
    w.advance(10)
    assert w.status("high") == Entitlement.IN_QUOTA


def test_many_claims_with_a_spread_do_not_keep_a_cycle_from_ending():
    w = World(nodes(8, 8), team("a", gpus=64), team("b"), slice=60)
    w.submit("slow", "b", task(8, 8), pods=Behaviour(stops_in=10))
    for index in range(32):
        w.submit(f"replica{index}", "a", task(ties=ties("x", spreads="x")))
    w.advance(10)
    assert sorted(w.where(f"replica{index}")[0] for index in range(32)) == sorted(4 * [*w.objects["node"]])


def test_a_pod_goes_where_it_strands_no_gpus():
    lean = replace(node("a-lean", 8), allocatable=amounts(8, 32, 256, 110), capacity=amounts(8, 32, 256, 110))
    w = World(lean, node("b-rich", 8), team("a"))
    for index, cpu in enumerate([8, 2] * 8):
        w.submit(f"j{index}", "a", task(cpu=cpu), **OPPORTUNISTIC)
    assert len(w.running) == 16


def test_a_service_past_its_time_keeps_no_teammate_from_its_room():
    w = World(nodes(2, 4), team("a", gpus=4))
    w.submit("top", "a", task(gpus=2, on="n1"), priority=2)
    w.submit("service", "a", task(gpus=3, on="n0"), service=True, priority=1, in_quota_for=60)
    w.submit("training", "a", task(gpus=2, on="n0"), **GUARANTEED)
    assert w.running == {"top", "service"}
    w.advance(61)
    assert w.running == {"top", "training"}


def test_a_hold_with_no_start_does_not_take_the_start_of_one_that_it_shuns():
    w = World(nodes(2, 4), [team(name, gpus=2, hold_after=after) for name, after in (("a", 0), ("b", 15))])
    disk = ties("disk", shuns="disk", by=ANYWHERE)
    w.submit("first", "a", task(gpus=0, ties=disk), time_limit=20)
    w.submit("long", "a", time_limit=150)
    w.submit("unsure", "b", task(gpus=0, cpu=4, ties=disk), time_limit=20, **GUARANTEED)
    w.submit("dated", "a", task(ties=disk), time_limit=60, **GUARANTEED)
    start = w["dated"].expected_start
    w.advance(16)
    assert w["unsure"].held.start is None
    w.advance(start - w.now)
    assert w.running == {"long", "dated"}


@pytest.mark.parametrize(("victims_zone", "asked"), [({"zone": "near"}, False), (None, True)])
def test_the_solver_is_asked_about_free_gpus_only_if_a_victim_could_reach_them(victims_zone, asked):
    questions = []
    hardware = [node("n0", 4, zone="near"), node("n1", 4, zone="far")]
    w = World(hardware, team("a", gpus=4), team("b"), solver=questions.append)
    w.submit("stays", "b", task(gpus=3, on="n1"))
    w.submit("victim", "b", task(gpus=4, ties=ties(volume=victims_zone)))
    w.submit("owner", "a", task(gpus=4, ties=ties(volume={"zone": "near"})))
    assert w.running == {"stays", "owner"}
    assert bool(questions) == asked
