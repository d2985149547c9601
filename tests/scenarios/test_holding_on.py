"""A long grace period, a finalizer or a plain pod neither holds nor hides another team's GPUs."""

import json
import time

import pytest

from gpuyard.api.units import parse_time
from gpuyard.sandbox import SandboxError
from tests.controller.yard import manifest
from tests.scenarios.adopting import batch_job, join
from tests.scenarios.stage import Stage, flavor, nodes, quota, task, team
from tests.support.cluster import pod

TEN_DAYS = {"terminationGracePeriodSeconds": 864_000}


def test_by_default_a_borrower_has_ten_minutes(stage):
    stage.configure(nodes(1), flavor(), team("a", 4), team("b"))
    stage.run("borrower", task(1, 4, pod_spec=TEN_DAYS, stop_delay="240h"), team="b")
    stage.submit("owner", task(1, 4))

    def deadline():
        meta = stage.pods("borrower")[0]["metadata"]
        return meta.get("deletionGracePeriodSeconds", 601) <= 600 and parse_time(meta["deletionTimestamp"])

    assert 500 < stage.cluster.wait(deadline) - time.time() <= 601


@pytest.mark.parametrize("operator", [("--max-borrower-grace", "2s")], indirect=True)
def test_nothing_that_a_borrower_does_extends_that(cluster, operator):
    yard, slow = Stage(cluster, operator), {"stop_delay": "240h"}
    yard.configure(nodes(1), flavor(), team("a", 4), team("b"))
    for name in ("finalizer", "deleted", "pod-deleted"):
        built = task(pod_spec=TEN_DAYS, **slow)
        built["template"]["metadata"]["finalizers"] = ["example.com/keep"] * (name == "finalizer")
        yard.run(name, built, team="b")
    adopted = batch_job("adopted", team="b", pods=slow)
    adopted["spec"]["template"]["spec"] |= TEN_DAYS
    yard.running(join(cluster, adopted), "Borrowed")
    cluster.delete("GpuJob", "deleted")
    cluster.delete("Pod", yard.pods("pod-deleted")[0]["metadata"]["name"], grace=10_000_000)
    assert yard.run("owner", task(1, 4))["attempt"] == 1


def test_plain_pods_are_charged_to_the_team_of_their_namespace_and_are_in_the_ledger(stage):
    cluster = stage.cluster
    cluster.add_namespace("vision")
    stage.configure(nodes(2), flavor())
    cluster.create(pod("bypasser", 4, node="k80-1"), "vision")
    stage.configure(manifest("VirtualCluster", "a", {"namespaces": ["vision"], "quotas": [quota(4)]}))
    assert stage.reports("VirtualCluster", "a", inQuota=4)["quotas"][0]["outsideQueue"] == 4
    stage.submit("strict", namespace="vision", schedulingClass="Guaranteed")
    stage.until("strict", "vision", reason="WaitingForQuota", saying="its pods outside the queue hold 4")
    cluster.tell_pod("bypasser", "vision", exit_code=0)
    stage.until("strict", "vision", phase="Running")

    def history():
        status, body = stage.operator.get("/api/history?job=bypasser")
        assert status == 200, body
        rows = json.loads(body)["rows"]
        return len(rows) == 2 and rows

    told = [(row["action"], row["team"], row["person"], row["gpus"]) for row in cluster.wait(history)]
    assert sorted(told) == [(action, "a", "namespace:vision", 4) for action in ("Allocate", "Release")]


def test_where_the_queue_is_required_a_borrower_cannot_cut_its_pods_loose(stage):
    cluster = stage.cluster
    cluster.add_namespace("default", {"gpuyard.io/require-queue": "true"})
    stage.configure(nodes(1), flavor(), team("a"))
    stage.run("j")
    stage.running(join(cluster, batch_job("adopted")), "Borrowed")
    rules = [
        {"apiGroups": ["*"], "resources": ["pods", "jobs", "gpujobs"], "verbs": ["get", "patch", "delete"]}
    ]
    cluster.create({"kind": "Role", "metadata": {"name": "work"}, "rules": rules})
    cluster.kubectl("create", "rolebinding", "work", "--role=work", "--user=alice")
    alice, name = cluster.sandbox.user_kubeconfig("alice"), stage.pods("j")[0]["metadata"]["name"]

    def refusal(*command):
        try:
            cluster.kubectl(*command, "--dry-run=server", kubeconfig=alice)
        except SandboxError as error:
            return str(error)
        return ""

    cluster.wait(lambda: "stays in the queue" in refusal("label", "pod", name, "gpuyard.io/run-"))
    disown = '{"metadata":{"ownerReferences":null}}'
    assert "stays in the queue" in refusal("patch", "pod", name, "--type=merge", "-p", disown)
    assert not refusal("label", "pod", name, "mine=yes")
    for job in ("gpujob/j", "job/adopted"):
        assert "outside the queue" in refusal("delete", job, "--cascade=orphan")
        assert not refusal("delete", job)
