"""Each kind waits, starts whole, is evicted and finishes, under its own controller."""

import pytest

from gpuyard.api.names import PROTECTION
from gpuyard.kube import ApiError
from tests.kinds import objects
from tests.kinds.objects import JOBSET_EXCLUSIVE, replicated_job
from tests.kinds.questions import PATIENCE, all_run, bound, stand_ins, theirs
from tests.scenarios.adopting import event, marks
from tests.scenarios.stage import RACK, flavor, nodes, task, team
from tests.support.cluster import condition
from tests.support.promises import promises_hold


def evict(stage, name, attempt, owner):
    cluster = stage.cluster
    stage.submit("owner", owner)
    cluster.wait(lambda: stage.status("owner").get("phase") == "Running", timeout=PATIENCE)
    status = stage.until(name, phase="Pending", attempt=attempt)
    assert (status["lastStop"]["reason"], status["lastStop"]["by"]) == ("Preempted", "default/owner")
    cluster.wait(lambda: not bound(cluster), timeout=PATIENCE)
    stage.remove("owner")


LIVES = {
    # The controllers, the object, its pods, those that decide its end, and how that reads.
    "JobSet": (["jobset"], objects.job_set(), 2, "", "Completed"),
    "PyTorchJob": (["training-operator"], objects.pytorch_job(), 2, "master", "Succeeded"),
    "MPIJob": (["mpi-operator"], objects.mpi_job(), 3, "launcher", "Succeeded"),
    "RayJob": (["kuberay"], objects.ray_job(), 4, "submitter", None),
    "RayCluster": (["kuberay"], objects.ray_cluster(), 3, None, None),
    "LeaderWorkerSet": (["lws"], objects.leader_worker_set(), 2, None, None),
    "LeaderReady": (["lws"], objects.leader_worker_set("LeaderReady"), 2, None, None),
}


@pytest.mark.parametrize("kind", LIVES)
def test_it_waits_starts_whole_is_evicted_and_ends(stage, cluster, others, kind):
    controllers, body, size, last, success = LIVES[kind]
    others.start(*controllers)
    stage.configure(nodes(2, gpus=2), flavor(), team("a", 4), team("b"))
    stage.run("blocker", task(1, 2))
    cluster.create(body)
    (name,) = stand_ins(cluster)
    stage.until(name, phase="Pending", reason="WaitingForQuota", saying="needs 4 k80 GPUs")
    assert not bound(cluster)

    stage.remove("blocker")
    for pod in all_run(cluster, size):
        assert PROTECTION.items() <= pod["metadata"]["annotations"].items()
    stage.running(name, "Borrowed")
    evict(stage, name, 1, task(1, 2))
    pods = all_run(cluster, size)
    stage.running(name, "Borrowed", attempt=2)
    promises_hold(cluster)

    if last is None:
        cluster.delete(body["kind"], "work")
        for pod in [] if others.real else pods:  # The garbage collector may not know the kind yet.
            cluster.delete("Pod", pod["metadata"]["name"])
        cluster.wait(lambda: not cluster.list("GpuJob"), timeout=PATIENCE)
        return
    for pod in (pod for pod in pods if last in pod["metadata"]["annotations"]["gpuyard.io/seat"]):
        # Only a Ray that really runs could report a success.
        cluster.tell_pod(pod["metadata"]["name"], exit_code=0 if success else 1)
    cluster.wait(lambda: "finishedAt" in stage.status(name), timeout=PATIENCE)
    stage.until(name, phase="Succeeded" if success else "Failed", attempt=2)
    assert not success or condition(cluster.get(body["kind"], "work"), success)["status"] == "True"
    cluster.wait(lambda: not any(pod["status"]["phase"] == "Running" for pod in theirs(cluster)))


