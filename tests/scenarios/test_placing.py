"""What else decides where a pod goes: other pods, admission, quotas, other devices, and CPU."""

import pytest

from gpuyard.sandbox import gpu_node
from gpuyard.sandbox.devices import Cards
from tests.controller.yard import manifest
from tests.scenarios.adopting import batch_job, completes, gated_pod, join, running
from tests.scenarios.lab import asking, hardware
from tests.scenarios.stage import FLAGS, flavor, nodes, quota, task, team
from tests.scenarios.ties import ZONE, labelled, plain, seeking, shunning, spreading, zoned, zones_of
from tests.support.cluster import pod

DEFAULTS = True
GPU, DRA = "nvidia.com/gpu", "resource.k8s.io/v1"


def test_a_gang_keeps_its_spread_over_zones(stage):
    stage.configure(zoned(2, 8), flavor(), team("a", 32))
    stage.run("job", labelled(task(4, pod_spec=spreading(app="x")), app="x"))
    assert zones_of(stage, stage.where("job", 4)) == ["a", "a", "b", "b"]


@pytest.mark.parametrize("shuns", ["owner", "borrower"])
def test_a_borrower_that_anti_affinity_puts_in_an_owners_way_goes(stage, shuns):
    def role(own, other):
        return labelled(task(pod_spec=shunning(role=other) if shuns == own else None), role=own)

    stage.configure(nodes(1), flavor(), team("a", 4), team("b"))
    stage.run("bystander", team="b")
    stage.run("borrower", role("borrower", "owner"), team="b")
    stage.submit("owner", role("owner", "borrower"))
    stage.running("owner")
    stage.evicted("borrower", by="owner")
    stage.until("borrower", saying="anti-affinity by kubernetes.io/hostname with job default/owner")
    assert list(stage.stopped()) == ["borrower"]


