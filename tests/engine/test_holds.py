"""Time limits, holds, backfill and expected starts."""

from dataclasses import replace

import pytest

from gpuyard.engine.model import PodPhase
from gpuyard.engine.record import Entitlement, Reason
from tests.engine.builders import GUARANTEED, OPPORTUNISTIC, amounts, flavor, nodes, task, team
from tests.support.world import START, Behaviour, World

HOUR = 3600
GRACE = 30
on_counts_and_cells = pytest.mark.parametrize("share", [{"gpus": 16}, {"cells": {"node": 2}}], ids=str)


def full_team(share, limits, hold_after=0, **settings):
    """Team a fills 2x8 with 1-GPU jobs s0, s1... that have those limits. Then its 2x8 `gang` arrives."""
    w = World(nodes(2, 8), team("a", hold_after=hold_after, **share), **{"holds": True, **settings})
    for index, limit in enumerate(limits):
        w.submit(f"s{index}", "a", time_limit=limit, pods=Behaviour(stops_in=GRACE))
    w.submit("gang", "a", task(2, 8))
    return w


def test_a_job_at_its_limit_gets_its_grace_period_and_fails():
    w = World(nodes(1, 4), team("a", gpus=4))
    w.submit("j", "a", task(1, 4), time_limit=100, max_retries=3, pods=Behaviour(stops_in=GRACE))
    w.submit("next", "a", task(1, 4))
    w.advance(99)
    assert w.status("j") == "InQuota"
    w.advance(1)
    assert (w.status("j"), w["j"].reason) == ("Failed", Reason.TIME_LIMIT)
    assert "time limit of 1m40s" in w["j"].message
    assert w.status("next") == "WaitingForVictims"
    w.advance(GRACE)
    assert w.status("next") == "InQuota"


def test_a_limit_survives_a_restart_and_counts_per_attempt():
    w = World(nodes(1, 4), team("a"), team("b", gpus=4))
    w.submit("j", "a", task(1, 4), time_limit=100)
    w.advance(90)
    w.submit("owner", "b", task(1, 4))
    w.finish("owner")
    w.advance(50)
    w.restart()
    w.advance(49)
    assert w.status("j") == "Borrowed"
    w.advance(1)
    assert w["j"].reason is Reason.TIME_LIMIT


@pytest.mark.parametrize(("old", "new"), [(100, 200), (200, 60), (None, 60)])
def test_an_edited_limit_counts_from_the_start(old, new):
    w = World(nodes(1, 4), team("a", gpus=4))
    w.submit("j", "a", time_limit=old)
    w.advance(50)
    w.edit("j", time_limit=new)
    w.advance(1000)
    assert w["j"].finished_at == START + new


@on_counts_and_cells
def test_f7_a_gang_starts_on_time_and_short_jobs_fill_the_gaps(share):
    w = full_team(share, [HOUR / 2] * 4 + [2 * HOUR - GRACE] * 12)
    assert w["gang"].expected_start == START + 2 * HOUR
    w.advance(HOUR)
    w.submit("short", "a", time_limit=HOUR / 2)
    w.submit("long", "a", time_limit=3 * HOUR)
    w.submit("firm", "a", time_limit=3 * HOUR, **GUARANTEED)
    assert w.statuses("short", "long", "firm") == ["InQuota", "Borrowed", "WaitingForQuota"]
    assert "held for ns/gang from 1970-01-12T15:46:40Z" in w["firm"].message
    for index in range(6):
        w.submit(f"more{index}", "a", time_limit=HOUR)
        w.advance(HOUR / 6)
    assert w.status("gang") == "InQuota"
    assert w["gang"].expected_start is None
    assert "short" not in w.evicted


