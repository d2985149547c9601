"""Work that can't be divided pauses where it is. That changes no decision, and loses nothing."""

import gc
import weakref
from dataclasses import replace
from math import inf

import pytest

from gpuyard.engine import pausing
from gpuyard.engine.cluster.journal import Journal
from gpuyard.engine.model import Reservation
from gpuyard.engine.plan import Action
from gpuyard.engine.record import Phase, Reason, Stage
from gpuyard.engine.scheduler import Scheduler
from gpuyard.engine.steps import passing
from tests.engine import histories
from tests.engine.builders import node, nodes, task, team
from tests.support.world import World

SLICE, NODES = 40, 20
SMALL = [f"small{n}" for n in range(8 * NODES)]


def full(owner, equip=id, **fields):
    """Jobs of one GPU on all of team a's, with the world stopped."""
    w = World(nodes(NODES, 8), team("a", gpus=8 * NODES), team("guest"), slice=SLICE)
    equip(w)
    w.paused = True
    for name in SMALL:
        w.submit(name, owner, **fields)
    w.paused = False
    w.run()
    w.paused = True
    return w


def reclaim(equip=id, pods=NODES):
    w = full("guest", equip)
    w.submit("gang", "a", task(pods, 8), needs_vetting=False)
    return w


def takeover(equip=id):
    w = full("a", equip)
    w.submit("gang", "a", task(NODES, 8), needs_vetting=False, priority=1)
    return w


def hold(equip=id):
    w = full("a", equip, time_limit=3600)
    w.put(team("a", gpus=8 * NODES, hold_after=0))
    w.submit("gang", "a", task(NODES, 8))
    return w


def reservation(equip=id):
    w = full("guest", equip)
    w.put(Reservation("works", "k80", nodes=tuple(w.objects["node"])[:NODES], start=w.now, end=w.now + 100))
    return w


def slices(w):
    """Plays the cycles one by one, and stores what each says has changed."""
    while True:
        plan = w.state.cycle(w.now)
        w.stored.update((name, w[name]) for name in plan.changed if name in w.specs)
        for question in plan.questions:
            w.state.answer(question.key, None)
        yield plan
        if not (plan.unfinished or plan.questions):
            return


def to_pause(w, number):
    """False if it has fewer."""
    pauses = (plan for plan in slices(w) if w.state.paused)
    return all(next(pauses, None) for _ in range(number))


def go_on(w):
    for _ in slices(w):
        pass
    w.paused = False
    w.run()


@pytest.mark.parametrize("begin", [reclaim, takeover, hold, reservation])
def test_no_cycle_moves_many_more_seats_than_a_slice(begin, monkeypatch):
    w, moved, count = begin(), [0], Journal._count

    def counted(*arguments):
        moved[-1] += 1
        count(*arguments)

    monkeypatch.setattr(Journal, "_count", counted)
    for plan in slices(w):
        assert len(plan.decisions) <= SLICE
        moved.append(0)
    assert sum(moved) >= len(SMALL) and max(moved) <= 2 * SLICE
    go_on(w)
    if begin is hold:
        assert w.running == set(SMALL) and w["gang"].expected_start > w.now
    else:
        assert w.running == (set() if begin is reservation else {"gang"})


def test_a_gang_that_does_not_fit_after_all_evicts_nobody():
    w = full("guest")
    w.bare_pod("hog", list(w.objects["node"])[-1], 0)
    w.change_pods([w.pods["hog"]], requests=(("cpu", 8000),))
    w.submit("gang", "a", task(NODES, 8, cpu=60), needs_vetting=False)
    assert to_pause(w, 5)
    go_on(w)
    assert w.running == set(SMALL) and not any(w[name].stop for name in SMALL)


def test_the_claim_is_handed_over_before_its_victims_and_each_with_its_record():
    w, told = reclaim(), []
    for plan in slices(w):
        told += [decision.job for decision in plan.decisions]
        assert {name for name in SMALL if not w[name].runs} == {name for name in told if name != "gang"}
        assert {decision.job for decision in plan.decisions} <= set(plan.changed)
    assert told[0] == "gang" and sorted(told[1:]) == sorted(SMALL)


