"""Gated pods and gangs, the policy against going around the queue, and --observe-only."""

import json
from pathlib import Path

import pytest

from gpuyard.sandbox import SandboxError
from tests.controller.yard import written
from tests.scenarios.adopting import (
    GATE,
    batch_job,
    event,
    gated,
    gated_pod,
    join,
    marks,
    replicated,
    running,
    stand_in,
)
from tests.scenarios.stage import FLAGS, flavor, nodes, quota, task, team
from tests.support.cluster import pod
from tests.support.rights import lift_identity_policy

POLICY = Path(__file__).parents[2] / "manifests/policies/require-queue.yaml"
REJECT = {"atLimit": "Reject", "groups": [{"name": "all", "limits": {"gpus": 2}}], "defaultGroup": "all"}


def test_a_bare_pod_is_guaranteed_so_it_waits_for_quota_and_gets_its_flavors_tolerations(cluster, stage):
    tolerated = flavor(tolerations=[{"key": "gpu", "operator": "Exists"}])
    stage.configure(nodes(1), tolerated, team("a", 1))
    stage.edit_node("k80-1", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    first, second = join(cluster, gated_pod("first")), join(cluster, gated_pod("second"))
    stage.running(first)
    stage.until(second, reason="WaitingForQuota")
    assert gated(cluster, "second")
    cluster.tell_pod("first", exit_code=0)
    stage.until(first, phase="Succeeded")
    stage.running(second)
    cluster.delete("Pod", "second")
    cluster.wait(lambda: not cluster.find("GpuJob", second))


def test_an_incomplete_gang_holds_nothing_and_says_how_many_pods_are_missing(cluster, stage):
    stage.configure(nodes(2, 2), flavor(), team("a", 4))
    name = join(cluster, gated_pod("head", 2, gang="ring", size=3))
    stage.until(name, reason="WaitingForPods", saying="1 of its 3 pods; 2 are missing")
    stage.run("whole", task(2, 2))
    with stage.operator.down():
        for worker in ("w0", "w1"):
            cluster.create(gated_pod(worker, 1, gang="ring", size=3))
    stage.until(name, reason="WaitingForQuota")
    assert all(gated(cluster, member) for member in ("head", "w0", "w1"))
    stage.finish("whole")
    stage.running(name)
    cluster.tell_pod("head", exit_code=0)
    stage.reports("VirtualCluster", "a", inQuota=2)
    cluster.tell_pod("w0", exit_code=1)
    stage.until(name, phase="Failed", saying="w0")
    running(cluster, "gpuyard.io/gang=ring", 0)

    cluster.create(gated_pod("again", gang="ring", size=1))
    assert running(cluster, "gpuyard.io/gang=ring", 1) == ["again"]


def test_a_deployments_pods_borrow_one_by_one_and_come_back_after_an_eviction(cluster, stage):
    stage.configure(nodes(1, 3), flavor(), team("a", 1), team("b", 2))
    cluster.create(replicated("Deployment", "serve", 3))
    running(cluster, "app=serve", 3)
    stage.reports("VirtualCluster", "a", inQuota=1, borrowed=2)
    stage.run("owed", team="b")
    stage.reports("VirtualCluster", "a", inQuota=1, borrowed=1, waiting=1)
    running(cluster, "app=serve", 2)
    stage.finish("owed")
    running(cluster, "app=serve", 3)


def test_a_statefulset_gang_keeps_a_lost_pods_place_and_is_evicted_whole(cluster, stage):
    stage.configure(nodes(2, 1), flavor(), team("a"), team("b", 2))
    name = join(cluster, replicated("StatefulSet", "shards", 2, gang=True))
    stage.running(name, "Borrowed")
    kept, lost = (cluster.get("Pod", f"shards-{n}") for n in range(2))
    cluster.delete("Pod", "shards-1")
    cluster.wait(lambda: cluster.get("Pod", "shards-1")["metadata"]["uid"] != lost["metadata"]["uid"])
    running(cluster, "app=shards", 2)
    assert cluster.get("Pod", "shards-1")["spec"]["nodeName"] == lost["spec"]["nodeName"]
    assert cluster.get("Pod", "shards-0")["metadata"]["uid"] == kept["metadata"]["uid"]
    stage.running(name, "Borrowed")

    stage.run("owed", team="b")
    cluster.wait(lambda: gated(cluster, "shards-0") and gated(cluster, "shards-1"))
    stage.finish("owed")
    stage.running(name, "Borrowed", attempt=2)


def test_personal_limits_count_a_job_and_a_pod_together_and_a_controller_as_its_namespace(cluster, stage):
    people = {"groups": [{"name": "all", "limits": {"gpus": 1}}], "defaultGroup": "all"}
    stage.configure(nodes(1), flavor(), team("a", 4, people=people))
    stage.running(join(cluster, batch_job("hers", notes=marks(user="alice"))))
    stage.until(join(cluster, gated_pod("more", notes=marks(user="alice"))), reason="UserAtLimit")
    stage.until(join(cluster, gated_pod("whose")), reason="InvalidSpec", saying="annotation gpuyard.io/user")
    cluster.create(replicated("Deployment", "serve", 1))
    name = stand_in(cluster, cluster.get("Pod", running(cluster, "app=serve", 1)[0]))
    assert cluster.get("GpuJob", name)["spec"]["user"] == "namespace:default"


def test_a_labelled_pod_without_the_gate_is_told_so_and_unlabelled_work_is_left_alone(cluster, stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    plain = batch_job("plain")
    del plain["metadata"]["labels"]
    cluster.create(plain)
    name = join(cluster, pod("open", 1, labels=marks(virtual_cluster="a")))
    assert "no scheduling gate gpuyard.io/admission" in event(cluster, "open", "OutsideQueue")
    assert [job["metadata"]["name"] for job in cluster.list("GpuJob")] == [name]
    assert not stage.writes("jobs") and not stage.writes("pods")


def test_the_policy_refuses_gpu_pods_that_go_around_the_queue_and_no_others(cluster, stage):
    stage.configure(nodes(1), flavor(), team("a", quota(2, borrowLimit=0), namespaces=["strict"]))
    cluster.add_namespace("strict")
    cluster.patch("Namespace", "strict", {"metadata": {"labels": marks(require_queue="true")}})
    cluster.apply(POLICY)
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["create", "get", "patch"]}]
    for namespace in ("default", "strict"):
        cluster.create({"kind": "Role", "metadata": {"name": "pods"}, "rules": rules}, namespace)
        cluster.kubectl("create", "rolebinding", "pods", "--role=pods", "--user=alice", "-n", namespace)
    alice = cluster.sandbox.user_kubeconfig("alice", namespace="strict")

    def refusal(body, *flags):
        try:
            cluster.kubectl("create", "-f-", *flags, input=json.dumps(body), kubeconfig=alice)
        except SandboxError as error:
            return str(error)
        return ""

    cluster.wait(lambda: "go through the queue" in refusal(pod("direct", 1), "--dry-run=server"))
    assert not refusal(pod("cpu-only")) and not refusal(pod("elsewhere", 1), "-n", "default")
    cluster.create(batch_job("batch"), "strict")
    running(cluster, "job-name=batch", 1)
    stage.run("native", namespace="strict")
    assert not refusal(gated_pod("queued"))
    lift = ("patch", "pod", "queued", "--type=merge", "-p", '{"spec":{"schedulingGates":null}}')
    with pytest.raises(SandboxError, match="only gpuyard lifts the gate"):
        cluster.kubectl(*lift, kubeconfig=alice)
    stage.finish("native")
    assert running(cluster, "gpuyard.io/virtual-cluster", 1) == ["queued"]

    cluster.create(batch_job("eager", suspend=False), "strict")
    assert "go through the queue" in event(cluster, "eager", "FailedCreate")