def test_without_holds_the_same_gang_is_passed_over():
    w = full_team({"gpus": 16}, [HOUR / 2] * 4 + [2 * HOUR - GRACE] * 12, holds=False)
    w.advance(HOUR)
    w.submit("long", "a", time_limit=3 * HOUR)
    w.advance(2 * HOUR)
    assert w.statuses("long", "gang") == ["InQuota", "WaitingForQuota"]


@on_counts_and_cells
def test_ending_in_time_includes_the_grace_period(share):
    w = full_team(share, [1000] * 14)
    w.submit("just", "a", time_limit=1000)
    w.submit("slow", "a", time_limit=1000, grace=GRACE + 1)
    assert w.statuses("just", "slow") == ["InQuota", "Borrowed"]


@on_counts_and_cells
def test_with_no_known_start_others_only_borrow(share):
    w = full_team(share, [None] + [100] * 14)
    w.submit("brief", "a", time_limit=10)
    assert w.status("brief") == "Borrowed"
    assert w["gang"].expected_start is None
    w.submit("endless", "a")
    w.advance(200)
    assert w.status("endless") == "Borrowed"
    w.finish("s0")
    assert (w.status("gang"), w.evicted) == ("InQuota", ["endless"])


@on_counts_and_cells
def test_a_hold_begins_by_itself_after_hold_after(share):
    w = full_team(share, [1000] * 12, hold_after=600)
    w.submit("early", "a", time_limit=2000)
    assert w["gang"].expected_start == START + 2000 + GRACE
    w.advance(600)
    w.submit("late", "a", time_limit=2000)
    assert w.statuses("early", "late") == ["InQuota", "Borrowed"]


@on_counts_and_cells
def test_a_borrower_is_not_promoted_into_a_hold_until_it_ends_in_time(share):
    w = full_team(share, [1000] * 15)
    w.submit("b", "a", time_limit=5000)
    w.finish("s0")
    assert w.status("b") == "Borrowed"
    w.edit("b", time_limit=500)
    assert w.status("b") == "InQuota"


@on_counts_and_cells
def test_an_extension_that_would_break_a_hold_waits_for_the_hold_to_go(share):
    w = full_team(share, [100, 1000])
    w.edit("s0", time_limit=900)
    w.edit("s1", time_limit=5000)
    assert (w["s0"].time_limit, w["s1"].time_limit) == (900, 1000)
    assert "stays at 16m40s: the room is held for ns/gang" in w["s1"].message
    w.delete("gang")
    assert w["s1"].time_limit == 5000
    assert "stays" not in w["s1"].message


@on_counts_and_cells
@pytest.mark.parametrize("upset", ["restart", "new team"])
def test_a_hold_and_a_refused_extension_survive(share, upset):
    w = full_team(share, [1000] * 15)
    w.edit("s0", time_limit=None)
    w.submit("long", "a", time_limit=5000)
    w.restart() if upset == "restart" else w.put(team("b"))
    assert (w["gang"].expected_start, w.status("long")) == (START + 1000 + GRACE, "Borrowed")
    w.advance(1000 + GRACE)
    assert w.status("gang") == "InQuota"
    assert "stays at" in w["s0"].message


@on_counts_and_cells
def test_the_expected_start_comes_forward_when_work_ends_early(share):
    w = full_team(share, [100, 1000])
    w.finish("s1")
    assert w["gang"].expected_start == START + 100 + GRACE


def test_a_hold_takes_only_what_its_job_needs():
    w = World(nodes(3, 8), team("a", gpus=24, hold_after=0), holds=True)
    for name, limit in (("x", 100), ("y", 200)):
        w.submit(name, "a", task(1, 8), time_limit=limit)
    w.submit("z", "a", task(1, 4), time_limit=900)
    w.submit("gang", "a", task(2, 8))
    w.submit("beside", "a", task(1, 4), **GUARANTEED)
    assert w.where("beside") == w.where("z")
    assert w["gang"].expected_start == START + 200 + GRACE


