"""Seeded histories keep the promises, and the checks notice an engine that is broken on purpose."""

import pytest

from gpuyard.engine.lifecycle.runs import enact
from tests.engine.builders import nodes, team
from tests.engine.histories import (
    FIRST_CRASHING,
    FIRST_GROWING,
    FIRST_ORGANIZED,
    FIRST_PASSING,
    FIRST_REPEATING,
    FIRST_SHARING,
    FIRST_TIED,
    play,
)
from tests.support.world import BrokenPromise, World

SEEDS = range(60)
TIED = range(FIRST_TIED, FIRST_TIED + 60)
REPEATING = range(FIRST_REPEATING, FIRST_REPEATING + 18)
ORGANIZED = range(FIRST_ORGANIZED, FIRST_ORGANIZED + 30)
GROWING = range(FIRST_GROWING, FIRST_GROWING + 18)
SHARING = range(FIRST_SHARING, FIRST_SHARING + 36)
PASSING = range(FIRST_PASSING, FIRST_PASSING + 24)
CRASHING = range(FIRST_CRASHING, FIRST_CRASHING + 24)
ONCE_BROKEN = """
11013 20101 21460 21614 30117 21715 100117 110025 140079 140136 150169 160067 170169 170229 160481 190049
10048 200097 200132 200185 210113 220024 230953 260783 270158 270650 280047 290362 290511 321975 322378 320979
324175 325533 327312 327958 330447 332668 333291 333806 336671 347369 348435 350112 353807 355217 358113
364457 365156 369139 374721 377795 380339 388616 393891 394112 398036 399597 413879 416488 425629 426582
426935 1000002659 1000002958 1000003269 1000005183 1000004398 1000005902 1000005939 1000006652 1000006877
1000008993 1000010126 1000011639 1000012081 1000012893 439281 442140 446159 453899 1000014032 1000019186
2000000086 2000000088 2000000197 2000000556 2000000635 2000000737 2000000832 2000000954 2000001472
2000001544 2000001754 2000002060 2000002420 2000003400 2000004329 2000004440
2000004458 530047 530612 561605 1000030335 3000000615 3000002733 662151 665266 701146 2000008850 1000034018
752571 4000000156 4000000610 4000000691 4000006079 4000006258 4000006519 4000009040 4000009148
2000011655 5000000057 5000000123 5000000554 5000000570 5000000641 5000000827 5000000945 5000001158
2000013410 5000011977 5000013293 4000022587 6000000598 6000001637 6000003055 6000004023 6000005051
6000005755 6000005975 6000006146 5000020245 912226 925438 3000015306 3000015343 6000013197 1000061193
1000061230 6000014040 990297 993889 1010369 1021031 1032801 1054413 1055017 1073589 1084001
2000030147 1218581 7000002848 4000035276 1224763 1237435 2000032594 1251912 1000064849 1271943 1279349
8000001755
"""


@pytest.mark.parametrize("first", range(6))
def test_the_promises_hold_through_random_histories(first):
    kinds = (SEEDS, TIED, REPEATING, ORGANIZED, GROWING, SHARING, PASSING, CRASHING)
    for seed in [seed for kind in kinds for seed in kind[first::6]]:
        print(f"python -m tests.engine.histories --show {seed}")
        play(seed)


@pytest.mark.parametrize("seed", ONCE_BROKEN.split())
def test_they_hold_in_histories_that_once_broke_one(seed):
    play(int(seed))


def _always(value):
    return lambda *args, **kwargs: value


def _evicts_a_bystander_too(state, why="", by=None, *args, **kwargs):
    if by and by.in_quota:
        for unit in [
            unit for tenant in state.team_states.values() for unit in tenant.borrowers if unit.seats
        ][:1]:
            state.journal.lift_whole(unit)
    enact(state, why, by, *args, **kwargs)


@pytest.mark.parametrize(
    ("rule", "broken", "promise"),
    [
        ("placing.seating.deepens", _always(False), "promise 3"),
        ("reshuffle.reclaim.make_way", lambda state, unit, miss: miss, "promise 3"),
        ("placing.victims.gives_way", lambda unit, entitled: unit.run is not None, "promise [35]"),
        ("steps.lending.lend", _always(None), "promise 4"),
        ("lifecycle.runs.enact", _evicts_a_bystander_too, "promise 5"),
        ("placing.caps.over_cap", _always(None), "promise 1"),
        ("lifecycle.starts._blockers", _always([]), "promise 1"),
        ("timeline.windows.enforce", _always(None), "promise"),
        ("timeline.holds.keep", _always(True), "promise 7"),
        ("reshuffle.greedy.settled_in", _always(True), "promise"),
        ("lifecycle.time_limits.run_out", _always(False), "promise"),
    ],
)
def test_the_checks_notice_an_engine_without_one_of_its_rules(monkeypatch, rule, broken, promise):
    monkeypatch.setattr(f"gpuyard.engine.{rule}", broken)
    with pytest.raises(AssertionError, match=promise):
        for seed in SEEDS:
            play(seed)


