"""Count quotas: reclaim, the reshuffle, and faults that users of other schedulers have met."""

from tests.scenarios.stage import FLAGS, GUARANTEED, flavor, nodes, task, team
from tests.support.cluster import pod

MIG = "nvidia.com/mig-1g.5gb"


def slices(count):
    built = task()
    built["template"]["spec"]["containers"][0]["resources"] = {"limits": {MIG: count}}
    return built


def test_f4_exactly_as_many_borrowers_go_as_are_needed(stage):
    stage.configure(nodes(1, 0, resources={MIG: 7}), flavor(nodeLabels={}, resourceName=MIG))
    stage.configure(team("a", 3), team("b"))
    for index in range(7):
        stage.submit(f"b{index}", slices(1), team="b")
    for index in range(7):
        stage.running(f"b{index}", "Borrowed")
    stage.run("owed", slices(2))
    stage.reports("VirtualCluster", "b", borrowed=5, waiting=2)
    assert list(stage.stopped().values()) == ["Preempted"] * 2


def test_f5_a_bare_pod_is_counted_and_named(cluster, stage):
    stage.configure(nodes(1, 8), flavor(), team("a", 8))
    cluster.create(pod("squatter", 8))
    cluster.wait(lambda: cluster.get("Pod", "squatter")["status"]["phase"] == "Running")
    stage.submit("blocked")
    stage.waits("blocked", "WaitingForQuota", saying="default/squatter")
    cluster.delete("Pod", "squatter")
    stage.running("blocked")


def test_f6_of_two_gangs_one_gets_everything_and_the_other_nothing(stage):
    stage.configure(nodes(4), flavor(), team("a", 16))
    stage.run("full", task(4, 4))
    for name in ("first", "second"):
        stage.submit(name, task(3, 4))
        stage.waits(name, "WaitingForQuota")
    stage.finish("full")
    stage.running("first")
    stage.reports("ResourceFlavor", "k80", used=12)
    assert "placement" not in stage.waits("second", "WaitingForQuota")


def test_f8_a_pod_larger_than_any_node_never_fits_and_blocks_nobody(stage):
    stage.configure(nodes(2, 8), flavor(), team("a", 16))
    stage.submit("huge", task(1, 12))
    stage.run("small")
    message = stage.waits("huge", "NeverFits", saying="largest")["message"]
    assert "12" in message and " 8" in message and "k80-" in message


def test_f10_nobody_is_evicted_when_fragmentation_would_remain(stage):
    stage.configure(nodes(3, 8), flavor(), team("a", 15), team("b"), team("c", 9))
    for number in (1, 2, 3):
        stage.run(f"firm-{number}", task(1, 5, on=f"k80-{number}"), **GUARANTEED)
        stage.run(f"loose-{number}", task(1, 3), team="b")
    stage.submit("whole", task(1, 8), team="c")
    stage.waits("whole", "WaitingForNodes", saying="at most 3")
    assert stage.stopped() == {}


def test_f11_a_borrowing_gang_is_evicted_whole(stage):
    stage.configure(nodes(2, 8), flavor(), team("a", 16), team("b"))
    stage.run("gang", task(2, 8), team="b")
    stage.run("back", task(1, 4))
    stage.evicted("gang", by="back")


def test_f16_a_job_in_a_namespace_that_its_team_does_not_serve_is_charged_to_nobody(stage):
    stage.configure(nodes(1), flavor(), team("a", 2, namespaces=["elsewhere"]), team("b", 2))
    stage.submit("stray")
    assert "virtualCluster" not in stage.waits("stray", "InvalidSpec", saying="does not serve the namespace")
    stage.run("own", team="b")
    stage.reports("VirtualCluster", "b", inQuota=1, borrowed=0, waiting=0)
    stage.reports("VirtualCluster", "a", inQuota=0, borrowed=0, waiting=0)
    stage.configure(team("a", 2))
    stage.running("stray")


def test_l1_only_the_lower_priority_may_stop_for_borrowers(stage):
    stage.configure(nodes(3, 10), flavor(), team("a", 6), team("b", 6))
    stage.run("j1", task(1, 4))
    stage.run("j3", task(1, 4), priority=1)
    stage.run("j4", task(1, 2), team="b")
    stage.run("j5", task(1, 2), team="b")
    stage.submit("j2", task(1, 4))
    stage.submit("j6", task(1, 6), team="b")
    for name in ("j2", "j6"):
        stage.until(name, phase="Running", entitlement="Borrowed")
    for name in ("j3", "j4", "j5"):
        stage.running(name)
    assert set(stage.stopped()) <= {"j1"}


def test_l2_a_running_borrower_gives_way_to_eleven_starts_but_not_nine(operator, stage):
    operator.use(*FLAGS, "--reshuffle-weight", "jobs", "--portability", "0.1")
    stage.configure(nodes(1, 16), flavor(), team("a"))
    stage.run("big", task(1, 16))
    for index in range(9):
        stage.submit(f"j{index}")
    stage.reports("VirtualCluster", "a", running=1, waiting=9)
    stage.until("j8", phase="Pending")
    assert stage.stopped() == {}
    for index in (9, 10):
        stage.submit(f"j{index}")
    stage.reports("VirtualCluster", "a", running=11, waiting=1)
    stage.evicted("big", by="j")


def test_a_waiting_jobs_numbers_follow_the_cluster(stage):
    stage.configure(nodes(2), flavor(), team("a", 4), team("b", 4))
    stage.run("own", task(1, 4))
    stage.run("one", team="b")
    stage.submit("waits", task(1, 4))
    stage.waits("waits", "WaitingForQuota", saying="3 GPUs are free")
    stage.run("two", team="b")
    stage.waits("waits", "WaitingForQuota", saying="2 GPUs are free")
