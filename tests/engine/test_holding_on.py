"""Nobody keeps another team's GPUs by a long grace period, or hides GPUs outside the queue."""

from dataclasses import replace

import pytest

from gpuyard.engine.model import Owner, Pod
from tests.engine.builders import GUARANTEED, amounts, nodes, task, team
from tests.support.world import Behaviour, World

TEN_DAYS = {"grace": 864_000, "pods": Behaviour(stops_in=864_000)}


@pytest.mark.parametrize("dodge", ["none", "suspends", "is deleted", "restart"])
def test_an_owner_waits_ten_minutes_at_most(dodge):
    w = World(nodes(1, 8), team("a", gpus=8), team("b"))
    w.submit("borrower", "b", task(1, 8), **TEN_DAYS)
    if dodge == "suspends":
        w.edit("borrower", suspend=True)
    elif dodge == "is deleted":
        w.delete("borrower")
    w.submit("owner", "a", task(1, 8))
    w.advance(599)
    if dodge == "restart":
        w.restart()
    assert w.status("owner") == "WaitingForVictims"
    w.advance(1)
    assert w.running == {"owner"}


@pytest.mark.parametrize(
    ("waiting_team", "person", "starts"),
    [("a", {}, False), ("b", {}, False), ("a", {"user": "bob", "user_limits": (("gpus", 8),)}, True)],
)
def test_work_in_quota_keeps_its_grace_from_teammates_and_borrowers_but_not_from_classmates(
    waiting_team, person, starts
):
    w = World(nodes(1, 8), team("a", gpus=8), team("b"))
    w.submit("slow", "a", task(1, 8), user="ann", **TEN_DAYS)
    w.edit("slow", suspend=True)
    w.submit("next", waiting_team, task(1, 8), **person)
    w.advance(600)
    assert ("next" in w.running) == starts


def quota(w, name):
    (report,) = w.team_report(name).quotas
    return report.in_quota, report.borrowed, report.outside


def test_pods_outside_the_queue_take_their_teams_quota_and_no_other():
    w = World(nodes(2, 8), team("a", gpus=8), team("b", gpus=8))
    w.submit("queued", "a", task(1, 8))
    w.bare_pod("a/plain", "n1", 8, team="a")
    assert (w.status("queued"), quota(w, "a")) == ("Borrowed", (8, 8, 8))
    w.submit("owner", "b", task(1, 8))
    w.submit("strict", "a", **GUARANTEED)
    assert (w.running, w.flavor_report().short) == ({"owner"}, 0)
    assert "its pods outside the queue hold 8" in w["strict"].message
    w.remove_pods("a/plain")
    assert (w.status("queued"), quota(w, "a")) == ("InQuota", (8, 0, 0))


def test_they_take_whole_cells_and_count_against_the_borrow_limit_and_limits():
    w = World(
        nodes(4, 8),
        team("a", cells={"node": 2}),
        team("b", borrow_limit=4),
        team("c", limits=amounts(pods=1)),
    )
    for name, gpus in (("a", 1), ("b", 4), ("c", 1)):
        w.bare_pod(f"{name}/plain", "n0", gpus, team=name)
    for name in ("a1", "a2"):
        w.submit(name, "a", task(1, 8))
    for name in "bc":
        w.submit(name, name)
    assert w.statuses("a1", "a2", "b", "c") == ["InQuota", "Borrowed", "WaitingForQuota", "WaitingForQuota"]
    assert quota(w, "b") == (0, 4, 4)


def test_one_on_a_lost_node_is_no_longer_charged():
    w = World(nodes(2, 8), team("a", gpus=8))
    w.bare_pod("a/plain", "n0", 8, team="a")
    w.submit("strict", "a", **GUARANTEED)
    w.edit_node("n0", not_ready_since=w.now)
    w.advance(300)
    assert w.running == {"strict"}


def test_a_pod_that_nobody_deletes_is_removed_after_its_grace_period():
    w = World(nodes(1, 8), team("a", gpus=8))
    w.submit("j", "a")
    w.paused = True
    w.edit("j", suspend=True)
    assert w.cycle().hurry == []
    w.now += 60
    assert w.cycle().hurry == list(w.pods)


def test_a_copy_of_a_pod_does_not_hide_behind_its_seat():
    w = World(nodes(1, 8), team("a", gpus=8))
    w.submit("j", "a", task(1, 4))
    w.paused = True
    w.change_pods([replace(w.pods_of("j")[0], name="ns/copy")])
    w.submit("next", "a", task(1, 4))
    w.cycle()
    assert w.status("next") == "WaitingForVictims"
    w.now += 60
    assert w.cycle().hurry == ["ns/copy"]


def test_a_pod_that_names_no_known_job_is_outside_the_queue():
    w = World(nodes(1, 8), team("a", gpus=8))
    w.paused = True
    w.change_pods([Pod("a/forged", "n0", amounts(gpus=8, pods=1), Owner("nobody", 1, "w", 0), team="a")])
    w.cycle()
    w.now += 60
    w.cycle()
    assert quota(w, "a") == (8, 0, 8)


def test_a_pod_larger_than_its_seat_is_charged_as_it_is():
    w = World(nodes(1, 8), team("a", gpus=1))
    w.submit("j", "a", adopted=True)
    w.change_pods(w.pods_of("j"), requests=amounts(gpus=8, pods=1))
    assert (w.status("j"), quota(w, "a")) == ("Borrowed", (0, 8, 0))
