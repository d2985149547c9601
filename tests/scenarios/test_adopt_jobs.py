"""batch/v1 Jobs in the queue, run by the real Job controller."""

import subprocess
import sys
from pathlib import Path

import pytest

from gpuyard.kube import ApiError
from tests.controller.yard import job
from tests.scenarios.adopting import batch_job, completes, event, gated_pod, join, marks, running, stand_in
from tests.scenarios.stage import flavor, nodes, quota, task, team
from tests.support.cluster import condition, pod

SAMPLES = Path(__file__).parents[2] / "samples"
IMPATIENT = {"waitForPodsReady": {"timeout": "4s"}}


def await_the_job_controller(cluster):
    """It may be slower to begin than the timeout is long."""
    idle = batch_job("idle")
    cluster.create(idle | {"metadata": {"name": "idle"}})
    cluster.wait(lambda: cluster.get("Job", "idle")["status"].get("conditions"), "the Job controller")
    cluster.delete("Job", "idle")


def play_k4(cluster, stage, team):
    await_the_job_controller(cluster)
    bad = cluster.create(batch_job("bad-", 2, team=team, pods={"ready": False}))
    good = cluster.create(batch_job("good-", 2, team=team, pods={"duration": "1s"}))
    for_bad, for_good = stand_in(cluster, bad), stand_in(cluster, good)
    bad, good = bad["metadata"]["name"], good["metadata"]["name"]
    stage.until(for_good, phase="Pending", reason="WaitingForQuota")
    running(cluster, f"job-name={bad}", 2)
    assert cluster.get("Job", good)["spec"]["suspend"] and not cluster.list("Pod", labels=f"job-name={good}")

    assert stage.until(for_bad, phase="Pending", reason="PodsReadyTimeout")["requeue"]["count"] == 1
    assert completes(cluster, good)["succeeded"] == 2
    stage.until(for_good, phase="Succeeded", attempt=1)
    evicted = cluster.get("Job", bad)
    assert evicted["spec"]["suspend"] and not evicted["status"].get("failed")
    assert "2 of 2 pods were not ready" in event(cluster, bad, "PodsReadyTimeout")


def test_k4_a_job_that_is_never_ready_makes_way(cluster, stage):
    limits = {"cpu": 10, "memory": "36Gi", "pods": 9}
    stage.configure(
        nodes(2), flavor(), team("a", quota(3, borrowLimit=0), limits=limits, jobDefaults=IMPATIENT)
    )
    play_k4(cluster, stage, "a")


