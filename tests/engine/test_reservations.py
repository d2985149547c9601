"""Reservations and maintenance windows: who pays, who is kept out, and how the hardware is cleared."""

from dataclasses import replace

import pytest

from gpuyard.engine.model import Assignment
from tests.engine.builders import (
    GUARANTEED,
    OPPORTUNISTIC,
    flavor,
    node,
    nodes,
    quota,
    reservation,
    task,
    team,
    with_devices,
)
from tests.support.world import START, Behaviour, World

WINDOW = {"start": START + 1000, "end": START + 2000}
on_counts_and_cells = pytest.mark.parametrize("share", [{"gpus": 8}, {"cells": {"node": 2}}], ids=str)
for_a_team_and_maintenance = pytest.mark.parametrize("owner", ["b", ""])


def two_teams(share, *reservations, count=4):
    return World(nodes(count, 4), team("a", **share), team("b", **share), reservations)


def test_h3_only_the_task_that_names_the_reservation_lands_on_it():
    w = World(nodes(5, 4), team("v", cells={"node": 2}), team("d", cells={"node": 3}))
    w.put(reservation("r", "v", "n2"))
    w.submit("others", "d", task(5, 4, minimum=1), **OPPORTUNISTIC)
    assert sorted(w.where("others")) == ["n0", "n1", "n3", "n4"]
    w.submit("j", "v", task(4, 1, "a", reservation="r"), task(4, 1, "b"), **GUARANTEED)
    assert w.where("j")[:4] == ["n2"] * 4
    assert "n2" not in w.where("j")[4:]


@on_counts_and_cells
def test_a_reservation_comes_out_of_its_teams_quota_before_unpromised_hardware(share):
    w = two_teams(share, reservation("r", "a", "n0"), count=5)
    for name in ("x", "y"):
        w.submit(name, "a", task(1, 4), **GUARANTEED)
    w.submit("inside", "a", task(1, 4, reservation="r"), **GUARANTEED)
    w.submit("theirs", "b", task(2, 4), **GUARANTEED)
    assert w.statuses("x", "y", "inside", "theirs") == ["InQuota", "Reserved", "InQuota", "InQuota"]


@on_counts_and_cells
def test_unpromised_hardware_pays_for_the_rest_and_no_more(share):
    w = two_teams(share, reservation("r", "a", node_count=3), count=5)
    w.submit("inside", "a", task(3, 4, reservation="r"), **GUARANTEED)
    w.submit("theirs", "b", task(2, 4), **GUARANTEED)
    assert w.statuses("inside", "theirs") == ["InQuota", "InQuota"]
    w.put(reservation("r", "a", node_count=4))
    assert w.reservation("r").phase == "Conflict"
    assert "other promises would lack" in w.reservation("r").message
    assert w.running == {"inside", "theirs"}


def test_a_rack_cell_pays_for_a_node_and_its_team_keeps_the_rest_of_the_rack():
    teams = [team(name, cells={"rack": 1}) for name in "ab"]
    w = World(flavor(levels=["rack"]), nodes(4, 4, per_rack=2), teams, reservation("r", "a", "n2"))
    w.submit("rest", "a", task(1, 4), **GUARANTEED)
    w.submit("theirs", "b", task(2, 4), required_level="rack", **GUARANTEED)
    assert (w.where("rest"), w.where("theirs")) == (["n3"], ["n0", "n1"])


@pytest.mark.parametrize(
    "rest", [{"gpus": 4, "cells": {"rack": 1}}, {"cells": {"rack": 1, "node": 1}}], ids=str
)
def test_what_a_rack_cell_pays_for_is_not_paid_for_twice(rest):
    teams = team("a", **rest), team("b", cells={"node": 1})
    w = World(flavor(levels=["rack"]), nodes(4, 4, per_rack=2), teams, reservation("r", "a", "n0", "n1"))
    w.submit("inside", "a", task(2, 4, reservation="r"), **GUARANTEED)
    w.submit("beside", "a", task(1, 4), **GUARANTEED)
    assert w.statuses("inside", "beside") == ["InQuota", "InQuota"]


