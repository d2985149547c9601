"""A team's counters and budgets between the engine and its status, and GPUs' activity from Prometheus."""

import json

import pytest

from gpuyard.api.team import TeamStatus
from gpuyard.engine.model import Owner, Pod, Settings
from gpuyard.engine.plan import TeamReport
from gpuyard.engine.record import Entitlement, Record, Run, Spot, Stage
from gpuyard.engine.usage import Allowance, PersonalUsage, Reading, Usage
from gpuyard.intake.activity import Activity
from gpuyard.intake.catalog import Catalog
from gpuyard.intake.reports import team_status
from gpuyard.intake.usage import MOST_PEOPLE, budget_notices, stored_usage, usage_status
from tests.engine.builders import job, task, team

TEAM = team("a", allowance=Allowance(10), personal_allowances=(("", Allowance(5)),))


def spending(value, since=100.0):
    return Reading(value, 0.1 + 0.2, 1798761600.123456, since, 1801440000)


def test_counters_come_back_exactly_and_damaged_ones_as_nothing():
    people = PersonalUsage("", Reading(1e-7, 0, 5)), PersonalUsage("ann", Reading(2.5, 3, 7.25), spending(1))
    usage = Usage(spending(4), Reading(1, 2, 3, 2, 9), Reading(6, 1, 8), people, 3)
    status = json.loads(json.dumps(usage_status(usage, TEAM, 0)))
    assert TeamStatus.model_validate(status) and stored_usage({"status": status}) == usage
    damaged = {"budget": {"asOf": "soon"}, "borrowing": [], "people": [3], "passes": -1, "idle": None}
    assert stored_usage({"status": damaged}) == Usage()


def test_of_too_many_people_the_lightest_are_left_out():
    people = tuple(PersonalUsage(f"u{n}", Reading(n + 1, 0, 5)) for n in range(MOST_PEOPLE + 1))
    kept = {one["user"] for one in usage_status(Usage(people=people), TEAM, 5)["people"]}
    assert len(kept) == MOST_PEOPLE and "u0" not in kept


@pytest.mark.parametrize(
    ("before", "after", "reasons"),
    [
        (spending(7.9), spending(8), ["BudgetLow"]),
        (spending(8), spending(9), []),
        (spending(1), spending(10), ["BudgetSpent"]),
        (spending(10), spending(8, since=200), ["BudgetLow"]),
    ],
)
def test_each_level_is_told_once_a_period(before, after, reasons):
    old, new = (usage_status(Usage(one), TEAM, 0) for one in (before, after))
    assert [notice.reason for notice in budget_notices("team a", old, new)] == reasons


def test_a_persons_budget_is_their_overrides_or_else_their_groups():
    groups = [{"name": "students", "budget": {"amount": 5}}, {"name": "staff", "members": ["sue", "tom"]}]
    overrides = [
        {"user": "tom", "budget": {"amount": 9, "whenSpent": "Wait"}},
        {"user": "ann", "priority": 1},
    ]
    spec = {"people": {"defaultGroup": "students", "groups": groups, "overrides": overrides}}
    read = Catalog(Settings()).set_team({"metadata": {"name": "a"}, "spec": spec})
    assert dict(read.personal_allowances) == {"": Allowance(5), "sue": None, "tom": Allowance(9, waits=True)}


@pytest.mark.parametrize(("second", "idle"), [("0", True), ("1", False), ("NaN", False), (None, False)])
def test_a_pod_that_the_exporter_does_not_name_is_found_by_its_exact_devices(second, idle):
    values = {"GPU-1": "0", "GPU-2": second}
    result = [{"metric": {"UUID": uuid, "pod": "dcgm"}, "value": [0, v]} for uuid, v in values.items() if v]
    activity = Activity({"status": "success", "data": {"resultType": "vector", "result": result}})
    run = Run(1, Entitlement.IN_QUOTA, Stage.CREATED, 0, (Spot("worker", 0, "n", devices=tuple(values)),))
    pod = Pod("ns/p", "n", (), Owner("j", 1, "worker", 0))
    assert activity.is_idle(job("j", "a", task(gpus=2)), Record(runs=(run,)), [pod]) is idle


def test_a_department_is_told_of_fields_that_only_teams_heed():
    spec = {"weight": 2, "holdAfter": "10m", "maxPriority": 5, "people": {}}
    status = team_status(TeamReport((), 0, 0, (), teams=("a",)), {"metadata": {}, "spec": spec}, 0)
    assert status["message"].startswith("spec.maxPriority, spec.people: a department passes")
