"""Departments and budgets in a replay."""

import json

import pytest

from gpuyard.simulator import InputError
from tests.simulator.scenes import HEADER, objects, ours, play, scenario, team, waits
from tests.simulator.test_command import simulate

COMPANY = (
    ours("VirtualCluster", "science"),
    team("a", parent="science"),
    team("b", parent="science"),
    team("c"),
)


def test_a_department_has_the_quota_and_the_jobs_of_its_teams(tmp_path):
    (tmp_path / "c.json").write_text(json.dumps(objects(*COMPANY, nodes=3)))
    (tmp_path / "t.csv").write_text(f"{HEADER}\na,0,8,60\nb,0,8,60\nc,0,8,60\n")
    result = json.loads(simulate("-o", "json", trace=tmp_path / "t.csv", manifests=tmp_path).stdout)
    assert {name: one.get("parent") for name, one in result["teams"].items()} == {
        "a": "science",
        "b": "science",
        "c": None,
    }
    science = result["departments"]["science"]
    assert (science["quotaGpus"], science["jobs"], result["violations"]) == (16, 2, 0)


def test_idle_quota_goes_to_the_same_department_first():
    on = scenario(objects(*COMPANY, nodes=3))
    rows = ("a,0,8,9000", "c,0,8,9000", "b,0,8,600", "c,10,8,600", "a,20,8,600")
    assert waits(play(*rows, on=on)) == [0, 0, 0, 1190, 580]


def test_a_trace_may_not_name_a_department():
    with pytest.raises(InputError, match=r"t\.csv:2: science is a department"):
        play("science,0,8,60", on=scenario(objects(*COMPANY, nodes=3)))


def test_a_spent_budget_holds_new_work_until_the_next_day():
    on = scenario(objects(team("a", budget={"amount": 8, "period": "Day", "whenSpent": "Wait"}), nodes=1))
    assert waits(play("a,0,8,7200", "a,7300,8,60", on=on)) == [0, 86400 - 7300]
