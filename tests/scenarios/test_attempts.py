"""How attempts end, with kubelets that act as the real ones of tests/nodes do."""

import pytest

from tests.controller.yard import QUICK_BACKOFF
from tests.scenarios.adopting import batch_job, completes, join, replicated, running, stand_in
from tests.scenarios.stage import flavor, nodes, task, team
from tests.support.cluster import condition, script

BOARD = {"name": "board", "image": "busybox"}


def with_containers(template, *extra, init=(), **own):
    """`own` has, by container, what it does."""
    template["spec"]["containers"] += extra
    template["spec"] |= {"initContainers": list(init)} if init else {}
    for name, behaviour in own.items():
        template["metadata"]["annotations"] |= script(**{f"{name}.{k}": v for k, v in behaviour.items()})


def several(*extra, **options):
    built = task()
    with_containers(built["template"], *extra, **options)
    return built


def name_of(pod):
    return pod["metadata"]["name"]


def on_node(stage, job, node):
    return next(pod for pod in stage.pods(job) if pod["spec"]["nodeName"] == node)


def test_a_dead_node_spends_no_retry_and_its_pod_loses_its_name(stage):
    cluster = stage.cluster
    stage.configure(nodes(3), flavor(), team("a", 12))
    stage.run("j", task(2, 4))
    dead, alive = stage.where("j")
    cluster.patch("Node", dead, {"metadata": {"annotations": script(silent=True)}})
    cluster.tell_pod(name_of(on_node(stage, "j", alive)), exit_code=1)
    stage.until("j", phase="Pending", reason="PodFailed", saying="when its other pods have stopped")
    cluster.make_silent(dead)
    cluster.delete("Pod", name_of(on_node(stage, "j", dead)), grace=1)
    status = stage.running("j", attempt=2)
    assert (status["lastStop"]["reason"], status.get("failures")) == ("NodeLost", None)
    selector = ",".join(map("=".join, cluster.get("Service", "j")["spec"]["selector"].items()))
    named = [p for p in cluster.list("Pod", labels=selector) if p["status"]["phase"] == "Running"]
    assert sorted(pod["spec"]["hostname"] for pod in named) == ["worker-0", "worker-1"]
    assert on_node(stage, "j", dead)["status"]["phase"] == "Running"


def test_a_peers_eviction_that_is_reported_after_the_crash_spends_no_retry(stage):
    stage.configure(nodes(2), flavor(), team("a", 8))
    stage.run("j", task(2, 4, pod_spec={"terminationGracePeriodSeconds": 0}))
    evicted, crashed = map(name_of, stage.pods("j"))
    node = stage.cluster.get("Pod", evicted)["spec"]["nodeName"]
    stage.cluster.patch("Node", node, {"metadata": {"annotations": script(silent=True)}})
    stage.cluster.tell_pod(crashed, exit_code=1)
    stage.cluster.wait(lambda: "deletionTimestamp" in stage.cluster.get("Pod", evicted)["metadata"])
    stage.cluster.tell_pod(evicted, ended_by="node-memory")
    stage.cluster.make_ready(node)
    assert "The node was low on resource: memory" in stage.running("j", attempt=2)["lastStop"]["message"]


