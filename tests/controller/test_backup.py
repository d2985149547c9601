"""Objects come back from a backup with new UIDs and no owners."""

import copy
import os
import re
import subprocess
import textwrap
from pathlib import Path

import pytest

from gpuyard import shipped
from gpuyard.api import names
from gpuyard.kube import resources
from tests.controller.yard import job, task
from tests.scenarios.adopting import gated_pod, join, stand_in
from tests.support.promises import promises_hold

PAGE = Path(__file__).parents[2] / "docs" / "backup.md"
KINDS = ("Pod", "Service", "GpuJob", "ResourceFlavor", "VirtualCluster")
"""Pods before custom resources, and those by their names, as Velero has it."""


def back_up(cluster):
    def of(kind):
        found = cluster.list(kind, labels=names.JOB_LABEL) if kind in KINDS[:2] else cluster.list(kind)
        return [obj | {"kind": kind, "apiVersion": resources.BY_KIND[kind].api_version} for obj in found]

    return {kind: of(kind) for kind in KINDS}


def lose(cluster, kinds=KINDS):
    for kind in reversed(kinds):
        for obj in back_up(cluster)[kind]:
            cluster.delete(kind, obj["metadata"]["name"], grace=0)
    cluster.wait(lambda: not any(back_up(cluster)[kind] for kind in kinds))


def stripped(obj):
    meta = {k: v for k, v in obj["metadata"].items() if k in ("name", "namespace", "labels", "annotations")}
    spec = {key: value for key, value in obj["spec"].items() if key != "nodeName"}
    return copy.deepcopy(
        {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "metadata": meta, "spec": spec}
    )


def restore(cluster, backup, kinds=KINDS, statuses=False):
    for obj in (obj for kind in kinds for obj in backup[kind]):
        if obj["kind"] != "Pod" or obj["status"]["phase"] == "Running":
            made = cluster.create(stripped(obj))
            if statuses and obj["kind"] == "GpuJob":
                cluster.patch(
                    "GpuJob", made["metadata"]["name"], {"status": obj["status"]}, subresource="status"
                )


def owners(cluster, name):
    pods = cluster.list("Pod", labels=f"{names.JOB_LABEL}={name}")
    return {p["metadata"]["name"]: p["metadata"].get("ownerReferences", [{}])[0].get("uid") for p in pods}


def has_taken_back(yard, name, backup):
    yard.until(name, phase="Running", attempt=1)
    uid = yard.cluster.get("GpuJob", name)["metadata"]["uid"]
    saved = [pod["metadata"] for pod in backup["Pod"] if pod["metadata"]["labels"][names.JOB_LABEL] == name]
    assert owners(yard.cluster, name) == {meta["name"]: uid for meta in saved}
    return uid


def test_the_documented_procedure_keeps_finished_jobs_finished(yard, cluster, operator, tmp_path):
    def run(block):
        path = f"{cluster.sandbox.binaries['kubectl'].parent}{os.pathsep}{os.environ['PATH']}"
        env = {"PATH": path, "KUBECONFIG": str(cluster.kubeconfig), "HOME": str(tmp_path)}
        done = subprocess.run(["sh", "-ec", block], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        # No container runs in the sandbox, so the process does what its Deployment says.
        if not cluster.get("Deployment", "gpuyard", names.SYSTEM_NAMESPACE)["spec"]["replicas"]:
            operator.kill()
        elif not operator.running:
            operator.start()

    cluster.apply(
        *(obj for obj in shipped.objects(resources.DEPLOYMENTS) if obj["metadata"]["name"] == "gpuyard")
    )
    yard.set_up(nodes=2, a={"quotas": [{"flavor": "gpu", "gpus": 4, "borrowLimit": 0}]})
    for name, code in (("succeeded", 0), ("failed", 1)):
        yard.submit(name, task(duration="0s", exit_code=code), maxRetries=0)
        yard.until(name, phase=name.capitalize())
    yard.run("running", task(replicas=2, gpus=2))
    yard.submit("waiting", task(gpus=4))
    yard.until("waiting", reason="WaitingForQuota")

    backing_up, *restoring = map(textwrap.dedent, re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL))
    run(backing_up)
    lose(cluster)
    for block in restoring:
        run(block)

    cluster.wait(lambda: yard.pods("running") or yard.pods("waiting"))
    cluster.wait(lambda: "lastStop" in yard.status("running"))
    assert not yard.status("running").get("failures")
    for name in ("succeeded", "failed"):
        assert yard.status(name)["phase"] == name.capitalize() and not yard.pods(name)
    promises_hold(cluster)


