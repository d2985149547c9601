"""Jobs that wait for other jobs, run in slices, or are tried again."""

import pytest

from gpuyard.api.units import parse_time
from tests.controller.yard import manifest
from tests.scenarios.stage import flavor, nodes, task, team

DEFAULTS = True


@pytest.fixture(autouse=True)
def hardware(stage):
    stage.configure(nodes(1), flavor(), team("a", 4), team("b"))


def after(*names, condition="Succeeded"):
    return [{"job": name, "condition": condition} for name in names]


def retry(stage, *names):
    for name in names:
        stage.cluster.patch("GpuJob", name, {"metadata": {"annotations": {"gpuyard.io/retry": "1"}}})


def variables(pod):
    return {one["name"]: one["value"] for one in pod["spec"]["containers"][0]["env"]}


def test_a_chain_stops_at_a_failure_and_goes_on_after_a_retry(stage):
    stage.submit("report", task(), after=after("train"))
    stage.submit("train", task(), after=after("prep"))
    stage.waits("train", "WaitingForJob", "prep to succeed (there is no such job yet)")
    for condition in ("Failed", "Finished"):
        stage.submit(condition.lower(), task(duration="0s"), after=after("prep", condition=condition))
    stage.run("prep", task())
    stage.finish("prep", exit_code=1)
    stage.until("train", phase="Failed", reason="DependencyFailed", attempt=0, saying="prep")
    stage.until("report", phase="Failed", reason="DependencyFailed", saying="train")
    stage.until("failed", phase="Succeeded")
    stage.until("finished", phase="Succeeded")

    retry(stage, "prep", "train", "report")
    stage.running("prep", attempt=2)
    stage.waits("report", "WaitingForJob")
    stage.finish("prep")
    stage.running("train")
    assert [one["reason"] for one in stage.status("prep")["attempts"]] == ["PodFailed", "Completed"]


def test_a_verdict_outlasts_a_ttl_and_a_restart(stage):
    stage.run("quick", task(), ttlSecondsAfterFinished=0)
    stage.run("slow", task())
    stage.submit("last", task(), after=after("quick", "slow"))
    stage.waits("last", "WaitingForJob", "quick to succeed")
    stage.finish("quick")
    stage.cluster.wait(lambda: not stage.cluster.find("GpuJob", "quick"))
    stage.operator.restart()
    stage.finish("slow")
    stage.running("last")


def test_arrays_wait_and_are_waited_for(stage):
    stage.run("prep", task())
    stage.submit(
        "sweep", task(duration="0s"), array={"indexes": "0-5"}, after=after("prep"), ttlSecondsAfterFinished=0
    )
    stage.submit("never", task(), array={"indexes": "0-5"}, after=after("prep", condition="Failed"))
    stage.submit("sum", task(), after=after("sweep"))
    stage.until("sweep", reason="WaitingForJob")
    stage.waits("sum", "WaitingForJob")
    assert len(stage.cluster.list("GpuJob")) == 4
    stage.finish("prep")
    stage.running("sum")
    stage.until("never", phase="Failed", reason="DependencyFailed")
    stage.cluster.wait(lambda: len(stage.cluster.list("GpuJob")) == 3)


def test_a_cycle_is_named_and_evicts_nobody(stage):
    stage.run("guest", task(1, 4), team="b")
    for name, other in ("xy", "yz", "zx", "ss"):
        stage.submit(name, task(), after=after(other))
    for name in "xyz":
        stage.waits(
            name, "InvalidSpec", "spec.after: these jobs wait for each other: x after y after z after x"
        )
    stage.waits("s", "InvalidSpec", "s after s")
    assert not stage.stopped()
    stage.edit("z", after=None)
    stage.running("z")
    stage.waits("x", "WaitingForJob", "y to succeed")


def test_time_limits_give_a_chain_its_expected_starts(stage):
    stage.submit("third", task(), after=after("second"))
    stage.submit("second", task(), after=after("first"), timeLimit="2h")
    began = parse_time(stage.run("first", task(), timeLimit="1h")["placement"][0]["since"])
    start = stage.cluster.wait(lambda: stage.status("third").get("expectedStart"))
    assert parse_time(start) - began == pytest.approx(3 * 3600 + 2 * 30, abs=2)