def test_a_hold_keeps_other_teams_off_its_nodes():
    w = World(nodes(2, 4), team("a", gpus=4, hold_after=0), team("b", gpus=4), holds=True)
    w.submit("x", "b", task(on="n0"), time_limit=100, **GUARANTEED)
    w.submit("y", "b", task(on="n1"), time_limit=500, **GUARANTEED)
    w.submit("big", "a", task(1, 4))
    w.submit("z", "b", task(on="n0"), time_limit=500)
    assert w.status("z") == "Borrowed"
    w.advance(100)
    assert (w.status("big"), w.where("big")) == ("InQuota", ["n0"])


def test_a_hold_keeps_room_under_the_teams_limits():
    w = World(nodes(2, 8), team("a", gpus=16, limits=amounts(pods=3), hold_after=0), holds=True)
    w.submit("x", "a", time_limit=100)
    w.submit("gang", "a", task(3, 1))
    w.submit("long", "a")
    w.submit("short", "a", time_limit=50)
    assert w.statuses("long", "short") == ["WaitingForQuota", "InQuota"]
    w.advance(100)
    assert w.status("gang") == "InQuota"


def test_an_extension_cannot_take_held_room_under_the_teams_limits():
    w = World(nodes(2, 8), team("a", gpus=16, limits=amounts(pods=3), hold_after=0), holds=True)
    w.submit("x", "a", time_limit=100)
    w.submit("gang", "a", task(3, 1))
    w.edit("x", time_limit=500)
    assert "its time limit stays at 1m40s: the room is held for ns/gang" in w["x"].message
    w.advance(100)
    assert w.status("gang") == "InQuota"


def test_a_higher_priority_passes_a_hold():
    w = full_team({"gpus": 16}, [1000] * 15)
    w.submit("urgent", "a", priority=1, time_limit=5000)
    assert w.status("urgent") == "InQuota"
    assert w["gang"].expected_start == START + 5000 + GRACE


@pytest.mark.parametrize(
    "hopeless", [task(1, 12), task(3, 8), task(on="nowhere")], ids=["pod", "gang", "node"]
)
def test_a_job_that_cannot_fit_holds_nothing(hopeless):
    w = World(nodes(2, 8), team("a", gpus=16, hold_after=0), holds=True)
    w.submit("x", "a", time_limit=100)
    w.submit("hopeless", "a", hopeless)
    w.submit("y", "a", task(1, 8))
    assert (w.status("y"), w["hopeless"].expected_start) == ("InQuota", None)


@on_counts_and_cells
def test_f18_a_holder_is_not_written_while_nothing_changes(share):
    w = full_team(share, [2 * HOUR] * 16)
    writes = w.writes["gang"]
    w.advance(HOUR)
    assert w.writes["gang"] == writes


def test_an_older_borrower_is_not_promoted_into_a_hold_either():
    w = World(nodes(2, 4), team("a", gpus=4, hold_after=0), holds=True)
    for name, limit in (("x", 100), ("y", 200), ("older", None)):
        w.submit(name, "a", task(1, 2), time_limit=limit)
    w.submit("gang", "a", task(1, 4), **GUARANTEED)
    w.advance(200)
    assert w.statuses("older", "gang") == ["Borrowed", "InQuota"]


def test_a_hold_keeps_room_under_its_persons_limit():
    w = World(nodes(2, 4), team("a", gpus=4, hold_after=0), holds=True)
    sam = {"user": "sam", "user_limits": (("gpus", 4),)}
    w.submit("x", "a", task(1, 4), time_limit=100)
    w.submit("gang", "a", task(1, 4), **sam, **GUARANTEED)
    w.submit("later", "a", **sam)
    w.advance(100)
    assert w.statuses("gang", "later") == ["InQuota", "UserAtLimit"]


def test_a_suspended_job_has_no_expected_start_and_the_next_gets_one():
    w = full_team({"gpus": 16}, [100])
    w.submit("next", "a", task(2, 8))
    w.edit("gang", suspend=True)
    assert (w["gang"].expected_start, w["next"].expected_start) == (None, START + 100 + GRACE)


