"""Jobs go where their volumes are, and nobody is evicted for one that can't be mounted."""

import pytest

from tests.scenarios.adopting import replicated, running
from tests.scenarios.stage import flavor, nodes, task, team
from tests.scenarios.ties import (
    HOST,
    ZONE,
    among,
    bind,
    claim,
    mounting,
    storage_class,
    volume,
    zoned,
    zones_of,
)

DEFAULTS = True
LOCAL = "kubernetes.io/no-provisioner"


def test_a_claim_that_does_not_exist_evicts_nobody_and_the_job_starts_when_it_does(stage):
    stage.configure(nodes(3, 8), flavor(), team("a", 24), team("b"))
    for number in range(3):
        stage.run(f"b{number}", task(1, 8), team="b")
    stage.submit("owner", task(1, 8, pod_spec=mounting("dta")))
    stage.waits("owner", "WaitingForVolume", "the claim dta does not exist")
    stage.run("later", task(1, 0))
    assert not stage.stopped()
    bind(stage.cluster, "dta", among(HOST, "k80-2"))
    stage.running("owner")
    assert stage.where("owner") == ["k80-2"] and len(stage.stopped()) == 1


@pytest.mark.parametrize(
    "where", [{"term": among(ZONE, "b")}, {"labels": {ZONE: "b"}}], ids=["affinity", "label"]
)
def test_a_job_starts_in_its_volumes_zone_at_the_first_attempt(stage, where):
    stage.configure(zoned(20), flavor(), team("a", 160))
    bind(stage.cluster, "data", **where)
    stage.submit("job", task(pod_spec=mounting("data")))
    stage.running("job", attempt=1)
    assert zones_of(stage, stage.where("job")) == ["b"]


def test_a_waiting_job_is_told_which_volume_keeps_it_off_idle_nodes(stage):
    stage.configure(zoned(1), flavor(), team("a", 8))
    bind(stage.cluster, "data", among(ZONE, "b"))
    stage.run("first", task(1, 4, on={ZONE: "b"}))
    stage.submit("job", task(pod_spec=mounting("data")))
    stage.waits("job", "WaitingForNodes", "the claim data rules out 1 node")
    stage.remove("first")
    stage.running("job")


def test_an_unbound_claim_goes_to_a_node_that_has_a_free_volume_for_it(stage):
    stage.configure(nodes(4), flavor(), team("a", 16))
    stage.cluster.apply(storage_class("local", LOCAL), claim("data", storageClassName="local"))
    stage.submit("job", task(pod_spec=mounting("data")))
    stage.waits("job", "WaitingForVolume", "no free volume")
    stage.cluster.create(volume("disk", among(HOST, "k80-3"), storageClassName="local"))
    stage.running("job")
    assert stage.where("job") == ["k80-3"]


def test_so_does_a_claim_that_is_made_with_its_pod(stage):
    stage.configure(nodes(4), flavor(), team("a", 16))
    stage.cluster.apply(storage_class("local", LOCAL))
    stage.cluster.create(volume("disk", among(HOST, "k80-3"), storageClassName="local"))
    ephemeral = {"volumeClaimTemplate": {"spec": claim("", storageClassName="local")["spec"]}}
    stage.submit("job", task(pod_spec={"volumes": [{"name": "scratch", "ephemeral": ephemeral}]}))
    stage.running("job")
    assert stage.where("job") == ["k80-3"]


def test_jobs_that_share_a_disk_share_its_node(stage):
    stage.configure(nodes(2), flavor(), team("a", 8))
    bind(stage.cluster, "data")
    stage.run("first", task(1, 2, on="k80-2", pod_spec=mounting("data")))
    stage.run("second", task(2, 1, pod_spec=mounting("data")))
    assert stage.where("second") == ["k80-2"] * 2
    stage.submit("third", task(pod_spec=mounting("data")))
    stage.waits(
        "third", "WaitingForNodes", "the ReadWriteOnce claim default/data, in use by job default/first"
    )


def test_a_claim_for_one_pod_is_used_by_one_job_after_another(stage):
    stage.configure(nodes(2), flavor(), team("a", 8))
    bind(stage.cluster, "data", mode="ReadWriteOncePod")
    stage.run("first", task(pod_spec=mounting("data")))
    stage.submit("second", task(pod_spec=mounting("data")))
    stage.waits("second", "WaitingForNodes", "in use by job default/first")
    stage.finish("first")
    stage.running("second")


@pytest.mark.parametrize("gang", [False, True])
def test_each_pod_of_a_statefulset_goes_to_its_own_volume(stage, gang):
    stage.configure(nodes(3), flavor(), team("a", 12))
    for number, node in enumerate(["k80-3", "k80-2"]):
        bind(stage.cluster, f"data-db-{number}", among(HOST, node))
    body = replicated("StatefulSet", "db", 2, gang=gang)
    body["spec"]["volumeClaimTemplates"] = [claim("data")]
    stage.cluster.create(body)
    pods = running(stage.cluster, "app=db", 2)
    assert [stage.cluster.get("Pod", name)["spec"]["nodeName"] for name in pods] == ["k80-3", "k80-2"]
    assert not stage.stopped()
