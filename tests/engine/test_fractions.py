"""Parts of a card. The world's checker holds every step to the promises as well."""

from dataclasses import replace

import pytest

from gpuyard.engine.cluster.journal import Journal
from gpuyard.engine.model import Assignment, Fractions, SchedulingClass
from tests.engine.builders import GI, flavor, node, nodes, task, team, with_devices
from tests.support.world import Behaviour, World

GUARANTEED = {"scheduling_class": SchedulingClass.GUARANTEED}


def shared(fractions=Fractions.WITHIN_TEAM):
    return flavor(assignment=Assignment.VISIBLE_DEVICES, fractions=fractions)


def world(*teams, cards=2, count=1, fractions=Fractions.WITHIN_TEAM):
    return World([with_devices(one, memory=80) for one in nodes(count, cards)], shared(fractions), teams)


def test_parts_fill_a_card_exactly_and_no_further():
    w = world(team("a", gpus=1), cards=1)
    for number, part in enumerate((100, 200, 700, 1)):  # as floats, the first three are not 1
        w.submit(f"j{number}", "a", task(part=part))
    assert w.running == {"j0", "j1", "j2"} and not w.borrowed
    assert w.flavor_report().used == 1
    w.finish("j0")
    assert w.status("j3") == "InQuota" and w.flavor_report().used == 0.901


def test_a_part_goes_beside_others_and_leaves_a_whole_card():
    w = world(team("a", gpus=2))
    w.submit("one", "a", task(part=250))
    w.submit("two", "a", task(2, part=250))
    w.submit("whole", "a")
    assert set(w.devices("two")) == set(w.devices("one")) != set(w.devices("whole"))
    assert not w.borrowed and not w.moved


@pytest.mark.parametrize(("fractions", "running"), [(Fractions.WITHIN_TEAM, 1), (Fractions.ACROSS_TEAMS, 2)])
def test_teams_share_a_card_only_if_the_flavor_says_so(fractions, running):
    w = world(team("a", gpus=1), team("b"), cards=1, fractions=fractions)
    w.submit("ours", "a", task(part=500))
    w.submit("theirs", "b", task(part=500))
    assert len(w.running) == running and w.status("ours") == "InQuota"


def test_scattered_parts_take_no_more_cards_than_their_team_is_promised():
    w = world(team("a", gpus=2), team("b", gpus=2), cards=4)
    for number in range(3):
        w.submit(f"j{number}", "a", task(part=600))
    assert w.borrowed == {"j2"}
    w.submit("owner", "b", task(1, 2))
    assert w.status("owner") == "InQuota" and w.evicted == ["j2"]


@pytest.mark.parametrize("fractions", [Fractions.WITHIN_TEAM, Fractions.ACROSS_TEAMS])
def test_a_borrowers_part_never_keeps_an_owner_from_a_whole_card(fractions):
    w = world(team("a", gpus=1), team("b"), cards=1, fractions=fractions)
    w.submit("crumb", "b", task(part=1), pods=Behaviour(stops_in=10))
    w.submit("owner", "a")
    assert w.evicted == ["crumb"] and w.status("owner") == "WaitingForVictims"
    w.advance(10)
    assert w.status("owner") == "InQuota"


def test_an_owners_part_evicts_only_as_much_as_it_needs():
    w = world(team("a", gpus=1), team("b"), cards=1, fractions=Fractions.ACROSS_TEAMS)
    for number in range(4):
        w.submit(f"j{number}", "b", task(part=250))
    w.submit("owner", "a", task(part=500))
    assert len(w.evicted) == 2 and w.status("owner") == "InQuota"


def test_in_quota_parts_leave_another_teams_cell_whole():
    w = world(team("a", gpus=2), team("b", cells={"node": 1}), count=2)
    for number, part in enumerate((600, 600, 600, 300)):
        w.submit(f"j{number}", "a", task(part=part))
    w.submit("owner", "b", task(1, 2), **GUARANTEED)
    assert w.status("owner") == "InQuota" and w.evicted == ["j2"]