def test_an_edit_that_is_invalid_keeps_the_granted_limit_and_says_why():
    w = World(nodes(1, 4), team("a", gpus=4))
    w.submit("j", "a", time_limit=100)
    w.edit("j", time_limit=900, invalid="spec.timeLimit: too long")
    assert "too long" in w["j"].message
    w.advance(100)
    assert w.status("j") == "Failed"
    assert "too long" in w["j"].message


def held_against_another_team():
    """`big` holds n0. Team b's `z` wants it too, and a job that never fits gives b the first turn."""
    w = World(nodes(2, 8), team("a", gpus=8, hold_after=0), team("b", gpus=8), holds=True)
    w.submit("old", "b", task(1, 9))
    w.submit("x", "b", task(on="n0"), time_limit=300, **GUARANTEED)
    w.submit("y", "b", task(on="n1"), time_limit=5 * HOUR, **GUARANTEED)
    w.submit("big", "a", task(1, 8), **GUARANTEED)
    w.submit("z", "b", task(on="n0"), **GUARANTEED)
    assert "held for ns/big" in w["z"].message
    return w


@pytest.mark.parametrize(
    "upset", [World.restart, lambda w: w.put(team("unrelated"))], ids=["restart", "edit"]
)
def test_a_recount_lets_no_other_team_into_held_room(upset):
    w = held_against_another_team()
    upset(w)
    assert (w.running, w["big"].expected_start) == ({"x", "y"}, START + 300 + GRACE)
    w.advance(300 + GRACE)
    assert w.where("big") == ["n0"]


def test_held_room_that_came_free_during_an_outage_goes_to_its_holder():
    w = held_against_another_team()
    w.paused = True
    w.finish("x")
    w.paused = False
    w.restart()
    assert w.running == {"big", "y"}


def test_a_shorter_limit_applies_although_another_field_is_invalid():
    w = World(nodes(1, 4), team("a", gpus=4))
    w.submit("j", "a", time_limit=HOUR)
    w.edit("j", invalid="spec.priority: too high", time_limit=2 * HOUR)
    assert w["j"].time_limit == HOUR
    w.edit("j", time_limit=60)
    w.advance(60)
    assert w["j"].reason is Reason.TIME_LIMIT


def test_a_restart_keeps_the_hold_of_a_job_that_a_newcomer_is_ahead_of():
    w = World(nodes(1, 4), team("a", gpus=4), holds=True)
    w.submit("x", "a", task(1, 2), time_limit=HOUR, priority=5)
    w.submit("big", "a", task(1, 4), **GUARANTEED)
    w.advance(700)
    w.submit("small", "a", task(1, 2), **GUARANTEED)
    w.submit("newcomer", "a", task(1, 3), priority=5, **GUARANTEED)
    w.restart()
    assert (w.running, w["big"].expected_start) == ({"x"}, START + HOUR + GRACE)


def test_a_job_gets_its_hold_once_another_teams_is_out_of_the_way():
    w = World(nodes(3, 4), [team(name, gpus=4, hold_after=0) for name in "abc"])
    w.submit("small", "c", task(1, 1, on="n0"), **GUARANTEED)
    w.submit("first", "a", task(1, 4, on="n0"), **GUARANTEED)
    w.submit("second", "b", task(1, 4, on="n0"), **GUARANTEED)
    assert w["first"].held and not w["second"].held
    w.delete("first")
    w.submit("late", "c", task(1, 1, on="n0"), **GUARANTEED)
    assert w["second"].held and w.running == {"small"}


