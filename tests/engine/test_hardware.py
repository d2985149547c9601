"""Placement in a topology, and hardware that fails."""

from itertools import groupby

from gpuyard.engine.model import Taint
from tests.engine.builders import GUARANTEED, amounts, flavor, nodes, task, team, ties
from tests.support.world import NEVER, Behaviour, World


def racks(count, per_rack, *teams):
    return World(flavor(levels=["rack"]), nodes(count * per_rack, 4, per_rack=per_rack), *teams)


def racks_of(w, name):
    return [dict(w.objects["node"][node].labels)["rack"] for node in w.where(name)]


def test_a_gang_is_kept_in_one_rack_by_default():
    w = racks(2, 2, team("a", gpus=16))
    w.bare_pod("other/pod", "n0", 1)
    w.submit("job", "a", task(2, 4))
    assert racks_of(w, "job") == ["r1", "r1"]


def test_a_required_level_waits_where_a_preferred_one_spreads():
    w = racks(2, 2, team("a", gpus=16))
    w.bare_pod("other/one", "n0", 1)
    w.bare_pod("other/two", "n3", 1)
    w.submit("strict", "a", task(2, 4), required_level="rack")
    assert "rack" in w["strict"].message
    w.submit("easy", "a", task(2, 4), preferred_level="rack")
    assert w.statuses("strict", "easy") == ["WaitingForNodes", "InQuota"]


def test_neighbouring_replicas_are_on_neighbouring_nodes():
    w = racks(3, 2, team("a", gpus=24))
    w.submit("job", "a", task(8, 2))
    assert [len(list(run)) for _, run in groupby(w.where("job"))] == [2, 2, 2, 2]
    assert [len(list(run)) for _, run in groupby(racks_of(w, "job"))] == [4, 4]


def test_victims_are_chosen_for_the_shape_that_is_needed():
    w = racks(2, 2, team("a", gpus=16), team("b"))
    for name, gpus in (("n0", 1), ("n1", 4), ("n2", 2), ("n3", 2)):
        w.submit(name, "b", task(1, gpus, on=name))
    w.submit("job", "a", task(2, 4), required_level="rack")
    assert (sorted(w.evicted), w.where("job")) == (["n2", "n3"], ["n2", "n3"])


def test_elastic_replicas_stay_in_the_required_domain():
    w = racks(2, 2, team("a", gpus=16))
    w.submit("job", "a", task(4, 4, minimum=1), required_level="rack")
    assert racks_of(w, "job") in (["r0", "r0"], ["r1", "r1"])


def test_pods_that_must_be_apart_get_a_node_each():
    w = World(nodes(3, 4), team("a", gpus=12))
    for name, replicas in (("three", 3), ("four", 4)):
        w.submit(name, "a", task(replicas, ties=ties(name, shuns=name)))
    assert (sorted(w.where("three")), w.where("four")) == (["n0", "n1", "n2"], [])


def test_f12_a_job_is_planned_around_a_victim_that_never_exits():
    w = World(nodes(2, 4), team("a", gpus=4), team("b"))
    w.submit("stuck", "b", task(1, 1, on="n0"), pods=Behaviour(stops_in=NEVER))
    w.submit("other", "b", task(1, 4, on="n1"))
    w.submit("owed", "a", task(1, 4))
    w.advance(59)
    assert (w.status("owed"), w.evicted) == ("WaitingForVictims", ["stuck"])
    w.advance(2)
    assert w.where("owed") == ["n1"]


def test_f14_a_gang_on_a_silent_node_restarts_elsewhere_charged_once():
    w = World(nodes(3, 4), team("a", gpus=8, borrow_limit=0, limits=amounts(pods=2)))
    w.submit("job", "a", task(2, 4), **GUARANTEED)
    old = w.pods_of("job")
    w.edit_node(old[0].node, not_ready_since=w.now)
    w.advance(299)
    assert w.pods_of("job") == old
    w.advance(1)
    assert (w.status("job"), w["job"].stop.reason, w["job"].failures) == ("InQuota", "NodeLost", 0)
    assert old[0].name in w.pods and old[0].node not in w.where("job")
    assert w.team_report("a").quotas[0].in_quota == 8


def test_f15_a_cordon_disturbs_nothing_and_a_drain_costs_one_new_plan():
    w = World(nodes(2, 4), team("a", cells={"node": 1}))
    w.submit("job", "a", task(2, 2))
    pods = w.pods_of("job")
    w.edit_node(pods[0].node, cordoned=True)
    assert (w.pods_of("job"), w.status("job")) == (pods, "InQuota")
    w.remove_pods(pods[0].name)
    assert (w.status("job"), w.created["job"], w["job"].failures) == ("InQuota", 4, 0)
    assert pods[0].node not in w.where("job")


def test_f15_a_node_tainted_before_the_pods_bind_costs_one_new_plan():
    w = World(nodes(2, 4), team("a", gpus=8))
    w.submit("job", "a", pods=Behaviour(ready=False))
    first, w.behaviours["job"] = w.where("job")[0], Behaviour()
    w.change_pods(w.pods_of("job"), bound=False, refused_since=w.now, problem="untolerated taint")
    w.edit_node(first, taints=(Taint("broken"),))
    w.advance(120)
    assert (w.status("job"), w.created["job"], w["job"].failures) == ("InQuota", 2, 0)
    assert w.where("job") != [first]


def test_a_gang_on_a_deleted_node_starts_again_elsewhere():
    w = World(nodes(2, 4), team("a", cells={"node": 1}))
    w.submit("job", "a", task(1, 4))
    w.remove("node", w.where("job")[0])
    assert (w.status("job"), w["job"].attempt, w["job"].failures) == ("InQuota", 2, 0)


def test_a_free_cell_on_a_dead_node_is_replaced_and_a_shortfall_is_reported():
    w = World(nodes(3, 4), team("a", cells={"node": 2}))
    w.edit_node("n0", not_ready_since=w.now)
    assert w.flavor_report().short == 0
    w.submit("job", "a", task(1, 4), **GUARANTEED)
    w.edit_node(({"n1", "n2"} - set(w.where("job"))).pop(), cordoned=True)
    assert (w.flavor_report().healthy, w.flavor_report().short, w.team_report("a").quotas[0].short) == (
        4,
        4,
        4,
    )


def test_a_node_that_lost_a_gpu_offers_the_rest_but_is_no_whole_cell():
    w = World(nodes(2, 4), team("a", cells={"node": 1}), team("b", gpus=3))
    w.edit_node("n0", allocatable=amounts(3, 32, 128, 110))
    w.submit("count", "b", task(3, 1), **GUARANTEED)
    w.submit("cell", "a", **GUARANTEED)
    assert (w.where("count"), w.where("cell")) == (["n0"] * 3, ["n1"])


def test_losing_a_gpu_under_running_pods_kills_nothing():
    w = World(nodes(1, 4), team("a", cells={"node": 1}))
    w.submit("job", "a", task(4, 1))
    w.edit_node("n0", allocatable=amounts(3, 32, 128, 110))
    assert (w.status("job"), w["job"].attempt) == ("InQuota", 1)


def test_a_tainted_node_does_not_stand_in_for_a_promised_cell():
    w = World(nodes(3, 4), team("a", cells={"node": 1}), team("b", gpus=4))
    w.edit_node("n2", taints=(Taint("broken"),))
    w.submit("first", "b", task(on="n0"), **GUARANTEED)
    w.submit("second", "b", task(on="n1"), **GUARANTEED)
    w.submit("whole", "a", task(1, 4), **GUARANTEED)
    assert w.running == {"first", "whole"}
