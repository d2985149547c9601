"""Cells, elastic jobs and reconfiguration. V owns a K80 and an M60 node, and D three K80 nodes."""

import pytest

from gpuyard.engine.model import SchedulingClass
from tests.engine.builders import GUARANTEED, OPPORTUNISTIC, flavor, node, nodes, quota, task, team
from tests.support.world import World


def owner(name, k80=0, m60=0):
    return team(name, *(quota(f, cells={"node": n}) for f, n in (("k80", k80), ("m60", m60)) if n))


def base():
    return World(flavor(), flavor("m60"), nodes(4, 4), node("m0", 4, "m60"), owner("v", 1, 1), owner("d", 3))


def k80(replicas, gpus, **fields):
    return task(replicas, gpus, flavors=("k80",), **fields)


def m60(replicas, gpus, **fields):
    return task(replicas, gpus, flavors=("m60",), **fields)


def test_h1_a_teams_pods_are_packed_into_its_cell():
    w = base()
    w.submit("p", "v", k80(2, 1), **GUARANTEED)
    w.submit("q", "v", k80(2, 1), **GUARANTEED)
    assert w.where("p") + w.where("q") == w.where("p")[:1] * 4


def test_h2_one_teams_churn_leaves_the_others_node_whole():
    w = World(nodes(2, 16), owner("a", 1), owner("b", 1))
    for index in range(40):
        w.submit(f"j{index}", "a", **GUARANTEED)
        if index >= 15 and index % 3:
            w.finish(sorted(w.running)[index % 7])
    w.submit("whole", "b", task(1, 16, cpu=128, memory=512), **GUARANTEED)
    assert (w.status("whole"), w.evicted, w.moved) == ("InQuota", [], [])


def test_h4_an_elastic_guaranteed_job_stays_inside_its_cell():
    w = base()
    w.submit("job", "v", k80(6, 1, minimum=1), **GUARANTEED)
    assert w.where("job") == w.where("job")[:1] * 4


def test_h5_an_elastic_job_spreads_over_flavors():
    w = base()
    w.submit("job", "v", task(6, 1, minimum=1), **GUARANTEED)
    assert (len(w.where("job")), w.where("job").count("m0")) == (6, 2)


def test_h6_a_gang_that_is_too_large_blocks_nobody():
    w = base()
    w.submit("large", "v", k80(6, 1), **GUARANTEED)
    w.submit("small", "v", k80(4, 1), **GUARANTEED)
    assert (w.created["large"], w.running) == (0, {"small"})


def test_h7_tasks_start_together_and_the_job_succeeds_with_its_worker():
    w = base()
    w.submit("job", "d", k80(1, 4), k80(1, 1, name="ps"), success_tasks=("worker",), **GUARANTEED)
    assert len(w.where("job")) == 2
    w.finish("job", task="worker")
    assert (w.status("job"), w.where("job")) == ("Succeeded", [])


def test_h8_an_opportunistic_elastic_job_runs_beyond_the_cell():
    w = base()
    w.submit("job", "v", k80(6, 1, minimum=1), priority=-1, **OPPORTUNISTIC)
    assert len(w.where("job")) == 6
    assert len(set(w.where("job"))) > 1


def test_h9_a_higher_priority_evicts_when_it_needs_the_gpus():
    w = base()
    w.submit("low", "v", m60(1, 4), **GUARANTEED)
    w.submit("high", "v", m60(1, 4), priority=100, **GUARANTEED)
    assert (w.evicted, w.running) == (["low"], {"high"})


def test_h10_lazy_preemption_demotes_first_and_evicts_only_on_need():
    w = base()
    w.submit("low", "v", k80(1, 4), **GUARANTEED)
    w.submit("high", "v", k80(1, 4), priority=100, **GUARANTEED)
    assert (w.statuses("low", "high"), w["low"].attempt) == (["Borrowed", "InQuota"], 1)
    w.submit("rest", "d", k80(3, 4), priority=100, **GUARANTEED)
    assert (w.evicted, w.running) == (["low"], {"high", "rest"})


def test_h11_an_opportunistic_gang_gives_way_to_the_owner():
    w = base()
    w.submit("spare", "v", k80(2, 4), priority=-1, **OPPORTUNISTIC)
    w.submit("owed", "d", k80(3, 4), **GUARANTEED)
    assert (w.evicted, w.running) == (["spare"], {"owed"})