def test_a_shorter_limit_applies_to_a_job_whose_minimum_has_succeeded_beside_a_hold():
    w = World(nodes(1, 4), team("a", gpus=4, hold_after=0, limits=amounts(pods=2)))
    w.submit("elastic", "a", task(2, 2, minimum=1))
    w.submit("holder", "a", task(2, 2), **GUARANTEED)
    w.change_pods(w.pods_of("elastic")[:1], phase=PodPhase.SUCCEEDED, ready=False)
    w.edit("elastic", time_limit=60)
    w.advance(60)
    assert w["elastic"].reason is Reason.TIME_LIMIT


def behind_a_borrower_that_outranks_it():
    """Team a may run 7 GPUs, so `holder` must outwait `urgent` too, whose pods are in no one cell."""
    a = team("a", cells={"node": 1}, borrow_limit=3, hold_after=0)
    w = World(nodes(3, 4), a, team("b", gpus=8))
    w.submit("first", "a", task(1, 2, on="n0"), priority=2, time_limit=60)
    w.submit("b1", "b", task(1, 2, on="n1"))
    w.submit("b2", "b", task(1, 2, on="n2"))
    w.submit("holder", "a", task(1, 4), **GUARANTEED)
    assert w["holder"].expected_start == START + 60 + GRACE
    w.submit("urgent", "a", task(4, 1), priority=1, time_limit=300)
    assert w.borrowed == {"urgent"}
    return w


def test_an_expected_start_counts_a_teammate_that_uses_up_the_borrow_limit():
    w = behind_a_borrower_that_outranks_it()
    assert w["holder"].expected_start == START + 300 + GRACE
    w.advance(300 + GRACE)
    assert w.status("holder") == "InQuota"


def test_an_expected_start_follows_that_teammates_longer_limit():
    w = behind_a_borrower_that_outranks_it()
    w.edit("urgent", time_limit=600)
    assert w["holder"].expected_start == START + 600 + GRACE


@pytest.mark.parametrize("older", ["small", "large"])
def test_of_two_holders_that_keep_each_other_off_a_node_the_older_starts(older):
    w = World(nodes(3, 4), [team(name, gpus=4, hold_after=0) for name in "abc"])
    for name in ("stays", "ends"):
        w.submit(name, "c", task(1, 2, on="n0"))
    jobs = {"small": ("a", task(1, 1, on="n0")), "large": ("b", task(1, 2, on="n0"))}
    for name in sorted(jobs, key=lambda name: name != older):
        w.submit(name, *jobs[name], **GUARANTEED)
    assert w["small"].held and w["large"].held
    w.finish("ends")
    assert w.running == {"stays", older}


def test_a_hold_is_planned_after_another_teams_holder_has_come_and_gone():
    w = World(nodes(2, 4), team("a", gpus=4, hold_after=0), team("b", gpus=4, hold_after=0))
    w.submit("short", "a", task(1, 2, on="n0"), time_limit=60)
    w.submit("long", "a", task(1, 2, on="n0"), time_limit=HOUR)
    w.submit("next", "a", task(1, 2, on="n0"), time_limit=60, **GUARANTEED)
    w.submit("whole", "b", task(1, 4, on="n0"), **GUARANTEED)
    assert [w[name].expected_start for name in ("next", "whole")] == [START + t + GRACE for t in (60, HOUR)]
    w.advance(HOUR + GRACE)
    assert (w["next"].reason, w.status("whole")) == (Reason.TIME_LIMIT, "InQuota")


def test_a_holder_may_be_deleted_between_any_two_slices_of_a_restart():
    w = held_against_another_team()
    w.settings = replace(w.settings, slice=4)
    for slices in range(1, 12):
        engine = w.fresh_engine()
        for _ in range(slices):
            engine.cycle(w.now)
        engine.remove_job("big")
        engine.settle(w.now)
        assert engine.record("z").runs


