"""Two replicas on one control plane."""

import pytest

from gpuyard.api import names
from tests.controller.yard import task
from tests.support.operator import Operator
from tests.support.promises import promises_hold


@pytest.fixture
def standby(cluster, operator):
    second = Operator(cluster.sandbox, "standby")
    second.begin_test()
    second.start()
    assert second.get("/readyz") == (200, "standing by\n")
    yield second
    second.kill()


def lease(cluster):
    return cluster.get("Lease", names.LEASE, names.SYSTEM_NAMESPACE)


def leads(cluster, replica):
    return lease(cluster)["metadata"]["annotations"][names.ADDRESS_ANNOTATION].endswith(f":{replica.port}")


def test_a_standby_replaces_a_frozen_leader_which_then_acts_no_more(yard, cluster, operator, standby):
    yard.set_up(nodes=1, gpus=4)
    yard.run("old", task(gpus=2))
    pods, decided = yard.pod_uids("old"), len(operator.decisions())
    assert not standby.decisions()

    with operator.frozen():
        yard.submit("first", task(gpus=2))
        yard.submit("second", task(gpus=2))
        cluster.wait(lambda: leads(cluster, standby), "the standby to lead", timeout=20)
        yard.until("first", phase="Running")
    cluster.wait(lambda: operator.get("/readyz") == (200, "standing by\n"))

    assert len(operator.decisions()) == decided and leads(cluster, standby)
    assert yard.pod_uids("old") == pods and not yard.pods("second")
    promises_hold(cluster)


def test_a_leader_that_is_told_to_stop_hands_over_without_the_lease_running_out(
    yard, cluster, operator, standby
):
    yard.set_up()
    assert operator.stop() == 0
    given_up = lease(cluster)["spec"]
    assert given_up["holderIdentity"] == "" or leads(cluster, standby)
    yard.run("job")
    assert standby.decisions(action="Start", job="default/job")


def test_deleting_the_lease_does_not_unseat_the_leader(yard, cluster, operator, standby):
    yard.set_up()
    cluster.delete("Lease", names.LEASE, names.SYSTEM_NAMESPACE)
    cluster.wait(lambda: cluster.find("Lease", names.LEASE, names.SYSTEM_NAMESPACE))
    yard.run("job")
    assert leads(cluster, operator) and not standby.decisions()


def test_a_standby_that_is_told_to_stop_leaves_the_lease_alone(cluster, operator, standby):
    holder = lease(cluster)["spec"]["holderIdentity"]
    assert standby.stop() == 0
    assert lease(cluster)["spec"]["holderIdentity"] == holder
