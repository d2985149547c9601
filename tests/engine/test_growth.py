"""Autoscaled flavors: for whom nodes are bought, who gets them, and what happens if none come."""

from dataclasses import replace

import pytest

from gpuyard.engine.model import Autoscale, Pod, PodPhase, Requirement, Taint, Toleration
from tests.engine.builders import (
    GPU,
    GUARANTEED,
    OPPORTUNISTIC,
    amounts,
    flavor,
    node,
    nodes,
    quota,
    reservation,
    task,
    team,
    ties,
)
from tests.support.world import Behaviour, World

SCALE_UP = "WaitingForScaleUp"


def cloud(name="k80", most=8, **fields):
    return flavor(name, autoscale=Autoscale(most, node("", 4).allocatable, 900), **fields)


def asked(w):
    return {uid: sum(one.nodes for one in each) for uid, each in w.state.purchases().items()}


@pytest.mark.parametrize("share", [{"gpus": 16}, {"cells": {"node": 4}}])
def test_a_gang_grows_a_flavor_from_zero_and_keeps_each_node_that_comes(share):
    w = World(cloud(), team("a", **share), team("b"))
    assert (w.flavor_report().short, w.flavor_report().problems, w.team_report("a").problems) == (0, (), ())
    w.submit("gang", "a", task(6, 2))
    w.submit("borrower", "b")
    assert (w.status("gang"), asked(w)) == (SCALE_UP, {"gang": 3})
    assert "3 new k80 nodes" in w["gang"].message and "only for gangs in quota" in w["borrower"].message
    first, *rest = nodes(3, 4)
    w.put(first)
    w.restart()
    assert (asked(w), w.pods, w.flavor_report().requested, w.flavor_report().nodes) == ({"gang": 2}, {}, 2, 1)
    w.put(rest)
    assert (w.statuses("gang", "borrower"), asked(w)) == (["InQuota", "WaitingForQuota"], {})
    assert w["gang"].attempt == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"tasks": task(3, 4)},
        {"tasks": task(3, 4), **GUARANTEED},
        {"tasks": task(), **OPPORTUNISTIC},
        {"tasks": task(1, 8)},
        {"tasks": task(gpus=0)},
        {"tasks": task(), "user": "ann", "user_limits": (("gpus", 0),)},
        {"tasks": task(on="gone")},
        {"tasks": task(), "pods": Behaviour(vet_error="no such Secret")},
    ],
)
def test_nothing_is_bought_for_a_job_that_could_not_run_on_it_in_quota(fields):
    w = World(cloud(), team("a", gpus=8))
    w.submit("job", "a", fields["tasks"], **{k: v for k, v in fields.items() if k != "tasks"})
    assert not asked(w) and not w.decisions


def test_nothing_is_bought_while_evicting_a_borrower_or_borrowing_would_do():
    w = World(cloud(), flavor("m60"), nodes(1, 4), nodes(1, 4, "m60", "m"), team("b"))
    w.put(team("a", quota("k80", 8), quota("m60", 0)))
    w.submit("borrower", "b", task(1, 4))
    w.submit("owner", "a", task(1, 4))
    w.submit("second", "a", task(1, 4))
    assert (w.statuses("owner", "second"), w.evicted, asked(w)) == (["InQuota", "Borrowed"], ["borrower"], {})


def test_idle_nodes_are_used_first_and_borrowers_give_way_only_at_the_maximum():
    w = World(cloud(most=4), nodes(2, 4), team("a", gpus=16), team("b"))
    w.submit("borrower", "b", task(1, 4))
    w.submit("three", "a", task(3, 4))
    assert (asked(w), w.evicted) == ({"three": 2}, [])
    w.delete("three")
    w.submit("four", "a", task(4, 4))
    assert (asked(w), w.evicted) == ({"four": 2}, ["borrower"])


@pytest.mark.parametrize("share", [{"gpus": 8}, {"cells": {"node": 2}}])
def test_small_jobs_share_the_node_that_is_bought(share):
    w = World(cloud(), team("a", **share))
    for name in "vwxyz":
        w.submit(name, "a")
    assert asked(w) == {"v": 1, "w": 0, "x": 0, "y": 0, "z": 1}
    w.delete("v")
    assert asked(w) == {"w": 1, "x": 0, "y": 0, "z": 1}
    w.put(nodes(1, 4))
    assert (w.running, asked(w)) == (set("wxyz"), {})


def test_a_request_is_withdrawn_when_room_comes_free():
    w = World(cloud(), nodes(1, 4), team("a", gpus=8))
    w.submit("first", "a", task(1, 4))
    w.submit("second", "a", task(1, 4))
    w.finish("first")
    assert (w.running, asked(w)) == ({"second"}, {})