def test_a_job_runs_in_slices_and_keeps_the_logs_of_the_last_three(stage):
    stage.submit("long", task(2, 1, stop_exit_code=0), timeLimit="2s", onTimeLimit="Requeue")
    stage.cluster.wait(lambda: stage.status("long").get("attempt", 0) > 5)
    stage.edit("long", timeLimit="1h")
    status = stage.cluster.wait(
        lambda: (s := stage.status("long"))["scheduler"].get("grantedSeconds") == 3600 and s
    )
    assert "failures" not in status and {one["reason"] for one in status["attempts"]} == {"TimeLimit"}
    assert [one["nodes"] for one in status["attempts"]] == [["k80-1"]] * (status["attempt"] - 1)

    def kept():
        pods = stage.cluster.list("Pod", labels="gpuyard.io/log-of=long")
        found = {int(variables(pod)["GPUYARD_ATTEMPT"]): variables(pod) for pod in pods}
        assert sorted(found) == [*range(status["attempt"] - 3, status["attempt"])] and len(pods) == 3
        return found

    for number, own in stage.cluster.wait(kept).items():
        assert int(own["GPUYARD_DEADLINE"]) == int(parse_time(status["attempts"][number - 1]["start"]) + 2)
    stage.cluster.delete("GpuJob", "long")
    stage.cluster.wait(lambda: not stage.cluster.list("Pod"))


def test_a_job_that_is_requeued_goes_behind_its_equals(stage):
    stage.run("long", task(1, 4), timeLimit="1h", onTimeLimit="Requeue")
    stage.submit("next", task(1, 4))
    stage.waits("next", "WaitingForQuota")
    stage.edit("long", timeLimit="1s")
    stage.running("next")
    stage.waits("long", "WaitingForQuota", "Attempt 1 ended: it reached its time limit")


@pytest.mark.parametrize(
    ("kind", "uses"),
    [
        ("Secret", {"volumes": [{"name": "v", "secret": {"secretName": "token"}}]}),
        (
            "ConfigMap",
            {
                "initContainers": [
                    {"name": "i", "image": "i", "envFrom": [{"configMapRef": {"name": "token"}}]}
                ]
            },
        ),
    ],
)
def test_nobody_is_evicted_for_a_pod_that_lacks_its_secret(stage, kind, uses):
    stage.run("guest", task(1, 4), team="b")
    stage.submit("owner", task(pod_spec=uses))
    stage.waits("owner", "InvalidSpec", f"there is no {kind} token in the namespace default")
    assert not stage.stopped() and not stage.cluster.find(kind, "token")
    stage.cluster.create({"apiVersion": "v1", "kind": kind, "metadata": {"name": "token"}})
    stage.until("owner", phase="Running")
    stage.cluster.delete(kind, "token")


def test_a_team_gives_cpu_and_memory_for_each_gpu(stage):
    stage.configure(team("a", 4, jobDefaults={"perGpu": {"cpu": 1.5, "memory": "4Gi"}}))
    own = task(1, 2)
    own["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"] = "1"
    for name, asked, requests in (("bare", task(1, 2), ("3", 8 << 30)), ("own", own, ("1", 8 << 30))):
        stage.run(name, asked)
        given = stage.pods(name)[0]["spec"]["containers"][0]["resources"]["requests"]
        assert (given["cpu"], int(given["memory"])) == requests


def test_a_job_whose_keep_alive_stops_changing_is_deleted(stage):
    stage.run("shell", task())
    stage.run("other", task())
    stage.cluster.patch("GpuJob", "other", {"metadata": {"annotations": {"gpuyard.io/keep-alive": "600/0"}}})
    stage.cluster.patch("GpuJob", "shell", {"metadata": {"annotations": {"gpuyard.io/keep-alive": "1/0"}}})
    stage.cluster.wait(lambda: not stage.cluster.find("GpuJob", "shell") and not stage.pods("shell"))
    stage.running("other")


def test_the_owner_of_a_job_in_a_maintenance_windows_way_is_told(stage):
    stage.run("long", task(), schedulingClass="Guaranteed")
    window = {"flavor": "k80", "nodes": ["k80-1"], "start": "2099-01-01T00:00:00Z"}
    stage.cluster.create(manifest("Reservation", "repair", window))
    stage.until("long", saying="it is in the way of the maintenance window repair, from 2099-01-01")
    stage.cluster.wait(lambda: "BlocksReservation" in stage.events("long"))
    with stage.operator.down():
        stage.cluster.delete("Reservation", "repair")
    stage.cluster.wait(lambda: "repair" not in stage.status("long")["message"])
