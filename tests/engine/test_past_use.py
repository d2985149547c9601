"""Past use orders a team's queue, and breaks ties between teams. It evicts nobody and starves nobody."""

import pytest

from gpuyard.engine.lifecycle.turns import PASSES
from gpuyard.engine.usage import HOUR, WEEK, Reading
from tests.engine.builders import GUARANTEED, nodes, task, team
from tests.support.world import World


def submit(w, user, count=1, gpus=1, **fields):
    names = [f"{user}{w.sequence + n}" for n in range(count)]
    for name in names:
        w.submit(name, "lab", task(gpus=gpus), user=user, **fields)
    return names


def lab(gpus=2, **fields):
    return World(nodes(1, gpus), team("lab", gpus=gpus, **fields))


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("waited", [0, HOUR], ids=["at once", "with the oldest job holding"])
def test_r9_a_newcomer_gets_the_next_gpu(waited, restart):
    w = lab()
    alice = submit(w, "alice", 10)
    w.advance(waited)
    (bob,) = submit(w, "bob")
    assert "behind ns/bob10 in team lab's queue, because of past use" in w[alice[2]].message
    if restart:
        w.restart()
    w.finish(alice[0])
    assert (w.running, w.evicted) == ({alice[1], bob}, [])


@pytest.mark.parametrize(("fields", "priority"), [({"half_life": 0}, 0), ({}, 1)])
def test_age_alone_or_a_priority_comes_first(fields, priority):
    w = lab(**fields)
    alice = submit(w, "alice", 3, priority=priority)
    submit(w, "bob")
    w.finish(alice[0])
    assert w.running == set(alice[1:])


@pytest.mark.parametrize("quota", [6, 0], ids=["in quota", "borrowing"])
def test_bursts_take_turns(quota):
    w = World(nodes(1, 6), team("lab", gpus=quota))
    w.paused = True
    for user in ("alice", "bob", "carol"):
        submit(w, user, 6)
    w.paused = False
    w.run()
    assert sorted(w.specs[name].user for name in w.running) == sorted(["alice", "bob", "carol"] * 2)


def test_a_waiting_newcomer_gets_quota_before_a_heavy_users_borrower():
    w = World(nodes(1, 2), team("lab", gpus=1))
    first, second = submit(w, "alice", 2)
    (bob,) = submit(w, "bob", **GUARANTEED)
    w.finish(first)
    assert w.statuses(second, bob) == ["Borrowed", "InQuota"]


@pytest.mark.parametrize(("pause", "winner"), [(0, "bob"), (4 * WEEK, "alice")])
def test_use_fades(pause, winner):
    w = lab(1)
    for user, hours, then in (("alice", 10, pause), ("bob", 1, 0)):
        (name,) = submit(w, user)
        w.advance(hours * HOUR)
        w.finish(name)
        w.advance(then)
    (blocker,) = submit(w, "carol")
    for user in sorted(("alice", "bob"), key=winner.__eq__):
        submit(w, user)
    w.finish(blocker)
    assert [w.specs[name].user for name in w.running] == [winner]


def test_use_is_halved_in_a_half_life_and_levels_off():
    assert Reading(8, 0, 0).recent(2 * HOUR, HOUR) == pytest.approx(2)
    assert Reading(0, 3, 0).recent(HOUR, WEEK) == pytest.approx(3, rel=0.01)
    assert Reading(0, 1, 0).recent(100 * HOUR, HOUR) == pytest.approx(1.4427, rel=0.001)


def test_a_long_run_counts_although_nothing_has_started_or_stopped():
    w = World(nodes(1, 2), team("lab", gpus=2))
    (early,) = submit(w, "bob")
    w.advance(5 * HOUR)
    w.finish(early)
    submit(w, "alice")
    (blocker,) = submit(w, "carol")
    (alice,), (bob,) = submit(w, "alice"), submit(w, "bob")
    assert w[alice].held or "behind" in w[bob].message
    usage = w.usage
    w.advance(10 * HOUR)
    assert "past use" in w[alice].message and w.usage == usage
    w.finish(blocker)
    assert bob in w.running


def test_the_heaviest_user_is_not_passed_for_ever_by_newcomers():
    w = lab(4)
    (first,) = submit(w, "alice", gpus=4)
    w.advance(100 * HOUR)
    (large,) = submit(w, "alice", gpus=4, **GUARANTEED)
    running = [first]
    for number in range(3 * PASSES):
        for extra in "ab":
            submit(w, f"new{number}{extra}", **GUARANTEED)
        w.advance(HOUR)
        w.finish(running[0])
        w.restart()
        running = sorted(w.running, key=lambda name: w[name].runs[0].since)
        if large in running:
            break
    assert running == [large] and PASSES <= number <= PASSES + 4


def test_of_two_teams_with_equal_shares_the_one_that_has_borrowed_less_goes_first():
    w = World(nodes(1, 1), team("a"), team("b"), team("c"))
    w.submit("earlier", "a")
    w.advance(HOUR)
    w.finish("earlier")
    for name in "cab":
        w.submit(name, name)
    w.finish("c")
    assert (w.running, w.evicted) == ({"b"}, [])


def test_people_who_are_long_gone_are_forgotten():
    w = lab(half_life=60)
    for number in range(70):
        w.delete(*submit(w, f"visitor{number}", time_limit=None))
    assert len(w.state._state.team("lab").tally.persons) < 10
