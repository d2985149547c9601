"""How an attempt ends: whose fault it was, what it costs, and where the next one goes."""

from dataclasses import replace

import pytest

from gpuyard.engine.model import Disruption, PodPhase, Readiness
from tests.engine.builders import nodes, task, team
from tests.support.world import NEVER, Behaviour, World

FAILS = {"phase": PodPhase.FAILED, "ready": False, "problem": "container main exited with code 1"}


def pair(stops_in=NEVER, **fields):
    """A gang on two of four nodes, whose deleted pods stay until the test says how they ended."""
    w = World(nodes(4, 8), team("a", gpus=32))
    w.submit("j", "a", task(2, 8), pods=Behaviour(stops_in=stops_in), **fields)
    return w, *w.pods_of("j")


def single(**fields):
    w = World(nodes(4, 8), team("a", gpus=32))
    w.submit("j", "a", task(1, 8), **fields)
    return w


def change(w, pod, **changes):
    w.change_pods([w.pods[pod.name]], **changes)


def test_a_crash_stops_the_gang_at_once_and_a_node_found_dead_later_excuses_it():
    w, crashed, peer = pair()
    change(w, crashed, **FAILS)
    assert (w.status("j"), w.where("j"), w.team_report("a").quotas[0].in_quota) == ("PodFailed", [], 0)
    w.advance(50)
    w.restart()
    w.edit_node(peer.node, not_ready_since=w.now)
    assert (w["j"].stop.reason, w["j"].failures) == ("NodeLost", 0)
    w.advance(10)
    assert (w.running, w["j"].attempt) == ({"j"}, 2)
    assert peer.node not in w.where("j")


@pytest.mark.parametrize("crash_first", [True, False])
@pytest.mark.parametrize("disruption", list(Disruption))
def test_a_disruption_spends_no_retry_in_either_order(disruption, crash_first):
    w, crashed, peer = pair()
    news = [(crashed, FAILS), (peer, FAILS | {"disruption": disruption})]
    for pod, changes in news if crash_first else reversed(news):
        change(w, pod, **changes)
    assert (w.running, w["j"].attempt, w["j"].failures) == ({"j"}, 2, 0)


def test_a_disrupted_pod_that_is_gone_before_the_next_cycle_still_excuses():
    w, crashed, peer = pair()
    change(w, crashed, **FAILS)
    w.paused = True
    change(w, peer, **FAILS, disruption=Disruption.PRESSURE)
    w.paused = False
    w.remove_pods(peer.name)
    assert (w.running, w["j"].failures) == ({"j"}, 0)


@pytest.mark.parametrize(("stops_in", "judged_after"), [(10, 10), (NEVER, 300)])
def test_a_crash_that_nothing_explains_is_the_jobs_own(stops_in, judged_after):
    w, crashed, _ = pair(stops_in)
    change(w, crashed, **FAILS)
    w.advance(judged_after - 1)
    assert w["j"].phase == "Pending"
    w.advance(1)
    assert (w.status("j"), w["j"].message) == ("Failed", f"pod worker-0 failed: {FAILS['problem']}")


def test_suspending_a_job_does_not_dodge_its_verdict():
    w, crashed, _ = pair(10)
    change(w, crashed, **FAILS)
    w.edit("j", suspend=True)
    w.edit("j", suspend=False)
    assert (w.status("j"), w["j"].attempt) == ("PodFailed", 1)
    w.advance(10)
    assert w.status("j") == "Failed"


def test_a_pod_that_ended_as_its_node_shut_down_is_not_waited_for():
    w, pod, _ = pair(0)
    w.edit_node(pod.node, not_ready_since=w.now)
    change(w, pod, **FAILS, disruption=Disruption.OUTSIDE)
    assert (w["j"].stop.reason, w["j"].attempt, w.running) == ("NodeLost", 2, {"j"})


def test_a_failed_main_container_fails_the_pod_whatever_runs_on():
    w = single()
    w.change_pods(w.pods_of("j"), outcome=PodPhase.FAILED, ready=False)
    assert (w.status("j"), w.pods) == ("Failed", {})


