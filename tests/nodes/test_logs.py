"""`gpuyard logs` on what real kubelets report of pods that don't simply run."""

import subprocess
import sys

import pytest

from tests.nodes.jobs import UNTIL_STOPPED, container, task

MAIN = container(f"echo training; {UNTIL_STOPPED}", gpus=1)
GATE = container("echo fetching; until [ -e /tmp/go ]; do sleep 0.2; done", name="fetch")
SIDECAR = container(f"echo proxying; {UNTIL_STOPPED}", name="proxy", restartPolicy="Always")
TASKS = {
    "hangs": task(container("echo training", gpus=1), initContainers=[SIDECAR, GATE]),
    "fails": task(MAIN, initContainers=[container("echo no such bucket; exit 3", name="fetch")]),
    "unmounted": task(MAIN, volumes=[{"name": "c", "configMap": {"name": "absent"}}]),
    "typo": task(MAIN | {"command": ["pyhton"]}),
    "pair": task(container(f"echo serving; {UNTIL_STOPPED}", name="board"), MAIN),
    "crashes": task(container("echo out of luck; exit 7", gpus=1), restartPolicy="OnFailure"),
}
TASKS["unmounted"]["template"]["spec"]["containers"] = [
    MAIN | {"volumeMounts": [{"name": "c", "mountPath": "/c"}]}
]


@pytest.fixture(scope="module", autouse=True)
def jobs(cluster, yard):
    """All at once, since each takes seconds to get where its test wants it."""
    cluster.install(image=False)
    yard.set_up()
    for name, own in TASKS.items():
        yard.submit(name, own, maxRetries=20 if name == "crashes" else 0)


def reaches(cluster, yard, job, statuses, state):
    def reached():
        (pod,) = yard.pods(job) or [{"status": {}}]
        return any(state in str(one["state"]) for one in pod["status"].get(statuses, ())[-1:]) and pod

    return cluster.wait(reached, f"a container of {job} to be {state}", timeout=90)


def test_an_init_container_that_hangs_is_shown_and_followed_into_the_main_one(cluster, yard):
    pod = reaches(cluster, yard, "hangs", "initContainerStatuses", "running")["metadata"]["name"]
    said = cluster.gpuyard("logs", "hangs")
    assert "fetching" in said and "log of init container fetch; it is running" in said
    assert cluster.gpuyard("logs", "hangs", "-c", "proxy") == "proxying\n"
    assert "has no log of main" in cluster.gpuyard("logs", "hangs", "-c", "main", fails=True)

    command = [sys.executable, "-m", "gpuyard", "logs", "hangs", "-f", "--kubeconfig", cluster.kubeconfig]
    with cluster.network():
        following = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    with following:
        assert following.stdout.readline() == "fetching\n"
        cluster.kubectl("exec", pod, "-c", "fetch", "--", "sh", "-c", "(sleep 1; touch /tmp/go) >&- 2>&- &")
        assert following.stdout.read() == "training\n"
    assert following.returncode == 0


def test_an_init_container_that_failed_is_shown(cluster, yard):
    yard.until("fails", phase="Failed")
    for flags in ((), ("-f",)):
        said = cluster.gpuyard("logs", "fails", *flags)
        assert "no such bucket" in said and "init container fetch; it exited with 3" in said


def test_a_pod_without_a_log_says_why_in_the_kubelets_words(cluster, yard):
    cluster.wait(lambda: cluster.list("Event", fields="reason=FailedMount"), timeout=90)
    assert 'configmap "absent" not found' in cluster.gpuyard("logs", "unmounted", fails=True)
    yard.until("typo", phase="Failed")
    said = cluster.gpuyard("logs", "typo", fails=True)
    assert "StartError" in said and "pyhton" in said


def test_the_container_with_gpus_is_the_default(cluster, yard):
    yard.until("pair", phase="Running")
    assert cluster.gpuyard("logs", "pair") == "training\n"
    assert "it has board, main" in cluster.gpuyard("logs", "pair", "-c", "mian", fails=True)
    assert "no earlier run" in cluster.gpuyard("logs", "pair", "--previous", fails=True)


def test_a_container_that_keeps_crashing_shows_its_last_run(cluster, yard):
    reaches(cluster, yard, "crashes", "containerStatuses", "CrashLoopBackOff")
    assert "out of luck" in cluster.gpuyard("logs", "crashes")
    assert "out of luck" in cluster.gpuyard("logs", "crashes", "--previous")
