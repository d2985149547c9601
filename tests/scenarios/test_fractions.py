"""Pods on one card. kube-scheduler really allocates their claims' capacity; the GPUs are simulated."""

import json

import pytest

from gpuyard.sandbox import gpu_node
from gpuyard.sandbox.devices import Cards, device_classes
from tests.controller.yard import manifest
from tests.ledger.books import gpuyard
from tests.scenarios.lab import EXACT, hardware, held
from tests.scenarios.stage import task, team
from tests.scenarios.test_devices import SAMPLES, says

TWO = Cards("n1", 2, shared=True)


def sharing(stage, mode, *teams, cards=TWO, fractions="WithinTeam"):
    flavor = manifest("ResourceFlavor", "k80", {"devices": {"assignment": mode, "fractions": fractions}})
    stage.configure(*hardware(mode, cards), flavor, *teams or [team("a", 2)])


def variables(stage, name):
    return {one["name"]: one.get("value") for one in stage.pods(name)[0]["spec"]["containers"][0]["env"]}


def consumed(stage):
    claims = (claim["status"]["allocation"] for claim in stage.cluster.list("ResourceClaim"))
    return sorted(one["consumedCapacity"]["memory"] for c in claims for one in c["devices"]["results"])


@pytest.mark.parametrize("mode", EXACT)
def test_two_pods_share_a_card_also_after_a_restart(stage, mode):
    sharing(stage, mode)
    stage.run("half", task() | {"gpuFraction": 0.5})
    stage.run("quarter", task() | {"gpuMemory": "20Gi"})
    stage.run("whole", task())
    (card,) = held(stage, "half", "quarter")
    assert held(stage, "whole") == {TWO.uuid(0), TWO.uuid(1)} - {card}
    assert consumed(stage) == (["20Gi", "40Gi", "80Gi"] if mode == "DRA" else [])
    told = variables(stage, "quarter")
    assert (told["GPUYARD_GPU_FRACTION"], told["GPUYARD_GPU_MEMORY"]) == ("0.25", str(20 * 2**30))
    assert (told["XLA_PYTHON_CLIENT_MEM_FRACTION"], told["CUPY_GPU_MEMORY_LIMIT"]) == ("0.1875", "25%")
    assert "GPUYARD_GPU_FRACTION" not in variables(stage, "whole")
    stage.reports("VirtualCluster", "a", inQuota=1.75)

    pods = stage.pod_uids("half")
    with stage.operator.down():
        stage.submit("large", task() | {"gpuFraction": 0.3})
        stage.submit("rest", task() | {"gpuFraction": 0.25})
    stage.running("rest")
    stage.until("large", phase="Pending")
    assert held(stage, "rest") == {card} and stage.pod_uids("half") == pods

    view = json.loads(gpuyard("status", "--kubeconfig", stage.cluster.kubeconfig, "-o", "json").stdout)
    parts = {row["job"]: row["fraction"] for row in view["devices"] if row["device"] == card}
    assert parts == {"default/half": 0.5, "default/quarter": 0.25, "default/rest": 0.25}


@pytest.mark.parametrize("mode", EXACT)
def test_an_owner_takes_its_whole_card_back_from_borrowers_parts(stage, mode):
    sharing(stage, mode, team("a", 2), team("b"), fractions="AcrossTeams")
    stage.run("ours", task() | {"gpuFraction": 0.5})
    stage.run("beside", task() | {"gpuFraction": 0.5}, team="b")
    stage.run("in-the-way", task() | {"gpuFraction": 0.1}, team="b")
    card = held(stage, "in-the-way")
    stage.run("owner", task())
    stage.evicted("in-the-way", by="owner")
    assert held(stage, "owner") == card and held(stage, "beside") == held(stage, "ours")


def test_a_flavor_says_that_its_driver_cannot_share_and_gives_out_whole_cards(stage):
    sharing(stage, "DRA", cards=Cards("n1", 2))
    says(stage, "ResourceFlavor", "k80", "DRAConsumableCapacity")
    stage.submit("part", task() | {"gpuFraction": 0.5})
    stage.run("whole", task(1, 2))
    stage.until("part", phase="Pending", saying="k80 can share none")


def test_cards_in_one_slice_are_given_out_whole_where_kube_scheduler_would_confuse_them(stage):
    flavor = manifest("ResourceFlavor", "k80", {"devices": {"assignment": "DRA", "fractions": "WithinTeam"}})
    stage.configure([gpu_node("n1", 0)], *device_classes(), TWO.resource_slice(), flavor, team("a", 2))
    says(stage, "ResourceFlavor", "k80", "nodes of Kubernetes 1.35")
    stage.run("first", task())
    stage.run("second", task())
    assert len(held(stage, "first", "second")) == 2


def test_a_part_of_two_gpus_or_on_a_flavor_without_fractions_is_refused(stage):
    sharing(stage, "VisibleDevices", fractions="Never")
    stage.submit("two", task(1, 2) | {"gpuFraction": 0.5})
    stage.submit("part", task() | {"gpuFraction": 0.5})
    stage.until("two", reason="InvalidSpec", saying="spec.tasks[0].gpuFraction: this is a part of one GPU")
    stage.until("part", phase="Pending", saying="devices.fractions")


def test_the_sample_puts_its_two_pods_on_one_card(stage):
    stage.configure(*hardware("DRA", TWO), SAMPLES / "fractions.yaml")
    stage.running("pair")
    assert len(held(stage, "pair")) == 1 and consumed(stage) == ["10Gi", "40Gi"]
