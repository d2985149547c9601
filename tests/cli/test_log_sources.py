"""Which container's log is shown, for the statuses that kubelets report. tests/nodes/ has real ones."""

import pytest

from gpuyard.views.containers import obstacle, source, wanted

RUNNING = {"state": {"running": {}}, "started": True}
WAITING = {"state": {"waiting": {"reason": "PodInitializing"}}}
UNPULLED = {"state": {"waiting": {"reason": "ErrImagePull", "message": "not found"}}}


def ended(code, reason="Error", **more):
    return {"state": {"terminated": {"exitCode": code, "reason": reason, **more}}}


def looping(last):
    return {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": last["state"]}


def pod(main=WAITING, **inits):
    """An init container named proxy is a sidecar."""
    specs = [{"name": name} | ({"restartPolicy": "Always"} if name == "proxy" else {}) for name in inits]
    return {
        "metadata": {"name": "p"},
        "spec": {"containers": [{"name": "main"}], "initContainers": specs},
        "status": {
            "containerStatuses": [{"name": "main"} | main],
            "initContainerStatuses": [{"name": name} | status for name, status in inits.items()],
        },
    }


@pytest.mark.parametrize(
    ("given", "container", "note"),
    [
        (pod(RUNNING, fetch=ended(0)), "main", ""),
        (pod(looping(ended(137, "OOMKilled"))), "main", "last run, which exited with 137 (OOMKilled)"),
        (pod(a=ended(0), proxy=RUNNING, b=RUNNING, c=WAITING), "b", "init container b; it is running"),
        (pod(proxy=ended(137), b=ended(3)), "b", "init container b; it exited with 3"),
        (pod(a=looping(ended(3))), "a", "it waits (CrashLoopBackOff)"),
        (pod(proxy=RUNNING | {"started": False}, b=WAITING), "proxy", "init container proxy"),
    ],
)
def test_the_log_is_of_the_container_that_matters(given, container, note):
    found = source(given, None)
    assert found.container == container
    assert note in found.note and bool(note) == bool(found.note)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (pod(UNPULLED, a=ended(0), proxy=RUNNING), "container main: ErrImagePull: not found"),
        (pod(a=ended(0), b=UNPULLED), "init container b: ErrImagePull: not found"),
        (
            pod(looping(ended(128, "StartError", message="no pyhton"))),
            "container main: StartError: no pyhton",
        ),
        (pod() | {"status": {"reason": "Evicted", "message": "low on disk"}}, "Evicted: low on disk"),
    ],
)
def test_without_a_log_the_kubelet_is_quoted(given, words):
    assert (source(given, None), obstacle(given)) == (None, words)


@pytest.mark.parametrize(
    ("resources", "annotation", "expected"),
    [
        ({"limits": {"rdma/hca": "1"}}, None, "board"),
        ({"limits": {"nvidia.com/gpu": "0"}}, None, "board"),
        ({"limits": {"amd.com/gpu": "1"}}, None, "main"),
        ({"claims": [{"name": "gpus"}]}, "gone", "main"),
        ({"limits": {"nvidia.com/gpu": "1"}}, "board", "board"),
    ],
)
def test_the_default_is_the_annotated_container_else_one_with_gpus_else_the_first(
    resources, annotation, expected
):
    given = {
        "metadata": {"annotations": {"kubectl.kubernetes.io/default-container": annotation}},
        "spec": {"containers": [{"name": "board"}, {"name": "main", "resources": resources}]},
    }
    assert wanted(given, None) == expected


def test_the_kubelet_is_asked_for_a_previous_run_only_while_another_is_running():
    last = {"lastState": ended(7)["state"]}
    states = (RUNNING | last, ended(7) | last, looping(ended(7)))
    assert [source(pod(state), None, previous=True).previous for state in states] == [True, False, False]
    assert source(pod(ended(7)), None, previous=True) is None


def test_a_container_that_could_not_start_outweighs_how_its_pod_was_ended():
    given = pod(ended(128, "StartError", message="no pyhton"))
    given["status"]["reason"] = "DeadlineExceeded"
    assert obstacle(given) == "container main: StartError: no pyhton"
