"""MIG, time slices and exact devices. kube-scheduler really allocates the claims; the GPUs are simulated."""

import time

import pytest

from gpuyard.api.units import format_time
from gpuyard.sandbox import gpu_node
from gpuyard.sandbox.devices import Cards
from tests.controller.yard import manifest
from tests.scenarios.lab import (
    BOB,
    CAROL,
    DAN,
    EXACT,
    ROOT,
    SERVER,
    SLICE,
    asking,
    hardware,
    held,
    lab_team,
    seen,
    slices,
)
from tests.scenarios.stage import PRODUCT, flavor, nodes, quota, task, team
from tests.support.cluster import pod

SAMPLES = ROOT / "samples/devices"
FOUR = Cards("n1")
PAIRS = [{FOUR.uuid(0), FOUR.uuid(1)}, {FOUR.uuid(2), FOUR.uuid(3)}]
CARD_0 = {SERVER.uuid(0, part) for part in range(3)}


def whole_cards(stage, mode, *teams):
    exact = manifest("ResourceFlavor", "k80", {"devices": {"assignment": mode}})
    stage.configure(*hardware(mode, FOUR), exact, *teams or [team("a", 4)])


def in_status(stage, name):
    return {uuid for place in stage.status(name)["placement"] for uuid in place["devices"]}


def says(stage, kind, name, words):
    __tracebackhide__ = True

    def said():
        message = stage.cluster.get(kind, name).get("status", {}).get("message", "")
        assert words in message, message
        return message

    return stage.cluster.wait(said, timeout=15)


@pytest.mark.parametrize("mode", EXACT)
def test_h12_a_gang_gets_the_two_gpus_of_one_pair(stage, mode):
    whole_cards(stage, mode)
    stage.run("single", task(1, 1))
    stage.run("gang", task(2, 1))
    assert held(stage, "gang") in PAIRS and held(stage, "gang") == in_status(stage, "gang")
    assert held(stage, "gang").isdisjoint(held(stage, "single"))
    assert "nvidia.com/gpu" not in str(stage.pods("gang")[0]["spec"]["containers"])


@pytest.mark.parametrize("mode", EXACT)
def test_a_cell_of_two_gpus_is_a_pair_and_is_taken_back_from_borrowers(stage, mode):
    whole_cards(stage, mode, team("a", quota(cells={2: 1})), team("b"))
    for number in range(4):
        stage.run(f"b{number}", task(1, 1), team="b")
    stage.submit("owner", task(1, 2))
    stage.until("owner", phase="Running", entitlement="InQuota")
    assert held(stage, "owner") in PAIRS and len(stage.stopped()) == 2


@pytest.mark.parametrize("mode", EXACT)
def test_the_choice_survives_a_restart(stage, mode):
    whole_cards(stage, mode)
    stage.run("early", task(1, 2))
    stage.run("late", task(2, 1))
    chosen, pods = in_status(stage, "late"), stage.pod_uids("late")
    stage.remove("early")
    with stage.operator.down():
        stage.submit("next", task(1, 2))
        stage.submit("extra", task(1, 1))
    stage.running("next")
    stage.until("extra", phase="Pending")
    assert (in_status(stage, "late"), stage.pod_uids("late")) == (chosen, pods)
    assert held(stage, "next") == (PAIRS[0] | PAIRS[1]) - chosen


@pytest.mark.parametrize("mode", EXACT)
def test_containers_divide_a_pods_gpus_and_cannot_ask_for_others(stage, mode):
    def container(name, gpus, **more):
        grab = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}] if mode == "VisibleDevices" else []
        limits = {"nvidia.com/gpu": gpus} if gpus else {}
        return {"name": name, "image": "busybox", "resources": {"limits": limits}, "env": grab, **more}

    whole_cards(stage, mode)
    spec = {
        "initContainers": [container("side", 1, restartPolicy="Always"), container("setup", 2)],
        "containers": [container("two", 2), container("none", 0), container("one", 1)],
    }
    stage.run("many", task(pod_spec=spec))
    stage.run("cpu-only", task(1, 0, pod_spec={"containers": [container("none", 0)]}))
    side, setup, two, none, one = seen(stage, "many")
    assert list(map(len, (side, setup, two, none, one))) == [1, 2, 2, 0, 1]
    assert side | two | one == PAIRS[0] | PAIRS[1] and side.isdisjoint(setup)
    hidden = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}
    assert hidden in stage.pods("many")[0]["spec"]["containers"][1]["env"]
    assert hidden in stage.pods("cpu-only")[0]["spec"]["containers"][0]["env"]
    assert not held(stage, "cpu-only")


