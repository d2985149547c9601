"""What Jobs and gated pods ask for, read without a cluster."""

import pytest

from gpuyard.adoption.kinds import Workloads
from gpuyard.adoption.workload import stand_in_name
from gpuyard.engine.model import Settings
from gpuyard.intake.catalog import Catalog
from tests.scenarios.adopting import batch_job, gated_pod, marks
from tests.scenarios.stage import flavor, quota, team
from tests.support.cluster import pod


def stored(obj, **status):
    meta = obj["metadata"]
    meta |= {"namespace": "ns", "uid": meta["name"], "creationTimestamp": "2027-01-01T00:00:00Z"}
    return obj | {"status": status}


def read(*objects):
    workloads = Workloads()
    for obj in objects:
        obj = obj if "status" in obj else stored(obj)
        if obj["kind"] == "Pod":
            workloads.set_pod(obj["metadata"]["name"], obj)
        else:
            workloads.set_object(obj["kind"], obj["metadata"]["name"], obj)
    return [workloads.get(key) for key in workloads]


@pytest.mark.parametrize(
    ("completions", "status", "size"),
    [
        (10, {}, 4),
        (3, {}, 3),
        (10, {"succeeded": 8}, 2),
        (10, {"succeeded": 6, "failedIndexes": "1-2,7"}, 1),
        (None, {"active": 1}, 4),
        (None, {"succeeded": 1, "active": 3}, 3),
    ],
)
def test_a_job_is_as_wide_as_the_pods_that_it_can_still_run(completions, status, size):
    job = batch_job("j", 4, completions=completions)
    job["spec"] = {key: value for key, value in job["spec"].items() if value is not None}
    assert read(stored(job, **status))[0].size == size


def test_annotations_are_read_as_people_write_them():
    notes = marks(scheduling_class="opportunistic", priority=" 7", flavors="h100, a100;l4", time_limit="8h")
    (workload,) = read(gated_pod("p", notes=notes))
    assert not workload.problem and workload.spec["tasks"][0]["flavors"] == ["h100", "a100", "l4"]
    assert [workload.spec[key] for key in ("schedulingClass", "priority", "timeLimit")] == [
        "Opportunistic",
        7,
        "8h",
    ]


@pytest.mark.parametrize(
    "notes",
    [{"priority": 1001}, {"priority": "1.5"}, {"time_limit": "soon"}, {"flavors": "H_100"}, {"gang_size": 2}],
)
def test_a_bad_annotation_is_named(notes):
    assert f"annotation {next(iter(marks(**notes)))}" in read(gated_pod("p", notes=marks(**notes)))[0].problem


@pytest.mark.parametrize("size", ["", "two", "0", "-1", "5001"])
def test_a_bad_gang_size_is_named(size):
    assert "number of pods in the gang" in read(gated_pod("p", gang="g", size=size))[0].problem


def test_a_gang_has_one_task_for_each_kind_of_pod_and_must_agree_on_its_team():
    pods = [gated_pod(name, gpus, gang="g", size=3) for name, gpus in (("a", 0), ("b", 2), ("c", 2))]
    (workload,) = read(*pods)
    assert sorted(task.get("replicas", 1) for task in workload.spec["tasks"]) == [1, 2]
    assert not workload.missing and not workload.problem
    (workload,) = read(*pods[:2], gated_pod("d", gang="g", size=3, team="other"))
    assert workload.problem == "the pods a and d of one gang differ in gpuyard.io/virtual-cluster"


def test_a_pod_behind_another_gate_is_not_yet_there():
    held = gated_pod("p")
    held["spec"]["schedulingGates"] = [*held["spec"]["schedulingGates"], {"name": "example.com/data"}]
    assert "example.com/data" in read(held)[0].missing


def test_other_pods_and_a_gpujobs_own_are_not_kept():
    own = gated_pod("own")
    own["metadata"]["ownerReferences"] = [{"kind": "GpuJob", "controller": True}]
    assert read(pod("plain", 1), own) == []


def test_adopted_pods_get_only_flavors_that_assign_by_count():
    catalog = Catalog(Settings())
    catalog.set_flavor(flavor("exact", devices={"assignment": "DRA"}))
    catalog.set_flavor(flavor("counted"))
    catalog.set_team(team("a", quota(1, "exact"), quota(1, "counted")))

    def spec(**notes):
        (workload,) = read(gated_pod("p", notes=marks(**notes)))
        return catalog.read_job({"metadata": {"name": "p", "namespace": "default"}, "spec": workload.spec})

    assert (spec().tasks[0].flavors, spec().invalid, spec().portability) == (("counted",), "", 0)
    assert "only a GpuJob can run on exact" in spec(flavors="exact").invalid


def test_names_are_valid_and_distinct_for_any_workload():
    made = {stand_in_name("Gang", name, name) for name in ("A_b", "a.b", "a-b", "x" * 253, "x" * 252)}
    assert len(made) == 5 and all(len(name) <= 63 and name.replace("-", "").isalnum() for name in made)
