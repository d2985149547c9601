"""Nodes that fail, pods that won't exit, and promises that the hardware can't keep."""

import pytest

from gpuyard.kube import ApiError
from tests.scenarios.stage import GUARANTEED, flavor, nodes, quota, task, team
from tests.support.cluster import condition


def cells(name, count):
    return team(name, quota(cells={"node": count}))


def kept(status):
    return condition({"status": status}, "PromisesKept")["status"] == "True"


def test_f12_a_job_is_planned_around_a_victim_that_never_exits(stage):
    stage.configure(nodes(2), flavor(), team("a", 4), team("b"))
    grace = {"terminationGracePeriodSeconds": 2}
    stage.run("stuck", task(1, 1, on="k80-1", pod_spec=grace, stop_delay="never"), team="b")
    stage.run("other", task(1, 4, on="k80-2"), team="b")
    stage.submit("owed", task(1, 4))
    stage.until("owed", reason="WaitingForVictims")
    stage.until("owed", phase="Running")
    assert stage.where("owed") == ["k80-2"]
    stage.cluster.wait(lambda: any("deletionTimestamp" in pod["metadata"] for pod in stage.pods("stuck")))


def test_f14_a_gang_on_a_silent_node_restarts_elsewhere_charged_once(cluster, stage):
    stage.configure(nodes(3), flavor(), team("a", quota(8, borrowLimit=0), limits={"pods": 2}))
    stage.run("job", task(2, 4), **GUARANTEED)
    lost = stage.where("job")[0]
    old = {pod["metadata"]["name"] for pod in stage.pods("job")}
    cluster.make_silent(lost)
    status = stage.running("job", attempt=2)
    assert (status["lastStop"]["reason"], status.get("failures", 0)) == ("NodeLost", 0)
    assert lost not in stage.where("job", 2)
    assert [pod["spec"]["nodeName"] for pod in stage.pods("job") if pod["metadata"]["name"] in old] == [lost]
    stage.reports("VirtualCluster", "a", inQuota=8, borrowed=0)


def test_f15_a_cordon_disturbs_nothing_and_a_drain_costs_one_new_plan(cluster, stage):
    stage.configure(nodes(2), flavor(), cells("a", 1))
    stage.run("job", task(2, 2))
    node, pods = stage.where("job")[0], stage.pod_uids("job")
    cluster.kubectl("cordon", node)
    stage.reports("ResourceFlavor", "k80", healthy=4)
    stage.running("job")
    assert stage.pod_uids("job") == pods
    cluster.kubectl("drain", node)
    assert stage.running("job", attempt=2).get("failures", 0) == 0
    assert node not in stage.where("job", 2)
    assert len(stage.writes("pods", "create")) == 4


def test_f15_a_node_tainted_between_the_decision_and_the_pods_costs_one_new_plan(cluster, stage):
    stage.configure(nodes(2), flavor(), team("a", 4), team("b"))
    stage.run("slow", task(1, 1, on="k80-1", stop_delay="20s"), team="b")
    stage.run("other", task(1, 4, on="k80-2"), team="b")
    stage.submit("job", task(1, 4))
    assert stage.until("job", reason="WaitingForVictims")["placement"][0]["node"] == "k80-1"
    stage.edit_node("k80-1", taints=[{"key": "broken", "effect": "NoSchedule"}])
    cluster.tell_pod(stage.pods("slow")[0]["metadata"]["name"], stop_delay="0s")
    assert stage.until("job", phase="Running").get("failures", 0) == 0
    assert stage.where("job") == ["k80-2"]
    assert sum(w["objectRef"]["name"].startswith("job-") for w in stage.writes("pods", "create")) <= 2


def test_a_gang_on_a_deleted_node_starts_again_elsewhere(cluster, stage):
    stage.configure(nodes(2), flavor(), cells("a", 1))
    stage.run("job", task(1, 4))
    cluster.delete("Node", stage.where("job")[0])
    assert stage.running("job", attempt=2).get("failures", 0) == 0


def test_a_free_cell_on_a_dead_node_is_replaced_and_then_a_shortfall_is_reported(cluster, stage):
    stage.configure(nodes(3), flavor(), cells("a", 2))
    cluster.make_not_ready("k80-1")
    assert kept(stage.reports("ResourceFlavor", "k80", healthy=8, short=0))
    cluster.set_allocatable("k80-2", {"nvidia.com/gpu": 3})
    for kind, name in (("ResourceFlavor", "k80"), ("VirtualCluster", "a")):
        status = stage.reports(kind, name, promised=8, short=4)
        assert status["message"] and not kept(status)
    stage.run("job", task(1, 4), **GUARANTEED)
    assert stage.where("job") == ["k80-3"]
    cluster.make_ready("k80-1")
    assert kept(stage.reports("VirtualCluster", "a", short=0))


def test_promising_too_much_is_reported_and_scheduling_goes_on(stage):
    stage.configure(nodes(2), flavor(), cells("a", 2), cells("b", 1))
    status = stage.reports("ResourceFlavor", "k80", capacity=8, promised=12, short=4)
    assert "12" in status["message"] and "8" in status["message"] and not kept(status)
    assert not kept(stage.reports("VirtualCluster", "b", short=4))
    stage.run("job", task(1, 4), team="b", **GUARANTEED)


def test_cells_that_cannot_tile_the_node_are_reported_and_scheduling_goes_on(stage):
    stage.configure(nodes(2, 8), flavor(), team("a", quota(cells={3: 1})), cells("b", 1))
    message = stage.reports("ResourceFlavor", "k80", promised=11)["message"]
    assert "3" in message and "8" in message
    stage.run("job", task(1, 3))


def test_a_flavors_assignment_cannot_change_under_running_work(stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    stage.run("j")
    stage.reports("ResourceFlavor", "k80", used=1)
    change = {"spec": {"devices": {"assignment": "VisibleDevices"}}}
    with pytest.raises(ApiError, match="can't change while GPUs of the flavor are in use"):
        stage.cluster.patch("ResourceFlavor", "k80", change)
    stage.remove("j")
    stage.reports("ResourceFlavor", "k80", used=0)
    stage.cluster.patch("ResourceFlavor", "k80", change, dry_run=True)
