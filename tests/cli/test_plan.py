"""What `plan` predicts is what then happens, and it writes nothing."""

import pytest
import yaml

from tests.controller.yard import job, manifest
from tests.scenarios.stage import GUARANTEED, PRODUCT, flavor, nodes, task, team
from tests.scenarios.ties import ZONE, among, bind, labelled, mounting, shunning, zoned, zones_of
from tests.support.promises import promises_hold


@pytest.fixture
def plan(gpuyard, cluster, tmp_path):
    """Runs `plan` on these objects, as someone whose every write would be in the audit log."""
    kubeconfig = cluster.sandbox.user_kubeconfig("planner", ["system:masters"])

    def run(objects, *flags, code=0):
        (path := tmp_path / "proposal.yaml").write_text(yaml.safe_dump_all(objects))
        result = gpuyard("plan", path, "--kubeconfig", kubeconfig, *flags, code=code)
        assert not cluster.writes("planner") and cluster.writes("gpuyard")
        return result

    return run


def standing(stage):
    """For each job: its attempt, and its entitlement and nodes if it runs."""
    found = {}
    for spec, record in promises_hold(stage.cluster).jobs:
        places = sorted({spot.node for run in record.runs for spot in run.spots})
        found[spec.name] = (record.attempt, record.entitlement, places)
    return found


def comes_true(stage, plan, *objects):
    """Plans, applies and compares, also for the jobs that the plan did not name. Returns its effects."""
    expected, effects = standing(stage), {}
    for row in plan(objects, "-o", "json").json["jobs"]:
        attempt = expected.get(row["job"], (0,))[0] + (row["effect"] in ("start", "move"))
        expected[row["job"]] = (attempt, row["entitlement"], row["to"])
        effects[row["job"].removeprefix("default/")] = row["effect"]
    stage.cluster.apply(*objects)

    def reached():
        assert standing(stage) == expected
        return True

    stage.cluster.wait(reached, "the plan to come true")
    return effects


def test_r_each_step_is_foreseen(stage, plan):
    stage.configure(nodes(2, 2), flavor(), team("a", 2), team("b", 2))
    a2, a1, b1, b2 = (
        job(name, task(1, gpus), team=name[0]) for name, gpus in (("a2", 2), ("a1", 1), ("b1", 1), ("b2", 1))
    )
    assert comes_true(stage, plan, a2, a1, b1) == {"a2": "start", "a1": "start", "b1": "start"}
    assert comes_true(stage, plan, b2) == {"a1": "evict", "b2": "start"}

    rows = plan([], "--delete", "gj/a2", "-o", "json").json["jobs"]
    assert [(row["effect"], row["job"]) for row in rows] == [("stop", "default/a2"), ("start", "default/a1")]
    stage.remove("a2")
    stage.running("a1", attempt=2)
    assert stage.where("a1") == rows[1]["to"]
    stage.remove("b1")
    assert comes_true(stage, plan, a2) == {"a1": "move", "a2": "start"}


def test_volumes_and_rules_between_pods_are_foreseen(stage, plan, gpuyard):
    stage.configure(zoned(2), flavor(), team("a", 16), team("b"))
    bind(stage.cluster, "data", among(ZONE, "b"), mode="ReadWriteMany")
    guest = job("guest", labelled(task(pod_spec=mounting("data")), app="guest"), team="b")
    assert comes_true(stage, plan, guest) == {"guest": "start"}
    owner = job("owner", task(pod_spec=mounting("data") | shunning(ZONE, app="guest")), team="a")
    assert comes_true(stage, plan, owner) == {"guest": "evict", "owner": "start"}
    assert zones_of(stage, stage.where("owner")) == ["b"]
    stage.waits("guest", "WaitingForQuota", "the claim data rules out 2 nodes")
    assert "with job default/owner" in " ".join(gpuyard("why", "guest").out.split())


def test_a_quota_that_changes_hands_is_foreseen(stage, plan):
    stage.configure(nodes(2, 4), flavor(), team("a", 6), team("b", 0))
    for name, owner in (("old", "a"), ("mid", "a"), ("young", "a"), ("guest", "b")):
        stage.run(name, task(1, 2), team=owner, portability=0)
    assert comes_true(stage, plan, team("a", 4), team("b", 2)) == {"young": "demote", "guest": "promote"}

    assert comes_true(stage, plan, job("next", task(1, 2), team="b", **GUARANTEED)) == {"next": "wait"}
    said = plan([team("b", 4)], "--markdown", "--strict", code=3).out
    assert "| evict | default/young | a | 2 |" in said and "| change | VirtualCluster | b |" in said
    assert comes_true(stage, plan, team("b", 4)) == {"young": "evict", "next": "start"}
    assert "Nothing differs" in plan([flavor(), team("a", 4), team("b", 4)], "--strict").out


def test_broken_promises_deletions_and_refusals(stage, plan):
    stage.configure(nodes(2, 4), flavor(), team("a", 4), team("b", 4))
    stage.run("train", task(1, 4))
    stage.submit("next", task(1, 4), **GUARANTEED)
    stage.waits("next", "WaitingForQuota")

    def effects(*args):
        return {row["job"][8:]: row["effect"] for row in plan(*args, "-o", "json").json["jobs"]}

    assert effects([flavor(), team("b", 4)], "--prune") == {"train": "demote", "next": "block"}
    window = manifest("Reservation", "repair", {"nodes": stage.where("train")})
    assert effects([window]) == {"train": "move"}
    assert effects([], "--delete", f"node/{stage.where('train')[0]}") == {"train": "move"}
    assert effects([*nodes(1, 4, first=3), team("a", 8)]) == {"next": "start"}

    assert "there is none" in plan([], "--delete", "vc/c", code=1).err
    assert "spec.tasks can't be changed" in plan([job("train", task(1, 2))], code=1).err
    assert "proposal.yaml:" in plan([team("a", -1)], code=1).err

    promises = plan([team("b", 6)], "-o", "json").json["promises"]
    problem = "10 GPUs are promised but only 8 exist"
    assert {"kind": "ResourceFlavor", "name": "k80", "problem": problem, "new": True} in promises
    stage.configure(team("b", 6))
    stage.cluster.wait(
        lambda: problem in stage.cluster.get("ResourceFlavor", "k80")["status"].get("message", "")
    )
    assert not any(one["new"] for one in plan([team("a", 4)], "--strict", "-o", "json").json["promises"])