def test_another_schedulers_pod_keeps_jobs_away_until_it_goes(stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    stage.cluster.create(pod("hermit", spec=shunning(noisy="yes")))
    stage.run("quiet")
    stage.submit("noisy", labelled(task(), noisy="yes"))
    stage.waits("noisy", "WaitingForNodes", "with pod default/hermit")
    stage.cluster.delete("Pod", "hermit")
    stage.running("noisy")


def test_a_job_waits_for_the_pod_that_it_seeks_and_joins_it(stage):
    stage.configure(zoned(2), flavor(), team("a", 16))
    stage.submit("job", task(2, 4, pod_spec=seeking(ZONE, app="cache")))
    stage.waits("job", "WaitingForNodes", "app=cache")
    stage.cluster.create(pod("cache", node="k80-4", labels={"app": "cache"}))
    stage.running("job")
    assert zones_of(stage, stage.where("job", 2)) == ["b", "b"]


def test_a_gang_that_seeks_itself_finds_the_zone_with_room_for_all(stage):
    stage.configure(zoned(2), flavor(), team("a", 16))
    stage.run("first", task(1, 4, on="k80-2"))
    stage.submit("job", labelled(task(2, 4, pod_spec=seeking(ZONE, app="x")), app="x"))
    stage.running("job")
    assert zones_of(stage, stage.where("job", 2)) == ["b", "b"]


def test_after_a_refusal_that_nobody_could_foresee_a_job_evicts_no_more(stage):
    """The claim's class has no devices, which only kube-scheduler finds out."""
    stage.operator.use(*FLAGS)
    stage.configure(nodes(3), flavor(), team("a", 12), team("b"))
    for number in range(3):
        stage.run(f"b{number}", task(1, 4), team="b")
    stage.submit("owner", task(1, 4, pod_spec=claiming(stage, "rdma.example.com")))
    stage.until("owner", phase="Pending", saying="evicts nobody until it has been bound")
    for number in range(3):
        stage.until(f"b{number}", phase="Running")
    assert sum(stage.status(f"b{number}")["attempt"] for number in range(3)) == 4


def test_work_without_gpus_gives_way_on_the_cpus_of_promised_gpus(stage):
    stage.configure(nodes(2, 8, resources={"cpu": 96}), flavor(), team("a", 16), team("b"))
    for number in range(2):
        stage.submit(f"cpu{number}", asking(0, cpu=60), team="b")
        stage.running(f"cpu{number}", "Borrowed")
    stage.submit("owner", asking(8, resource=GPU, cpu=60))
    stage.running("owner")
    assert list(stage.stopped().values()) == ["Preempted"]


def test_it_goes_to_a_node_without_gpus_first(stage):
    stage.configure([*nodes(1), gpu_node("plain", 0)], flavor(), team("a", 4), team("b"))
    stage.submit("cpu", asking(0, cpu=60), team="b")
    stage.running("cpu")
    assert stage.where("cpu") == ["plain"]


@pytest.mark.parametrize("kind", ["Job", "GpuJob"])
def test_two_gangs_under_one_resource_quota_run_one_after_the_other(stage, kind):
    cluster = stage.cluster
    stage.configure(nodes(2, 8), flavor(), team("a", 16))
    cluster.create(plain("ResourceQuota", "pods", spec={"hard": {"pods": "12"}}))
    cluster.wait(lambda: cluster.get("ResourceQuota", "pods").get("status", {}).get("used"))
    with stage.operator.down():
        for name in ("one", "two"):
            if kind == "Job":
                cluster.create(batch_job(name, 8))
            else:
                stage.submit(name, task(8))
    label = "job-name" if kind == "Job" else "gpuyard.io/job"
    for _ in range(2):
        pods = running(cluster, label, 8)
        (name,) = {cluster.get("Pod", one)["metadata"]["labels"][label] for one in pods}
        assert len([one for one in cluster.list("Pod") if one["status"]["phase"] != "Succeeded"]) == 8
        for one in pods:
            cluster.tell_pod(one, exit_code=0, duration="0s")
        completes(cluster, name) if kind == "Job" else stage.until(name, phase="Succeeded")


@pytest.fixture
def tolerating_plugin(sandbox):
    def restart():
        sandbox.stop_api_server()
        sandbox.start_api_server()

    sandbox._api_server_flags.append("--enable-admission-plugins=ExtendedResourceToleration")
    restart()
    yield
    sandbox._api_server_flags.pop()
    restart()


def test_a_pod_with_exact_devices_keeps_the_toleration_that_admission_gives(tolerating_plugin, stage):
    (node,), *devices = hardware("DRA", Cards("n1"))
    node["spec"]["taints"] = [{"key": GPU, "value": "present", "effect": "NoSchedule"}]
    exact = manifest("ResourceFlavor", "k80", {"devices": {"assignment": "DRA"}})
    stage.configure([node], *devices, exact, team("a", 4))
    stage.submit("job")
    stage.running("job")


def test_a_job_follows_a_runtime_class_that_changes_while_it_waits(stage):
    def runtime(zone):
        scheduling = {"nodeSelector": {ZONE: zone}}
        return plain("RuntimeClass", "gvisor", "node.k8s.io/v1", handler="runsc", scheduling=scheduling)

    stage.configure(zoned(1), flavor(), team("a", 8), runtime("none"))
    stage.submit("job", task(pod_spec={"runtimeClassName": "gvisor"}))
    stage.waits("job", "WaitingForNodes")
    stage.cluster.apply(runtime("b"))
    stage.running("job")
    assert zones_of(stage, stage.where("job")) == ["b"]


def test_a_providers_name_for_kube_scheduler_is_queued(stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    stage.run("first", task(1, 4))
    body = gated_pod("pod")
    body["spec"]["schedulerName"] = "gke.io/optimize-utilization-scheduler"
    stage.until(join(stage.cluster, body), reason="WaitingForQuota")


def claiming(stage, device_class):
    selector = {"cel": {"expression": f"device.driver == '{device_class}'"}}
    requests = [{"name": "device", "exactly": {"deviceClassName": device_class}}]
    stage.cluster.apply(
        plain("DeviceClass", device_class, DRA, spec={"selectors": [selector]}),
        plain("ResourceClaimTemplate", "extra", DRA, spec={"spec": {"devices": {"requests": requests}}}),
    )
    return {"resourceClaims": [{"name": "extra", "resourceClaimTemplateName": "extra"}]}


@pytest.mark.parametrize("mode", ["Count", "DRA"])
def test_a_claim_for_another_device_passes_through(stage, mode):
    driver = "compute-domain.nvidia.com"
    pool = {"name": "n1", "generation": 1, "resourceSliceCount": 1}
    channel = {"driver": driver, "nodeName": "n1", "pool": pool, "devices": [{"name": "channel-0"}]}
    machines = hardware(mode, Cards("n1")) if mode == "DRA" else [[gpu_node("n1", 4)]]
    k80 = manifest("ResourceFlavor", "k80", {"devices": {"assignment": mode}})
    stage.configure(*machines, plain("ResourceSlice", "imex", DRA, spec=channel), k80, team("a", 4))
    stage.submit("job", task(pod_spec=claiming(stage, driver)))
    stage.running("job")
    allocations = [one["status"]["allocation"] for one in stage.cluster.list("ResourceClaim")]
    assert "channel-0" in [one["devices"]["results"][0]["device"] for one in allocations]
    assert len(allocations) == 1 + (mode == "DRA")


def test_a_claim_for_gpus_is_refused(stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    stage.submit("job", task(pod_spec=claiming(stage, "gpu.nvidia.com")))
    stage.waits("job", "InvalidSpec", "asks for GPUs")


def test_tasks_that_train_together_get_one_type_of_gpu(stage):
    shares = quota(2, "h100"), quota(8, "l4")
    stage.configure(nodes(1, 2, "h100"), nodes(2, 4, "l4"), flavor("h100"), flavor("l4"), team("a", *shares))
    stage.run("job", task(name="master"), task(4), framework="PyTorch")
    assert {node.partition("-")[0] for node in stage.where("job", 5)} == {"l4"}


def test_a_higher_priority_class_ranks_higher_in_its_team(stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    stand_ins = {}
    for name, value in (("low", 10), ("high", 900)):
        stage.cluster.create(plain("PriorityClass", name, "scheduling.k8s.io/v1", value=value))
        body = batch_job(name, 1, 4)
        body["spec"]["template"]["spec"]["priorityClassName"] = name
        stand_ins[name] = join(stage.cluster, body)
        stage.running(stand_ins[name])
    stage.evicted(stand_ins["low"], by=stand_ins["high"])