def test_the_main_containers_decide_and_their_logs_stay(stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    patience = {"waitForPodsReady": {"recoveryTimeout": "1s"}}
    stage.submit("fails", several(BOARD, main={"exit_code": 7}))
    stage.submit("beside", several(init=[BOARD | {"restartPolicy": "Always"}], main={"exit_code": 7}))
    stage.submit("helped", several(BOARD, board={"exit_code": 0}, main={"duration": "3s"}), **patience)
    stage.submit("lingers", several(BOARD, main={"exit_code": 0}), **patience)
    for name in ("fails", "beside"):
        stage.until(name, phase="Failed", saying="container main exited with code 7")
    for name in ("helped", "lingers"):
        stage.until(name, phase="Succeeded", attempt=1)
    for name in ("fails", "lingers"):
        stage.cluster.wait(
            lambda name=name: [pod["status"]["phase"] for pod in stage.pods(name)] == ["Failed"]
        )


def test_a_jobs_pods_are_judged_by_their_main_containers_too(stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    for name, code in (("fails", 7), ("lingers", 0)):
        body = batch_job(name, notes={"gpuyard.io/ready-timeout": "3s"})
        with_containers(body["spec"]["template"], BOARD, main={"exit_code": code})
        shown = join(stage.cluster, body)
        stage.until(shown, phase="Failed" if code else "Succeeded")
    assert completes(stage.cluster, "lingers")["succeeded"] == 1
    failed = stage.cluster.wait(lambda: condition(stage.cluster.get("Job", "fails"), "Failed"))
    assert (failed["reason"], stage.cluster.get("Job", "fails")["spec"]["backoffLimit"]) == (
        "BackoffLimitExceeded",
        0,
    )


def test_a_dead_node_spends_none_of_a_jobs_backoff_limit(stage):
    cluster = stage.cluster
    stage.configure(nodes(3), flavor(), team("a", 12))
    body = batch_job("j", 2, 4)
    body["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 1
    shown = join(cluster, body)
    stage.running(shown)
    lost, crashed = running(cluster, "job-name=j", 2)
    dead = cluster.get("Pod", lost)["spec"]["nodeName"]
    cluster.patch("Node", dead, {"metadata": {"annotations": script(silent=True)}})
    cluster.tell_pod(crashed, exit_code=1)
    stage.until(shown, phase="Pending", reason="PodFailed")
    cluster.make_silent(dead)
    stage.running(shown, attempt=2)
    for pod in running(cluster, "job-name=j", 2):
        cluster.tell_pod(pod, exit_code=0)
    stage.until(shown, phase="Succeeded")
    assert cluster.get("Job", "j")["status"]["failed"] == 1


def test_restarts_in_place_end_with_the_retries(stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    stage.submit(
        "j", task(pod_spec={"restartPolicy": "OnFailure"}, duration="300ms", exit_code=3), maxRetries=1
    )
    stage.until("j", phase="Failed", attempt=1, failures=1, saying="exited with code 3")


def test_evictions_for_its_own_memory_end_with_the_kubelets_words(stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    stage.submit("j", task(ended_by="own-memory"), waitForPodsReady=QUICK_BACKOFF | {"backoffLimitCount": 2})
    stage.until("j", phase="Deactivated", attempt=3, saying="has larger consumption of memory")


@pytest.mark.parametrize(
    ("ending", "phase"), [("reboot", "Running"), ("shutdown", "Running"), ("own-disk", "Failed")]
)
def test_other_ways_in_which_a_kubelet_ends_a_pod(stage, ending, phase):
    stage.configure(nodes(1), flavor(), team("a", 4))
    stage.run("j")
    stage.cluster.tell_pod(name_of(stage.pods("j")[0]), ended_by=ending)
    stage.until("j", phase=phase, attempt=1 + (phase == "Running"))


def test_gpus_that_read_zero_for_a_moment_change_nothing(stage):
    cluster = stage.cluster
    stage.configure(nodes(2), flavor(), team("a", 4), team("b"))
    stage.run("first", task(1, 4, on="k80-1"))
    stage.run("borrower", task(1, 4), team="b")

    def report(gpus):
        amounts = {"nvidia.com/gpu": gpus}
        cluster.patch(
            "Node", "k80-1", {"status": {"capacity": amounts, "allocatable": amounts}}, subresource="status"
        )

    report("0")
    stage.submit("next", task(1, 4), schedulingClass="Guaranteed")
    stage.waits("next", "WaitingForQuota")
    cluster.stop_operators(grace=5)
    cluster.start_operator()
    stage.submit("later", task(1, 4), schedulingClass="Guaranteed")
    stage.until("later", phase="Pending")
    report("4")
    stage.reports("ResourceFlavor", "k80", healthy=8)
    stage.running("first")
    assert stage.stopped() == {}


def test_a_bad_node_is_left_by_retries_and_then_named_as_suspect(stage):
    cluster = stage.cluster
    stage.configure(nodes(1, annotations=script(fail_pods=True)), nodes(3, first=2), flavor(), team("a", 16))
    stage.submit("retried", task(1, 4), maxRetries=5)
    stage.running("retried", attempt=2)
    shown = join(cluster, batch_job("adopted", gpus=4, backoffLimit=1))
    stage.running(shown, attempt=2)
    stage.submit("third", task(1, 4))
    stage.until("third", phase="Failed")
    cluster.wait(lambda: cluster.list("Event", fields="involvedObject.name=k80-1,reason=SuspectNode"))
    cluster.wait(lambda: cluster.get("ResourceFlavor", "k80")["status"].get("suspectNodes"))
    cluster.stop_operators(grace=5)
    cluster.start_operator()
    stage.run("fourth", task(1, 4))
    status = stage.reports("ResourceFlavor", "k80", healthy=16, used=12)
    assert [one["name"] for one in status["suspectNodes"]] == ["k80-1"]
    assert condition({"status": status}, "PromisesKept")["status"] == "True"


def test_a_node_with_an_unhealthy_condition_takes_no_new_work(stage):
    cluster = stage.cluster
    stage.configure(nodes(1), flavor(unhealthyConditions=["GpuFault"]), team("a", 4))
    stage.run("old")

    def report(holds):
        fault = {"status": {"conditions": [{"type": "GpuFault", "status": holds}]}}
        cluster.patch("Node", "k80-1", fault, subresource="status", type="strategic")

    report("True")
    assert "GpuFault" in stage.reports("ResourceFlavor", "k80", healthy=0)["message"]
    stage.submit("new")
    stage.waits("new", "WaitingForNodes", "GpuFault")
    report("False")
    stage.running("new")
    stage.running("old")


def deployment(cluster, name, probe=None, **options):
    body = replicated("Deployment", name, 1, notes={"gpuyard.io/ready-timeout": "1s"}, **options)
    body["spec"]["template"]["spec"]["containers"][0] |= probe or {}
    cluster.create(body)


def test_a_slow_probe_is_waited_for_and_a_replacement_inherits_the_backoff(stage):
    cluster = stage.cluster
    stage.configure(nodes(1), flavor(), team("a", 4))
    probe = {"readinessProbe": {"exec": {"command": ["true"]}, "initialDelaySeconds": 3}}
    deployment(cluster, "slow", probe, ready_after="3s")
    deployment(cluster, "never", ready=False)
    (first,) = running(cluster, "app=slow", 1)
    stage.running(stand_in(cluster, cluster.get("Pod", first)))

    def heir():
        statuses = (job.get("status", {}) for job in cluster.list("GpuJob"))
        return next((one for one in statuses if "it replaces a pod" in one.get("message", "")), None)

    status = cluster.wait(heir)
    assert (status["phase"], status["attempt"], status["requeue"]["count"]) == ("Pending", 0, 1)


def test_a_pod_that_cannot_start_is_explained(stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    stage.submit("volume", task(mount_error=True))
    stage.submit("hangs", several(init=[BOARD], board={"duration": "never"}))
    stage.submit("fails", several(init=[BOARD], board={"exit_code": 2}))
    stage.until("volume", phase="Admitted", saying='configmap "data" not found')
    stage.until("hangs", phase="Admitted", saying="init container board is still running")
    stage.until("fails", phase="Failed", saying="init container board exited with code 2")
