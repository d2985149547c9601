"""A flavor that an autoscaler grows from zero, by placeholders and by a ProvisioningRequest."""

import pytest

from gpuyard.api.names import PROTECTION
from gpuyard.kube import resources
from gpuyard.sandbox import gpu_node
from tests.kinds.objects import cloud
from tests.kinds.programs import define
from tests.kinds.questions import placeholders
from tests.scenarios.stage import flavor, nodes, quota, task, team
from tests.support.promises import promises_hold

REQUESTS = resources.PROVISIONING_REQUESTS
WAYS = [("cluster-autoscaler", "Pods"), ("cluster-autoscaler", "ProvisioningRequest"), ("karpenter", "Pods")]


@pytest.fixture
def autoscaler(request, others):
    if request.param == "karpenter" and not others.real:
        pytest.skip("one imitation stands for both autoscalers")
    return lambda stock: others.start_autoscaler(request.param, stock)


@pytest.mark.parametrize(("autoscaler", "method"), WAYS, indirect=["autoscaler"])
def test_a_gang_grows_a_flavor_from_zero_runs_and_lets_it_shrink_again(stage, cluster, autoscaler, method):
    autoscaler(stock=4)
    stage.configure(cloud(method), team("a", quota(cells={"node": 4})), team("b"))
    stage.reports("ResourceFlavor", "k80", nodes=0, promised=16, short=0)
    stage.submit("borrower", task(1, 4), team="b")
    stage.waits("borrower", "WaitingForQuota", "nodes are added only for gangs in quota")
    stage.submit("gang", task(6, 2))
    cluster.wait(lambda: stage.status("gang").get("phase") == "Running", timeout=90)
    assert stage.status("gang")["attempt"] == 1 and stage.status("borrower")["attempt"] == 0
    assert len(set(stage.where("gang", 6))) == len(cluster.list("Node")) == 3
    assert all(PROTECTION.items() <= pod["metadata"]["annotations"].items() for pod in stage.pods("gang"))
    cluster.wait(lambda: not placeholders(cluster) and (method == "Pods" or not cluster.list(REQUESTS)))
    promises_hold(cluster)
    stage.remove("borrower")
    stage.finish("gang")
    stage.until("gang", phase="Succeeded", attempt=1)
    cluster.wait(lambda: not cluster.list("Node"), timeout=120)
    stage.reports("ResourceFlavor", "k80", nodes=0, short=0)


@pytest.mark.parametrize(("autoscaler", "method"), WAYS, indirect=["autoscaler"])
def test_a_cloud_with_too_few_gpus_gets_them_back_and_is_left_in_peace(
    stage, cluster, others, autoscaler, method
):
    autoscaler(stock=2)
    # The Cluster Autoscaler lets pods with GPUs wait for 30 s before it adds a node.
    stage.configure(cloud(method, timeout="50s" if others.real else "4s"), team("a", 16))
    stage.submit("gang", task(3, 4))
    stage.until("gang", reason="WaitingForScaleUp", saying="new k80 node")
    if method == "Pods":
        cluster.wait(lambda: "it waits for 1 new k80 node" in stage.status("gang")["message"], timeout=60)
    cluster.wait(lambda: "are asked for again at" in stage.status("gang")["message"], timeout=90)
    status = stage.waits("gang", "WaitingForScaleUp", "did not come within")
    assert "placement" not in status and status["attempt"] == 0
    cluster.wait(lambda: not placeholders(cluster) and (method == "Pods" or not cluster.list(REQUESTS)))
    cluster.wait(lambda: not cluster.list("Node"), timeout=120)


def test_placeholders_outlive_a_restart_keep_a_node_and_make_way(stage, cluster):
    stage.configure(nodes(1), cloud(), team("a", 16))
    stage.submit("gang", task(3, 4, on={"zone": "b"}))

    def asking(pending, bound):
        wanted = [False] * pending + [True] * bound
        cluster.wait(lambda: sorted("nodeName" in pod["spec"] for pod in placeholders(cluster)) == wanted)
        return {pod["metadata"]["uid"] for pod in placeholders(cluster)}

    def in_zone(count, first):
        return [gpu_node(f"k80-{first + n}", 4, product="k80", labels={"zone": "b"}) for n in range(count)]

    first = asking(3, 0)
    stage.reports("ResourceFlavor", "k80", requestedNodes=3)
    assert "'key': 'zone', 'operator': 'In', 'values': ['b']" in str(
        placeholders(cluster)[0]["spec"]["affinity"]
    )
    stage.configure(in_zone(1, first=2))
    stage.operator.restart()
    stage.until("gang", saying="2 new k80 nodes")
    stage.run("small", task(1, 4))
    assert stage.where("small") == ["k80-1"] and asking(2, 1) & first
    stage.configure(in_zone(2, first=3))
    stage.running("gang")
    asking(0, 0)
    promises_hold(cluster)


def test_a_request_that_fails_or_cannot_be_made_is_explained_and_another_flavor_is_used(stage, cluster):
    other = flavor("m60", autoscale=cloud()["spec"]["autoscale"])
    stage.configure(cloud("ProvisioningRequest"), other, team("a", 4, quota(4, "m60")))
    stage.submit("job", task(1, 4, "k80"))
    stage.until("job", reason="WaitingForScaleUp", saying="the cluster does not serve provisioningrequests")
    stage.remove("job")
    define(cluster, REQUESTS)
    stage.submit("job", task(1, 4))
    (request,) = cluster.wait(lambda: cluster.list(REQUESTS))
    for kind, status, then in (
        ("Provisioned", "False", "says: sold out"),
        ("Failed", "True", "1 new m60 node"),
    ):
        told = {"conditions": [{"type": kind, "status": status, "message": "sold out"}]}
        cluster.patch(REQUESTS, request["metadata"]["name"], {"status": told})
        stage.until("job", reason="WaitingForScaleUp", saying=then)
    cluster.wait(lambda: not cluster.list(REQUESTS))
    stage.configure(nodes(1, product="m60"))
    stage.running("job")