def test_a_gang_that_gets_only_some_nodes_gives_them_back_and_backs_off_ever_longer():
    w = World(cloud(), team("a", gpus=8), team("b"))
    w.submit("gang", "a", task(2, 4))
    w.submit("borrower", "b", task(1, 4))
    w.advance(800)
    w.put(nodes(1, 4))
    w.advance(99)
    assert (asked(w), w.running) == ({"gang": 1}, set())
    w.advance(1)
    assert (asked(w), w.running, w.status("gang")) == ({}, {"borrower"}, SCALE_UP)
    assert "1 of its k80 nodes did not come within 15m, and are asked for again at" in w["gang"].message
    for pause in (60, 120, 240):
        w.advance(pause - 1)
        w.restart()
        assert not asked(w)
        w.advance(1)
        assert asked(w) == {"gang": 2}
        w.advance(900)
    w.edit("gang", retry_token="now")
    assert asked(w) == {"gang": 2}


def test_after_a_refusal_the_next_flavor_is_asked():
    w = World(cloud(), cloud("m60"), team("a", quota("k80", 4), quota("m60", 4)))
    w.submit("job", "a")
    w.state.scale_up_failed("job", "k80", "out of stock")
    w.run()
    assert [one.flavor for one in w.state.purchases()["job"]] == ["m60"]
    w.put(nodes(1, 4, "m60"))
    assert w.running == {"job"} and not w["job"].stockouts


def test_a_node_that_is_not_ready_yet_takes_nothing_from_a_gang_at_the_maximum():
    w = World(cloud(most=2), team("a", gpus=8))
    w.submit("gang", "a", task(2, 4))
    w.put([replace(one, taints=(Taint("starting"),)) for one in nodes(2, 4)])
    assert (w.status("gang"), w.state.purchases()["gang"][0].may_add) == (SCALE_UP, 0)
    w.put(nodes(2, 4))
    assert w.running == {"gang"}


def test_a_purchase_has_the_jobs_zone_tolerations_and_cpu():
    w = World(cloud(), team("a", gpus=8))
    spot = Toleration("spot", "Exists")
    w.submit(
        "job",
        "a",
        task(2, 1, cpu=3, on={"arch": "arm"}, ties=ties(volume={"zone": "b"}), tolerations=(spot,)),
    )
    (purchase,) = w.state.purchases()["job"]
    assert purchase.affinity == ((Requirement("arch", "In", ("arm",)), Requirement("zone", "In", ("b",))),)
    assert (dict(purchase.requests)[GPU], dict(purchase.requests)["cpu"]) == (4, 6000)
    assert purchase.tolerations == (spot,)
    w.put(node("wrong", 4, arch="arm", zone="a"))
    assert not w.running
    w.put(node("right", 4, arch="arm", zone="b"))
    assert w.where("job") == ["right", "right"]


def test_a_higher_priority_takes_quota_to_grow_with():
    w = World(cloud(), nodes(1, 4), team("a", gpus=8))
    w.submit("low", "a", task(1, 4))
    w.submit("high", "a", task(2, 4), priority=1)
    assert (w.status("low"), asked(w)) == ("Borrowed", {"high": 2})


def test_a_gang_that_needs_new_nodes_holds_its_quota_against_later_jobs():
    w = World(cloud(), nodes(1, 4), team("a", gpus=8, hold_after=0))
    w.submit("first", "a", task(1, 2))
    w.submit("gang", "a", task(2, 4))
    w.submit("later", "a", task(1, 2), **GUARANTEED)
    w.finish("first")
    assert (w.running, asked(w)) == (set(), {"gang": 1})


def test_a_job_waits_for_a_placeholder_to_leave_its_node():
    w = World(cloud(), nodes(1, 4), team("a", gpus=8))
    w.change_pods([Pod("system/p", "n0", amounts(4, pods=1), phase=PodPhase.RUNNING, placeholder=True)])
    w.submit("job", "a")
    w.advance(3600)
    assert (w.status("job"), asked(w), w.state.seated_on("n0")) == ("WaitingForVictims", {}, ["job"])
    w.remove_pods("system/p")
    assert w.running == {"job"}


def test_promises_beyond_the_maximum_are_short_and_a_reservation_needs_real_nodes():
    w = World(cloud(most=2), team("a", gpus=12), reservation("r", "a", node_count=1))
    assert w.flavor_report().short == 4 and "only 8 can exist" in w.flavor_report().problems[0]
    assert w.reservation("r").phase == "Conflict"