@pytest.mark.parametrize(("time_limit", "given"), [(None, 300), (100, 100)])
def test_helpers_get_a_while_after_the_main_container_has_succeeded(time_limit, given):
    w = single(time_limit=time_limit)
    w.change_pods(w.pods_of("j"), outcome=PodPhase.SUCCEEDED, ended_at=w.now)
    w.advance(given - 1)
    assert w.running == {"j"}
    w.advance(1)
    assert (w.status("j"), w.pods) == ("Succeeded", {})


def test_a_lingering_pod_is_stopped_while_its_peers_run_on():
    w, first, second = pair(10)
    change(w, first, outcome=PodPhase.SUCCEEDED, ended_at=w.now)
    w.advance(300)
    w.submit("next", "a", task(3, 8))
    assert (w.where("j"), w.status("next")) == ([second.node], "WaitingForVictims")
    w.advance(10)
    assert w.running == {"j", "next"}


def test_restarts_in_place_spend_retries_and_pods_that_crash_together_spend_one():
    w, _, _ = pair(0, max_retries=1)
    w.change_pods(w.pods_of("j"), crashes=1)
    w.restart()
    assert (w.running, w["j"].attempt, w["j"].failures) == ({"j"}, 1, 1)
    w.change_pods(w.pods_of("j")[:1], crashes=2)
    assert w.status("j") == "Failed"


def test_a_restart_that_a_dead_node_caused_is_given_back():
    w, crashed, peer = pair(0, max_retries=1)
    change(w, crashed, crashes=1)
    w.edit_node(peer.node, not_ready_since=w.now)
    w.advance(400)
    assert (w.running, w["j"].attempt, w["j"].failures) == ({"j"}, 2, 0)


def test_restarts_from_before_they_were_counted_end_nothing():
    w = single()
    w.stored["j"] = replace(w.stored["j"], restarts=None)
    w.pods = {name: replace(pod, crashes=4) for name, pod in w.pods.items()}
    w.restart()
    assert w.running == {"j"}


def test_retries_back_off_and_go_elsewhere():
    w, tried = single(max_retries=5), []
    for pause in (5, 10, 20, 40, 80):
        tried += w.where("j")
        w.change_pods(w.pods_of("j"), **FAILS)
        assert w["j"].requeue_at == w.now + pause
        w.advance(pause)
    assert len(set(tried[:4])) == 4 and tried[4] != tried[3]


def test_a_failure_after_a_long_run_is_retried_at_once_and_the_first_to_fail_is_avoided():
    w, first, second = pair(max_retries=1)
    w.advance(3600)
    w.paused = True
    change(w, first, **FAILS, ended_at=w.now)
    w.paused = False
    change(w, second, **FAILS, ended_at=w.now - 2)
    assert (w.running, w["j"].avoid) == ({"j"}, (second.node,))


def test_evictions_for_its_own_use_back_off_and_end_however_long_it_ran():
    w = single()
    for pause in (0, 60, 120, 240, 480):
        w.advance(7200)
        w.change_pods(w.pods_of("j"), **FAILS | {"problem": "Evicted: low"}, disruption=Disruption.OWN_USE)
        assert (w["j"].requeue_at or w.now) == w.now + pause
        w.advance(pause)
    w.change_pods(w.pods_of("j"), **FAILS | {"problem": "Evicted: low"}, disruption=Disruption.OWN_USE)
    assert (w.status("j"), w["j"].failures) == ("Deactivated", 0)
    assert "Evicted: low" in w["j"].message
    w.edit("j", retry_token="1")
    assert (w.running, w["j"].evictions) == ({"j"}, 0)


def test_pods_that_keep_being_deleted_back_off():
    w = single()
    for pause in (0, 5, 10):
        w.remove_pods(w.pods_of("j")[0].name)
        assert (w["j"].requeue_at or w.now) == w.now + pause
        w.advance(pause)


@pytest.mark.parametrize(("ready_for", "count"), [(299, 2), (300, 1)])
def test_readiness_resets_the_count_only_once_it_has_lasted(ready_for, count):
    w = single()
    for _ in range(2):
        w.advance(ready_for)
        w.change_pods(w.pods_of("j"), ready=False)
        w.advance(300)
        assert w.status("j") == "PodsReadyTimeout"
        timeouts = w["j"].timeouts
        w.advance(w["j"].requeue_at - w.now)
    assert timeouts == count