def test_observe_only_accounts_and_explains_and_a_real_run_starts_afresh(cluster, stage):
    stage.configure(nodes(1), flavor(), team("a", 2), team("b"), team("c", 1))
    stage.run("borrower", task(1, 2), team="b")
    stage.operator.use(*FLAGS, "--observe-only")
    before = len(stage.writes())
    cluster.create(batch_job("busy", 1, 1, team="c", suspend=False))
    cluster.create(pod("server", 1, labels=marks(virtual_cluster="b")))
    stage.reports("VirtualCluster", "c", inQuota=1)
    stage.reports("VirtualCluster", "b", borrowed=3)

    stage.submit("owed", task(1, 2))
    stage.submit("huge", task(1, 8))
    cluster.create(gated_pod("member", gang="ring", size=2))
    stage.until("owed", phase="Pending", attempt=0, saying="in quota, after stopping default/borrower")
    stage.until("huge", reason="NeverFits", saying="observe-only: ")
    stage.until("borrower", phase="Running", saying="would be stopped")
    cluster.wait(lambda: stage.operator.entries(event="observed", reason="WaitingForPods"))
    stage.reports("VirtualCluster", "a", inQuota=0)
    touched = {written(write) for write in stage.writes()[before:]} - {"leases"}
    assert touched <= {"gpujobs/status", "virtualclusters/status", "resourceflavors/status"}
    assert "placement" not in stage.status("owed") and gated(cluster, "member")

    stage.operator.use(*FLAGS)
    stage.running("owed")
    stage.evicted("borrower", by="owed")
    cluster.wait(
        lambda: "observe-only" not in json.dumps([job.get("status") for job in cluster.list("GpuJob")])
    )


