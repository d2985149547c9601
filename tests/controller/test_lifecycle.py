"""A job's life on a real control plane: its pods, its Service, its Events, and what each costs in writes."""

import json
import time

import pytest

from tests.controller.yard import manifest, task, written


def env(pod):
    return {variable["name"]: variable["value"] for variable in pod["spec"]["containers"][0]["env"]}


def test_a_plain_gang_takes_two_status_writes_and_one_event(cluster, operator, yard):
    yard.set_up(nodes=2, gpus=4)
    yard.run("train", task(replicas=2, gpus=4, ready_after="1s"))
    cluster.wait(lambda: yard.events("train") == ["Admitted"])

    about_the_job = [written(w) for w in yard.writes() if "train" in w["objectRef"].get("name", "")]
    assert about_the_job[0] == "gpujobs/status"
    assert sorted(about_the_job) == ["events", "gpujobs/status", "gpujobs/status", "pods", "pods", "services"]
    assert {pod["spec"]["nodeName"] for pod in yard.pods("train")} == {"node-1", "node-2"}
    assert [decision["action"] for decision in operator.decisions(job="default/train")] == ["Claim", "Start"]


def test_h7_tasks_find_each_other_and_the_job_ends_with_its_success_task(cluster, yard):
    yard.set_up(nodes=2, gpus=4)
    yard.run("tf", task("worker", gpus=4), task("ps"), successTasks=["worker"], framework="TensorFlow")
    service = cluster.get("Service", "tf")["spec"]
    pods = {env(pod)["GPUYARD_TASK"]: pod for pod in yard.pods("tf")}

    assert (service["clusterIP"], service["publishNotReadyAddresses"]) == ("None", True)
    for name, pod in pods.items():
        assert service["selector"].items() <= pod["metadata"]["labels"].items()
        assert (pod["spec"]["hostname"], pod["spec"]["subdomain"]) == (f"{name}-0", "tf")
        assert json.loads(env(pod)["TF_CONFIG"]) == {
            "cluster": {"worker": ["worker-0.tf:2222"], "ps": ["ps-0.tf:2222"]},
            "task": {"type": name, "index": 0},
        }

    cluster.tell_pod(pods["worker"]["metadata"]["name"], exit_code=0, duration="0s")
    yard.until("tf", phase="Succeeded")
    cluster.wait(lambda: yard.pod_uids("tf") == {pods["worker"]["metadata"]["uid"]})


def test_suspend_stops_the_pods_and_resuming_makes_new_ones(cluster, yard):
    yard.set_up()
    yard.run("train", task(replicas=2))
    first = {pod["metadata"]["name"] for pod in yard.pods("train")}

    cluster.patch("GpuJob", "train", {"spec": {"suspend": True}})
    yard.until("train", phase="Suspended", observedGeneration=2)
    cluster.wait(lambda: not yard.pods("train"))

    cluster.patch("GpuJob", "train", {"spec": {"suspend": False}})
    yard.until("train", phase="Running", attempt=2, observedGeneration=3)
    assert first.isdisjoint(pod["metadata"]["name"] for pod in yard.pods("train"))
    cluster.wait(lambda: yard.events("train") == ["Admitted", "Admitted", "Suspended"])


def test_a_failing_job_is_retried_and_its_pods_stay_for_their_logs(cluster, yard):
    yard.set_up()
    yard.submit(
        "crash", task(duration="100ms", exit_code=3), maxRetries=1, waitForPodsReady={"backoffBaseSeconds": 1}
    )
    yard.until("crash", phase="Failed", attempt=2, saying="3")

    assert sorted(env(pod)["GPUYARD_ATTEMPT"] for pod in yard.pods("crash")) == ["1", "2"]
    cluster.wait(lambda: yard.events("crash") == ["Admitted", "Admitted", "Failed", "PodFailed"])