def test_a_limit_range_counts_as_it_will(stage, plan):
    stage.configure(nodes(1, 4), flavor(), team("a", 4, limits={"cpu": 3}))
    limits = {"limits": [{"type": "Container", "default": {"cpu": "2"}}]}
    stage.cluster.apply(
        {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "usual"}, "spec": limits}
    )
    start, wait = plan([job("one"), job("two")], "-o", "json").json["jobs"]
    assert (start["effect"], wait["effect"]) == ("start", "wait")
    stage.cluster.apply(job("one"), job("two"))
    stage.running("one")
    assert wait["why"] == "WaitingForQuota: " + stage.waits("two", "WaitingForQuota", "limits.cpu")["message"]


def test_what_an_earlier_apply_set_is_removed_with_it(stage, plan):
    def namespace(**labels):
        return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "picked", "labels": labels}}

    def kubectl_apply(*objects):
        stage.cluster.kubectl("apply", "-f", "-", input=yaml.safe_dump_all(objects))

    def effects(*objects):
        return {row["job"]: row["effect"] for row in plan(objects, "-o", "json").json["jobs"]}

    stage.cluster.add_namespace("picked")
    stage.configure(nodes(1, 2), flavor(), team("a", 2, namespaceSelector={"matchLabels": {"gpus": "a"}}))
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "k80-1"}, "spec": {}}
    closed = {"unschedulable": True, "taints": [{"key": "repair", "effect": "NoSchedule"}]}
    kubectl_apply(namespace(gpus="a", floor="2"), node | {"spec": closed})
    stage.cluster.kubectl("label", "namespace", "picked", "by=hand")
    stage.cluster.wait(lambda: len(stage.cluster.get("Node", "k80-1")["spec"]["taints"]) == 2)
    stage.submit("train", task(), namespace="picked")

    assert "Nothing differs" in plan([namespace(gpus="a", floor="2"), node | {"spec": closed}]).out
    assert effects(node) == {"picked/train": "start"}
    assert effects(node, namespace(floor="2")) == {"picked/train": "block"}
    kubectl_apply(node)
    stage.until("train", "picked", phase="Running")
    kubectl_apply(namespace(floor="2"))
    assert "Nothing differs" in plan([node, namespace(floor="2")]).out


def test_labels_and_hardware_that_an_apply_would_not_change_are_noted(stage, plan):
    stage.configure(nodes(2, 2), flavor(), team("a", 2))
    assert not plan(nodes(2, 2), "-o", "json").json["notes"]
    smaller = nodes(2, 2, resources={"nvidia.com/gpu": 1})
    for node in smaller:
        del node["metadata"]["labels"][PRODUCT]
    view = plan(smaller, "-o", "json").json
    kept, status = view["notes"]
    assert not view["objects"]
    assert kept.startswith("Node k80-1, k80-2: ") and PRODUCT in kept and "kubernetes.io/" not in kept
    assert status.startswith("Node k80-1, k80-2: ") and "status.allocatable" in status


def test_a_mapping_that_is_dropped_or_null_loses_what_others_set_too(stage, plan):
    def node(spec=None, **meta):
        return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "k80-1", **meta}} | (spec or {})

    def predict_and_apply(manifest):
        view = plan([manifest], "-o", "json").json
        stage.cluster.kubectl("apply", "-f", "-", input=yaml.safe_dump(manifest))
        return view

    stage.configure(nodes(1, 2), flavor(), team("a", 2))
    predict_and_apply(node({"spec": {"taints": [{"key": "t", "effect": "PreferNoSchedule"}]}}))
    stage.cluster.kubectl("cordon", "k80-1")
    stage.submit("train", task())
    stage.waits("train", "WaitingForNodes", "cordoned")
    assert [row["effect"] for row in predict_and_apply(node())["jobs"]] == ["start"]
    stage.running("train")
    assert any(promise["new"] for promise in predict_and_apply(node(labels=None))["promises"])
    assert PRODUCT not in stage.cluster.get("Node", "k80-1")["metadata"].get("labels", {})


def test_an_array_and_a_dependency_are_foreseen(stage, plan):
    stage.configure(nodes(1), flavor(), team("a", 4), team("b"))
    stage.run("guest", task(1, 2), team="b")
    sweep = job("sweep", task(), array={"indexes": "0-999", "maxParallel": 3})
    rows = plan([sweep, job("sum", task(), after=[{"job": "sweep"}])], "-o", "json").json["jobs"]
    assert [row["effect"] for row in rows] == ["evict", "start", "start", "start", "wait"]
    assert rows[-1]["why"] == "WaitingForJob: it waits for sweep to succeed"
    stage.cluster.create(sweep)
    stage.until("sweep", saying="3 running")
    sweep["spec"]["suspend"] = True
    assert [row["effect"] for row in plan([sweep], "-o", "json").json["jobs"]] == ["stop"] * 3 + ["start"]