@pytest.mark.parametrize(
    ("gpus", "notes"), [(2, {}), (1, {"time_limit": "1ms"})], ids=["rejected", "no time"]
)
def test_a_failed_gang_starts_over_only_with_other_pods_also_after_a_restart(cluster, stage, gpus, notes):
    stage.configure(nodes(1), flavor(), team("a", 4, people=REJECT))
    with stage.operator.down():
        for member in ("p0", "p1"):
            last = cluster.create(gated_pod(member, gpus, gang="g", size=2, notes=marks(user="al", **notes)))
    name = stand_in(cluster, last)
    stage.until(name, phase="Failed")
    stage.operator.restart()
    stage.running(join(cluster, gated_pod("later", notes=marks(user="bo"))))
    assert len(stage.writes("gpujobs", "create", name)) == 1

    with stage.operator.down():
        for member in ("p0", "p1"):
            cluster.create(gated_pod(f"new-{member}", gang="g", size=2, notes=marks(user="al")))
            cluster.delete("Pod", member)
    running(cluster, "gpuyard.io/gang=g", 2)


@pytest.mark.parametrize("gang", [False, True])
def test_a_controllers_pods_wait_at_a_limit_that_rejects(cluster, stage, gang):
    lift_identity_policy(cluster.sandbox)  # under which a Deployment's pods can name nobody
    stage.configure(nodes(1), flavor(), team("a", 4, people=REJECT))
    stage.run("first", task(1, 2), user="al")
    cluster.create(replicated("Deployment", "serve", 2, gang=gang, notes=marks(user="al")))
    made = cluster.wait(lambda: cluster.list("Pod", labels="app=serve"))[0]
    owner = {"metadata": made["metadata"]["ownerReferences"][0]} if gang else made
    stage.until(stand_in(cluster, owner), phase="Pending", reason="UserAtLimit")
    stage.finish("first")
    running(cluster, "app=serve", 2)


def test_a_rejected_pod_and_a_rejected_job_are_told_so(cluster, stage):
    stage.configure(nodes(1), flavor(), team("a", 4, people=REJECT))
    cluster.create(gated_pod("bare", 3, notes=marks(user="al")))
    cluster.create(batch_job("batch", 3, notes=marks(user="al")))
    for name in ("bare", "batch"):
        assert "al uses 0/2" in event(cluster, name, "UserAtLimit")


def test_a_deployments_next_pod_avoids_the_node_that_refused_the_last(cluster, stage):
    stage.configure(nodes(2), flavor(), team("a", 8))
    apart = replicated("Deployment", "apart", 1)
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": apart["spec"]["selector"]}
    rule = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    apart["spec"]["template"]["spec"]["affinity"] = {"podAntiAffinity": rule}
    cluster.create(apart)
    running(cluster, "app=apart", 1)
    cluster.patch("Deployment", "apart", {"spec": {"replicas": 2}})
    running(cluster, "app=apart", 2)


def test_a_job_whose_pods_queue_by_themselves_gets_no_gpujob_of_its_own(cluster, stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    body = batch_job("by-pod", suspend=False)
    template = body["spec"]["template"]
    template["metadata"]["labels"] = body["metadata"].pop("labels")
    template["spec"]["schedulingGates"] = GATE
    cluster.create(body)
    running(cluster, "job-name=by-pod", 1)
    assert [job["spec"]["adopted"] for job in cluster.list("GpuJob")] == ["Pod"]


def test_observe_only_promotes_a_borrower_when_quota_is_freed_or_raised(cluster, stage):
    stage.configure(nodes(1, 8), flavor(), team("a", 4))
    stage.operator.use(*FLAGS, "--observe-only")
    cluster.create(pod("large", 4, labels=marks(virtual_cluster="a")))
    stage.reports("VirtualCluster", "a", inQuota=4)
    cluster.create(batch_job("small", 1, 2, suspend=False))
    stage.reports("VirtualCluster", "a", inQuota=4, borrowed=2)
    cluster.delete("Pod", "large")
    stage.reports("VirtualCluster", "a", inQuota=2, borrowed=0)
    stage.configure(team("a", 1))
    stage.reports("VirtualCluster", "a", inQuota=0, borrowed=2)
    stage.configure(team("a", 2))
    stage.reports("VirtualCluster", "a", inQuota=2, borrowed=0)


def test_a_gang_that_grows_is_told_how_to_start_anew(cluster, stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    name = join(cluster, replicated("StatefulSet", "shards", 2, gang=True))
    stage.running(name)
    cluster.patch(
        "StatefulSet", "shards", {"spec": replicated("StatefulSet", "shards", 3, gang=True)["spec"]}
    )
    assert f"kubectl delete -n default gpujob {name}" in event(cluster, "shards-0", "InvalidSpec")
    cluster.delete("GpuJob", name)
    running(cluster, "app=shards", 3)