def test_h13_a_job_outlives_its_flavor_uncounted():
    w = base()
    w.submit("job", "v", m60(1, 4), **GUARANTEED)
    w.remove("flavor", "m60", then=owner("v", 1))
    assert (w.status("job"), w["job"].attempt) == ("InQuota", 1)
    assert [quota.in_quota for quota in w.team_report("v").quotas] == [0]


def test_h14_a_new_flavor_disturbs_nothing():
    w = World(nodes(4, 4), node("m0", 4, "m60"), owner("v", 1), owner("d", 3))
    w.submit("job", "v", k80(1, 4), **GUARANTEED)
    w.put(flavor("m60"), owner("v", 1, 1))
    assert (w.status("job"), w["job"].attempt) == ("InQuota", 1)


def test_h15_more_quota_does_not_unseat_an_equal_priority():
    w = base()
    w.submit("first", "v", m60(1, 4), **GUARANTEED)
    w.put(node("m1", 4, "m60"), owner("v", 1, 2))
    w.submit("second", "v", m60(2, 4), **GUARANTEED)
    assert w.statuses("first", "second") == ["InQuota", "WaitingForQuota"]


def test_h16_a_node_that_leaves_the_flavor_is_uncounted():
    w = base()
    w.submit("job", "d", k80(2, 4), **GUARANTEED)
    w.edit_node(w.where("job")[0], labels=())
    assert (w.status("job"), w["job"].attempt, w.team_report("d").quotas[0].in_quota) == ("InQuota", 1, 4)


@pytest.mark.parametrize("left", [0, 1], ids=["h17-deleted", "h18-shrunk"])
def test_a_team_that_loses_its_quota_is_demoted_and_evicted_only_on_need(left):
    w = base()
    w.submit("old", "d", k80(2, 4), **GUARANTEED)
    if left:
        w.put(owner("d", 1), owner("v", 3, 1))
    else:
        w.remove("team", "d", then=owner("v", 4, 1))
    assert (w.status("old"), w["old"].attempt) == ("Borrowed", 1)
    w.submit("new", "v", k80(4 - left, 4), **GUARANTEED)
    assert (w.evicted, w.running) == (["old"], {"new"})


def test_h19_a_job_waits_for_its_node_to_return():
    w = base()
    w.edit_node("m0", not_ready_since=w.now)
    w.submit("job", "v", m60(1, 4), **GUARANTEED)
    assert w.status("job") == "WaitingForNodes"
    w.edit_node("m0", not_ready_since=None)
    assert (w.status("job"), w["job"].attempt) == ("InQuota", 1)


def test_h20_a_job_waits_for_the_label_that_it_selects():
    w = base()
    w.submit("job", "v", m60(1, 4, on={"disk": "fast"}), **GUARANTEED)
    assert w.status("job") == "WaitingForNodes"
    w.put(node("m0", 4, "m60", disk="fast"))
    assert (w.status("job"), w["job"].attempt) == ("InQuota", 1)


def test_h21_node_cells_leave_a_promised_rack_whole():
    racks = [flavor(levels=["rack"]), nodes(4, 4, per_rack=2)]
    w = World(racks, team("big", cells={"rack": 1}), owner("p", 1), owner("q", 1))
    w.submit("p", "p", task(on="n1"), **GUARANTEED)
    w.submit("q", "q", **GUARANTEED)
    w.submit("rack", "big", task(2, 4), required_level="rack", **GUARANTEED)
    assert (w.where("rack"), w.moved, w.evicted) == (["n2", "n3"], [], [])


def test_a_plain_count_may_not_break_the_last_promised_node():
    w = World(nodes(2, 4), owner("cells", 1), team("count", gpus=4))
    w.submit("first", "count", task(on="n0"))
    w.submit("second", "count", task(on="n1"))
    assert w.statuses("first", "second") == ["InQuota", "Borrowed"]
    w.submit("whole", "cells", task(1, 4))
    assert (w.where("whole"), w.evicted) == (["n1"], ["second"])


def test_sub_node_cells_stay_obtainable_beside_single_gpus():
    w = World(nodes(2, 4), team("pairs", cells={2: 2}), team("singles", gpus=4))
    for index, name in enumerate(["n0", "n1", "n0", "n0"]):
        w.submit(f"s{index}", "singles", task(on=name), **GUARANTEED)
    w.submit("job", "pairs", task(2, 2), **GUARANTEED)
    assert (w.status("job"), w.status("s3") == "InQuota") == ("InQuota", False)