@pytest.mark.parametrize(
    "rest", [{"gpus": 4, "cells": {"rack": 1}}, {"cells": {"rack": 1, "node": 1}}], ids=str
)
@pytest.mark.parametrize("end", [None, START + 100])
def test_it_pays_for_an_older_reservation_in_the_rack_too_unless_that_outlasts_it(rest, end):
    teams = team("a", **rest), team("b", cells={"node": 1})
    w = World(flavor(levels=["rack"]), nodes(4, 4, per_rack=2), teams, reservation("old", "a", "n0"))
    w.put(reservation("new", "a", "n1", created=w.now, start=w.now - 1, end=end))
    for name in ("old", "new"):
        w.submit(name, "a", task(1, 4, reservation=name), **GUARANTEED)
    w.submit("beside", "a", task(1, 4), **GUARANTEED)
    assert (w.statuses("old", "new"), w.status("beside") == "InQuota") == (["InQuota"] * 2, end is None)
    w.remove("reservation", "new")
    assert w.status("old") == "InQuota"


def test_a_node_cell_that_a_rack_cell_frees_pays_for_a_node_elsewhere():
    teams = team("a", cells={"rack": 2, "node": 1}), team("b", cells={"node": 1})
    w = World(
        flavor(levels=["rack"]), nodes(6, 4, per_rack=2), teams, reservation("r", "a", "n0", "n2", "n1")
    )
    w.submit("rack", "a", task(2, 4), required_level="rack", **GUARANTEED)
    assert (w.status("rack"), w.where("rack")) == ("InQuota", ["n4", "n5"])


def test_a_job_that_its_reservation_leaves_behind_in_the_rack_is_paid_for_by_the_rack_cell():
    w = World(flavor(levels=["rack"]), nodes(2, 4, per_rack=2), team("a", cells={"rack": 1}))
    w.put(reservation("r", "a", "n0"))
    w.submit("job", "a", task(reservation="r"), **GUARANTEED)
    w.put(reservation("r", "a", "n1"))
    assert (w.status("job"), w.where("job")) == ("InQuota", ["n0"])


@on_counts_and_cells
def test_it_is_already_deducted_for_a_job_that_may_outlast_its_start(share):
    w = two_teams(share, reservation("r", "a", "n0", **WINDOW))
    w.submit("x", "a", task(1, 4))
    w.submit("long", "a", task(1, 4), time_limit=971, **GUARANTEED)
    assert w.statuses("x", "long") == ["InQuota", "Reserved"]
    w.submit("short", "a", task(1, 4), time_limit=970, **GUARANTEED)
    assert w.running == {"x", "short"} and w.status("short") == "InQuota"


def test_of_two_that_overlap_the_older_stands():
    older = reservation("z", "a", "n0", created=1, **WINDOW)
    w = two_teams({"gpus": 8}, older, reservation("young", "b", "n0", created=2, start=START + 1999))
    w.put(reservation("after", "b", "n0", created=3, start=START + 2000))
    assert [w.reservation(n).phase for n in ("z", "young", "after")] == ["Scheduled", "Conflict", "Scheduled"]
    assert "older reservation z" in w.reservation("young").message
    assert "node n0" in w.reservation("young").message
    w.submit("j", "b", task(reservation="young"))
    assert "in conflict" in w["j"].message
    w.remove("reservation", "z")
    assert [w.reservation(name).phase for name in ("young", "after")] == ["Scheduled", "Conflict"]


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (reservation("r", "a", "n9"), "no node n9"),
        (reservation("r", "nobody", "n0"), "no team nobody"),
        (reservation("r", "a", "n0", flavor="m60"), "no flavor m60"),
        (reservation("r", "a", node_count=5), "only 4"),
        (reservation("r", "a", cards=(("n0", ("7",)),)), "no card 7"),
    ],
)
def test_a_reservation_of_what_does_not_exist_is_a_conflict_that_blocks_nobody(wrong, cause):
    w = two_teams({"gpus": 8}, wrong)
    assert w.reservation("r").phase == "Conflict"
    assert cause in w.reservation("r").message
    w.submit("j", "b", task(4, 4))
    assert w.running == {"j"}


