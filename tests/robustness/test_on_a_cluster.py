"""Bad objects against the real operator. Its fixture fails a test during which an error is logged."""

import json
from contextlib import suppress
from random import Random

import pytest

from gpuyard.kube import ApiError
from gpuyard.sandbox import gpu_node
from tests.controller.yard import job, task
from tests.robustness import hostile
from tests.support.cluster import condition


def put_status(cluster, obj, status):
    patch = [{"op": "add", "path": "/status", "value": status}]
    cluster.patch(obj["kind"], obj["metadata"]["name"], patch, type="json", subresource="status")


def test_a_good_job_starts_amid_whatever_the_schemas_accept(cluster, operator, yard):
    rng, stored = Random(1), []
    cluster.sandbox.add_nodes([gpu_node("good", 0, resources={hostile.GOOD: 8, "pods": 10**6})])
    cluster.apply(*hostile.bystanders())
    bodies = [*(hostile.node(rng, name) for name in hostile.NODES), *hostile.settings(rng)]
    bodies += [hostile.resource(rng, "GpuJob", f"j{n}") for n in range(40)]

    def starts(name):
        cluster.create(hostile.good_job(name))
        assert yard.until(name, phase="Running")["attempt"] == 1

    for body in bodies:
        with suppress(ApiError):  # the models' rules are not all that the API server checks
            stored.append(cluster.create(body))
    jobs = [obj for obj in stored if obj["kind"] == "GpuJob"]
    assert len(jobs) >= 35 and {"ResourceFlavor", "VirtualCluster"} <= {obj["kind"] for obj in stored}
    for n in range(4):
        cluster.create(hostile.stray_pod(rng, f"p{n}", jobs))
    starts("first")

    def damage_some():
        damaged = 0
        for obj in rng.sample([obj for obj in stored if obj["kind"] != "Node"], 20):
            with suppress(ApiError):
                put_status(cluster, obj, hostile.status(rng, obj["kind"]))
                damaged += 1
        assert damaged >= 10

    damage_some()
    starts("second")
    with operator.down():
        damage_some()
    starts("third")
    assert yard.status("first")["attempt"] == 1
    assert "cannot write the ledger" not in operator.log()


@pytest.mark.parametrize("depth", [800, 9000], ids=["kopf-decodes-it", "kopf-cannot"])
def test_a_template_nested_beyond_pythons_stack_ends_no_watch_and_no_listing(
    cluster, operator, yard, tmp_path, depth
):
    yard.set_up()
    text = json.dumps(job("deep", task(pod_spec={"novel": "DEEP"})))
    (tmp_path / "deep.json").write_text(text.replace('"DEEP"', "[" * depth + "]" * depth))
    path = "/apis/gpuyard.io/v1alpha1/namespaces/default/gpujobs"
    cluster.kubectl("create", "--raw", path, "-f", str(tmp_path / "deep.json"))
    yard.until("deep", reason="InvalidSpec", saying="novel")
    yard.run("before")
    operator.restart()
    yard.run("after")


def test_a_team_with_a_fault_keeps_its_quota_across_a_restart(cluster, operator, yard):
    yard.set_up()
    yard.run("owner")
    cluster.patch("VirtualCluster", "a", {"spec": {"limits": {"requests.cpu": 1, "memory": True, "pods": 2}}})
    operator.restart()
    assert yard.run("second")["entitlement"] == yard.status("owner")["entitlement"] == "InQuota"
    yard.submit("third")
    yard.until("third", reason="WaitingForQuota", saying="limits.pods")
    cluster.wait(lambda: cluster.get("VirtualCluster", "a")["status"]["inQuota"] == 2)
    ready = condition(cluster.get("VirtualCluster", "a"), "Ready")
    assert ready["status"] == "False"
    assert all(words in ready["message"] for words in ("limits.requests.cpu:", "limits.memory:", "ignored"))


def test_a_lowered_limit_of_the_team_binds_the_next_attempt_only(cluster, yard):
    yard.set_up(a={"quotas": [{"flavor": "gpu", "gpus": 4}], "jobDefaults": {"timeLimit": "2h"}})
    yard.run("old")
    cluster.patch("VirtualCluster", "a", {"spec": {"jobDefaults": {"timeLimit": "1h"}}})
    cluster.wait(lambda: cluster.get("VirtualCluster", "a")["status"]["observedGeneration"] == 2)
    assert yard.status("old")["scheduler"]["grantedSeconds"] == 7200
    cluster.delete("Pod", yard.pods("old")[0]["metadata"]["name"])
    assert yard.until("old", attempt=2)["scheduler"]["grantedSeconds"] == 3600