def test_another_pods_claim_is_counted_and_ours_go_with_their_pods(cluster, stage):
    whole_cards(stage, "DRA")
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com"}}
    cluster.create(
        {
            "kind": "ResourceClaim",
            "metadata": {"name": "theirs"},
            "spec": {"devices": {"requests": [request]}},
        }
    )
    cluster.create(pod("outsider", spec={"resourceClaims": [{"name": "gpu", "resourceClaimName": "theirs"}]}))
    allocation = cluster.wait(lambda: cluster.get("ResourceClaim", "theirs")["status"].get("allocation"))
    theirs = FOUR.uuid(int(allocation["devices"]["results"][0]["device"].removeprefix("gpu-")))
    stage.reports("VirtualCluster", "a", inQuota=1)
    stage.submit("three", task(3, 1))
    stage.submit("fourth", task(1, 1))
    stage.running("three")
    stage.waits("fourth", "WaitingForQuota")
    assert held(stage, "three") == (PAIRS[0] | PAIRS[1]) - {theirs}
    cluster.delete("Pod", "outsider")
    stage.until("fourth", phase="Running")
    assert held(stage, "fourth") == {theirs}
    stage.finish("three")
    cluster.wait(lambda: len(cluster.list("ResourceClaim")) == 2)


def test_a_dra_flavor_says_what_it_lacks(cluster, stage):
    node, *classes, published = hardware("DRA")
    cluster.sandbox.add_nodes(node)
    cluster.apply(SAMPLES / "dra.yaml")
    says(stage, "ResourceFlavor", "a100-slice", "there is no DeviceClass mig.nvidia.com")
    cluster.apply(*classes)
    says(stage, "ResourceFlavor", "a100-slice", "none of its nodes has a ResourceSlice")
    cluster.apply(published)
    assert "message" not in stage.reports("ResourceFlavor", "a100-slice", capacity=12)


def test_d4_a_shared_slice_is_chosen_by_priority(stage):
    stage.configure(*hardware("VisibleDevices", Cards("lab-server", 1, SERVER.profiles)))
    stage.configure(SAMPLES / "visible-devices.yaml", lab_team(9))
    stage.run("student", asking(), user="alice")
    stage.run("researcher", asking(), user=BOB)
    with stage.operator.down():
        for name, user in (("student-2", "erin"), ("researcher-2", BOB), ("admin", CAROL)):
            stage.submit(name, asking(), user=user)
    for name in ("admin", "researcher-2", "student-2"):
        stage.running(name)
    assert held(stage, "admin") == CARD_0 - held(stage, "student", "researcher")
    assert held(stage, "researcher-2") == held(stage, "student-2") == held(stage, "student")


@pytest.mark.parametrize("mode", ["Count", *EXACT])
def test_d5_a_reserved_card_goes_only_to_its_person_until_the_end(cluster, stage, mode):
    stage.configure(*hardware(mode), slices(mode), lab_team())
    end = format_time(int(time.time()) + 7 * 86400)
    spec = {"virtualCluster": "a", "users": [DAN], "flavor": "a100-slice", "reason": "Thesis", "end": end}
    cluster.apply(
        manifest("Reservation", "gpu-0", spec | {"devices": [{"node": "lab-server", "cards": ["0"]}]})
    )
    status = stage.reports("Reservation", "gpu-0", phase="Active", gpus=3)
    assert ("worth" in status["message"]) == (mode == "Count"), status

    stage.run("others", asking(1, 9, cpu=1, memory="1G"), user=CAROL)
    stage.submit("kept-out", asking(), user="alice")
    message = stage.waits("kept-out", "Reserved", saying=DAN)["message"]
    assert "Thesis" in message and end[:10] in message
    stage.run("thesis", asking(3), user=DAN)
    if mode in EXACT:
        assert held(stage, "thesis") == CARD_0 and held(stage, "others").isdisjoint(CARD_0)

    stage.remove("thesis")
    stage.waits("kept-out", "Reserved")
    cluster.patch("Reservation", "gpu-0", {"spec": {"end": format_time(int(time.time()) + 2)}})
    stage.running("kept-out")
    stage.reports("Reservation", "gpu-0", phase="Expired")