@pytest.mark.parametrize("how", ["while-it-runs", "while-it-is-down", "with-statuses"])
def test_running_jobs_take_their_pods_and_service_back(yard, cluster, operator, how):
    yard.set_up(nodes=2, a=4, b=4)
    yard.run("gang", task(replicas=2, gpus=2), schedulingClass="Guaranteed")
    yard.run("elastic", task(replicas=3, minimum=1), team="b")
    cluster.wait(lambda: [pod["status"]["phase"] for pod in yard.pods("elastic")] == ["Running"] * 3)
    yard.submit("a-waiting", task(gpus=4), schedulingClass="Guaranteed")
    yard.until("a-waiting", reason="WaitingForQuota")
    backup = back_up(cluster)
    if how != "while-it-runs":
        operator.kill()
    lose(cluster)
    restore(cluster, backup, KINDS[:2])
    cluster.wait(lambda: all(pod["spec"].get("nodeName") for pod in cluster.list("Pod")))
    restore(cluster, backup, KINDS[2:], statuses=how == "with-statuses")
    operator.use()

    has_taken_back(yard, "elastic", backup)
    uid = has_taken_back(yard, "gang", backup)
    assert yard.status("gang")["entitlement"] == "InQuota"
    selector = cluster.get("Service", "gang")["spec"]["selector"]
    assert selector[names.ADDRESS_LABEL] == uid
    assert all(selector.items() <= pod["metadata"]["labels"].items() for pod in yard.pods("gang"))
    promises_hold(cluster)
    yard.finish("gang")
    yard.until("gang", phase="Succeeded", attempt=1)
    yard.until("a-waiting", phase="Running")


def test_pods_that_come_after_their_job_or_without_their_gang_are_deleted(yard, cluster):
    yard.set_up(gpus=8)
    yard.run("early")
    yard.run("half", task(replicas=2))
    backup = back_up(cluster)
    lose(cluster, KINDS[:3])
    early, half, _ = backup["Pod"]
    cluster.create(stripped(half))
    restore(cluster, backup, ["GpuJob"])
    yard.until("early", phase="Running")
    cluster.create(stripped(early))

    yard.until("half", phase="Running")
    cluster.wait(lambda: not any(cluster.find("Pod", pod["metadata"]["name"]) for pod in (early, half)))
    assert (len(yard.pods("early")), len(yard.pods("half"))) == (1, 2)


def test_nobody_claims_anothers_pods_or_gpus(yard, cluster):
    cluster.add_namespace("other")
    yard.set_up(gpus=16)
    for name in ("taken", "labelled", "grown", "abroad"):
        yard.run(name, user="ada")
    backup = back_up(cluster)
    lose(cluster, KINDS[:3])
    abroad, grown, labelled, taken = map(stripped, backup["Pod"])
    del labelled["metadata"]["annotations"]["gpuyard.io/origin"]
    grown["spec"]["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": 4}}
    abroad["metadata"]["namespace"] = "other"
    for pod in (abroad, grown, labelled, taken):
        cluster.create(pod)
    cluster.wait(lambda: all(pod["status"]["phase"] == "Running" for pod in cluster.list("Pod")))

    cluster.create(job("taken", user="eve"))
    cluster.create(job("abroad", user="ada"), "other")
    for name in ("labelled", "grown", "abroad"):
        yard.submit(name, user="ada")
    for name in ("taken", "labelled", "grown", "abroad"):
        yard.until(name, phase="Running")
    yard.until("abroad", "other", reason="InvalidSpec")
    cluster.wait(lambda: not cluster.find("Pod", grown["metadata"]["name"]))
    for pod in (abroad, labelled, taken):
        meta = cluster.get("Pod", pod["metadata"]["name"], pod["metadata"]["namespace"])["metadata"]
        assert not meta.keys() & {"ownerReferences", "deletionTimestamp"}


def test_a_restored_bare_pod_runs_on_and_is_charged(yard, cluster, operator):
    yard.set_up(a=4)
    yard.until(join(cluster, gated_pod("notebook", 2)), phase="Running")
    saved = stripped(cluster.get("Pod", "notebook") | {"kind": "Pod", "apiVersion": "v1"})
    with operator.down():
        cluster.delete("Pod", "notebook", grace=0)
        cluster.wait(lambda: not cluster.list("GpuJob"))
        restored = cluster.create(saved)
    yard.until(stand_in(cluster, restored), phase="Pending")
    cluster.wait(lambda: cluster.get("VirtualCluster", "a")["status"]["quotas"][0].get("outsideQueue") == 2)
    assert "deletionTimestamp" not in cluster.get("Pod", "notebook")["metadata"]
