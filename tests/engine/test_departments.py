"""Departments: who gets their idle quota, what their caps bound, and what an edit of the tree does."""

from dataclasses import replace

import pytest

from gpuyard.engine.record import Reason
from gpuyard.engine.tree import Tree
from tests.engine.builders import GUARANTEED, amounts, job, nodes, task, team
from tests.support.world import Behaviour, World


def company(gpus=8, **research):
    """Research has a and b, with 4 GPUs each. The outsider has none."""
    teams = [team(name, gpus=4, parent="research") for name in "ab"]
    return World(nodes(gpus // 4, 4), team("research", **research), teams, team("outsider"))


def submit(w, owner, count, gpus=1, **fields):
    for _ in range(count):
        w.submit(f"{owner}{w.sequence}", owner, task(gpus=gpus), **fields)


def held(w, *owners):
    return [sum(w.specs[n].tasks[0].gpus for n in w.running if w.specs[n].team == one) for one in owners]


def test_its_idle_quota_is_taken_back_from_an_outsider_whatever_the_weights():
    w = company()
    w.put(team("outsider", weight=100))
    submit(w, "outsider", 8)
    submit(w, "b", 9)
    assert held(w, "b", "outsider") == [8, 0]
    assert len(w.borrowed) == 4, "quota stays with the teams"
    assert sum("department research took its idle quota back" in one.message for one in w.decisions) == 4
    submit(w, "a", 4, **GUARANTEED)
    assert held(w, "a", "b") == [4, 4]


def test_it_goes_to_its_own_teams_first_when_it_comes_free():
    w = company()
    submit(w, "a", 1, gpus=4)
    submit(w, "b", 1, gpus=4)
    submit(w, "outsider", 4)
    submit(w, "b", 4)
    w.finish("a0")
    assert (held(w, "b", "outsider"), w.evicted) == ([8, 0], [])


def test_it_is_taken_back_from_a_job_that_is_larger_than_the_other_departments_excess():
    others = [team("sales"), team("c", gpus=4, parent="sales")]
    w = World(
        nodes(1, 8),
        team("research"),
        team("a", gpus=4, parent="research"),
        team("b", parent="research"),
        others,
    )
    submit(w, "c", 1, gpus=5)
    submit(w, "b", 1, gpus=4)
    assert held(w, "b", "c") == [4, 0]


def test_its_own_gpus_are_promised_and_shared_by_its_teams():
    w = company(gpus=12)
    w.put(team("research", gpus=4))
    submit(w, "outsider", 12)
    submit(w, "a", 12)
    submit(w, "b", 12)
    assert held(w, "a", "b", "outsider") == [6, 6, 0]
    report = w.team_report("research")
    assert (w.flavor_report().promised, report.teams, report.running) == (12, ("a", "b"), 12)
    assert [(q.promised, q.in_quota, q.borrowed) for q in report.quotas] == [(12, 8, 4)]


def test_weights_count_at_each_level_and_not_the_number_of_teams():
    tree = [team("d", weight=1), team("e", parent="d", weight=3), team("x", weight=1)]
    leaves = [team("a", parent="d"), team("b", parent="e"), team("c", parent="e", weight=2)]
    w = World(nodes(4, 4), tree, leaves)
    for owner in "abcx":
        submit(w, owner, 16)
    assert held(w, *"abcx") == [2, 2, 4, 8]


def test_an_outsider_takes_from_the_team_that_has_the_most():
    w = World(nodes(1, 6), team("d"), team("a", parent="d"), team("b", parent="d"), team("x"))
    submit(w, "b", 4)
    w.advance(10)
    submit(w, "a", 2)
    submit(w, "x", 1)
    assert [w.specs[name].team for name in w.evicted] == ["b"]


def test_two_levels_do_not_take_turns_evicting_each_other():
    """a would take one GPU of b's large job, x borrow the rest, b take that back, x take a's, and so on."""
    w = World(nodes(1, 32), team("d"), team("a", parent="d"), team("b", parent="d"), team("x"))
    submit(w, "b", 2, gpus=8)
    submit(w, "a", 1)
    submit(w, "x", 23)
    w.advance(1000)
    assert len(w.evicted) <= 1 and sum(held(w, *"abx")) == 32


def test_its_borrow_limit_bounds_all_its_teams_which_still_share_and_get_their_quota():
    w = company(gpus=16, borrow_limit=2)
    w.put(team("c", parent="research"))
    submit(w, "b", 16)
    assert held(w, "b") == [10]
    assert "department research runs 10 GPUs, with a quota of 8 and a borrowLimit of 2" in w["b15"].message
    submit(w, "c", 16)
    assert held(w, "b", "c") == [7, 3]
    submit(w, "a", 4, **GUARANTEED)
    assert held(w, *"abc") == [4, 5, 1]
    w.submit("huge", "c", task(3, 4))
    assert w.status("huge") is Reason.NEVER_FITS


def test_an_owner_at_the_limit_waits_for_its_victim_on_another_node_to_exit():
    w = company(gpus=16, borrow_limit=0)
    submit(w, "b", 2, gpus=4, pods=Behaviour(stops_in=10))
    submit(w, "a", 1, gpus=4)
    assert w.status("a2") is Reason.WAITING_FOR_VICTIMS
    w.advance(10)
    assert held(w, "a", "b") == [4, 4]


def test_its_limits_bound_all_its_teams_and_none_is_starved_under_them():
    w = company(limits=amounts(pods=3))
    submit(w, "b", 3)
    w.submit("wide", "a", task(3))
    assert "department research uses 3 of the 3 in limits.pods" in w["wide"].message
    w.advance(600)
    submit(w, "b", 3)
    w.finish("b0", "b1")
    assert "is held for ns/wide" in w["b4"].message
    w.finish("b2")
    assert w.running == {"wide"}


def test_moving_a_team_to_another_department_stops_nothing():
    w = company()
    submit(w, "b", 8)
    pods = dict(w.pods)
    w.put(
        team("sales", borrow_limit=0, limits=amounts(pods=1)), replace(w.objects["team"]["b"], parent="sales")
    )
    assert w.pods == pods and w.team_report("sales").running == 8
    w.remove("team", "sales")
    assert w.pods == pods and "there is no VirtualCluster sales" in w.team_report("b").misplaced[0]


@pytest.mark.parametrize(
    ("teams", "words"),
    [
        ([team("a", parent="a")], "a loop, a > a"),
        ([team("a", parent="d"), team("d", parent="a")], "a loop, a > d > a"),
        ([team("a", parent="d"), team("d", has_namespaces=True)], "d has namespaces"),
        ([team("a", parent="d"), team("d", cells={"node": 1})], "d has cells"),
    ],
)
def test_a_parent_that_makes_no_sense_is_named_and_scheduling_goes_on(teams, words):
    w = World(nodes(2, 4), teams)
    w.submit("job", "a")
    assert w.running == {"job"} and words in w.team_report("a").misplaced[0]


def test_what_hangs_from_a_loop_keeps_its_parent():
    tree = Tree([team("a", parent="d"), team("d", parent="e"), team("e", parent="d")])
    assert (tree.parent, sorted(tree.problems)) == ({"a": "d"}, ["d", "e"])


def test_a_tree_may_be_deeper_than_the_interpreters_stack():
    chain = [team(f"d{n}", parent=f"d{n - 1}" if n else "") for n in range(1100)]
    w = World(nodes(1, 2), team("x"))
    for one in (*chain, team("a", parent="d1099")):
        w.state.set_team(one)
    for number, owner in enumerate("aax"):
        w.state.set_job(replace(job(f"j{number}", owner), sequence=number, needs_vetting=False))
        decisions = w.state.settle(w.now).decisions
    assert [one.action.value for one in decisions] == ["Claim", "Evict", "Start"]


def test_a_job_that_names_a_department_is_told():
    w = company()
    w.submit("job", "research")
    assert "research is a department" in w["job"].message
