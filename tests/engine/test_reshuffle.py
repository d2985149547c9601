"""The reshuffle inside the engine: what it may move, and what happens without a good, timely answer."""

import pytest

from gpuyard.engine.problem import Solution
from tests.engine.builders import GUARANTEED, nodes, task, team
from tests.support.world import World, solve_fully


def fragmented(**options):
    """Two 1-GPU borrowers, one on each of two 2-GPU nodes."""
    fields = {"portability": options.pop("job_portability", 0.6)}
    w = World(nodes(2, 2), team("b", min_runtime=options.pop("min_runtime", 0)), team("a", gpus=2), **options)
    for name in "pqrs":
        w.submit(name, "b", **fields)
    w.finish(*{w.where(name)[0]: name for name in "srqp"}.values())
    assert sorted(w.where(name)[0] for name in w.running) == ["n0", "n1"]
    return w


def test_l1_only_the_lower_priority_may_stop_for_borrowers():
    w = World(nodes(3, 10), team("a", gpus=6), team("b", gpus=6))
    w.submit("j1", "a", task(1, 4))
    w.submit("j3", "a", task(1, 4), priority=1)
    w.submit("j4", "b", task(1, 2))
    w.submit("j5", "b", task(1, 2))
    w.submit("j2", "a", task(1, 4))
    w.submit("j6", "b", task(1, 6))
    assert {"j3", "j4", "j5", "j2", "j6"} <= w.running
    assert set(w.evicted) <= {"j1"}


@pytest.mark.parametrize(("waiting", "stays"), [(9, True), (11, False)])
def test_l2_a_running_borrower_gives_way_to_eleven_starts_but_not_nine(waiting, stays):
    w = World(nodes(1, 16), team("a"), weight="jobs", portability=0.1)
    w.submit("big", "a", task(1, 16))
    for index in range(waiting):
        w.submit(f"j{index}", "a")
    assert w.running == ({"big"} if stays else {f"j{index}" for index in range(waiting)})


def test_a_lower_priority_never_stops_a_higher_one_whatever_the_gain():
    w = World(nodes(1, 16), team("a"), weight="jobs")
    w.submit("big", "a", task(1, 16), priority=1)
    for index in range(4):
        w.submit(f"j{index}", "a")
    assert w.running == {"big"}


def test_a_borrower_is_moved_to_make_room_for_another():
    w = fragmented()
    w.submit("pair", "b", task(1, 2))
    assert (len(w.running), len(w.moved), w.evicted) == (3, 1, [])


@pytest.mark.parametrize("options", [{"reshuffle": False}, {"job_portability": 0}, {"portability": 0.1}])
def test_nothing_moves_when_that_is_forbidden_or_not_worth_it(options):
    w = fragmented(**{"portability": 0.4, **options})
    w.submit("pair", "b", task(1, 2))
    assert (w.moved, w.evicted, "pair" in w.running) == ([], [], False)


def test_a_new_run_is_not_moved_before_its_min_runtime():
    w = fragmented(min_runtime=100)
    w.submit("pair", "b", task(1, 2))
    w.advance(99)
    assert w.moved == []
    w.advance(1)
    assert len(w.running) == 3


@pytest.mark.parametrize(("fields", "starts"), [({}, True), (GUARANTEED, False)])
def test_portable_work_on_a_count_is_moved_for_another_teams_entitled_job(fields, starts):
    w = World(nodes(2, 2), team("a", gpus=2), team("b", gpus=2))
    w.bare_pod("other/one", "n1", 1)
    w.submit("p", "b", **fields)
    w.bare_pod("other/two", "n1", 0)
    w.submit("q", "b", **fields)
    w.remove_pods("other/one", "other/two")
    assert w.where("p") != w.where("q")
    w.submit("pair", "a", task(1, 2))
    assert ("pair" in w.running, w.statuses("p", "q")) == (starts, ["InQuota", "InQuota"])


@pytest.mark.parametrize("options", [{"solver": None}, {"reshuffle": False}], ids=["missing", "off"])
def test_an_entitled_job_starts_without_the_solver(options):
    w = fragmented(**options)
    w.submit("owed", "a", task(1, 2))
    assert (w.status("owed"), len(w.running), len(w.evicted + w.moved)) == ("InQuota", 3, 1)


def asked(owner, **options):
    """A 7-GPU pod needs one of two 2-GPU borrowers out of its way, and the solver has yet to answer."""
    w = World(nodes(2, 8), team("a", gpus=8), team("b"), **options)
    w.submit("p", "b", task(1, 2))
    w.submit("filler", "b", task(1, 6))
    w.submit("q", "b", task(1, 2))
    w.finish("filler")
    w.slow_solver = True
    w.submit("large", owner, task(1, 7))
    assert w.unanswered and not w.moved
    return w


def all_on_n0(problem):
    return tuple((gang.key, tuple(("n0",) * pods.count for pods in gang.pods)) for gang in problem.waiting)


def overfill(problem):
    return Solution(gain=99, starts=all_on_n0(problem))


def evict_all(problem):
    return Solution(gain=99, stops=tuple(gang.key for gang in problem.running), starts=all_on_n0(problem))


@pytest.mark.parametrize("owner", ["a", "b"], ids=["entitled", "borrower"])
@pytest.mark.parametrize("solver", [solve_fully, lambda problem: None, overfill, evict_all])
def test_the_greedy_plan_stands_in_for_an_answer_that_is_late_wrong_or_worse(owner, solver):
    w = asked(owner, solver=solver)
    w.answer()
    assert (w.running, len(w.moved), w.evicted) == ({"p", "q", "large"}, 1, [])


@pytest.mark.parametrize("owner", ["a", "b"], ids=["entitled", "borrower"])
@pytest.mark.parametrize("change", ["deleted", "room taken", "nodes died", "room freed"])
def test_an_answer_that_has_gone_stale_moves_nobody(owner, change):
    w = asked(owner)
    if change == "deleted":
        w.delete("large")
    elif change == "room freed":
        w.finish("q")
    for name in ("n0", "n1"):
        if change == "room taken":
            w.bare_pod(f"other/{name}", name, 2)
        elif change == "nodes died":
            w.edit_node(name, not_ready_since=w.now)
    w.answer()
    assert (w.moved, w.evicted, "large" in w.running) == ([], [], change == "room freed")


def test_settle_answers_its_own_questions():
    w = fragmented()
    w.paused = True
    w.submit("pair", "b", task(1, 2))
    plan = w.state.settle(w.now, solve_fully)
    assert sorted(decision.action for decision in plan.decisions)[-1:] == ["Move"]
    assert "pair" in plan.changed and w["pair"].runs
