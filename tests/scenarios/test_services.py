"""Services, under the real Deployment, StatefulSet and disruption controllers."""

import pytest

from tests.scenarios.adopting import marks, replicated, running
from tests.scenarios.stage import flavor, nodes, task, team
from tests.scenarios.ties import HOST, ZONE, protect, spreading, zoned, zones_of

DEFAULTS = True
GUARANTEED = marks(scheduling_class="Guaranteed")


def serve(stage, name, replicas, kind="Deployment", pod_spec=None, **options):
    """The UIDs of its pods, once they run."""
    body = replicated(kind, name, replicas, **options)
    body["spec"]["template"]["spec"] |= pod_spec or {}
    stage.cluster.create(body)
    running(stage.cluster, f"app={name}", replicas)
    return uids(stage, name)


def pods(stage, name):
    return [
        p for p in stage.cluster.list("Pod", labels=f"app={name}") if "deletionTimestamp" not in p["metadata"]
    ]


def uids(stage, name):
    return {pod["metadata"]["uid"] for pod in pods(stage, name)}


def entitlements(stage):
    jobs = (job.get("status", {}) for job in stage.cluster.list("GpuJob"))
    return [status.get("entitlement") for status in jobs if status.get("phase") == "Running"]


def roll(stage, kind, name, replicas, **container):
    """Change its pods, and wait for the rollout."""
    cluster = stage.cluster
    spec = cluster.get(kind, name)["spec"]["template"]["spec"]
    change = {"spec": {"template": {"spec": {"containers": [spec["containers"][0] | container]}}}}
    generation = cluster.patch(kind, name, change)["metadata"]["generation"]

    def rolled():
        status = cluster.get(kind, name)["status"]
        counts = [status.get(key) for key in ("replicas", "updatedReplicas", "readyReplicas")]
        assert (status["observedGeneration"], counts) == (generation, [replicas] * 3), status
        return True

    cluster.wait(rolled, timeout=60)


def test_a_victim_within_its_budget_goes_before_one_that_is_not(stage):
    stage.configure(nodes(2), flavor(), team("a", 4), team("b"))
    stage.run("older", task(1, 4), team="b")
    before = serve(stage, "web", 1, gpus=4, team="b")
    protect(stage.cluster, "web", minAvailable=1)
    stage.run("owner", task(1, 4))
    stage.evicted("older", by="owner")
    assert uids(stage, "web") == before


def test_a_teammates_priority_never_breaks_a_budget(stage):
    stage.configure(nodes(1, 8), flavor(), team("a", 8))
    before = serve(stage, "web", 8)
    protect(stage.cluster, "web", maxUnavailable=1)
    stage.submit("urgent", task(1, 8), priority=1)
    stage.until("urgent", phase="Pending", saying="the disruption budget default/web")
    assert uids(stage, "web") == before
    stage.run("small", task(1, 1), priority=1)
    evicted = {write["objectRef"]["name"] for write in stage.writes("pods/eviction")}
    assert len(before - uids(stage, "web")) == len(evicted) == 1
    assert not stage.writes("pods", "delete")
    stage.cluster.delete("PodDisruptionBudget", "web")
    stage.remove("small")
    stage.running("urgent")


def test_a_budget_that_can_never_be_met_does_not_stop_an_owner(stage):
    stage.configure(nodes(1), flavor(), team("a", 4), team("b"))
    serve(stage, "web", 2, gpus=2, team="b")
    protect(stage.cluster, "web", maxUnavailable=0)
    stage.run("owner", task(1, 4))
    said = "there was no way that kept the disruption budget default/web"
    stage.cluster.wait(lambda: any(said in event["message"] for event in stage.cluster.list("Event")))


def test_fair_share_never_breaks_a_budget(stage):
    stage.configure(nodes(1), flavor(), team("a"), team("b"))
    before = serve(stage, "web", 4, team="b")
    protect(stage.cluster, "web", minAvailable=3)
    stage.run("first")
    stage.submit("second")
    stage.waits("second", "WaitingForQuota")
    assert len(before & uids(stage, "web")) == 3


def test_a_guaranteed_deployment_rolls_at_full_quota(stage):
    stage.configure(nodes(2), flavor(), team("a", 3), team("b"))
    serve(stage, "web", 3, notes=GUARANTEED)
    stage.submit("queued", schedulingClass="Guaranteed")
    stage.waits("queued", "WaitingForQuota")
    roll(stage, "Deployment", "web", 3, image="busybox:2")
    stage.cluster.wait(lambda: entitlements(stage) == ["InQuota"] * 3)
    assert stage.status("queued")["phase"] == "Pending"


def test_a_gang_takes_pods_of_a_new_size_one_at_a_time(stage):
    stage.configure(nodes(1), flavor(), team("a", 3))
    serve(stage, "db", 3, "StatefulSet", gang=True)
    resources = {"limits": {"nvidia.com/gpu": 1}, "requests": {"memory": "8Gi"}}
    roll(stage, "StatefulSet", "db", 3, resources=resources)
    assert not stage.writes("pods", "delete") and not stage.stopped()


def test_a_gang_whose_new_pods_need_more_gpus_starts_anew(stage):
    stage.configure(nodes(2), flavor(), team("a", 8))
    serve(stage, "db", 3, "StatefulSet", gang=True)
    roll(stage, "StatefulSet", "db", 3, resources={"limits": {"nvidia.com/gpu": 2}})


def test_at_its_time_limit_a_service_becomes_a_borrower(stage):
    stage.configure(nodes(1), flavor(), team("a", 4, maxTimeLimit="2s"))
    before = serve(stage, "web", 2)
    stage.cluster.wait(lambda: entitlements(stage) == ["Borrowed"] * 2)
    with stage.operator.down():
        stage.submit("brief", task(duration="0s"))
    stage.until("brief", phase="Succeeded")
    assert uids(stage, "web") == before and entitlements(stage) == ["Borrowed"] * 2


@pytest.mark.parametrize(("by", "when"), [(ZONE, "DoNotSchedule"), (HOST, "ScheduleAnyway")])
def test_a_deployments_replicas_spread(stage, by, when):
    stage.configure(zoned(1, 8), flavor(), team("a", 16))
    serve(stage, "web", 4, pod_spec=spreading(by, when, app="web"))
    assert zones_of(stage, [pod["spec"]["nodeName"] for pod in pods(stage, "web")]) == ["a", "a", "b", "b"]