@on_counts_and_cells
@for_a_team_and_maintenance
def test_before_the_start_only_short_work_and_borrowers_land_there(share, owner):
    w = two_teams(share, reservation("r", owner, "n0", reason="firmware", **WINDOW))
    w.submit("firm", "a", task(on="n0"), **GUARANTEED)
    w.submit("short", "a", task(on="n0"), time_limit=900)
    w.submit("long", "a", task(on="n0"), pods=Behaviour(stops_in=30))
    assert w.statuses("firm", "short", "long") == ["Reserved", "InQuota", "Borrowed"]
    for part in ("team b" if owner else "maintenance", "until 1970-01-12T14:20:00Z", "(firmware)"):
        assert part in w["firm"].message
    w.advance(960)
    assert w.status("long") == "Borrowed"
    w.restart()
    w.advance(40)
    assert not w.pods
    assert (w.reservation("r").phase, w.status("long")) == ("Active", "Reserved")
    w.advance(1000)
    assert (w.reservation("r").phase, w.running) == ("Expired", {"firm", "long"})


@on_counts_and_cells
def test_a_job_waits_for_its_reservation_and_goes_back_to_quota_or_borrows_after_it(share):
    w = two_teams(share, reservation("r", "a", node_count=3, **WINDOW), count=5)
    w.submit("x", "a", task(2, 4, reservation="r"))
    w.submit("y", "a", task(1, 4, reservation="r"))
    assert (w.status("x"), w["x"].expected_start) == ("Reserved", START + 1000)
    w.advance(1000)
    assert w.statuses("x", "y") == ["InQuota", "InQuota"]
    pods = dict(w.pods)
    w.advance(1000)
    assert (w.statuses("x", "y"), w.pods) == (["InQuota", "Borrowed"], pods)


@on_counts_and_cells
def test_lend_idle_lets_borrowers_in_until_an_owner_comes(share):
    w = two_teams(share, reservation("r", "a", "n0", lend_idle=True))
    w.submit("guest", "b", task(1, 4, on="n0"))
    assert w.status("guest") == "Borrowed"
    w.submit("owner", "a", task(reservation="r"))
    assert (w.status("owner"), w.evicted) == ("InQuota", ["guest"])


def test_a_reservation_for_people_is_theirs_without_naming_it():
    w = two_teams({"gpus": 8}, reservation("r", "a", "n3", users=("dan",)))
    w.submit("his", "a", user="dan")
    w.submit("hers", "a", task(reservation="r"), user="eve")
    assert (w.where("his"), w.status("hers")) == (["n3"], "InvalidSpec")


@on_counts_and_cells
@for_a_team_and_maintenance
def test_in_quota_work_is_moved_in_time_and_what_cannot_move_is_named(share, owner):
    w = two_teams(share)
    w.submit("mobile", "a", task(1, 2), pods=Behaviour(stops_in=30))
    (place,) = w.where("mobile")
    w.submit("rooted", "a", task(1, 2, on=place), **GUARANTEED)
    w.put(reservation("r", owner, place, **WINDOW))
    assert (w.reservation("r").blockers, w.moved) == (("ns/rooted",), [])
    w.advance(1000)
    assert (w.moved, w.statuses("mobile", "rooted")) == (["mobile"], ["InQuota", "InQuota"])
    assert w.where("mobile") != [place]
    assert "ns/rooted" in w.reservation("r").message
    w.finish("rooted")
    assert w.reservation("r").blockers == ()


@on_counts_and_cells
def test_a_job_with_a_cell_to_itself_is_moved_with_the_cell(share):
    w = two_teams(share)
    w.submit("j", "a", task(2, 4))
    w.put(reservation("r", "b", w.where("j")[0], **WINDOW))
    w.advance(1000)
    assert (w.moved, w.status("j"), w.reservation("r").blockers) == (["j"], "InQuota", ())


@for_a_team_and_maintenance
def test_an_extension_into_a_window_is_refused(owner):
    w = two_teams({"gpus": 8}, reservation("r", owner, "n0", **WINDOW))
    w.submit("j", "a", task(on="n0"), time_limit=500)
    w.edit("j", time_limit=1500)
    assert "its time limit stays at 8m20s: reservation r" in w["j"].message
    w.edit("j", time_limit=970)
    assert w["j"].time_limit == 970