NEWS = {
    "the gang is deleted": (lambda w: w.delete("gang"), lambda w: w.running == set(SMALL)),
    "its victims are": (lambda w: w.delete(*SMALL[::2]), lambda w: w.running == {"gang"}),
    "a node is lost": (
        lambda w: w.remove("node", next(iter(w.objects["node"]))),
        lambda w: len(w.running - {"gang"}) == len(SMALL) - 8,
    ),
    "another team comes": (
        lambda w: (w.put(node("new", 8), team("b", gpus=8)), w.submit("late", "b", task(1, 8))),
        lambda w: w.running == {"gang", "late"},
    ),
}


@pytest.mark.parametrize("news", NEWS)
@pytest.mark.parametrize("number", [1, 9, 25])
def test_what_it_is_told_in_a_pause_counts_afterwards(news, number):
    w, (tell, outcome) = reclaim(), NEWS[news]
    assert to_pause(w, number)
    tell(w)
    assert w.state.recounting and w.state.configuration_changed and not w.state.explain(w.now)
    go_on(w)
    assert outcome(w)


def test_a_gang_waits_for_a_victims_pod_that_is_made_in_the_pause():
    w = World(nodes(NODES, 8), team("a", gpus=8 * NODES), team("guest"), slice=SLICE)
    w.paused = True
    w.submit("victim", "guest", needs_vetting=False)
    w.cycle()
    (run,) = w["victim"].runs
    w.submit("gang", "a", task(NODES, 8), needs_vetting=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pausing, "FIRST", 0.05)
        assert to_pause(w, 1) and w["victim"].runs == (run,) and not w.pods
    w.apply()
    assert Action.START not in [decision.action for plan in slices(w) for decision in plan.decisions]
    assert w["gang"].reason is Reason.WAITING_FOR_VICTIMS
    go_on(w)
    assert w.running == {"gang"}


@pytest.mark.parametrize("begin", [reclaim, takeover])
def test_a_crash_in_any_pause_loses_nothing(begin):
    for number in range(1, 1000, 7):
        if not to_pause(w := begin(), number):
            break
        w.restart()
        go_on(w)
        assert w.running == {"gang"} and {w[name].failures for name in SMALL} == {0}
    assert 20 < number < 900


def test_an_explanation_that_pauses_is_finished_by_the_next_cycles():
    w = full("a", time_limit=3600)
    w.submit("gang", "a", task(NODES, 8))
    assert not [decision for plan in slices(w) for decision in plan.decisions]
    assert w.state.explain(w.now, limit=1) == [] and w.state.paused
    assert "gang" in [name for plan in slices(w) for name in plan.changed]
    assert w["gang"].expected_start > w.now + 3500


def test_the_next_pod_of_an_adopted_job_waits_for_the_end_of_a_pause():
    w = reclaim()
    w.specs["small0"] = replace(w.specs["small0"], adopted=True)
    w.state.set_job(w.specs["small0"])
    assert w.state.may_replace("small0")
    assert to_pause(w, 1) and not w.state.may_replace("small0")
    go_on(w)
    assert w.state.may_replace("small0")


def test_an_engine_that_is_dropped_in_a_pause_is_freed():
    w = reclaim()
    assert to_pause(w, 3)
    w.delete("small0")
    state = weakref.ref(w.state._state)
    del w
    gc.collect(), gc.collect()
    assert state() is None


FIRSTS = (
    0,
    histories.FIRST_TIED,
    histories.FIRST_ORGANIZED,
    histories.FIRST_GROWING,
    histories.FIRST_SHARING,
)


@pytest.mark.parametrize("seed", [first - first % 7 + 7 * n for first in FIRSTS for n in range(1, 5)])
def test_pauses_change_no_decision_and_show_no_record_that_is_half_made(seed, monkeypatch):
    """These seeds draw a small slice. Jobs that pass would come in another order."""
    monkeypatch.setattr(passing, "serve", id)
    pauses, cycle = [], Scheduler.cycle

    def watched(state, now):
        plan = cycle(state, now)
        pauses.append(state.paused)
        for _, record, _ in state.each_job() if state.paused else ():
            started = bool(record.runs) and record.runs[0].stage is not Stage.CLAIMED
            assert started == (record.phase in (Phase.ADMITTED, Phase.RUNNING)), record
        return plan

    def played(after):
        monkeypatch.setattr(pausing, "FIRST", after)
        monkeypatch.setattr(pausing, "LATER", after)
        return histories.play(seed).w.decisions

    monkeypatch.setattr(Scheduler, "cycle", watched)
    never = played(inf)
    assert not any(pauses)
    assert played(0.05) == never and any(pauses)