@pytest.mark.parametrize(
    ("rule", "broken", "promise"),
    [
        ("placing.ties.clashes", _always(()), "anti-affinity"),
        ("placing.ties.sought", _always(-1), r"\(affinity"),
        ("placing.ties.Skew.open", _always(-1), "spread"),
        ("placing.candidates.with_volumes", _always(-1), "forbidden node"),
        ("cluster.budgets.Budgets.forbid", _always(False), r"\(budget"),
        ("cluster.jobs.Job.may_own", property(lambda job: job.spec.may_own), "overtime"),
    ],
)
def test_they_notice_one_that_forgets_a_tie_or_a_budget(monkeypatch, rule, broken, promise):
    monkeypatch.setattr(f"gpuyard.engine.{rule}", broken)
    with pytest.raises(AssertionError, match=promise):
        for seed in TIED:
            play(seed)


@pytest.mark.parametrize(
    ("rule", "broken", "promise"),
    [
        ("cluster.departments.Branch.room", float("inf"), r"\(department"),
        ("lifecycle.metering.bar_of", _always(None), r"\(spent"),
    ],
)
def test_they_notice_one_that_forgets_a_department_or_a_budget(monkeypatch, rule, broken, promise):
    monkeypatch.setattr(f"gpuyard.engine.{rule}", broken)
    with pytest.raises(AssertionError, match=promise):
        for seed in ORGANIZED:
            play(seed)


@pytest.mark.parametrize(
    ("rule", "owners", "violation"),
    [
        ("steps.promotion.Promotions.next_between", "aa", "not promoted"),
        ("steps.rebalance._even_out", "aaaab", "unfair"),
    ],
)
def test_they_notice_one_that_neglects_its_borrowers(monkeypatch, rule, owners, violation):
    monkeypatch.setattr(f"gpuyard.engine.{rule}", _always(False))
    w = World(nodes(1, 4), team("a", gpus=1), team("b"))
    with pytest.raises(BrokenPromise, match=violation):
        for index, owner in enumerate(owners):
            w.submit(f"j{index}", owner)
        w.finish("j0")


def test_they_notice_one_that_ignores_past_use(monkeypatch):
    monkeypatch.setattr("gpuyard.engine.lifecycle.metering.weigh", _always(None))
    w = World(nodes(1, 1), team("a", gpus=1))
    for name, user in (("first", "ann"), ("second", "ann"), ("third", "bob")):
        w.submit(name, "a", user=user)
    w.advance(3600)
    with pytest.raises(BrokenPromise, match="past use"):
        w.finish("first")


@pytest.mark.parametrize(
    ("rule", "broken", "promise"),
    [
        ("reshuffle.growth.grow", _always(False), r"\(entitled|can't have its free"),
        ("steps.deliveries._give_up", _always(None), "idle claim"),
    ],
)
def test_they_notice_one_that_buys_no_nodes_or_waits_for_ever(monkeypatch, rule, broken, promise):
    monkeypatch.setattr(f"gpuyard.engine.{rule}", broken)
    with pytest.raises(AssertionError, match=promise):
        for seed in GROWING:
            play(seed)


@pytest.mark.parametrize(
    ("rule", "broken", "promise"),
    [
        ("placing.parts._victims", _always([]), r"promise 1"),
        ("placing.parts.payable", _always(True), r"\(quota"),
        ("placing.parts.choose", _always([]), "promise [34]"),
    ],
)
def test_they_notice_one_that_overfills_a_card_or_gives_out_no_parts(monkeypatch, rule, broken, promise):
    monkeypatch.setattr(f"gpuyard.engine.{rule}", broken)
    with pytest.raises(AssertionError, match=promise):
        for seed in SHARING:
            play(seed)


def test_they_notice_one_whose_jobs_pass_on_to_nodes_that_a_what_if_has_touched(monkeypatch):
    monkeypatch.setattr("gpuyard.engine.steps.passing._fence", _always(0))
    with pytest.raises(AssertionError, match=r"promise [13]"):
        for seed in PASSING:
            play(seed)


def test_they_notice_one_that_forgets_an_eviction_in_a_crash(monkeypatch):
    monkeypatch.setattr("gpuyard.engine.steps.lost_evictions.on_nodes", _always(None))
    with pytest.raises(AssertionError, match=r"promise 1 \(node"):
        for seed in CRASHING:
            play(seed)