def test_a_job_is_moved_off_once_it_no_longer_asks_for_more_time_than_a_move_could_give():
    later = reservation("later", "", "n1", **WINDOW)
    w = World(nodes(2, 4), team("a", gpus=4), reservation("r", "", "n0", start=START + 900), later)
    w.submit("j", "a", task(1, 4), time_limit=500)
    assert w.where("j") == ["n0"]
    w.edit("j", time_limit=1500)
    w.put(reservation("r", "", "n0"))
    assert w.where("j") == ["n0"]
    w.edit("j", time_limit=500)
    assert (w.moved, w.where("j")) == (["j"], ["n1"])


def test_maintenance_needs_no_quota_and_shows_as_a_shortfall():
    w = two_teams({"cells": {"node": 2}}, reservation("r", "", "n0", flavor=""))
    assert w.reservation("r").phase == "Active"
    assert w.flavor_report().short == 4
    w.submit("cpu", "a", task(gpus=0, on="n0"), **OPPORTUNISTIC)
    assert w.status("cpu") == "Reserved"


@on_counts_and_cells
def test_a_dead_node_of_a_counted_reservation_is_replaced_for_good(share):
    w = two_teams(share, reservation("r", "a", node_count=2), count=5)
    dead, kept = w.reservation("r").nodes
    w.edit_node(dead, not_ready_since=w.now)
    has = w.reservation("r").nodes
    assert kept in has
    assert dead not in has
    w.submit("j", "a", task(2, 4, reservation="r"))
    w.edit_node(dead, not_ready_since=None)
    w.restart()
    assert w.reservation("r").nodes == has == tuple(w.where("j"))


@pytest.mark.parametrize("how", ["delete", "shorten"])
def test_deleting_or_shortening_a_reservation_kills_nothing(how):
    held = reservation("r", "c", "n4")
    w = two_teams({"gpus": 8}, team("c"), held, count=5)
    w.submit("j", "c", task(1, 4, reservation="r"), **GUARANTEED)
    pods = dict(w.pods)
    w.remove("reservation", "r") if how == "delete" else w.put(replace(held, end=w.now + 1))
    w.advance(10)
    assert (w.status("j"), w.pods) == ("Borrowed", pods)


def test_a_job_kept_out_by_a_window_expects_to_start_at_its_end():
    w = World(nodes(1, 4), team("a", gpus=4), reservation("r", "", "n0", end=START + 500), holds=True)
    w.submit("j", "a")
    assert w["j"].expected_start == START + 500
    w.advance(500)
    assert w.status("j") == "InQuota"


@for_a_team_and_maintenance
@pytest.mark.parametrize("how", ["deleted", "relabelled"])
def test_a_confirmed_reservation_stands_when_one_of_its_nodes_goes(owner, how):
    w = two_teams({"gpus": 8}, reservation("r", owner, "n0", "n1"))
    whole = w.objects["node"]["n0"]
    w.submit("j", "a", task(on="n1"))
    w.remove("node", "n0") if how == "deleted" else w.edit_node("n0", labels=())
    w.restart()
    assert (w.reservation("r").phase, w.reservation("r").gpus, w.status("j")) == ("Active", 4, "Reserved")
    assert ("out of use now: n0" in w.reservation("r").message) == (bool(owner) or how == "deleted")
    w.put(whole)
    w.submit("k", "a", task(on="n0"))
    assert (w.reservation("r").gpus, w.status("k")) == (8, "Reserved")


def test_counted_maintenance_stays_on_the_node_that_is_cordoned_for_it():
    w = two_teams({"gpus": 8}, reservation("r", "", node_count=1))
    (place,) = w.reservation("r").nodes
    w.edit_node(place, cordoned=True, not_ready_since=w.now)
    assert w.reservation("r").nodes == (place,)


@on_counts_and_cells
def test_a_job_that_a_counted_reservation_leaves_behind_goes_back_to_quota(share):
    w = two_teams(share, reservation("r", "a", node_count=1))
    w.submit("j", "a", task(1, 4, reservation="r"), **GUARANTEED)
    pods = dict(w.pods)
    w.edit_node(w.where("j")[0], cordoned=True)
    w.edit_node(w.where("j")[0], cordoned=False)
    assert list(w.reservation("r").nodes) != w.where("j")
    assert (w.status("j"), w.pods) == ("InQuota", pods)


