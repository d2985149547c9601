"""The nodes behave like real ones in each way on which the other tests rely."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.nodes.fixture import MISSING_IMAGE, real_cluster
from tests.nodes.fixture.leftovers import remove_abandoned
from tests.nodes.fixture.programs import ROOT
from tests.nodes.jobs import UNTIL_STOPPED, container, pod


@pytest.fixture(scope="module")
def cluster():
    with real_cluster(2) as running:
        yield running


def status(cluster, name, phase):
    def reached():
        found = cluster.get("Pod", name)["status"]
        return found["phase"] == phase and found

    return cluster.wait(reached, f"{name} to be {phase}", timeout=90)


def test_pods_and_the_test_reach_a_service_on_another_node(cluster):
    server = pod("server", container(f"echo hello > /tmp/index.html; httpd -h /tmp; {UNTIL_STOPPED}"))
    server["metadata"]["labels"] = {"app": "server"}
    server["spec"]["nodeName"] = "node-2"
    spec = {"selector": {"app": "server"}, "ports": [{"port": 80}]}
    service = cluster.apply(
        server, {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec}
    )
    for node in cluster.nodes:
        cluster.apply(pod(node, container("until wget -qO- http://web; do sleep 1; done"), nodeName=node))
    for node in cluster.nodes:
        status(cluster, node, "Succeeded")
        assert cluster.kubectl("logs", node).endswith("hello\n")
    assert cluster.http(f"http://{service['spec']['clusterIP']}") == (200, "hello\n")
    assert cluster.kubectl("exec", "server", "--", "hostname") == "server\n"


def test_a_volume_follows_its_claim_to_another_node(cluster):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    cluster.apply(
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec}
    )
    mounts = [{"name": "data", "mountPath": "/data"}]
    for node in cluster.nodes:
        writer = pod(
            f"writer-{node}",
            container(f"echo {node} >> /data/visits; cat /data/visits", volumeMounts=mounts),
            volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
            nodeSelector={"kubernetes.io/hostname": node},
            securityContext={"runAsUser": 1234, "fsGroup": 1234},
        )
        cluster.apply(writer)
        status(cluster, f"writer-{node}", "Succeeded")
    assert cluster.kubectl("logs", "writer-node-2") == "node-1\nnode-2\n"


def test_a_missing_image_and_too_much_memory_are_reported(cluster):
    cluster.apply(pod("no-image", container(image=MISSING_IMAGE)))
    cluster.apply(pod("greedy", container("exec tail /dev/zero", resources={"limits": {"memory": "32Mi"}})))
    (ended,) = status(cluster, "greedy", "Failed")["containerStatuses"]
    assert ended["state"]["terminated"]["exitCode"] == 137
    cluster.wait(lambda: "ErrImagePull" in str(cluster.get("Pod", "no-image")["status"]))


def test_the_device_plugin_hands_out_healthy_gpus_also_to_a_new_kubelet(cluster):
    node = cluster.nodes["node-1"]
    node.restart_kubelet()
    node.set_gpu_health(3, healthy=False)
    node.wait_until_ready(gpus=7)
    cluster.apply(pod("seven", container("echo $NVIDIA_VISIBLE_DEVICES", gpus=7), nodeName=node.name))
    status(cluster, "seven", "Succeeded")
    given = cluster.kubectl("logs", "seven").strip().split(",")
    assert sorted(given) == [f"GPU-{index}" for index in range(8) if index != 3]

    node.fail_allocate()
    cluster.apply(pod("refused", container(gpus=1), nodeName=node.name))
    assert status(cluster, "refused", "Failed")["reason"] == "UnexpectedAdmissionError"


def test_a_killed_node_comes_back_without_its_containers(cluster):
    node = cluster.nodes["node-2"]
    cluster.apply(pod("victim", nodeName=node.name))
    status(cluster, "victim", "Running")
    node.kill()
    node.boot()
    status(cluster, "victim", "Failed")
    cluster.apply(
        pod("after", container("nslookup kubernetes.default.svc.cluster.local"), nodeName=node.name)
    )
    status(cluster, "after", "Succeeded")


_HOLD_A_CLUSTER = """
import time
from tests.nodes.fixture import real_cluster
from tests.nodes.jobs import pod
with real_cluster(1) as cluster:
    cluster.apply(pod("running"))
    cluster.wait(lambda: cluster.get("Pod", "running")["status"]["phase"] == "Running", timeout=90)
    print(cluster.folder, flush=True)
    time.sleep(300)
"""


def test_a_killed_run_leaves_nothing_behind_and_other_clusters_alone(cluster):
    def machine():
        files = ("net/route", "sys/kernel/hostname", "sys/vm/overcommit_memory", "sys/kernel/panic")
        return [Path("/proc", name).read_text() for name in (*files, "self/mounts")], os.listdir("/var/lib")

    def processes():
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                about = (process / "cgroup").read_bytes() + (process / "cmdline").read_bytes()
            except OSError:
                continue
            found += [process.name] * (folder.name.encode() in about)
        return found

    before = machine()
    with subprocess.Popen([sys.executable, "-c", _HOLD_A_CLUSTER], cwd=ROOT, stdout=subprocess.PIPE) as run:
        try:
            folder = Path(run.stdout.readline().decode().strip())
            cgroups = list(map(Path, (folder / "node-1.cgroups").read_text().splitlines()))
            assert machine() == before
            assert len(processes()) > 10 and all(group.exists() for group in cgroups)
        finally:
            run.kill()
    cluster.wait(lambda: not processes())
    remove_abandoned()
    assert not any(path.exists() for path in (folder, *cgroups))
    assert cluster.nodes["node-1"].run("hostname") == "node-1\n"
