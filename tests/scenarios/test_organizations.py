"""Departments, past use and budgets on a real control plane."""

import json
from pathlib import Path

import pytest

from tests.controller.yard import manifest
from tests.scenarios.asking import ask, tell
from tests.scenarios.stage import GUARANTEED, flavor, nodes, task, team
from tests.support.cluster import condition

DEFAULTS = True
COMPANY = Path(__file__).parents[2] / "samples/company"


def team_events(cluster, name):
    found = cluster.list("Event", fields=f"involvedObject.kind=VirtualCluster,involvedObject.name={name}")
    return sorted(event["reason"] for event in found)


def test_a_department_takes_its_idle_quota_back_and_a_team_changes_departments(cluster, stage, tmp_path):
    cluster.add_nodes(4, 8)
    stage.configure(COMPANY / "company.yaml")
    cluster.apply(COMPANY / "jobs/1-outsider.yaml")
    stage.reports("VirtualCluster", "product", inQuota=8, borrowed=24, teams=["ranking", "search"])
    cluster.apply(COMPANY / "jobs/2-insider.yaml")
    stage.running("pretrain", "Borrowed")
    stage.reports("VirtualCluster", "research", promised=16, inQuota=0, borrowed=16)
    stage.where("reindex", 4)

    rows = [(row["team"], row["department"]) for row in ask(cluster, "status")["teams"]]
    assert rows[-3:] == [
        ("research", "company"),
        ("speech", "company/research"),
        ("vision", "company/research"),
    ]
    moved = cluster.get("VirtualCluster", "vision")["spec"] | {"parent": "platform"}
    (tmp_path / "move.json").write_text(json.dumps(manifest("VirtualCluster", "vision", moved)))
    plan = ask(cluster, "plan", tmp_path / "move.json")
    assert [row["was_in"] for row in plan["tree"] if row["was_in"]] == ["company/research"] and not plan[
        "jobs"
    ]

    stage.remove("reindex")  # Its waiting replicas would use any gap in shares that a move opens.
    pods = stage.pod_uids("pretrain")
    for parent, words in (("nowhere", "no VirtualCluster nowhere"), ("search", "search has namespaces")):
        cluster.patch("VirtualCluster", "vision", {"spec": {"parent": parent}})
        cluster.wait(
            lambda words=words: words in stage.reports("VirtualCluster", "vision").get("message", "")
        )
    assert condition(cluster.get("VirtualCluster", "vision"), "Ready")["reason"] == "BadParent"
    stage.configure(manifest("VirtualCluster", "vision", moved))
    stage.reports("VirtualCluster", "platform", borrowed=16)
    assert stage.pod_uids("pretrain") == pods


def test_r9_a_newcomer_gets_the_next_gpu_and_the_others_are_told_why(cluster, stage):
    stage.configure(nodes(1, 2), flavor(), team("a", 2))
    for number in range(10):
        stage.submit(f"alice-{number}", user="alice")
    stage.running("alice-1")
    stage.submit("bob", user="bob")
    stage.waits(
        "alice-2", "WaitingForQuota", saying="behind default/bob in team a's queue, because of past use"
    )
    assert "default/bob (1 GPU, priority 0), because of past use" in tell(cluster, "why", "alice-9")
    (row,) = cluster.wait(
        lambda: [row for row in ask(cluster, "user", "alice")["teams"] if row["recent_gpu_hours"]]
    )
    assert row["gpus"] == 2
    stage.operator.restart()
    stage.finish("alice-0")
    stage.running("bob")
    assert stage.status("alice-2")["phase"] == "Pending" and not stage.stopped()


def test_a_budget_is_spent_once_across_a_crash_and_agrees_with_the_report(cluster, stage):
    """One GPU costs 1 a second."""
    department = manifest("VirtualCluster", "finance", {"budget": {"amount": 4}})
    people = {"overrides": [{"user": "ann", "budget": {"amount": 1000, "period": "Year"}}]}
    stage.configure(
        nodes(1), flavor(price=3600), department, team("payers", 4, parent="finance", people=people)
    )
    stage.run("first", task(gpus=2), team="payers", user="ann")
    cluster.wait(lambda: "BudgetSpent" in team_events(cluster, "finance"))
    stage.submit("strict", team="payers", user="bob", **GUARANTEED)
    stage.waits("strict", "BudgetSpent", saying="department finance has spent a budget of 4")
    assert 'gpuyard_budget_amount{team="finance"} 4.0' in stage.operator.get("/metrics")[1]

    stage.submit("second", team="payers", user="ann")
    stage.running("second", "Borrowed")
    stage.operator.restart()
    stage.running("first")
    stage.waits("strict", "BudgetSpent")
    for name in ("first", "second"):
        stage.finish(name)
        stage.until(name, phase="Succeeded")

    def spent():
        budget = stage.reports("VirtualCluster", "finance", running=0)["budget"]
        return not budget["perHour"] and budget["spent"]

    expected = pytest.approx(cluster.wait(spent), abs=0.01)
    asked = ("report", "--department", "finance", "--by", "department,namespace")
    (row,) = cluster.wait(lambda: [row for row in ask(cluster, *asked)["rows"] if row["cost"] == expected])
    assert (row["department"], row["namespace"]) == ("finance", "default")
    assert [row["spent"] for row in ask(cluster, "user", "ann")["budgets"]] == [expected, expected]
    assert team_events(cluster, "finance").count("BudgetSpent") == 1

    cluster.patch("VirtualCluster", "finance", {"spec": {"budget": {"amount": 10_000}}})
    stage.running("strict")


def test_counters_that_grow_cause_no_writes(cluster, stage):
    budget = {"amount": 10**6}
    people = {"overrides": [{"user": "ann", "budget": budget}]}
    department = manifest("VirtualCluster", "quiet", {"budget": budget})
    stage.configure(nodes(1), flavor(), department, team("still", 4, parent="quiet", people=people))
    stage.run("busy", task(gpus=4), team="still", user="ann")
    stage.submit("waiting", task(gpus=4), team="still", user="bob")
    cluster.wait(lambda: stage.events("waiting") == ["WaitingForQuota"])
    stage.reports("VirtualCluster", "still", running=1, waiting=1)
    assert stage.reports("VirtualCluster", "quiet", running=1, waiting=1)["budget"]["perHour"] == 4
    stage.reports("ResourceFlavor", "k80", used=4)
    settled = len(stage.writes())

    # A restart looks at everything again. The new flavor's status shows that it has.
    stage.operator.restart()
    cluster.apply(manifest("ResourceFlavor", "x", {"resourceName": "example.com/npu"}))
    cluster.wait(lambda: stage.writes(name="x"))
    assert [write["objectRef"]["name"] for write in stage.writes()[settled:]] == ["x"]
