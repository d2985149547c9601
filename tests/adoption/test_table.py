"""How the rows of the table read objects, and what is said of rows that are wrong."""

import copy

import pytest
import yaml

from gpuyard.adoption.kinds import Workloads
from gpuyard.adoption.table import SHIPPED, read_table
from tests.kinds import objects
from tests.kinds.objects import replicated_job

ROW = {
    "kind": "Sweep",
    "apiVersion": "example.com/v1",
    "plural": "sweeps",
    "suspend": "spec.paused",
    "podSets": [{"name": "'trial'", "template": "spec.template", "pods": 2}],
}


def read(body, *others, rows=SHIPPED, **changes):
    workloads = Workloads()
    workloads.rows, keys = rows, []
    for one in map(copy.deepcopy, (body, *others)):
        one["metadata"] |= {"namespace": "default", "uid": one["kind"]}
        one |= changes if not keys else {}
        keys += workloads.set_object(one["kind"], "default/work", one)
    assert len(set(keys)) == 1
    return workloads.get(keys[0])


def sizes(workload):
    assert not (workload.problem or workload.missing)
    return {task["name"]: task.get("replicas", 1) for task in workload.spec["tasks"]}


def made_by(kind, body):
    owner = {
        "apiVersion": SHIPPED[kind].api_version,
        "kind": kind,
        "name": "work",
        "uid": kind,
        "controller": True,
    }
    return body | {"metadata": body["metadata"] | {"ownerReferences": [owner]}}


def test_a_job_set_asks_for_its_unfinished_jobs_at_their_width():
    narrow = replicated_job("narrow", 8, replicas=3)
    narrow["template"]["spec"]["completions"] = 2
    body = objects.job_set(narrow, replicated_job("none", replicas=0), replicated_job("done"))
    done = [{"name": "narrow", "succeeded": 1}, {"name": "done", "succeeded": 1}]
    assert sizes(read(body, status={"replicatedJobsStatus": done})) == {"narrow": 4}


@pytest.mark.parametrize(
    ("group", "pods"),
    [({"numOfHosts": 3}, 6), ({"minReplicas": 3}, 3), ({"maxReplicas": 1}, 1), ({"suspend": True}, None)],
)
def test_ray_has_as_many_workers_as_kuberay_would_make(group, pods):
    body = objects.ray_job()
    body["spec"]["rayClusterSpec"]["workerGroupSpecs"][0] |= group
    assert sizes(read(body)) == {"head": 1, "submitter": 1} | ({"gpu": pods} if pods else {})
    body["spec"]["submissionMode"] = "HTTPMode"
    assert "submitter" not in sizes(read(body))


@pytest.mark.parametrize(
    ("deployment", "job", "outcome"),
    [
        ("Running", "FAILED", None),
        ("Complete", "SUCCEEDED", True),
        ("Complete", "STOPPED", False),
        ("Failed", "", False),
    ],
)
def test_a_ray_job_ends_by_both_of_its_statuses(deployment, job, outcome):
    ended = read(objects.ray_job(), status={"jobDeploymentStatus": deployment, "jobStatus": job}).outcome
    assert (ended and ended[0]) is outcome


def test_what_a_controller_makes_for_a_queued_object_does_not_queue_by_itself():
    assert read(objects.ray_job(), made_by("RayJob", objects.ray_cluster())).kind == "RayJob"
    assert "has not made its JobSet yet" in read(objects.train_job()).missing
    assert sizes(read(objects.train_job(), made_by("TrainJob", objects.job_set()))) == {"node": 2}


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"suspend": False}, "set spec.suspend to true"),
        ({"shutdownAfterJobFinishes": False}, "shutdownAfterJobFinishes"),
        ({"submitterPodTemplate": {"spec": {}}}, "spec.submitterPodTemplate is not a pod template"),
        ({"submitterPodTemplate": objects.template(schedulingGates=[{"name": "x"}])}, "scheduling gate x"),
    ],
)
def test_an_object_that_cannot_queue_is_told_why(change, problem):
    body = objects.ray_job()
    assert problem in read(body, spec=body["spec"] | change).problem


def test_limits_are_named():
    assert "above the 5000" in read(objects.job_set(replicated_job("a", 10**6, replicas=10**6))).problem
    apart = objects.job_set(replicated_job("a", replicas=10**9), notes={objects.JOBSET_EXCLUSIVE: "rack"})
    assert "more than 32" in read(apart).problem


@pytest.mark.parametrize(
    ("written", "fault"),
    [
        ("a: [", "is not YAML"),
        ("", "data[bad]"),
        (ROW | {"kind": "Job"}, "can't stand for Job"),
        (ROW | {"kind": "Other", "suspend": None}, "suspend: is required"),
        (ROW | {"kind": "Other", "suspend": "status.x"}, "data[bad].suspend"),
        (ROW | {"kind": "Other", "failed": "1 +"}, "failed: is not valid CEL"),
        (ROW | {"kind": "Other", "podsets": []}, "podsets: unknown field"),
        (ROW | {"kind": "Other", "podSets": [], "podsOf": "Nothing"}, "no row for Nothing"),
        (ROW, "data[a] has Sweep already"),
    ],
)
def test_a_bad_row_is_named_and_harms_no_other(written, fault):
    good = "\ufeff" + yaml.safe_dump(ROW).replace("\n", "\r\n")
    bad = written if isinstance(written, str) else yaml.safe_dump(written)
    rows, (found,) = read_table({"data": {"a": good, "bad": bad}})
    assert fault in found and found.startswith("data[bad]")
    assert rows.keys() == {*SHIPPED, "Sweep"}


def test_an_expression_that_gives_the_wrong_thing_is_that_objects_problem():
    row = ROW | {"podSets": [ROW["podSets"][0] | {"pods": "field('spec.trials', 1)"}]}
    rows, _ = read_table({"data": {"a": yaml.safe_dump(row)}})
    spec = {"paused": True, "template": objects.template(), "trials": 3}
    body = objects.job_set() | {"kind": "Sweep", "spec": spec}
    assert sizes(read(body, rows=rows)) == {"trial": 3}
    assert (
        "gives 'many', which is not a whole number"
        in read(body, rows=rows, spec=spec | {"trials": "many"}).problem
    )
