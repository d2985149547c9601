"""Personal limits, exact devices and shared ones, on a lab's single server."""

import pytest

from gpuyard.engine.model import Assignment, WithinTeam
from gpuyard.engine.record import Reason
from tests.engine.builders import GUARANTEED, flavor, node, reservation, task, team, with_devices
from tests.support.world import START, Behaviour, World

WEEK = 7 * 86400
EXACT = [Assignment.DRA, Assignment.VISIBLE_DEVICES]
in_both_exact_modes = pytest.mark.parametrize("assignment", EXACT)


def lab(assignment=Assignment.COUNT):
    """Four cards of three slices each."""
    return World(
        flavor(assignment=assignment, units_per_card=3),
        with_devices(node("n", 12), slices=3),
        team("lab", gpus=12, within_team=WithinTeam.NEVER),
    )


def server(*teams, assignment=Assignment.DRA, gpus=4, **fields):
    """Its GPUs come in pairs."""
    return World(flavor(assignment=assignment, **fields), with_devices(node("n", gpus)), teams)


def student(name):
    return {"user": name, "user_limits": (("cpu", 16_000), ("gpus", 2)), "priority": 10}


@pytest.mark.parametrize("assignment", Assignment)
def test_d1_the_thirteenth_student_is_told_that_all_slices_are_in_use(assignment):
    w = lab(assignment)
    for index in range(13):
        w.submit(f"j{index}", "lab", **student(f"s{index}"))
    assert len(w.running) == 12
    assert "all 12 are in use: wait for a job to end, or run without a GPU" in w["j12"].message


@pytest.mark.parametrize("wanted", [task(2, 1), task(1, 2)], ids=["gang", "large pod"])
def test_a_training_job_is_not_advised_to_run_without_a_gpu(wanted):
    w = lab()
    w.submit("all", "lab", task(12, 1))
    w.submit("j", "lab", wanted)
    assert "all 12 are in use" in w["j"].message
    assert "without a GPU" not in w["j"].message


def test_d2_a_third_slice_waits_for_the_persons_own_jobs():
    w = lab()
    for name in ("x", "y", "z"):
        w.submit(name, "lab", **student("sam"))
    w.submit("cpu", "lab", task(gpus=0), **student("sam"))
    w.submit("other", "lab", **student("kim"))
    assert (w.running, w.status("z")) == ({"x", "y", "cpu", "other"}, "UserAtLimit")
    assert "sam uses 2/2 GPUs" in w["z"].message
    assert "wait for one of your jobs to end" in w["z"].message
    w.restart()
    w.finish("x")
    assert w.status("z") == "InQuota"


def test_d2_under_reject_the_third_fails():
    w = lab()
    for name in ("x", "y", "z"):
        w.submit(name, "lab", reject_at_limit=True, **student("sam"))
    assert (w.status("z"), w["z"].reason) == ("Failed", Reason.USER_AT_LIMIT)
    assert "2/2" in w["z"].message
    assert "submit it again" in w["z"].message


def test_reject_spares_a_job_that_was_once_admitted():
    w = lab()
    for name in ("x", "y"):
        w.submit(name, "lab", reject_at_limit=True, **student("sam"))
    w.edit("x", suspend=True)
    w.submit("z", "lab", reject_at_limit=True, **student("sam"))
    w.edit("x", suspend=False)
    assert w.status("x") == "UserAtLimit"


def test_d3_a_job_beyond_the_cpu_limit_is_told_the_limit():
    w = lab()
    w.submit("j", "lab", task(limits=(("cpu", 20_000),)), **student("sam"))
    assert w.status("j") == "UserAtLimit"
    assert "0/16 CPUs and this job alone needs 20 CPUs" in w["j"].message


def test_a_pod_that_is_still_exiting_counts_for_its_person():
    w = lab()
    w.submit("x", "lab", task(1, 2), pods=Behaviour(stops_in=10), **student("sam"))
    w.submit("y", "lab", **student("sam"))
    w.edit("x", suspend=True)
    assert not w.pods_of("y")
    w.advance(10)
    assert w.status("y") == "InQuota"


def test_replicas_above_the_minimum_stop_at_the_limit_and_reject_spares_their_job():
    w = lab()
    w.submit("j", "lab", task(5, 1, minimum=1), reject_at_limit=True, **student("sam"))
    assert (w.status("j"), len(w.pods_of("j"))) == ("InQuota", 2)


def test_a_person_at_the_limit_holds_nothing():
    w = World(node("n", 4), team("lab", gpus=4, hold_after=0), holds=True)
    for name, user in (("x", "sam"), ("y", "sam"), ("z", "kim")):
        w.submit(name, "lab", task(1, 2), **student(user))
    assert w.statuses("y", "z") == ["UserAtLimit", "InQuota"]


def test_d4_an_empty_device_comes_first_then_the_one_with_the_lowest_priority():
    w = server(team("lab", gpus=9), assignment=Assignment.VISIBLE_DEVICES, gpus=3, pods_per_device=3)
    w.submit("student", "lab", priority=10)
    w.submit("researcher", "lab", priority=50)
    w.paused = True
    for name, priority in (("new student", 10), ("new researcher", 50), ("admin", 90)):
        w.submit(name, "lab", priority=priority)
    w.paused = False
    w.run()
    assert len({*w.devices("student"), *w.devices("researcher"), *w.devices("admin")}) == 3
    assert w.devices("new researcher") == w.devices("new student") == w.devices("student")