def test_a_borrow_limit_and_a_persons_limit_count_the_parts():
    w = world(team("a", borrow_limit=1), team("b", gpus=2), cards=4)
    for number in range(3):
        w.submit(f"a{number}", "a", task(part=400))
        w.submit(f"b{number}", "b", task(part=400), user="ann", user_limits=(("gpus", 1),))
    assert w.running == {"a0", "a1", "b0", "b1"}
    assert (w.team_report("a").quotas[0].borrowed, w.team_report("b").quotas[0].in_quota) == (0.8, 0.8)


def test_parts_are_moved_together_to_free_a_card():
    w = world(team("a", gpus=2))
    for name in ("stays", "goes", "late"):
        w.submit(name, "a", task(part=500))
    w.finish("goes")
    w.advance(3600)
    w.submit("whole", "a", **GUARANTEED)
    assert w.status("whole") == "InQuota" and len(w.moved) == 1
    assert w.devices("stays") == w.devices("late")


def test_memory_is_a_different_part_of_each_card():
    small, large = (with_devices(node(name, 1), memory=size) for name, size in (("s", 40), ("l", 80)))
    w = World(small, large, shared(), team("a", gpus=2))
    for name in "sl":
        w.submit(name, "a", task(gpu_memory=10 * GI, on=name))
    w.submit("big", "a", task(gpu_memory=60 * GI))
    assert [w[name].runs[0].spots[0].part for name in ("s", "l", "big")] == [250, 125, 750]


def test_memory_is_taken_of_a_larger_card_if_the_borrow_limit_allows_only_that():
    small, large = (with_devices(node(name, 2), memory=size) for name, size in (("s", 40), ("l", 80)))
    w = World(small, large, shared(), team("a", borrow_limit=1))
    w.submit("first", "a", task(part=500, on="l"))
    w.submit("second", "a", task(part=100, on="s"))
    w.submit("third", "a", task(gpu_memory=30 * GI))
    assert w.where("third") == ["l"]


def test_the_choice_of_card_survives_a_restart():
    w = world(team("a", gpus=2))
    for name, part in (("early", 600), ("late", 600), ("beside", 300)):
        w.submit(name, "a", task(part=part))
    w.finish("early")
    chosen, decided = [w.devices(name) for name in ("late", "beside")], len(w.decisions)
    w.restart()
    assert [w.devices(name) for name in ("late", "beside")] == chosen and len(w.decisions) == decided


@pytest.mark.parametrize(
    ("fractions", "card", "asked", "saying"),
    [
        (Fractions.NEVER, {}, {"part": 500}, "sets devices.fractions"),
        (Fractions.WITHIN_TEAM, {}, {"gpu_memory": 81 * GI}, "the largest k80 card has 80Gi"),
        (Fractions.WITHIN_TEAM, {"memory": 0}, {"gpu_memory": GI}, "is not known; use gpuFraction"),
        (Fractions.WITHIN_TEAM, {"divisible": False}, {"part": 500}, "k80 can share none"),
    ],
)
def test_a_part_that_no_card_can_give_is_refused_with_the_reason(fractions, card, asked, saying):
    server = with_devices(node("n0", 1), memory=80)
    server = replace(server, devices=(replace(server.devices[0], **card),))
    w = World(server, shared(fractions), team("a", gpus=1))
    w.submit("part", "a", task(**asked))
    w.submit("whole", "a")
    assert saying in w["part"].message and w.running == {"whole"}


def test_a_takeover_on_a_large_flavor_demotes_only_the_parts_that_free_a_card(monkeypatch):
    w = world(team("a", gpus=20), cards=1, count=20)
    for n in range(40):  # Each card has one of the lowest priorities, and one of the next.
        w.submit(f"half{n}", "a", task(part=500), priority=n // 2 + 20 * (n % 2), **GUARANTEED)
    demoted, demote = set(), Journal.demote

    def noted(journal, unit):
        demoted.add(unit.job.spec.uid)
        demote(journal, unit)

    monkeypatch.setattr(Journal, "demote", noted)
    w.paused = True
    w.submit("whole", "a", priority=99, needs_vetting=False, **GUARANTEED)
    decided = w.cycle().decisions
    assert {one.job for one in decided if one.by == "whole"} == {"half0", "half1"}
    assert len(demoted) < 10