def test_a_job_without_gpus_leaves_a_promised_nodes_cpu_alone():
    w = World(nodes(1, 4), node("cpu", 0, "none"), owner("a", 1), team("b"))
    w.submit("prepare", "b", task(gpus=0, cpu=8))
    w.submit("more", "b", task(gpus=0, cpu=8))
    w.submit("whole", "a", task(1, 4, cpu=32))
    assert (w.where("prepare"), w.running) == (["cpu"], {"prepare", "whole"})


def test_an_unbound_cell_is_bound_where_there_are_no_borrowers():
    w = World(nodes(2, 4), owner("a", 2), team("b"))
    w.submit("spare", "b", task(on="n0"))
    w.submit("job", "a")
    assert w.where("job") == ["n1"]


def test_shrinking_a_quota_demotes_the_lowest_priority_and_then_the_youngest():
    w = World(nodes(1, 4), team("a", gpus=4))
    for name, priority in (("low", 0), ("old", 5), ("young", 5), ("high", 9)):
        w.submit(name, "a", priority=priority)
        w.advance(1)
    w.put(team("a", gpus=2, borrow_limit=0))
    assert (w.borrowed, len(w.running)) == ({"low", "young"}, 4)


def test_turning_a_count_into_cells_keeps_work_in_quota():
    w = World(nodes(2, 4), team("a", gpus=4))
    w.submit("job", "a", task(2, 2))
    w.put(owner("a", 1))
    assert (w.status("job"), w["job"].attempt) == ("InQuota", 1)


def test_a_job_that_becomes_opportunistic_gives_its_quota_back():
    w = World(nodes(1, 4), team("a", gpus=4))
    w.submit("job", "a")
    w.edit("job", priority=-1, scheduling_class=SchedulingClass.OPPORTUNISTIC)
    assert (w.status("job"), w["job"].attempt) == ("Borrowed", 1)


def test_promising_too_much_is_reported_and_scheduling_goes_on():
    w = World(nodes(2, 4), owner("a", 2), owner("b", 1))
    report = w.flavor_report()
    assert (report.capacity, report.promised, report.short, bool(report.problems)) == (8, 12, 4, True)
    w.submit("job", "b", task(1, 4), **GUARANTEED)
    assert w.running == {"job"}


def test_cells_that_cannot_tile_the_node_are_reported_and_scheduling_goes_on():
    w = World(nodes(2, 8), team("a", cells={3: 1}), owner("b", 1))
    assert any("3" in problem for problem in w.flavor_report().problems)
    w.submit("job", "a", task(1, 3))
    assert w.running == {"job"}


@pytest.mark.parametrize("kind", [{}, GUARANTEED], ids=["flexible", "guaranteed"])
def test_a_gang_fills_the_sub_node_cell_that_it_has_just_bound_at_borrowers_cost(kind):
    w = World(nodes(1, 4), team("a", cells={2: 1}), team("b"), reshuffle=False)
    for name in "pqrs":
        w.submit(name, "b")
    w.submit("gang", "a", task(2, 1), **kind)
    assert (w.status("gang"), len(w.evicted)) == ("InQuota", 2)


def test_a_guaranteed_job_has_its_teams_cells_repacked_on_a_large_flavor_too():
    w = World(nodes(40, 2), team("a", cells={"node": 2}), team("b"), solver=None)
    for name in "pqrs":
        w.submit(name, "a")
    w.delete("p", "r")
    assert w.where("q") != w.where("s")
    w.submit("whole", "a", task(1, 2), **GUARANTEED)
    assert w.status("whole") == "InQuota" and w.where("q") == w.where("s")


def test_work_without_gpus_is_demoted_once_its_cpus_go_with_a_cell_that_is_promised_later():
    w = World(nodes(1, 4), team("a", cells={2: 1}))
    w.submit("gpus", "a", task(1, 2))
    w.submit("cpus", "a", task(gpus=0, cpu=3))
    assert w.status("cpus") == "InQuota"
    w.put(team("b", cells={2: 1}))
    assert w.status("cpus") == "Borrowed" and not w.flavor_report().short
    w.submit("theirs", "b", task(1, 2, cpu=16))
    assert w.statuses("gpus", "theirs") == ["InQuota", "InQuota"]
