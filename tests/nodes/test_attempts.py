"""Each way in which a real kubelet ends, evicts, restarts or loses a pod. Jobs wait side by side."""

import pytest

from tests.nodes.jobs import UNTIL_STOPPED, container, task
from tests.scenarios.adopting import join
from tests.support.cluster import condition

BOARD = container(name="board")
SHORT = {"terminationGracePeriodSeconds": 1}
PATIENCE = {"waitForPodsReady": {"timeout": "2m", "recoveryTimeout": "3s"}}


@pytest.fixture(scope="module", autouse=True)
def _installed(cluster, yard):
    cluster.install(replicas=1, image=False)
    yard.set_up(a=24)


@pytest.fixture(autouse=True)
def _no_jobs_left(cluster):
    yield
    cluster.kubectl("delete", "gpujobs,jobs", "--all", "--wait=false")


def on(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node}}


def batch_job(name, *containers):
    meta = {"name": name, "labels": {"gpuyard.io/virtual-cluster": "a"}}
    meta["annotations"] = {"gpuyard.io/ready-timeout": "20s"}
    template = {"spec": {"restartPolicy": "Never", "containers": list(containers)}}
    spec = {"suspend": True, "backoffLimit": 0, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": meta, "spec": spec}


def test_containers_are_judged_and_what_keeps_them_from_starting_is_told(cluster, yard):
    fails, sidecar = container("echo last words; sleep 2; exit 7", 1), container("sleep 999", name="proxy")
    hog = container("head -c 200m /dev/zero | tail", 1)
    hog["resources"]["limits"]["memory"] = "32Mi"
    probed = container(gpus=1, readinessProbe={"exec": {"command": ["true"]}, "initialDelaySeconds": 40})
    missing = {"volumes": [{"name": "data", "configMap": {"name": "absent"}}]}
    mounting = container(gpus=1, volumeMounts=[{"name": "data", "mountPath": "/data"}])
    yard.submit("board", task(fails, BOARD))
    yard.submit("sidecar", task(fails, initContainers=[sidecar | {"restartPolicy": "Always"}], **SHORT))
    yard.submit("helped", task(container("sleep 12", 1), container("true", name="fetch")), **PATIENCE)
    yard.submit("lingers", task(container("echo done", 1), BOARD), **PATIENCE)
    yard.submit("crashes", task(fails, restartPolicy="OnFailure"), maxRetries=1)
    yard.submit("oom", task(hog))
    yard.submit("slow", task(probed), waitForPodsReady={"timeout": "30s"})
    yard.submit("volume", task(mounting, **missing))
    yard.submit("init", task(initContainers=[container(name="fetch")]))
    adopted = join(cluster, batch_job("job-fails", fails, BOARD))
    join(cluster, batch_job("job-lingers", container("echo done", 1), BOARD))

    for name in ("board", "sidecar", "crashes", adopted):
        yard.until(name, phase="Failed", attempt=1, saying="container main exited with code 7")
    yard.until("oom", phase="Failed", saying="OOMKilled")
    yard.until("volume", saying='configmap "absent" not found')
    yard.until("init", saying="init container fetch is still running")
    for name in ("helped", "lingers"):
        yard.until(name, phase="Succeeded", attempt=1)
    yard.until("slow", phase="Running", attempt=1)
    for name, words in (("board", "last words"), ("crashes", "last words"), ("lingers", "done")):
        cluster.wait(lambda name=name: yard.pods(name)[0]["status"]["phase"] == "Failed")
        assert words in yard.log(yard.pods(name)[0])
    cluster.wait(lambda: condition(cluster.get("Job", "job-fails"), "Failed"))
    cluster.wait(lambda: condition(cluster.get("Job", "job-lingers"), "Complete"), timeout=60)

    def helper_has_stopped():
        (pod,) = cluster.list("Pod", labels="job-name=job-lingers")
        return all("terminated" in one["state"] for one in pod["status"]["containerStatuses"])

    cluster.wait(helper_has_stopped)


def test_a_kubelets_restart_changes_nothing_and_a_reboot_or_a_drain_spends_no_retry(cluster, yard):
    for name, node, policy in (("stays", 1, "Never"), ("never", 2, "Never"), ("again", 2, "OnFailure")):
        yard.submit(name, task(container(gpus=2), restartPolicy=policy, **on(f"node-{node}")))
    yard.submit("no-gpus", task(container(), **on("node-2")))
    yard.submit("drained", task(container(gpus=2), **on("node-3")))
    for name in ("stays", "never", "again", "no-gpus", "drained"):
        yard.until(name, phase="Running", attempt=1)
    before = yard.status("stays")

    cluster.nodes["node-2"].kill()
    cluster.nodes["node-2"].boot()
    cluster.nodes["node-1"].restart_kubelet()
    cluster.kubectl("drain", "node-3", "--timeout=60s")
    cluster.kubectl("uncordon", "node-3")

    def restarted(name):
        status = yard.status(name)
        assert status["phase"] == "Running" and status["attempt"] > 1, status
        return not status.get("failures")

    for name in ("never", "again", "no-gpus", "drained"):
        cluster.wait(lambda name=name: restarted(name), name, timeout=120)
    cluster.nodes["node-1"].wait_until_ready()
    assert yard.status("stays") == before


def test_a_pod_that_its_kubelet_evicts_for_its_memory_backs_off_and_its_peer_is_excused(cluster, yard):
    node = cluster.nodes["node-3"]
    kibibytes = int(cluster.get("Node", "node-3")["status"]["capacity"]["memory"].removesuffix("Ki"))
    threshold = {"memory.available": f"{kibibytes - 1200 * 1024}Ki"}
    node.restart_kubelet(evictionHard=threshold, evictionPressureTransitionPeriod="1s")
    cluster.wait(lambda: cluster.get("Node", "node-3")["status"]["allocatable"]["memory"] == "1200Mi")
    node.wait_until_ready()
    fills = "httpd -p 80; sleep 5; head -c 1190m /dev/zero >/memory/hog; " + UNTIL_STOPPED
    hog = container(fills, 1, volumeMounts=[{"name": "memory", "mountPath": "/memory"}])
    volumes = [{"name": "memory", "emptyDir": {"medium": "Memory"}}]
    peer = container(
        "until nc -z hog-0.greedy 80; do sleep 1; done; "
        "while nc -z -w 2 hog-0.greedy 80; do sleep 0.2; done; exit 1",
        1,
    )
    tasks = (
        task(hog, name="hog", volumes=volumes, **on("node-3")),
        task(peer, name="peer", **on("node-1"), **SHORT),
    )
    yard.submit("greedy", *tasks, waitForPodsReady={"backoffLimitCount": 0})
    status = yard.until("greedy", phase="Deactivated", saying="has larger consumption of memory", timeout=60)
    assert (status["reason"], status.get("failures")) == ("PodEvicted", None)


def test_a_sweep_repeats_only_its_failed_index_and_the_job_after_it_reads_the_results(cluster, yard):
    defaults = {"jobDefaults": {"perGpu": {"cpu": "100m", "memory": "64Mi"}}}
    cluster.patch("VirtualCluster", "a", {"spec": defaults})
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    cluster.create(
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "out"}, "spec": spec}
    )

    def mounting(script):
        main = container(script, 1, volumeMounts=[{"name": "out", "mountPath": "/out"}])
        return task(main, volumes=[{"name": "out", "persistentVolumeClaim": {"claimName": "out"}}])

    fails_once = "echo $GPUYARD_INDEX >> /out/ran; [ $GPUYARD_INDEX != 1 ] || ! mkdir /out/once"
    yard.submit("sweep", mounting(fails_once), array={"indexes": "0-2"}, maxRetries=0)
    yard.submit("report", mounting("sort /out/ran | xargs"), after=[{"job": "sweep"}])
    counts = yard.until("sweep", phase="Failed")["array"]
    assert (counts["succeeded"], counts["failed"]) == ("0,2", "1")
    yard.until("report", reason="DependencyFailed")

    cluster.gpuyard("retry", "sweep", "report")
    yard.until("report", phase="Succeeded")
    assert cluster.gpuyard("logs", "report") == "0 1 1 2\n"
    (pod,) = yard.pods("report")
    requests = pod["spec"]["containers"][0]["resources"]["requests"]
    assert (requests["cpu"], requests["memory"]) == ("100m", str(64 << 20))
    cluster.patch("VirtualCluster", "a", {"spec": {"jobDefaults": None}})
