"""The table on a real API server: an admin's rows, CRDs that come and go, identity and uninstalling."""

import json
from pathlib import Path

import pytest

from gpuyard import doctor
from gpuyard.adoption.workload import reference
from gpuyard.detach import Detachment
from gpuyard.kube import Resource, resources
from gpuyard.sandbox import SandboxError
from tests.kinds import imitations, objects
from tests.kinds.objects import cloud
from tests.kinds.programs import Imitations, define
from tests.kinds.questions import all_run, placeholders, stand_ins
from tests.scenarios.adopting import event, marks
from tests.scenarios.stage import flavor, nodes, team

SAMPLE = Path(__file__).parents[2] / "samples/kinds/added-kind.yaml"
TF_JOBS = Resource("kubeflow.org/v1", "TFJob", "tfjobs")


def test_an_admins_row_works_beside_a_bad_one_and_its_jobs_outlive_a_typo(stage, cluster, monkeypatch):
    monkeypatch.setitem(objects.RESOURCES, "TFJob", TF_JOBS)
    monkeypatch.setitem(resources.BY_KIND, "TFJob", TF_JOBS)
    stage.configure(nodes(1), flavor(), team("b", 4))
    cluster.apply(SAMPLE)
    good = cluster.get("ConfigMap", "gpuyard-kinds", "gpuyard-system")["data"]

    def edit(**data):
        cluster.patch("ConfigMap", "gpuyard-kinds", {"data": data}, "gpuyard-system")

    edit(typo="kind: [")
    assert "data[typo]: is not YAML" in event(cluster, "gpuyard-kinds", "BadRow")
    define(cluster, TF_JOBS)
    with Imitations(cluster) as others:
        others.repeat(lambda cluster: imitations.kubeflow(cluster, "TFJob", "tfReplicaSpecs", "worker-0"))
        workers = {"Worker": {"replicas": 2, "template": objects.template()}}
        cluster.create(objects.queued("TFJob", {"runPolicy": {"suspend": True}, "tfReplicaSpecs": workers}))
        (name,), pods = stand_ins(cluster), all_run(cluster, 2)
        stage.running(name)
        finding = cluster.sandbox.call(
            doctor.kinds.check(kube := cluster.sandbox.kube, doctor.OperatorRights(kube))
        )
        assert finding.verdict is doctor.Verdict.BROKEN and "data[typo]" in finding.text

        edit(tfjob="kind: [")
        stage.operator.restart()
        stage.until(name, phase="Running", saying="can't read the kind TFJob")
        edit(**good)
        cluster.wait(lambda: "can't read" not in stage.running(name)["message"])
        assert [pod["metadata"]["uid"] for pod in all_run(cluster, 2)] == [
            pod["metadata"]["uid"] for pod in pods
        ]

    with stage.operator.frozen():  # It learns that the object and its kind have gone at once.
        cluster.delete(resources.CRDS, "tfjobs.kubeflow.org")
        cluster.wait(lambda: not cluster.find(resources.CRDS, "tfjobs.kubeflow.org"))
    cluster.wait(lambda: not cluster.list("GpuJob"))
    define(cluster, TF_JOBS)
    cluster.create(objects.queued("TFJob", {"runPolicy": {"suspend": False}, "tfReplicaSpecs": workers}))
    stage.until(*stand_ins(cluster), reason="InvalidSpec", saying="set spec.runPolicy.suspend to true")


def test_nobody_queues_an_object_in_anothers_name(cluster):
    define(cluster, objects.RESOURCES["RayJob"], objects.RESOURCES["RayCluster"])
    cluster.kubectl("create", "role", "ray", "--verb=*", "--resource=rayjobs.ray.io,rayclusters.ray.io")
    cluster.kubectl("create", "rolebinding", "ray", "--role=ray", "--user=ann")
    ann = cluster.sandbox.user_kubeconfig("ann")

    def kubectl(*words, body=None):
        return cluster.kubectl(*words, input=body and json.dumps(body), kubeconfig=ann)

    def forged(*words, body=None):
        with pytest.raises(SandboxError, match="in the name of bob, but you are ann"):
            kubectl(*words, body=body)

    create = ("create", "--validate=false", "-f-")
    cluster.wait(lambda: _may(kubectl))
    forged(*create, body=objects.ray_job(notes=marks(user="bob")))
    kubectl(*create, body=objects.ray_job(notes=marks(user="ann")))
    forged("annotate", "--overwrite", "rayjob/work", "gpuyard.io/user=bob")
    copied = objects.ray_cluster(notes=marks(user="bob"))
    owner = reference("ray.io/v1", "RayJob", cluster.get("RayJob", "work")["metadata"])
    copied["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    kubectl(*create, body=copied)
    forged("patch", "raycluster/work", "--type=merge", "-p", '{"metadata": {"ownerReferences": null}}')


def _may(kubectl):
    try:
        return kubectl("auth", "can-i", "create", "rayjobs.ray.io")
    except SandboxError:
        return False


def test_detaching_resumes_what_waits_and_withdraws_what_asks_for_nodes(stage, cluster):
    define(cluster, objects.RESOURCES["JobSet"])
    stage.configure(cloud(), team("b", 4))
    cluster.create(objects.job_set())
    cluster.wait(lambda: placeholders(cluster))
    stage.operator.stop()
    said = []
    assert cluster.sandbox.call(Detachment(cluster.sandbox.kube, said.append).release()) == 0
    assert "JobSet default/work is no longer suspended" in said
    assert not placeholders(cluster) and cluster.get("JobSet", "work")["spec"]["suspend"] is False