def test_k4_on_a_set_up_imported_from_kueue(cluster, stage):
    command = [sys.executable, "-m", "gpuyard", "import", "kueue", SAMPLES / "migration/kueue.yaml"]
    stage.configure(nodes(2), subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    cluster.patch("VirtualCluster", "research", {"spec": {"jobDefaults": IMPATIENT}})  # it says ten minutes
    stage.configure()
    play_k4(cluster, stage, "research")


@pytest.mark.parametrize("mode", ["NonIndexed", "Indexed"])
def test_waves_run_in_one_admission_and_the_last_gives_back_what_it_does_not_need(cluster, stage, mode):
    stage.configure(nodes(1, 2), flavor(), team("a", 2))
    name = join(cluster, batch_job("waves", 2, completions=3, completionMode=mode))
    first = running(cluster, "job-name=waves", 2)
    stage.submit("next")
    stage.waits("next", "WaitingForQuota")
    for one in first:
        cluster.tell_pod(one, exit_code=0)
    stage.running("next")
    cluster.wait(lambda: not set(first) & set(running(cluster, "job-name=waves", 1)))
    cluster.tell_pod(running(cluster, "job-name=waves", 1)[0], exit_code=0)
    assert completes(cluster, "waves")["succeeded"] == 3
    stage.until(name, phase="Succeeded", attempt=1)


def test_the_job_controller_replaces_and_judges_pods_even_while_the_operator_is_down(cluster, stage):
    stage.configure(nodes(2, 1), flavor(), team("a", 2))
    name = join(cluster, batch_job("retry", 2, backoffLimit=1))
    stage.running(name)
    failing, other = running(cluster, "job-name=retry", 2)
    with stage.operator.down():
        cluster.tell_pod(failing, exit_code=1)
        running(cluster, "job-name=retry", 1)
    assert other in running(cluster, "job-name=retry", 2)
    stage.running(name)
    cluster.tell_pod(other, exit_code=1)
    stage.until(name, phase="Failed", attempt=1, saying="backoff limit")


def test_a_job_a_pod_gang_and_a_gpujob_reclaim_one_quota_from_each_other(cluster, stage):
    stage.configure(nodes(2, 2), flavor(), team("a", 4, preemption={"withinTeam": "Immediate"}))
    for_job = join(cluster, batch_job("batch", 2, 2))
    stage.running(for_job)

    ring = [gated_pod(f"ring-{n}", 2, gang="ring", size=2, notes=marks(priority=1)) for n in range(2)]
    for_gang = join(cluster, ring[0])
    cluster.create(ring[1])
    stage.running(for_gang)
    stage.evicted(for_job, by=for_gang)
    running(cluster, "job-name=batch", 0)

    stage.run("native", task(2, 2), priority=2)
    cluster.wait(lambda: not cluster.list("Pod", labels="gpuyard.io/gang=ring"))
    assert "native" in event(cluster, "ring-0", "Preempted")

    cluster.patch("Job", "batch", {"metadata": {"annotations": marks(priority=3)}})
    stage.running(for_job, attempt=2)
    stage.evicted("native", by=for_job)
    for one in running(cluster, "job-name=batch", 2):
        cluster.tell_pod(one, exit_code=0)
    assert not completes(cluster, "batch").get("failed"), "the eviction spent its backoffLimit of 0"
    stage.running("native", attempt=2)


def test_a_job_borrows_and_an_outside_suspend_sends_it_to_the_back(cluster, stage):
    stage.configure(nodes(1, 1), flavor(), team("a"))
    first = join(cluster, batch_job("first"))
    stage.running(first, "Borrowed")
    second = join(cluster, batch_job("second"))
    stage.until(second, phase="Pending")
    cluster.patch("Job", "first", {"spec": {"suspend": True}})
    stage.running(second, "Borrowed")
    assert "suspended by someone else" in event(cluster, "first", "Requeued")

    cluster.patch("Job", "first", {"spec": {"suspend": False}})  # which is no way around the queue
    cluster.wait(lambda: cluster.get("Job", "first")["spec"]["suspend"])
    cluster.delete("Job", "second")
    stage.running(first, "Borrowed", attempt=2)


def test_a_job_that_was_not_suspended_is_told_so_and_its_gpus_are_not_given_out_again(cluster, stage):
    stage.configure(nodes(1, 2), flavor(), team("a", 2))
    name = join(cluster, batch_job("eager", 1, 2, suspend=False))
    assert "set spec.suspend to true" in event(cluster, "eager", "OutsideQueue")
    (eager,) = running(cluster, "job-name=eager", 1)
    stage.until(name, reason="InvalidSpec", saying="was not suspended")
    stage.submit("later")
    stage.waits("later", "WaitingForQuota", saying=eager)
    stage.remove("later")
    cluster.patch("Job", "eager", {"spec": {"suspend": True}})
    stage.running(name)


def test_a_bad_annotation_is_named_and_a_time_limit_stops_the_job(cluster, stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    name = join(cluster, batch_job("typo", notes=marks(priority="high", time_limit="2s")))
    stage.until(name, reason="InvalidSpec", saying="gpuyard.io/priority is 'high'")
    cluster.patch("Job", "typo", {"metadata": {"annotations": marks(priority=" 5 ")}})
    stage.until(name, phase="Failed", reason="TimeLimit")
    event(cluster, "typo", "TimeLimit")
    running(cluster, "job-name=typo", 0)


def test_a_job_that_is_stopped_for_good_fails_so_that_its_cronjob_can_go_on(cluster, stage):
    people = {"atLimit": "Reject", "groups": [{"name": "all", "limits": {"gpus": 1}}], "defaultGroup": "all"}
    stage.configure(nodes(1), flavor(), team("a", 4, people=people))
    late = join(cluster, batch_job("late", notes=marks(user="al", time_limit="1s")))
    large = join(cluster, batch_job("large", 1, 2, notes=marks(user="bo")))
    for name in ("late", "large"):
        failed = cluster.wait(lambda name=name: condition(cluster.get("Job", name), "Failed"), timeout=15)
        assert failed["reason"] == "DeadlineExceeded"
    stage.until(late, phase="Failed", reason="TimeLimit")
    stage.until(large, phase="Failed", reason="UserAtLimit")
    running(cluster, "job-name=late", 0)
    assert not cluster.list("Event", fields="involvedObject.name=large,reason=SuccessfulCreate")
    assert not cluster.list("Event", fields="reason=OutsideQueue")


def test_a_job_that_is_about_to_fail_is_not_queued_again(cluster, stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    name = join(cluster, batch_job("late", notes=marks(time_limit="2s"), pods={"stop_delay": "20s"}))
    cluster.wait(lambda: condition(cluster.get("Job", "late"), "FailureTarget"))
    cluster.delete("GpuJob", name)
    stage.running(join(cluster, batch_job("next")))
    assert not cluster.find("GpuJob", name)


def test_writing_or_editing_a_gpujob_starts_and_stops_nobodys_workload(cluster, stage):
    stage.configure(nodes(1), flavor(), team("a", quota(1, borrowLimit=0)), team("rich", 3))
    for_running = join(cluster, batch_job("running"))
    stage.running(for_running)
    waiting = cluster.create(batch_job("waiting"))
    for_waiting = stand_in(cluster, waiting)
    stage.until(for_waiting, reason="WaitingForQuota")
    pods = running(cluster, "job-name=running", 1)

    forged = job("forged", team="rich", adopted="Job")
    forged["metadata"]["ownerReferences"] = cluster.get("GpuJob", for_waiting)["metadata"]["ownerReferences"]
    cluster.create(forged)
    stage.edit(for_waiting, virtualCluster="rich")
    stage.edit(for_running, suspend=True)
    with pytest.raises(ApiError, match="adopted can't be changed"):
        stage.edit(for_running, adopted=None)
    cluster.wait(lambda: not cluster.find("GpuJob", "forged"))
    cluster.wait(lambda: cluster.get("GpuJob", for_waiting)["spec"]["virtualCluster"] == "a")
    cluster.wait(lambda: not cluster.get("GpuJob", for_running)["spec"]["suspend"])
    stage.until(for_waiting, reason="WaitingForQuota", attempt=0)
    stage.running(for_running)
    assert running(cluster, "job-name=running", 1) == pods and not stage.writes("jobs", name="waiting")


def test_a_pod_that_copies_a_jobs_seat_is_a_stranger_also_after_a_restart(cluster, stage):
    stage.configure(nodes(1), flavor(), team("a", 2))
    name = join(cluster, batch_job("real"))
    stage.running(name)
    pods = running(cluster, "job-name=real", 1)
    copy = pod("copy", 1, node="k80-1", ready=False)
    copy["metadata"]["annotations"] |= cluster.get("Pod", pods[0])["metadata"]["annotations"]
    cluster.create(copy)
    for restart in (False, True):
        if restart:
            stage.operator.restart()
        stage.submit("rest", task(1, 3))
        stage.until("rest", phase="Pending", saying="default/copy")
        assert condition(cluster.get("GpuJob", name), "PodsReady")["status"] == "True"
        stage.remove("rest")
    cluster.delete("Pod", "copy")
    assert running(cluster, "job-name=real", 1) == pods


def test_a_lost_node_and_a_deleted_gpujob_requeue_a_job_at_no_cost(cluster, stage):
    stage.configure(nodes(2, 1), flavor(), team("a", 1))
    name = join(cluster, batch_job("moves"))
    stage.running(name)
    cluster.make_not_ready(cluster.get("Pod", running(cluster, "job-name=moves", 1)[0])["spec"]["nodeName"])
    stage.running(name, attempt=2)
    before = running(cluster, "job-name=moves", 1)
    cluster.delete("GpuJob", name)
    stage.running(name, attempt=1)
    assert running(cluster, "job-name=moves", 1) != before
    assert not cluster.get("Job", "moves")["status"].get("failed")


def test_a_parallelism_of_zero_pauses_a_job_and_frees_its_gpus(cluster, stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    name = join(cluster, batch_job("paused", 3))
    stage.running(name)
    cluster.patch("Job", "paused", {"spec": {"parallelism": 1}})
    stage.reports("VirtualCluster", "a", inQuota=1)
    cluster.patch("Job", "paused", {"spec": {"parallelism": 0}})
    stage.until(name, phase="Pending", saying="parallelism is 0")
    cluster.patch("Job", "paused", {"spec": {"parallelism": 2}})
    stage.running(name, attempt=2)
    running(cluster, "job-name=paused", 2)


def test_the_samples_run(cluster, stage):
    cluster.add_nodes(4, 8)
    stage.configure(SAMPLES / "teams.yaml")
    cluster.kubectl("apply", "-f", SAMPLES / "workloads")
    assert completes(cluster, "sweep")["succeeded"] == 6
    running(cluster, "gpuyard.io/virtual-cluster", 5)
    stage.reports("VirtualCluster", "vision", inQuota=16)
    stage.reports("VirtualCluster", "speech", inQuota=3)
