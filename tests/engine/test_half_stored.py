"""A crash after an evictor's record was stored and before its victim's, which had no pods yet."""

import pytest

from gpuyard.engine.model import Assignment
from gpuyard.engine.record import Stage
from tests.engine.builders import GUARANTEED, OPPORTUNISTIC, flavor, node, nodes, task, team, with_devices
from tests.support.world import World


def place(w, name, *args, **fields):
    """Its record says to start, and no pod is made."""
    w.paused = True
    w.submit(name, *args, **fields)
    while not w[name].runs:
        w.cycle()
    assert w[name].runs[0].stage is Stage.STARTING
    w.now += 1


def crash(w, victim, *evictor, **fields):
    record = w.stored[victim]
    place(w, *evictor, **fields)
    assert [run.serial for run in w[victim].runs] != [run.serial for run in record.runs]
    w.stored[victim] = record
    w.state, w.paused = w.fresh_engine(), False
    w.stored |= {name: w[name] for name in w.state.settle(w.now, w.solver).changed}
    w.run()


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
    w.stored["first"] = record
    w.state, w.paused = w.fresh_engine(), False
    w.stored |= {name: w[name] for name in w.state.settle(w.now, w.solver).changed}
    w.run()
    assert sorted(w[name].runs[0].spots[0].devices for name in w.running) == [("n0/0",), ("n0/1",)]


def test_a_team_stays_within_its_borrow_limit():
    w = World(nodes(2, 4), team("a", gpus=4, borrow_limit=0))
    place(w, "victim", "a", task(1, 4, on="n0"), **OPPORTUNISTIC)
    crash(w, "victim", "owner", "a", task(1, 4, on="n1"))
    assert w.running == {"owner"}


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
