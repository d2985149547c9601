"""Jobs whose pods another controller makes, replaces and judges."""

from dataclasses import replace

from gpuyard.engine.model import PodPhase
from gpuyard.engine.record import Reason
from tests.engine.builders import nodes, task, team
from tests.support.world import World


def running(**settings):
    w = World(nodes(1, 2), team("a", gpus=2), **settings)
    w.submit("j", "a", task(2), adopted=True, portability=0)
    w.submit("next", "a")
    return w


def successor(w, pod, name):
    w._set(replace(pod, name=name, phase=PodPhase.RUNNING, ready=True))
    w.run()


def test_failed_and_deleted_pods_are_replaced_in_the_same_attempt():
    w = running()
    failed, deleted = w.pods_of("j")
    w.change_pods([failed], phase=PodPhase.FAILED, ready=False)
    w.remove_pods(deleted.name)
    w.advance(299)
    assert (w.running, w["j"].unready_since) == ({"j"}, w.now - 299)
    successor(w, failed, "ns/a")
    successor(w, deleted, "ns/b")
    w.restart(order=reversed)
    w.advance(1000)
    assert (w.running, w["j"].attempt, w["j"].failures) == ({"j"}, 1, 0)


def test_a_place_that_stays_empty_is_a_readiness_timeout():
    w = running()
    w.remove_pods(w.pods_of("j")[0].name)
    w.advance(300)
    assert (w.status("j"), w.running) == ("PodsReadyTimeout", {"next"})


def test_waves_that_are_never_all_ready_do_not_time_out_while_pods_succeed():
    w = running()
    pod, other = w.pods_of("j")
    w.change_pods([other], ready=False)
    for wave in range(4):
        w.advance(200)
        w.change_pods([pod], phase=PodPhase.SUCCEEDED, ready=False)
        successor(w, pod, f"ns/wave-{wave}")
        pod = w.pods[f"ns/wave-{wave}"]
    assert (w.running, w["j"].attempt) == ({"j"}, 1)
    w.advance(300)
    assert w.status("j") == "PodsReadyTimeout"


def test_only_the_caller_frees_places_and_ends_the_job():
    w = running()
    w.finish("j")
    assert (w.running, w["j"].succeeded) == ({"j"}, frozenset())
    w.state.release("j", 1, [("worker", 1)])
    w.run()
    assert w.running == {"j", "next"}
    w.state.finish("j", False, "its Job failed")
    w.run()
    assert (w["j"].phase, w["j"].message, w["j"].runs) == ("Failed", "its Job failed", ())


def test_a_suspension_from_outside_sends_it_to_the_back_unless_it_is_about_an_earlier_run():
    w = running()
    w.advance(10)
    w.state.requeue("j", 0, Reason.SUSPENDED, "late")
    w.run()
    assert w.running == {"j"}
    w.state.requeue("j", 1, Reason.SUSPENDED, "suspended")
    w.run()
    assert (w.running, w.status("j")) == ({"next"}, "WaitingForQuota")


def test_an_incomplete_gang_holds_nothing():
    w = World(nodes(1, 2), team("a", gpus=2))
    w.submit("j", "a", task(2), adopted=True, invalid="1 is missing", lacks="Pods")
    w.submit("next", "a", task(2))
    assert (w.status("j"), w["j"].message, w.running) == ("WaitingForPods", "1 is missing", {"next"})