def test_a_service_that_is_ready_only_between_crashes_times_out():
    w = single(adopted=True)
    for crashes in range(2, 9):
        w.change_pods(w.pods_of("j"), ready=False, crashes=crashes)
        w.advance(40)
        w.change_pods(w.pods_of("j"), ready=True, ready_since=w.now)
        w.advance(5)
    assert w.status("j") == "PodsReadyTimeout"


def test_probes_get_the_time_that_they_ask_for_but_only_once():
    w = single(pods=Behaviour(ready=False))
    for _ in range(3):
        w.change_pods(w.pods_of("j"), probe_time=630, probing_until=w.now + 630)
        w.advance(309)
        assert w.status("j") == "Admitted"
    w.advance(3)
    assert w.status("j") == "PodsReadyTimeout"


@pytest.mark.parametrize("pulling", [True, False])
def test_a_stuck_gang_goes_elsewhere_unless_it_was_pulling_its_image(pulling):
    w = single(pods=Behaviour(ready=False))
    before = w.where("j")
    w.change_pods(w.pods_of("j"), pulling=pulling)
    w.advance(360)
    assert (w["j"].attempt, w.where("j") == before) == (2, pulling)


def fail_on(w, node, *names, phase=PodPhase.FAILED, **fields):
    for name in names:
        w.submit(name, "a", task(1, 8, on=node), **fields)
        w.finish(name, phase=phase)


def suspects(w):
    return [one.node for one in w.flavor_report().suspects]


def test_a_node_where_three_jobs_failed_is_tried_last_for_an_hour_but_stays_in_use():
    w = World(nodes(2, 8), team("a", gpus=16))
    fail_on(w, "n0", "a", "b", "c")
    assert (suspects(w), w.flavor_report().healthy) == (["n0"], 16)
    for name in "xy":
        w.submit(name, "a", task(1, 8))
    assert (w.where("x"), w.where("y")) == (["n1"], ["n0"])
    w.advance(3600)
    assert suspects(w) == []


def test_one_jobs_failures_or_a_success_between_raise_no_suspicion():
    w = World(nodes(1, 8), team("a", gpus=8))
    fail_on(w, "n0", "a", "b", "c", family="one controller")
    fail_on(w, "n0", "d")
    fail_on(w, "n0", "good", phase=PodPhase.SUCCEEDED)
    fail_on(w, "n0", "e", "f")
    assert suspects(w) == []


def elastic(runs_for):
    w = World(nodes(2, 8), team("a", gpus=16))
    w.submit("j", "a", task(2, 8, minimum=1), collective=True, readiness=Readiness(recovery_timeout=200))
    w.advance(runs_for)
    return w, *w.pods_of("j")


@pytest.mark.parametrize("crash_first", [True, False])
def test_a_replica_that_came_too_late_to_join_does_not_fail_its_job(crash_first):
    w, first, late = elastic(20)
    news = [(late, FAILS), (first, {"phase": PodPhase.SUCCEEDED, "ready": False})]
    for pod, changes in news if crash_first else reversed(news):
        change(w, pod, **changes, ended_at=w.now)
        w.advance(2)
    assert w.status("j") == "Succeeded"


@pytest.mark.parametrize(("started_after", "waited_for"), [(True, 0), (False, 200)])
def test_nor_does_it_keep_the_job_waiting(started_after, waited_for):
    w, first, late = elastic(20)
    change(w, late, started_at=w.now + started_after - 1)
    change(w, first, phase=PodPhase.SUCCEEDED, ready=False, ended_at=w.now)
    assert (w.status("j") == "Succeeded") == started_after
    w.advance(waited_for)
    assert (w.status("j"), w.where("j")) == ("Succeeded", [])


@pytest.mark.parametrize("runs_for", [20, 3600])
def test_a_replica_that_fails_while_its_peers_train_does_fail_the_job(runs_for):
    w, _, extra = elastic(runs_for)
    change(w, extra, **FAILS, ended_at=w.now)
    w.advance(10)
    assert w.status("j") == "Failed"