def test_a_shared_device_takes_no_more_than_its_limit_and_one_pod_only_once():
    w = server(team("lab", gpus=4), assignment=Assignment.VISIBLE_DEVICES, gpus=2, pods_per_device=2)
    w.submit("wide", "lab", task(1, 3))
    for name in ("x", "y", "z"):
        w.submit(name, "lab", task(1, 2))
    assert w.devices("x") == w.devices("y") == ["n/0", "n/1"]
    assert w.statuses("wide", "z") == ["NeverFits", "WaitingForQuota"]


@pytest.mark.parametrize("assignment", Assignment)
def test_d5_a_card_is_one_persons_for_a_week(assignment):
    w = lab(assignment)
    cards = (("n", ("0",)),)
    w.put(reservation("r", "lab", users=("dan",), cards=cards, end=START + WEEK, reason="thesis"))
    assert ("each card's worth" in w.reservation("r").message) == (assignment is Assignment.COUNT)
    for index in range(10):
        w.submit(f"j{index}", "lab", **student(f"s{index}"))
    assert (len(w.running), w.status("j9")) == (9, "Reserved")
    assert "for dan until 1970-01-19T13:46:40Z (thesis)" in w["j9"].message
    w.submit("his", "lab", task(3, 1), user="dan")
    assert w.status("his") == "InQuota"
    assert sorted(w.devices("his")) == (["n/0.0", "n/0.1", "n/0.2"] if assignment in EXACT else [])
    w.finish("his")
    w.advance(WEEK)
    assert w.status("j9") == "InQuota"


@pytest.mark.parametrize("assignment", Assignment)
def test_a_card_is_cleared_of_just_enough_borrowers(assignment):
    w = lab(assignment)
    w.put(team("guests"))
    for index in range(12):
        w.submit(f"j{index}", "guests")
    w.put(reservation("r", "lab", users=("dan",), cards=(("n", ("1",)),), start=START + 100))
    w.advance(100)
    assert len(w.running) == 9
    assert not [uuid for name in w.running for uuid in w.devices(name) if uuid.startswith("n/1")]


@in_both_exact_modes
def test_work_on_a_reserved_card_moves_to_another_of_the_same_node(assignment):
    w = server(team("lab", gpus=4), assignment=assignment)
    w.submit("j", "lab")
    (old,) = w.devices("j")
    w.put(reservation("r", "lab", users=("dan",), cards=(("n", (old,)),)))
    assert (w.moved, w.status("j")) == (["j"], "InQuota")
    assert w.devices("j") != [old]


@in_both_exact_modes
@pytest.mark.parametrize("share", [{"gpus": 4}, {"cells": {"node": 1}}], ids=str)
def test_h12_a_gang_gets_the_two_gpus_of_one_pair(assignment, share):
    w = server(team("v", **share), assignment=assignment)
    w.submit("single", "v", **GUARANTEED)
    w.submit("gang", "v", task(2, 1), **GUARANTEED)
    assert (w.devices("single"), sorted(w.devices("gang"))) == (["n/0"], ["n/2", "n/3"])


@in_both_exact_modes
def test_a_sub_node_cell_is_one_pair_however_the_other_is_used(assignment):
    w = server(team("a", gpus=2), team("b", cells={2: 1}), assignment=assignment)
    for name in ("x", "y", "z"):
        w.submit(name, "a", portability=0)
    w.submit("pair", "b", task(1, 2), **GUARANTEED)
    assert w.devices("pair") == ["n/2", "n/3"]


def test_only_the_borrower_on_the_needed_device_is_evicted():
    w = server(team("a", cells={2: 1}), team("b", cells={2: 1}), team("c"))
    w.submit("first", "a")
    for name in ("x", "y", "z"):
        w.submit(name, "c", portability=0, pods=Behaviour(stops_in=10))
    (neighbour,) = [name for name in "xyz" if w.devices(name) == ["n/1"]]
    w.submit("second", "a")
    assert (w.evicted, w.devices("second"), w.pods_of("second")) == ([neighbour], ["n/1"], [])
    w.advance(10)
    assert w.status("second") == "InQuota"


@in_both_exact_modes
def test_chosen_devices_survive_a_restart_and_are_not_given_out_again(assignment):
    w = server(team("a", gpus=4), assignment=assignment)
    for name in ("x", "y", "z"):
        w.submit(name, "a")
    w.finish("x")
    had = w.devices("y") + w.devices("z")
    w.restart(order=lambda calls: calls[::-1])
    w.submit("new", "a", task(1, 2))
    assert w.devices("y") + w.devices("z") == had
    assert sorted(had + w.devices("new")) == ["n/0", "n/1", "n/2", "n/3"]


def test_an_entitled_pod_splits_no_more_blocks_of_devices_than_the_cells_can_spare():
    w = server(team("cells", cells={2: 1}), team("count", gpus=2), team("guest"))
    for name in "pqrs":
        w.submit(name, "guest")
    w.delete("q", "s")
    w.submit("pair", "count", task(1, 2), **GUARANTEED)
    assert w.status("pair") == "InQuota"
    w.submit("owed", "cells", task(1, 2), **GUARANTEED)
    assert w.running == {"pair", "owed"}
