"""Other controllers' kinds, and CronJobs, come out of Kueue's queues and into gpuyard's."""

import copy

import pytest
import yaml

from gpuyard.adoption.kinds import Workloads
from gpuyard.api.manifests import ManifestError, parse_manifests
from gpuyard.importers import kueue
from tests.importers.test_kueue import QUEUE, job, local, priority_class, queue
from tests.kinds import objects
from tests.scenarios.adopting import GATE, TEAM

KUEUES = {QUEUE: "q", "kueue.x-k8s.io/priority-class": "high"}


def convert(body):
    given = [queue("a"), local("default"), priority_class("high", 7), copy.deepcopy(body)]
    out = kueue.translate(parse_manifests(yaml.safe_dump_all(given).encode(), "in.yaml"))
    converted = [one for one in out.manifests if one["kind"] == body["kind"]]
    return converted, [f"{note.field}: {note.text}" for note in out.notes() if body["kind"] in note.subject]


def of_kueue(body):
    body = yaml.safe_load(yaml.safe_dump(body).replace("suspend: true", "suspend: false"))
    return body | {"metadata": {"name": "work", "labels": KUEUES}}


@pytest.mark.parametrize(
    "build",
    [
        objects.job_set,
        objects.train_job,
        objects.pytorch_job,
        objects.mpi_job,
        objects.ray_job,
        objects.ray_cluster,
    ],
)
def test_it_is_suspended_and_labelled_and_otherwise_unchanged(build):
    (converted,), notes = convert(of_kueue(build()))
    assert (converted, notes) == (build(team="a", notes={"gpuyard.io/priority": "7"}), [])
    converted["metadata"] |= {"namespace": "default", "uid": "1"}
    workloads = Workloads()
    (key,) = workloads.set_object(converted["kind"], "default/work", converted)
    assert not workloads.get(key).problem


def test_a_leader_worker_sets_templates_get_the_label_and_the_gate():
    templates = {"size": 2, "leaderTemplate": objects.template(0), "workerTemplate": objects.template()}
    (converted,), _ = convert(
        of_kueue(objects.queued("LeaderWorkerSet", {"leaderWorkerTemplate": templates}))
    )
    assert converted["metadata"] == {"name": "work"}
    for role in ("leaderTemplate", "workerTemplate"):
        template = converted["spec"]["leaderWorkerTemplate"][role]
        assert template["metadata"] == {"labels": {TEAM: "a"}, "annotations": {"gpuyard.io/priority": "7"}}
        assert template["spec"]["schedulingGates"] == GATE


def test_a_cron_jobs_template_is_converted_like_a_job():
    template = {"metadata": {"labels": {QUEUE: "q"}}, "spec": job()["spec"]}
    spec = {"schedule": "@daily", "jobTemplate": template}
    (converted,), _ = convert(
        {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "c"}, "spec": spec}
    )
    assert converted["spec"].keys() == {"schedule", "jobTemplate"}
    made = converted["spec"]["jobTemplate"]
    assert (made["metadata"], made["spec"]["suspend"]) == ({"labels": {TEAM: "a"}}, True)


def test_what_only_kueue_acts_on_is_dropped_and_what_cannot_queue_is_reported():
    body = of_kueue(objects.ray_job())
    body["spec"] |= {"shutdownAfterJobFinishes": False, "managedBy": "kueue.x-k8s.io/multikueue"}
    head = body["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]
    head["metadata"] = {"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}}
    head["spec"]["schedulingGates"] = [{"name": "kueue.x-k8s.io/topology"}]
    (converted,), notes = convert(body)
    assert "kueue" not in str(converted)
    for word in ("managedBy", "podset-required-topology", "schedulingGates", "shutdownAfterJobFinishes"):
        assert any(word in note for note in notes), notes
    assert convert(body | {"status": {"jobDeploymentStatus": "Complete"}})[0] == []


@pytest.mark.parametrize(
    ("kind", "spec", "field"),
    [
        ("JobSet", None, "spec"),
        ("MPIJob", {"runPolicy": []}, "runPolicy"),
        ("LeaderWorkerSet", {"replicas": 1}, "workerTemplate"),
    ],
)
def test_a_malformed_one_is_refused_with_its_field(kind, spec, field):
    with pytest.raises(ManifestError, match=field):
        convert(of_kueue(objects.queued(kind, spec)))