@pytest.mark.parametrize("count", [2, 18])
def test_a_hold_on_its_teams_quota_does_not_keep_a_job_from_being_moved(count):
    w = World(nodes(count, 4), team("a", gpus=4 * count - 4, hold_after=0), team("b", gpus=4), solver=None)
    for index in range(count):
        w.submit(f"s{index}", "a", task(1, 2 if index < 2 else 4, on=f"n{index}"))
        w.edit(f"s{index}", tasks=(task(1, 2 if index < 2 else 4),))
    w.submit("holder", "a", task(1, 2), **GUARANTEED)
    assert w["holder"].held
    w.submit("whole", "b", task(1, 4), **GUARANTEED)
    assert (w.status("whole"), len(w.moved)) == ("InQuota", 1)


def test_an_expected_start_counts_the_wait_of_a_teammate_for_its_victims():
    w = World(nodes(1, 4), team("a", gpus=4, hold_after=0), team("b"))
    w.submit("guest", "b", task(1, 4), pods=Behaviour(stops_in=GRACE))
    for name in ("first", "second"):
        w.submit(name, "a", task(1, 4), time_limit=100, pods=Behaviour(stops_in=GRACE), **GUARANTEED)
    assert w["second"].expected_start == START + GRACE + 100 + GRACE
    w.advance(GRACE + 100 + GRACE)
    assert w.status("second") == "InQuota"


def test_a_move_does_not_renew_a_time_limit_that_a_holder_counts_on_under_its_teams_limits():
    w = World(nodes(3, 4), team("a", hold_after=0, gpus=8, limits=amounts(pods=1)), team("b", gpus=4))
    w.submit("timed", "a", time_limit=100, **OPPORTUNISTIC)
    w.submit("holder", "a", **GUARANTEED)
    w.advance(50)
    w.submit("owner", "b", task(1, 4, on=w.where("timed")))
    assert (w.moved, w.evicted, w.status("holder")) == ([], ["timed"], "InQuota")


def test_a_later_job_takes_what_a_held_node_has_to_spare_when_another_team_leaves_it():
    w = World(nodes(20, 4), team("a", cells={"node": 2}, hold_after=0), team("b", gpus=2))
    for name in ("n0", "n1"):
        w.submit(f"on-{name}", "b", task(on=name), **GUARANTEED)
    w.submit("holder", "a", task(2, 3, on=("n0", "n1")), **GUARANTEED)
    w.submit("small", "a", **GUARANTEED)
    assert w["holder"].held and not w["small"].runs
    w.finish("on-n0")
    assert w.where("small") == ["n0"]


def test_an_expected_start_rests_on_the_plain_count_rather_than_on_a_cell_that_nothing_keeps():
    w = World(nodes(4, 4), team("a", gpus=4, cells={"node": 1}, hold_after=0))
    for name in ("n0", "n1"):
        w.submit(f"on-{name}", "a", task(1, 4, on=name), time_limit=100, **GUARANTEED)
        w.edit_node(name, cordoned=True)
    w.submit("holder", "a", task(1, 4), **GUARANTEED)
    assert w["holder"].expected_start == START + 100 + GRACE


def test_jobs_that_their_teams_hold_shuts_out_of_its_cells_share_one_search():
    def work(waiting):
        w = World(nodes(20, 4), team("a", cells={"node": 1}, hold_after=0))
        w.submit("running", "a", time_limit=100)
        w.submit("holder", "a", task(1, 4), **GUARANTEED)
        w.paused = True
        for index in range(waiting):
            w.submit(f"j{index}", "a", task(cpu=(waiting - index) / 10), **GUARANTEED)
        assert not w.cycle().decisions
        return w.state._state.journal.work

    arrival = 9
    assert work(60) - work(10) <= 50 * arrival


