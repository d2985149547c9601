"""A borrower whose pods end by themselves just as it is evicted has finished, and is not run again."""

import pytest

from tests.controller.yard import Yard, task


@pytest.fixture
def yard(cluster, operator):
    operator.start()
    ready = Yard(cluster)
    ready.set_up(a=4, b=0)
    return ready


def phases(yard):
    return [pod["status"]["phase"] for pod in yard.pods("borrower")]


def borrow(yard, **options):
    yard.run("borrower", task(replicas=2, gpus=2, **options), team="b")
    yard.cluster.wait(lambda: phases(yard) == ["Running"] * 2)


def finish(yard):
    yard.finish("borrower")
    yard.cluster.wait(lambda: phases(yard) == ["Succeeded"] * 2)


def test_it_ends_while_the_watch_of_pods_is_behind(yard, proxy):
    borrow(yard)
    proxy.muted = lambda path: path.endswith("/pods")
    finish(yard)
    yard.submit("owner", task(gpus=4))
    yard.until("owner", phase="Admitted")
    proxy.end_watches(expired=True)
    yard.until("borrower", phase="Succeeded", attempt=1)
    assert len(yard.pods("borrower")) == 2


def test_it_ends_while_the_operator_is_down_between_storing_the_eviction_and_deleting(yard, operator, proxy):
    borrow(yard)
    stops = ("DELETE", "PATCH")  # the first replica is halted, to keep its log
    proxy.fault = lambda request: "held" if request.method in stops and "/pods/" in request.path else None
    yard.submit("owner", task(gpus=4))
    yard.until("borrower", phase="Pending")
    with operator.down():
        proxy.fault = lambda request: None
        finish(yard)
    yard.until("owner", phase="Running")
    yard.until("borrower", phase="Succeeded", attempt=1)


def test_a_replica_above_the_minimum_counts_too(cluster, yard, proxy):
    borrow(yard, minimum=1)
    gang, extra = (pod["metadata"]["name"] for pod in yard.pods("borrower"))
    proxy.muted = lambda path: path.endswith("/pods")
    cluster.tell_pod(extra, duration="0s")
    cluster.wait(lambda: phases(yard) == ["Running", "Succeeded"])
    yard.submit("owner", task(gpus=2))
    yard.until("owner", phase="Admitted")
    proxy.end_watches(expired=True)
    cluster.tell_pod(gang, duration="0s")
    yard.until("borrower", phase="Succeeded", attempt=1)
    assert len(yard.pods("borrower")) == 2


def test_its_kubelet_reports_the_end_just_after_it_was_halted(cluster, yard):
    yard.run("borrower", task(gpus=4, stop_delay="never"), team="b")
    cluster.wait(lambda: phases(yard) == ["Running"])
    yard.submit("owner", task(gpus=4))
    (pod,) = cluster.wait(
        lambda: [p for p in yard.pods("borrower") if p["spec"].get("activeDeadlineSeconds")]
    )
    cluster.patch("Pod", pod["metadata"]["name"], {"status": {"phase": "Succeeded"}}, subresource="status")
    yard.until("owner", phase="Running")
    yard.until("borrower", phase="Succeeded", attempt=1)
