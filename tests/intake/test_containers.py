"""Pods as real kubelets report them."""

import pytest

from gpuyard.engine.model import Disruption, PodPhase
from gpuyard.intake.pod_events import read_cause
from gpuyard.intake.pods import read_pod

GPUS = {"resources": {"limits": {"nvidia.com/gpu": "1"}}}
SIDECAR = {"restartPolicy": "Always"}


def at(second):
    return f"1970-01-01T00:00:{second:02}Z"


def runs(ready=True, since=1, **more):
    return {"ready": ready, "state": {"running": {"startedAt": at(since)}}, **more}


def exited(code, when=9, reason="Error"):
    return {"state": {"terminated": {"exitCode": code, "reason": reason, "finishedAt": at(when)}}}


def waits(reason):
    return {"state": {"waiting": {"reason": reason}}}


def read(phase="Running", policy="Never", init=None, notes=None, status=None, **containers):
    """Each container is its spec and its status."""
    owner = {"apiVersion": "gpuyard.io/v1alpha1", "kind": "GpuJob", "uid": "u", "controller": True}
    labels = {"gpuyard.io/task": "w", "gpuyard.io/run": "1", "gpuyard.io/replica": "0"}
    meta = {"name": "p", "labels": labels, "annotations": notes or {}, "ownerReferences": [owner]}
    spec, status = {"nodeName": "n", "restartPolicy": policy}, {"phase": phase, **(status or {})}
    for key, listed in (("container", containers), ("initContainer", init or {})):
        spec[f"{key}s"] = [{"name": name, **one} for name, (one, _) in listed.items()]
        status[f"{key}Statuses"] = [{"name": name, **one} for name, (_, one) in listed.items()]
    return read_pod({"metadata": meta, "spec": spec, "status": status})


def test_a_main_container_decides_whatever_runs_on():
    failed = read(board=({}, runs()), main=(GPUS, exited(7)))
    assert (failed.outcome, failed.problem) == (PodPhase.FAILED, "container main exited with code 7 (Error)")
    done = read(board=({}, runs(ready=False)), main=(GPUS, exited(0, 20)))
    assert (done.outcome, done.ready, done.ended_at) == (PodPhase.SUCCEEDED, True, 20)


def test_without_gpus_all_that_the_template_names_are_main():
    containers = {"a": ({}, exited(0)), "b": ({}, exited(0)), "injected": ({}, runs())}
    assert read(**containers).outcome is None
    assert read(notes={"gpuyard.io/main-containers": "a,b"}, **containers).outcome is PodPhase.SUCCEEDED


@pytest.mark.parametrize(("code", "ready"), [(0, True), (1, False)])
def test_a_helper_that_has_succeeded_is_not_waited_for(code, ready):
    pod = read(main=(GPUS, runs()), fetch=({}, exited(code)))
    assert (pod.ready, pod.outcome) == (ready, None)


def test_a_killed_sidecar_is_not_blamed():
    pod = read("Failed", init={"proxy": (SIDECAR, exited(137, 5))}, main=(GPUS, exited(7)))
    assert pod.problem.startswith("container main exited with code 7")


def test_crashes_are_counted_before_and_after_the_restart():
    last = {"lastState": exited(3)["state"]}
    assert read(policy="OnFailure", main=(GPUS, exited(3))).crashes == 1
    assert read(policy="OnFailure", main=(GPUS, runs(restartCount=1, **last))).crashes == 1
    looping = read(policy="OnFailure", main=(GPUS, waits("CrashLoopBackOff") | last | {"restartCount": 1}))
    assert (looping.crashes, looping.outcome) == (2, None)
    assert "exited with code 3" in looping.problem


def test_a_reboot_is_no_failure_but_hides_none():
    gone = exited(255, reason="Unknown")
    assert read("Failed", main=(GPUS, gone)).disruption is Disruption.OUTSIDE
    back = runs(restartCount=1, lastState=gone["state"])
    assert read(policy="OnFailure", main=(GPUS, back)).disruption is Disruption.OUTSIDE
    assert read(policy="Always", main=(GPUS, back)).disruption is None
    assert read("Failed", main=(GPUS, exited(255))).disruption is None
    assert read("Failed", a=({}, gone), b=({}, exited(1))).disruption is None


@pytest.mark.parametrize(
    ("message", "disruption"),
    [
        (
            "The node was low on resource: memory. "
            "Container main was using 9Gi, request is 0, has larger consumption of memory.",
            "OwnUse",
        ),
        ("The node was low on resource: pids.", "Pressure"),
        ('Usage of EmptyDir volume "scratch" exceeds the limit "1Gi".', None),
    ],
)
def test_an_eviction_says_whose_use_caused_it(message, disruption):
    pod = read("Failed", status={"reason": "Evicted", "message": message}, main=(GPUS, exited(137)))
    assert (pod.disruption, pod.problem) == (disruption, f"Evicted: {message}")


def test_probes_ask_for_time_one_after_another():
    slow = {"readinessProbe": {"initialDelaySeconds": 600}}
    pod = read(main=(GPUS | slow, runs(ready=False, since=10)))
    assert (pod.probe_time, pod.probing_until) == (630, 640)
    sidecar = SIDECAR | {"startupProbe": {"periodSeconds": 10, "failureThreshold": 40}}
    pod = read("Pending", init={"cache": (sidecar, runs(ready=False))}, main=(slow, waits("PodInitializing")))
    assert (pod.probe_time, pod.probing_until, pod.pulling) == (1030, 1031, False)
    assert read("Pending", main=(slow, waits("ContainerCreating"))).probing_until == 0


def test_an_init_container_that_hangs_is_named():
    pod = read("Pending", init={"fetch": ({}, runs(ready=False))}, main=(GPUS, waits("PodInitializing")))
    assert (pod.problem, pod.pulling) == ("init container fetch is still running", False)


def test_the_newest_event_tells_unless_the_pod_has_got_further():
    def events(*reasons):
        return [
            {"reason": reason, "message": "m", "type": "Warning" if "Fail" in reason else "Normal"}
            | {"lastTimestamp": at(1), "metadata": {"resourceVersion": str(version)}}
            for version, reason in enumerate(reasons)
        ]

    creating = read("Pending", main=(GPUS, waits("ContainerCreating")))
    stuck = read_cause(events("Scheduled", "FailedMount")).explaining(creating)
    assert (creating.pulling, stuck.pulling, stuck.problem) == (True, False, "FailedMount: m")
    assert read_cause(events("FailedMount", "Pulling")).explaining(creating).pulling
    assert read_cause(events("FailedMount", "Pulling", "Pulled")) is None