def test_a_job_that_its_own_team_keeps_waiting_holds_nothing_against_a_holder_on_its_cell():
    b, c = team("b", gpus=4, cells={"node": 1}, hold_after=0), team("c", gpus=4, hold_after=0)
    w = World(nodes(2, 8), b, c, holds=True)
    w.submit("endless", "b", task(1, 2, on=["n0"]), **GUARANTEED)
    w.submit("whole", "b", task(1, 8), task(1, 0, name="chief", on=["n0"]), **GUARANTEED)
    w.advance(1)
    w.submit("beside", "c", task(1, 4, on=["n0"]), **GUARANTEED)
    w.restart()
    assert (w["whole"].held.has_quota, w["beside"].held.has_quota) == (False, True)


def test_a_job_that_waits_for_its_victims_cannot_delay_a_holder_by_a_longer_limit():
    w = World(nodes(1, 8), team("a", gpus=8, hold_after=0), team("b"), holds=True)
    w.submit("first", "a", task(1, 4), time_limit=HOUR)
    w.submit("guest", "b", task(1, 4), pods=Behaviour(stops_in=GRACE))
    w.submit("gang", "a", task(1, 8), **GUARANTEED)
    w.submit("short", "a", task(1, 4), time_limit=100)
    start = w["gang"].expected_start
    assert (w.status("short"), start) == ("WaitingForVictims", START + HOUR + GRACE)
    w.edit("short", time_limit=2 * HOUR)
    w.edit("first", time_limit=HOUR - 1)
    assert w["gang"].expected_start <= start
    assert not w["short"].runs or w["short"].runs[0].entitlement is not Entitlement.IN_QUOTA


def test_a_hold_keeps_the_whole_of_a_sub_node_cell_that_its_job_only_partly_fills():
    w = World(nodes(2, 4), team("a", cells={2: 1}, hold_after=0), team("b", gpus=6))
    w.submit("first", "a", task(1, 2, on="n1"), time_limit=60)
    w.submit("held", "a", task(on="n0"), **GUARANTEED)
    start = w["held"].expected_start
    w.submit("wide", "b", task(1, 3, on="n0"))
    w.advance(start - w.now)
    assert w.status("held") == "InQuota"


def test_a_hold_finds_the_cell_that_a_pod_on_the_plain_count_would_spoil():
    w = World(nodes(2, 4), team("a", gpus=2, cells={"node": 1}, hold_after=0))
    w.submit("first", "a", task(1, 4, on="n1"), time_limit=60)
    w.submit("held", "a", task(2, 2, on="n0"), **GUARANTEED)
    assert w["held"].expected_start == w.now + 60 + w.specs["first"].grace


@pytest.mark.parametrize(("on", "dated"), [("n2", False), (None, True)])
def test_a_job_that_is_tied_to_a_damaged_cell_is_promised_no_start(on, dated):
    """Once the other rack is whole again, its team's cell has to be that one."""
    teams = team("a", cells={"rack": 1}, hold_after=0), team("b", cells={"node": 1})
    w = World(flavor(levels=["rack"]), nodes(4, 8, per_rack=2), *teams)
    w.submit("first", "a", task(1, 8, on="n2"), time_limit=HOUR)
    w.submit("other", "b", task(1, 8, on="n0"), time_limit=60)
    w.edit_node("n3", cordoned=True)
    w.submit("held", "a", task(1, 8, on=on), **GUARANTEED)
    assert w["held"].expected_start == (START + HOUR + GRACE if dated else None)
    w.advance(HOUR + GRACE)
    assert (w.status("held") == "InQuota") is dated


def test_a_holder_behind_a_job_that_is_not_due_loses_a_start_that_is_no_longer_sure():
    w = World(nodes(1, 4), team("a", gpus=4, hold_after=10, borrow_limit=0))
    w.submit("first", "a", task(1, 2), time_limit=100)
    w.submit("holder", "a", task(1, 4))
    w.advance(10)
    assert w["holder"].held.start
    w.paused = True
    w.submit("endless", "a", task(1, 2), priority=1)
    w.submit("young", "a", task(1, 4), priority=1)
    w.paused = False
    w.run()
    assert "endless" in w.running and w["holder"].expected_start is None