def test_maintenance_with_no_flavor_counts_its_gpus_and_they_are_not_healthy_meanwhile():
    w = two_teams({"gpus": 8}, reservation("r", "", "n0", flavor="", **WINDOW))
    assert (w.reservation("r").gpus, w.flavor_report().healthy) == (4, 16)
    w.advance(1000)
    assert w.flavor_report().healthy == 12


@on_counts_and_cells
def test_a_job_that_waits_on_its_own_reservation_is_told_so(share):
    w = two_teams(share, reservation("r", "a", "n0"))
    w.put(flavor("m60"), nodes(1, 4, "m60", prefix="m"))
    w.put(replace(w.objects["team"]["a"], quotas=(*w.objects["team"]["a"].quotas, quota("m60", 4))))
    w.submit("first", "a", task(1, 4, reservation="r", flavors=("k80",)))
    w.submit("second", "a", task(1, 4, reservation="r", flavors=("k80",)))
    w.submit("wide", "a", task(2, 4, reservation="r", flavors=("k80",)))
    w.submit("other", "a", task(reservation="r", flavors=("m60",)))
    assert w.statuses("second", "wide", "other") == ["WaitingForNodes", "NeverFits", "InvalidSpec"]
    assert "4 k80 GPUs in reservation r; all 4 are in use" in w["second"].message
    assert "needs 2 pods at once, but reservation r holds only 1" in w["wide"].message
    assert "reservation r is of the flavor k80" in w["other"].message


def test_gpus_under_maintenance_are_not_called_free():
    w = two_teams({"gpus": 8}, reservation("r", "", "n2", "n3"))
    w.submit("running", "a", task(2, 4))
    w.submit("large", "b", task(3, 4))
    assert "all 8 are in use: wait for a job to end; reservation r keeps 2 nodes" in w["large"].message


def test_its_owners_borrowers_leave_the_rest_of_a_node_to_other_borrowers():
    w = World(nodes(1, 4), team("a", gpus=4), team("b"), reservation("r", "a", cards=(("n0", ("1",)),)))
    w.submit("inside", "a", task(reservation="r"), **OPPORTUNISTIC)
    w.submit("rest", "b", task(gpus=3))
    assert w.running == {"inside", "rest"}
    w.finish("inside")
    w.submit("more", "b", task())
    assert w.running == {"rest"}


def test_borrowers_leave_in_time_although_the_rest_of_the_node_is_still_in_an_earlier_reservation():
    earlier = reservation("earlier", "a", "n0", end=START + 990, lend_idle=True)
    later = reservation("later", "a", cards=(("n0", ("1",)),), **WINDOW)
    w = World(nodes(1, 4), team("a", gpus=4), team("b"), earlier, later)
    w.submit("owner", "a", task(gpus=3, reservation="earlier"))
    w.submit("borrower", "b", grace=30)
    assert w.running == {"owner", "borrower"}
    w.advance(970)
    assert w.running == {"owner"}


def test_a_job_on_a_card_that_its_reservation_gives_up_is_paid_for_by_its_quota():
    exact = flavor(assignment=Assignment.VISIBLE_DEVICES)
    w = World(with_devices(node("n0", 4)), exact, team("a", gpus=2))
    w.put(reservation("thesis", "a", cards=(("n0", ("1",)),)))
    w.submit("job", "a", task(reservation="thesis"))
    w.put(reservation("thesis", "a", cards=(("n0", ("0",)),)))
    [spot] = w["job"].runs[0].spots
    assert (w.status("job"), spot.devices, spot.charge) == ("InQuota", ("n0/1",), "count")


def test_an_owner_that_borrows_its_reserved_card_is_not_counted_twice_against_another_borrower():
    thesis = reservation("thesis", "a", cards=(("n0", ("1",)),))
    w = World(nodes(1, 8), team("a", gpus=2), team("b", gpus=6), thesis)
    w.submit("owner", "a", task(gpus=4, reservation="thesis"))
    w.submit("other", "a", task(gpus=3))
    w.put(reservation("repair", cards=(("n0", ("0",)),), start=START + 5))
    w.advance(10)
    assert w.running == {"owner", "other"} and w["other"].attempt == 1