def test_a_finished_job_is_deleted_when_its_ttl_has_passed(cluster, yard):
    yard.set_up()
    yard.submit("kept", task(duration="0s"))
    submitted = time.monotonic()
    yard.submit("brief", task(duration="0s"), ttlSecondsAfterFinished=2)
    yard.until("brief", phase="Succeeded")

    cluster.wait(lambda: not cluster.find("GpuJob", "brief"))
    assert time.monotonic() - submitted >= 2
    assert yard.status("kept")["phase"] == "Succeeded"


def test_deleting_a_job_gives_its_gpus_to_the_next(cluster, operator, yard):
    yard.set_up()
    yard.run("first", task(gpus=4))
    yard.submit("next", task(gpus=4))
    yard.until("next", phase="Pending")

    cluster.delete("GpuJob", "first")
    yard.until("next", phase="Running")
    assert not yard.pods("first")
    assert [decision["action"] for decision in operator.decisions(job="default/first")] == [
        "Claim",
        "Start",
        "Release",
    ]


def test_an_orphaning_delete_leaves_the_pods_and_they_still_count(cluster, yard):
    yard.set_up()
    yard.run("first", task(gpus=4))
    pods = yard.pod_uids("first")

    cluster.delete("GpuJob", "first", propagation="Orphan")
    cluster.wait(lambda: not cluster.find("GpuJob", "first"), timeout=60)
    yard.submit("next", task(gpus=4))
    yard.until("next", reason="WaitingForQuota")
    assert yard.pod_uids("first") == pods


def test_a_job_that_is_replaced_under_its_name_gets_its_own_service(cluster, yard):
    yard.set_up()
    yard.run("train", task(replicas=2))
    cluster.delete("GpuJob", "train")
    uid = yard.submit("train", task(replicas=2))["metadata"]["uid"]

    yard.until("train", phase="Running", attempt=1)
    assert cluster.get("Service", "train")["metadata"]["ownerReferences"][0]["uid"] == uid


def test_replicas_above_the_minimum_start_as_room_appears(cluster, yard):
    yard.set_up()
    yard.run("other", task(gpus=2))
    yard.run("elastic", task(replicas=4, minimum=1))
    cluster.wait(lambda: len(yard.pods("elastic")) == 2)

    yard.finish("other")
    cluster.wait(lambda: sorted(env(pod)["GPUYARD_REPLICA"] for pod in yard.pods("elastic")) == list("0123"))
    assert yard.status("elastic")["attempt"] == 1


@pytest.mark.parametrize("name", ["7.llama.v2", "x" * 63])
def test_any_name_that_the_crd_accepts_works(cluster, yard, name):
    yard.set_up()
    yard.run(name, task("9" * 50, replicas=2), framework="PyTorch")

    (service,) = cluster.list("Service", labels=f"gpuyard.io/job={name}")
    for pod in yard.pods(name):
        assert env(pod)["GPUYARD_JOB"] == name
        assert env(pod)["MASTER_ADDR"] == f"{'9' * 50}-0.{service['metadata']['name']}"
    cluster.wait(lambda: yard.events(name) == ["Admitted"])


def test_f18_nothing_is_written_while_nothing_changes(cluster, operator, yard):
    yard.set_up()
    yard.run("busy", task(gpus=4))
    yard.submit("waiting", task(gpus=4))
    yard.until("waiting", reason="WaitingForQuota")
    cluster.wait(lambda: cluster.get("VirtualCluster", "a")["status"].get("waiting") == 1)
    cluster.wait(lambda: cluster.get("ResourceFlavor", "gpu")["status"].get("used") == 4)
    cluster.wait(lambda: yard.events("waiting") == ["WaitingForQuota"])
    settled = len(yard.writes())

    # A restart looks at everything again. The new flavor's status shows that it has.
    operator.restart()
    cluster.apply(manifest("ResourceFlavor", "x", {"resourceName": "example.com/npu"}))
    cluster.wait(lambda: yard.writes(name="x"))
    assert [write["objectRef"]["name"] for write in yard.writes()[settled:]] == ["x"]
