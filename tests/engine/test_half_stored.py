"""A crash after an evictor's record was stored and before its victim's, which it did not have to wait for."""

import pytest

from gpuyard.engine.model import Assignment, PodPhase
from gpuyard.engine.record import Stage
from tests.engine.builders import (
    GUARANTEED,
    OPPORTUNISTIC,
    amounts,
    flavor,
    node,
    nodes,
    reservation,
    task,
    team,
    with_devices,
)
from tests.support.world import World


def place(w, name, *args, **fields):
    """Its record says to start, and no pod is made."""
    w.paused = True
    w.submit(name, *args, **fields)
    w.decide()
    assert w[name].runs[0].stage is Stage.STARTING
    w.now += 1


def crash(w, victim, *evictor, keeps_its_run=False, **fields):
    record, told = w.stored[victim], len(w.decisions)
    place(w, *evictor, **fields)
    assert w[victim].runs != record.runs
    assert ([run.serial for run in w[victim].runs] == [run.serial for run in record.runs]) == keeps_its_run
    w.crash({victim: record}, decided=w.decisions[told:])


def test_a_borrower_gets_no_pods_on_the_gpus_that_it_has_lost():
    w = World(nodes(1, 4), team("a", gpus=4), team("b"))
    place(w, "victim", "b", task(1, 2))
    crash(w, "victim", "owner", "a", task(1, 4), **GUARANTEED)
    assert (w.running, w["victim"].stop.reason, w["victim"].failures) == ({"owner"}, "Preempted", 0)


def test_two_jobs_never_get_one_card_though_their_node_has_room():
    w = World(with_devices(node("n0", 2)), flavor(assignment=Assignment.VISIBLE_DEVICES), team("a", gpus=2))
    place(w, "first", "a", **OPPORTUNISTIC)
    record = w.stored["first"]
    w.edit("first", suspend=True)
    w.cycle()
    place(w, "second", "a")
    assert w["second"].runs[0].spots[0].devices == record.runs[0].spots[0].devices
    w.edit("first", suspend=False)
    w.crash({"first": record})
    assert sorted(w[name].runs[0].spots[0].devices for name in w.running) == [("n0/0",), ("n0/1",)]


def test_a_team_stays_within_its_borrow_limit():
    w = World(nodes(2, 4), team("a", gpus=4, borrow_limit=0))
    place(w, "victim", "a", task(1, 4, on="n0"), **OPPORTUNISTIC)
    crash(w, "victim", "owner", "a", task(1, 4, on="n1"))
    assert w.running == {"owner"}


def test_so_it_does_if_the_victim_was_in_quota():
    w = World(nodes(2, 4), team("a", gpus=4, borrow_limit=0))
    place(w, "victim", "a", task(1, 4, on="n0"))
    crash(w, "victim", "owner", "a", task(1, 4, on="n1"), priority=1)
    assert w.running == {"owner"}


def test_it_stays_within_its_other_limits():
    w = World(nodes(1, 4), team("a", gpus=4, limits=amounts(pods=1)))
    place(w, "first", "a")
    record = w.stored["first"]
    w.edit("first", suspend=True)
    place(w, "second", "a")
    w.edit("first", suspend=False)
    w.crash({"first": record})
    assert w.running == {"second"}


def test_a_borrower_is_not_evicted_for_what_its_team_runs_in_a_reservation():
    w = World(nodes(3, 4), team("a", gpus=0, borrow_limit=4), reservation("r", "a", "n0"))
    w.submit("inside", "a", task(1, 4, reservation="r"), **GUARANTEED)
    place(w, "borrower", "a", task(1, 4))
    assert not w.fresh_engine().settle(w.now, w.solver).decisions


@pytest.mark.parametrize("gone", ["deleted", "succeeded"])
@pytest.mark.parametrize(("where", "limit"), [("n0", None), ("n1", 0)])
def test_an_adopted_job_between_two_pods_gets_no_next_one_in_room_that_it_has_lost(gone, where, limit):
    w = World(nodes(2, 4), team("a", gpus=4, borrow_limit=limit))
    w.submit("victim", "a", task(1, 4, on="n0"), adopted=True, portability=0, **OPPORTUNISTIC)
    (pod,) = w.pods_of("victim")
    w.remove_pods(pod.name) if gone == "deleted" else w.change_pods([pod], phase=PodPhase.SUCCEEDED)
    w.advance(1)
    crash(w, "victim", "owner", "a", task(1, 4, on=where))
    assert w["owner"].attempt == 1
    assert (w.running, w["victim"].runs, w["victim"].stop.reason) == ({"owner"}, (), "Preempted")


def test_an_adopted_job_with_an_empty_spot_runs_on_under_a_limit_that_was_lowered():
    w = World(nodes(1, 4), team("a", gpus=0))
    w.submit("job", "a", task(2, 2), adopted=True, portability=0)
    w.remove_pods(w.pods_of("job")[0].name)
    w.put(team("a", gpus=0, borrow_limit=2))
    w.restart()
    assert (w.running, w["job"].attempt) == ({"job"}, 1)


def test_two_jobs_do_not_stay_in_quota_on_what_another_team_is_promised():
    w = World(nodes(2, 4), team("a", gpus=4), team("b", cells={"node": 1}))
    w.submit("victim", "a", task(1, 2, on="n0"), portability=0)
    crash(w, "victim", "owner", "a", task(1, 2, on="n1"), keeps_its_run=True, priority=1, **GUARANTEED)
    assert (w.statuses("owner", "victim"), w["victim"].attempt) == (["InQuota", "Borrowed"], 1)
    w.submit("theirs", "b", task(1, 4), **GUARANTEED)
    assert w.status("theirs") == "InQuota"


def test_a_displaced_job_keeps_its_quota_if_no_promise_needs_it():
    w = World(nodes(2, 4), team("a", gpus=4), team("b", cells={"node": 1}))
    w.submit("job", "a", task(1, 2))
    fresh = w.fresh_engine()
    for uid, serial in (("job", 1), ("job", 7), ("gone", 1)):
        fresh.displaced(uid, serial)
    assert not fresh.settle(w.now, w.solver).decisions


def test_a_job_that_was_moved_is_placed_again_and_its_mover_is_left_alone():
    w = World(nodes(2, 4), team("a", gpus=4), team("b", gpus=4))
    place(w, "victim", "b", task(1, 2))
    taken = w["victim"].runs[0].spots[0].node
    crash(w, "victim", "owner", "a", task(1, 4, on=taken), **GUARANTEED)
    assert (w.statuses("owner", "victim"), w["owner"].attempt) == (["InQuota", "InQuota"], 1)
    assert w.where("victim") != [taken]


@pytest.mark.parametrize("fields", [GUARANTEED, OPPORTUNISTIC])
def test_jobs_that_are_starting_side_by_side_keep_their_runs(fields):
    w = World(nodes(1, 4), team("a", gpus=4))
    for name in "xy":
        place(w, name, "a", task(1, 2), **fields)
    assert not w.fresh_engine().settle(w.now, w.solver).decisions
