"""Other teams' jobs start in the midst of long work, and whatever becomes of that work leaves them right."""

from itertools import islice

import pytest

from gpuyard.engine.model import Pod, PodPhase, Quota, Team
from gpuyard.engine.plan import Action
from gpuyard.engine.record import Entitlement
from tests.engine.builders import GUARANTEED, amounts, flavor, node, nodes, task, team
from tests.engine.test_pauses import (
    NODES,
    SLICE,
    SMALL,
    go_on,
    hold,
    reclaim,
    reservation,
    slices,
    takeover,
    to_pause,
)
from tests.support.world import World


def spare(w):
    """Team b has a flavor of its own, with two idle nodes."""
    w.put(flavor("t4"), node("t4-0", 4, "t4"), node("t4-1", 4, "t4"), Team("b", (Quota("t4", 8),)))


def started(plan):
    return [decision.job for decision in plan.decisions if decision.action is Action.START]


@pytest.mark.parametrize("begin", [reclaim, takeover, hold, reservation])
def test_a_job_that_comes_in_a_pause_starts_in_the_next_slice(begin):
    w, waited, since = begin(spare), [], None
    for number, plan in enumerate(slices(w)):
        if "late" in started(plan):
            waited.append(number - since)
            break
        if since is None and w.state.paused and w.state._state.journal.passable:
            since = number
            w.submit("late", "b")
    assert waited == [1] and plan.unfinished
    go_on(w)
    assert w.status("late") is Entitlement.IN_QUOTA
    assert ("gang" in w.running) == (begin in (reclaim, takeover))


def test_one_that_came_just_after_the_gang_does_not_wait_for_it():
    w = reclaim(spare)
    w.submit("late", "b")
    told = [(decision.action, decision.job) for plan in slices(w) for decision in plan.decisions]
    assert told[:3] == [(Action.CLAIM, "late"), (Action.START, "late"), (Action.CLAIM, "gang")]


def test_nor_does_one_wait_until_all_the_victims_are_queued_again():
    w = reclaim(spare)
    cycles = slices(w)
    while w.state.paused or not w["gang"].runs:
        next(cycles)
    w.submit("late", "b")
    assert "late" in started(next(cycles)) + started(next(cycles))
    assert len(w.state._state.stale_jobs) > len(SMALL) / 2


def waiting_for_its_own(*others):
    """A gang whose forecast takes all its team's work away."""
    w = World(flavor(), nodes(NODES, 8), team("a", gpus=8 * NODES, hold_after=0), slice=SLICE)
    w.paused = True
    for name in SMALL:
        w.submit(name, "a", time_limit=3600)
    w.paused = False
    w.run()
    w.put(others)
    w.paused = True
    w.submit("gang", "a", task(NODES, 8), **GUARANTEED)
    return w


@pytest.mark.parametrize("number", range(1, 12, 2))
@pytest.mark.parametrize("kept", [[], [node("whole", 8), team("c", cells={"node": 1})]])
def test_it_has_neither_the_nodes_that_a_forecast_has_emptied_nor_the_last_one_for_a_cell(kept, number):
    w = waiting_for_its_own(team("b", gpus=1), kept)
    assert to_pause(w, number)
    w.submit("late", "b", **GUARANTEED)
    go_on(w)
    assert "late" not in w.running


NEWS = {
    "cordoned": lambda w: w.edit_node("t4-0", cordoned=True),
    "deleted": lambda w: w.remove("node", "t4-0"),
    "taken": lambda w: w.change_pods([Pod("bare", "t4-0", amounts(gpus=4), phase=PodPhase.RUNNING)]),
}


@pytest.mark.parametrize("news", NEWS)
def test_it_keeps_off_a_node_of_which_there_is_news(news):
    w = reclaim(spare)
    assert to_pause(w, 1)
    NEWS[news](w)
    w.submit("late", "b")
    assert to_pause(w, 1)
    assert [spot.node for spot in w["late"].runs[0].spots] == ["t4-1"]


def test_a_team_is_served_in_its_order_and_within_its_quota_and_limits():
    w = reclaim(lambda w: (spare(w), w.put(Team("b", (Quota("t4", 8),), limits=amounts(pods=2)))))
    assert to_pause(w, 1)
    for name, priority in (("low", 0), ("high", 2), ("middle", 1)):
        w.submit(name, "b", priority=priority)
    assert [name for plan in islice(slices(w), 5) for name in started(plan)] == ["high", "middle"]
    assert not w["gang"].runs


def test_a_teammate_of_the_gang_does_not_pass_it():
    w = reclaim(lambda w: (spare(w), w.put(Team("a", (Quota("k80", 8 * NODES), Quota("t4", 1))))))
    assert to_pause(w, 1)
    w.submit("late", "a")
    assert next(decision.job for plan in slices(w) for decision in plan.decisions) == "gang"


def test_one_that_is_edited_or_deleted_after_it_has_passed_hears_of_that():
    w = reclaim(spare)
    assert to_pause(w, 1)
    w.submit("late", "b")
    w.submit("gone", "b")
    assert started(next(slices(w))) == ["late", "gone"]
    w.edit("late", suspend=True)
    w.delete("gone")
    go_on(w)
    assert w.running == {"gang"} and w.status("late") == "Suspended"