def test_a_node_reserved_for_named_people_takes_their_jobs_and_no_others(cluster, stage):
    stage.configure(nodes(2), flavor(), team("a", 8))
    spec = {"virtualCluster": "a", "users": [BOB, DAN], "flavor": "k80", "nodes": ["k80-1"]}
    cluster.apply(manifest("Reservation", "theirs", spec))
    stage.reports("Reservation", "theirs", phase="Active")
    stage.run("first", task(1, 4), user="alice")
    stage.submit("second", task(1, 1), user="alice")
    stage.waits("second", "Reserved", saying=BOB)
    for name, user in (("bob", BOB), ("dan", DAN)):
        stage.run(name, task(1, 2), user=user)
        assert stage.where(name) == ["k80-1"]


def test_a_malformed_inventory_takes_only_its_node_out_of_use(cluster, stage):
    first, second = Cards("n1", 2), Cards("n2", 2)
    exact = manifest("ResourceFlavor", "k80", {"devices": {"assignment": "VisibleDevices"}})
    stage.configure(
        *hardware("VisibleDevices", first), *hardware("VisibleDevices", second), exact, team("a", 4)
    )
    stage.run("there", task(on="n1"))
    good = cluster.get("Node", "n1")["metadata"]["annotations"]
    cluster.patch("Node", "n1", {"metadata": {"annotations": {"gpuyard.io/devices": '[{"uuid": "GPU-1"}]'}}})
    assert "resource" in says(stage, "ResourceFlavor", "k80", "node n1 is out of use")
    stage.run("elsewhere", task(2, 1))
    stage.submit("waiting", task(1, 1))
    stage.until("waiting", phase="Pending")
    assert stage.where("elsewhere") == ["n2", "n2"]
    cluster.patch("Node", "n1", {"metadata": {"annotations": good}})
    stage.running("waiting")
    stage.running("there")
    assert held(stage, "there", "waiting") == {first.uuid(0), first.uuid(1)}


def test_mig_single_and_mixed_time_slices_and_another_vendor_side_by_side(cluster, stage):
    offers = {
        "a100-2g": ("single", "nvidia.com/gpu", 3),
        "mig-1g": ("mixed", "nvidia.com/mig-1g.10gb", 4),
        "mig-3g": ("mixed", "nvidia.com/mig-3g.40gb", 1),
        "time-share": ("shared", "nvidia.com/gpu.shared", 8),
        "amd": ("amd", "amd.com/gpu", 2),
    }
    labels = {"single": {PRODUCT: "NVIDIA-A100-SXM4-80GB-MIG-2g.20gb"}}
    cluster.sandbox.add_nodes(
        gpu_node(
            name, 0, labels=labels.get(name), resources={r: n for on, r, n in offers.values() if on == name}
        )
        for name in ("single", "mixed", "shared", "amd")
    )
    cluster.add_node("whole-cards")
    cluster.apply(*(SAMPLES / f"{name}.yaml" for name in ("mig-single", "mig-mixed", "time-slicing", "amd")))
    cluster.apply(team("a", *(quota(count, name) for name, (_, _, count) in offers.items())))
    for name, (_, resource, count) in offers.items():
        stage.submit(name, asking(1, count, resource))
        stage.submit(f"{name}-more", asking(1, 1, resource))
    for name, (node, _, count) in offers.items():
        assert stage.where(name, count) == [node] * count
        stage.until(f"{name}-more", phase="Pending", saying=name)


def test_the_operator_runs_where_it_cannot_read_dra_or_policies(cluster, stage):
    groups = ["", "gpuyard.io", "coordination.k8s.io", "batch", "events.k8s.io", "policy"]
    groups += ["storage.k8s.io", "scheduling.k8s.io", "node.k8s.io"]
    meta = {"metadata": {"name": "no-dra"}}
    hooks = {"apiGroups": ["admissionregistration.k8s.io"], "resources": ["mutatingwebhookconfigurations"]}
    rules = [rule | {"verbs": ["*"]} for rule in ({"apiGroups": groups, "resources": ["*"]}, hooks)]
    cluster.create(meta | {"kind": "ClusterRole", "rules": rules})
    cluster.kubectl("create", "clusterrolebinding", "no-dra", "--clusterrole=no-dra", "--user=no-dra")
    stage.operator.use(*stage.operator.flags, kubeconfig=cluster.sandbox.user_kubeconfig("no-dra"))
    stage.configure(*hardware("Count"), slices("Count"), lab_team())
    stage.run("plain", asking(resource=SLICE), user="alice")
    cluster.apply(manifest("ResourceFlavor", "exact", {"devices": {"assignment": "DRA"}}))
    says(stage, "ResourceFlavor", "exact", "may not list resourceslices")
    says(stage, "VirtualCluster", "a", "identity is unverified")
    stage.operator.kill()