def test_an_eight_node_train_job_survives_three_evictions_and_a_restart(stage, cluster, others):
    others.start("jobset", "trainer")
    stage.configure(nodes(8), flavor(), team("a", 32), team("b"))
    cluster.create(objects.runtime())
    cluster.wait(lambda: _accepted(cluster, objects.train_job(8, 4)))
    (name,) = stand_ins(cluster)
    for attempt in (1, 2, 3):
        assert len({pod["spec"]["nodeName"] for pod in all_run(cluster, 8)}) == 8
        stage.running(name, "Borrowed", attempt)
        evict(stage, name, attempt, task())
    pods = all_run(cluster, 8)
    stage.operator.restart()
    for pod in pods:
        cluster.tell_pod(pod["metadata"]["name"], exit_code=0)
    stage.until(name, phase="Succeeded", attempt=4)
    assert condition(cluster.get("TrainJob", "work"), "Complete")["status"] == "True"
    assert not cluster.get("Job", "work-node-0")["status"].get("failed")


def _accepted(cluster, body):
    """Trainer's webhook refuses it until it has seen the runtime."""
    try:
        return cluster.create(body)
    except ApiError as error:
        raise AssertionError(error) from None


@pytest.mark.parametrize("kind", ["JobSet", "LeaderWorkerSet"])
def test_under_exclusive_topology_each_group_gets_a_rack_of_its_own(stage, cluster, others, kind):
    others.start("jobset" if kind == "JobSet" else "lws")
    # Packing alone would put all four pods into the first rack.
    stage.configure(nodes(6, per_rack=3), flavor(racks=True), team("b", 24))
    pairs = objects.job_set(replicated_job("node", 2, replicas=2), notes={JOBSET_EXCLUSIVE: RACK})
    cluster.create(pairs if kind == "JobSet" else objects.leader_worker_set(exclusive=True, groups=2))
    racks = {}
    for pod in all_run(cluster, 4):
        labels = pod["metadata"]["labels"]
        group = labels.get("jobset.sigs.k8s.io/job-index", labels.get(objects.LWS + "group-index"))
        rack = cluster.get("Node", pod["spec"]["nodeName"])["metadata"]["labels"][RACK]
        racks.setdefault(group, set()).add(rack)
    assert sorted(map(sorted, racks.values())) == [["r0"], ["r1"]]
    for name in stand_ins(cluster, 1 if kind == "JobSet" else 2):
        stage.running(name)


def test_a_job_that_follows_another_has_its_room_and_is_not_late_meanwhile(stage, cluster, others):
    others.start("jobset")
    stage.configure(nodes(1), flavor(), team("a", 4), team("b"))
    train = replicated_job("train", 2, 1, dependsOn=[{"name": "fetch", "status": "Complete"}])
    cluster.create(objects.job_set(replicated_job("fetch"), train))
    (name,), (fetch,) = stand_ins(cluster), all_run(cluster, 1)
    stage.running(name, "Borrowed")
    stage.reports("ResourceFlavor", "k80", used=4)
    cluster.tell_pod(fetch["metadata"]["name"], exit_code=0)
    all_run(cluster, 2)
    stage.reports("ResourceFlavor", "k80", used=2)
    evict(stage, name, 1, task(1, 4))
    all_run(cluster, 2)
    stage.running(name, "Borrowed", attempt=2)
    stage.reports("ResourceFlavor", "k80", used=2)


def test_a_ray_cluster_shrinks_in_place_grows_when_requeued_and_ends_at_its_time_limit(
    stage, cluster, others
):
    others.start("kuberay")
    stage.configure(nodes(2), flavor(), team("b", 8))
    cluster.create(objects.ray_cluster())
    (name,), _ = stand_ins(cluster), all_run(cluster, 3)

    def resize(replicas):
        change = [{"op": "replace", "path": "/spec/workerGroupSpecs/0/replicas", "value": replicas}]
        cluster.patch("RayCluster", "work", change, type="json")

    resize(1)
    stage.reports("ResourceFlavor", "k80", used=2)
    resize(3)
    assert "suspend it" in event(cluster, "work", "PodsWaiting")
    stage.running(name)
    cluster.patch("RayCluster", "work", {"spec": {"suspend": True}})
    stage.running(name, attempt=2)
    all_run(cluster, 4)
    cluster.patch("RayCluster", "work", {"metadata": {"annotations": marks(time_limit="1s")}})
    stage.until(name, phase="Failed", reason="TimeLimit")
    cluster.wait(lambda: not theirs(cluster) and cluster.get("RayCluster", "work")["spec"]["suspend"])
