"""A long grace period, a finalizer or a plain pod neither holds nor hides another team's GPUs."""

import json
import time

import pytest

from gpuyard.api.units import parse_time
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
    cluster.create(pod("plain", 4, node="k80-1"), "vision")
    stage.configure(manifest("VirtualCluster", "a", {"namespaces": ["vision"], "quotas": [quota(4)]}))
    assert stage.reports("VirtualCluster", "a", inQuota=4)["quotas"][0]["outsideQueue"] == 4
    stage.submit("strict", namespace="vision", schedulingClass="Guaranteed")
    stage.until("strict", "vision", reason="WaitingForQuota", saying="its pods outside the queue hold 4")
    cluster.tell_pod("plain", "vision", exit_code=0)
    stage.until("strict", "vision", phase="Running")

    def history():
        rows = json.loads(stage.operator.get("/api/history?job=plain")[1])["rows"]
        return len(rows) == 2 and rows

    told = [(row["action"], row["team"], row["person"], row["gpus"]) for row in cluster.wait(history)]
    assert sorted(told) == [(action, "a", "namespace:vision", 4) for action in ("Allocate", "Release")]
