"""Each rule about one snapshot fails when it should, and keeps quiet in the nearest innocent case."""

from dataclasses import replace

import pytest

from gpuyard.checker import check_settled, check_state
from gpuyard.engine.model import Taint, WithinTeam
from gpuyard.engine.record import Entitlement, Held, Phase, Spot, Stage
from tests.checker.scenes import bare, pods_of, rules, running, scene, waiting, with_record, with_run
from tests.engine.builders import GUARANTEED, OPPORTUNISTIC, amounts, nodes, task, team

N0, N1 = nodes(2, 4, per_rack=1)
ONE = running("j", "a", 1, "n0")
PAIRS = [team("a", cells={2: 1})]
FULL = running("full", "a", 4, "n0", "n1")
LOW = running("low", "a", 4, "n0", charge="count")
STANDING = {
    "sound": (scene(LOW, running("k", "b", 2, "n1", "n1", charge="node")), None),
    "overfull": (scene(LOW, ONE), "node"),
    "gpu lost under a pod": (scene(LOW, hardware=[replace(N0, allocatable=amounts(3, 32, 128, 110))]), None),
    "succeeded pod's room reused": (scene(with_record(LOW, succeeded=frozenset({("worker", 0)})), ONE), None),
    "half a gang": (scene(running("j", "a", 1, "n0", tasks=[task(2)])), "partial gang"),
    "replica twice": (scene(with_record(ONE, runs=ONE[1].runs * 2)), "pod twice"),
    "finished and holding": (scene(with_record(ONE, phase=Phase.SUCCEEDED)), "leak"),
    "charged borrower": (scene(with_run(LOW, entitlement=Entitlement.BORROWED)), "leak"),
    "opportunistic in quota": (scene(running("j", "a", 1, "n0", charge="count", **OPPORTUNISTIC)), "class"),
    "pod elsewhere": (scene(ONE, pods=pods_of(running("j", "a", 1, "n1"))), "wrong node"),
    "over the count": (scene(running("j", "a", 3, "n0", "n1", charge="count")), "quota"),
    "too many cells": (scene(running("j", "b", 1, "n0", "n1", charge="node")), "quota"),
    "overfull sub-node cell": (scene(running("j", "a", 3, "n0", charge="2/0"), teams=PAIRS), "quota"),
    "a cell of all a node's gpus": (
        scene(running("j", "a", 4, "n0", charge="node"), teams=[team("a", cells={4: 1})]),
        None,
    ),
    "deleted team in quota": (scene(LOW, teams=[team("b")]), "quota"),
    "outside the flavor": (scene(LOW, teams=[team("b")], hardware=[replace(N0, labels=())]), None),
    "unpaid": (scene(with_run(ONE, entitlement=Entitlement.IN_QUOTA)), "uncharged"),
    "in another's cell": (
        scene(running("j", "a", 1, "n0", charge="count"), running("k", "b", 1, "n0", charge="node")),
        "shared cell",
    ),
    "borrowing in another's cell": (scene(ONE, running("k", "b", 1, "n0", charge="node")), None),
}

CLAIM = running("j", "a", 1, "n0", stage=Stage.CLAIMED)
SMALL, WHOLE = waiting("w", "a"), waiting("w", "b", task(1, 4))
HIGH = waiting("w", "a", task(1, 4), priority=1, **GUARANTEED)
SETTLED = {
    "idle": (scene(SMALL), "idle"),
    "idle for a replica": (scene(running("j", "a", 1, "n0", tasks=[task(2, minimum=1)])), "idle"),
    "idle for a mixed gang": (scene(waiting("w", "a", task(1, 2), task(1, 1, "chief"))), "idle"),
    "taken by others": (scene(SMALL, extra=[bare("n0", 4), bare("n1", 4)]), None),
    "tainted or down": (
        scene(SMALL, hardware=[replace(N0, taints=(Taint("x"),)), replace(N1, not_ready_since=0)]),
        None,
    ),
    "not selected": (scene(waiting("w", "a", task(on={"disk": "fast"}))), None),
    "not in one rack": (scene(waiting("w", "a", task(2, 4), required_level="rack")), None),
    "backing off": (scene(with_record(SMALL, requeue_at=2000)), None),
    "at the borrow limit": (scene(LOW, SMALL, teams=[team("a", gpus=4, borrow_limit=0)]), None),
    "at a limit": (scene(ONE, SMALL, teams=[team("a", gpus=4, limits=amounts(pods=1))]), None),
    "guaranteed over quota": (scene(LOW, waiting("w", "a", **GUARANTEED)), None),
    "owed a count": (scene(FULL, SMALL), "entitled"),
    "owed a node": (scene(FULL, WHOLE), "entitled"),
    "owed a pair": (scene(FULL, waiting("w", "a", task(1, 2)), teams=PAIRS), "entitled"),
    "not owed more than a pair's cpu": (
        scene(FULL, waiting("w", "a", task(1, 2, cpu=17)), teams=PAIRS),
        None,
    ),
    "not owed two nodes": (scene(FULL, waiting("w", "b", task(2, 3))), None),
    "opportunistic is owed nothing": (scene(FULL, waiting("w", "a", **OPPORTUNISTIC)), None),
    "an old job that holds nothing": (
        scene(FULL, SMALL, waiting("x", "b", task(9, 4)), holds=True),
        "entitled",
    ),
    "another job's hold": (
        scene(
            FULL,
            SMALL,
            with_record(
                waiting("x", "b", task(9, 4)),
                held=Held(tuple((Spot("worker", 0, node), 1) for node in ("n0", "n1"))),
            ),
            holds=True,
        ),
        None,
    ),
    "would break a promised node": (
        scene(running("j", "a", 1, "n0", charge="count"), waiting("w", "a", task(on="n1"), **GUARANTEED)),
        None,
    ),
    "outranks": (scene(LOW, HIGH), "entitled"),
    "outranks in vain": (scene(LOW, HIGH, teams=[team("a", gpus=4, within_team=WithinTeam.NEVER)]), None),
    "not told why": (scene(with_record(waiting("w", "a", task(1, 9)), message="")), "no reason"),
    "stray pod": (scene(pods=pods_of(ONE)), "stray pod"),
    "missing pod": (scene(ONE, pods=[]), "partial gang"),
    "claim with nobody leaving": (scene(CLAIM), "idle claim"),
    "claim behind a victim": (scene(CLAIM, extra=pods_of(FULL, deleted_by=1030)), None),
}


@pytest.mark.parametrize("case", STANDING)
def test_what_must_always_hold(case):
    snapshot, rule = STANDING[case]
    assert rules(check_state(snapshot)) == {rule} - {None}


@pytest.mark.parametrize("case", SETTLED)
def test_what_must_hold_when_quiet(case):
    snapshot, rule = SETTLED[case]
    assert rules(check_settled(snapshot)) - {"not promoted"} == {rule} - {None}


def test_a_borrower_is_owed_its_teams_free_quota():
    assert rules(check_settled(scene(running("j", "a", 1, "n0")))) == {"not promoted"}
    assert rules(check_settled(scene(running("j", "a", 1, "n0", **OPPORTUNISTIC)))) == set()
