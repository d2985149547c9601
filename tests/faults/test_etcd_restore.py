"""etcd goes back to a snapshot under a running operator, which has 30 s from the API server's return."""

import pytest

from tests.controller.yard import Yard, task
from tests.support.etcd import Etcd
from tests.support.operator import Operator
from tests.support.promises import promises_hold

MUCH_LATER = 300
"""Revisions, which the restored cluster would take minutes to reach again."""


@pytest.fixture
def operator(cluster):
    """With no proxy in between, it meets the API server's end as it would in a cluster."""
    process = Operator(cluster.sandbox, "restored-operator")
    process.begin_test()
    process.start()
    yield process
    process.kill()
    print(*process.log().splitlines()[-25:], sep="\n")
    assert all("etcd was restored" in entry["exception"] for entry in process.entries(level="error"))


@pytest.mark.parametrize("bump", [False, True], ids=["as-it-was", "bumped"])
@pytest.mark.parametrize("listed", ["before", "after"], ids=["newer-than-the-listing", "older"])
def test_the_operator_goes_by_the_snapshot(cluster, operator, bump, listed):
    yard, etcd = Yard(cluster), Etcd(cluster.sandbox)
    yard.set_up(gpus=8)
    yard.run("deleted-since", task(gpus=6))
    pods = yard.pod_uids("deleted-since")
    etcd.snapshot()
    etcd.advance(MUCH_LATER)
    cluster.delete("GpuJob", "deleted-since")
    yard.run("never-was", task(gpus=8))
    if listed == "after":
        operator.restart()
    etcd.restore(bump=bump)

    yard.submit("large", task(gpus=8))
    yard.submit("small", task(gpus=2))
    cluster.wait(lambda: yard.pods("small"), timeout=30)
    yard.until("large", phase="Pending", reason="WaitingForQuota", saying="uses 8 of")
    yard.until("small", phase="Running")
    assert yard.pod_uids("deleted-since") == pods and not yard.pods("never-was")
    promises_hold(cluster)


def test_a_restore_that_changes_no_object_leaves_no_watch_waiting_for_its_old_revision(cluster, operator):
    yard, etcd = Yard(cluster), Etcd(cluster.sandbox)
    yard.set_up()
    etcd.snapshot()
    etcd.advance(MUCH_LATER)
    cluster.delete("GpuJob", yard.submit("brief", suspend=True)["metadata"]["name"])
    etcd.restore(bump=False)
    yard.submit("next")
    cluster.wait(lambda: yard.pods("next"), timeout=30)
