"""Install, upgrade and uninstall as docs/install.md says, each on a control plane of its own.

No kubelet here runs an image. So the Deployment's pods are simulated, and its command runs beside them
with a token of its ServiceAccount.
"""

import json
import os
import sys

import pytest

from gpuyard.api import names
from gpuyard.sandbox import Sandbox
from tests.controller.yard import task
from tests.install.shipped import CHART, MANIFESTS, ROOT, detach, gpuyard, kustomized, objects, pod_spec, run
from tests.scenarios.adopting import batch_job, gated_pod, join, running
from tests.support.cluster import Cluster, condition
from tests.support.operator import Operator

SYSTEM = names.SYSTEM_NAMESPACE


@pytest.fixture
def cluster(tmp_path):
    with Sandbox(tmp_path / "sandbox", audit=True, bare=True) as sandbox:
        yield Cluster(sandbox)


def start_as_deployed(cluster, name, folder):
    """Its home and working directory are `folder/root`, and its volumes are beside that."""
    container, replica = pod_spec(kustomized())["containers"][0], Operator(cluster.sandbox, name)
    root = folder / "root"
    root.mkdir(mode=0o555, parents=True)
    volumes = {mount["mountPath"]: folder / mount["name"] for mount in container["volumeMounts"]}
    for path in volumes.values():
        path.mkdir()
    env = {variable["name"]: str(volumes.get(variable.get("value"), "")) for variable in container["env"]}
    env |= {"HOME": str(root), "TMPDIR": str(volumes["/tmp"]), "PATH": os.defpath}
    args = [f"127.0.0.1:{replica.port}" if arg.startswith("0.0.0.0") else arg for arg in container["args"]]
    kubeconfig = cluster.sandbox.service_account_kubeconfig(pod_spec(kustomized())["serviceAccountName"])
    command = ["env", "-i", "-C", root, *map("=".join, env.items()), sys.executable, "-m", "gpuyard", *args]
    cluster.sandbox.processes.start(name, [*command, "--kubeconfig", kubeconfig])
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        cluster.sandbox.wait(
            probe, lambda probe=probe: replica.get(container[probe]["httpGet"]["path"])[0] == 200
        )
    return replica


def rolled_out(cluster, image):
    def done():
        pods = cluster.list("Pod", SYSTEM)
        ready = [
            p["spec"]["containers"][0]["image"] for p in pods if condition(p, "Ready").get("status") == "True"
        ]
        return len(pods) == 2 and ready == [image] * 2

    cluster.wait(done, f"two Ready pods of {image}")


def stop(cluster, name):
    cluster.sandbox.processes.stop(name, grace=10)


def live(cluster):
    pods = cluster.list("Pod", "default")
    pods = [p for p in pods if p["status"]["phase"] == "Running" and "deletionTimestamp" not in p["metadata"]]
    return {pod["metadata"]["uid"] for pod in pods}


def test_f17_applying_twice_changes_nothing_and_an_upgrade_disturbs_no_job(cluster, yard, tmp_path):
    def versions():
        listed = json.loads(cluster.kubectl("get", "-k", MANIFESTS, "-o", "json"))["items"]
        return [obj["metadata"].get("generation") or obj["metadata"]["resourceVersion"] for obj in listed]

    cluster.kubectl("apply", "-k", MANIFESTS)
    old = start_as_deployed(cluster, "old", tmp_path / "old")
    yard.set_up(nodes=1, gpus=4)
    rolled_out(cluster, pod_spec(kustomized())["containers"][0]["image"])
    cluster.wait(
        lambda: cluster.get("PodDisruptionBudget", "gpuyard", SYSTEM)["status"]["disruptionsAllowed"] == 1
    )
    yard.run("runs", task(replicas=2, gpus=2))
    yard.submit("waits", task(gpus=4))
    pods, before = yard.pod_uids("runs"), versions()

    assert cluster.kubectl("diff", "-k", MANIFESTS) == ""
    cluster.kubectl("apply", "-k", MANIFESTS)
    assert versions() == before

    overlay = tmp_path / "overlay"
    overlay.mkdir()
    images = [{"name": "gpuyard", "newName": "example.com/gpuyard", "newTag": "next"}]
    layer = {"resources": [os.path.relpath(MANIFESTS, overlay)], "images": images}
    (overlay / "kustomization.yaml").write_text(json.dumps(layer))
    cluster.kubectl("apply", "-k", overlay)
    rolled_out(cluster, "example.com/gpuyard:next")
    new = start_as_deployed(cluster, "new", tmp_path / "new")
    assert new.get("/readyz") == (200, "standing by\n")
    stop(cluster, "old")
    cluster.wait(lambda: new.get("/readyz") == (200, "ok\n"))

    assert yard.pod_uids("runs") == pods and yard.status("runs")["attempt"] == 1
    yard.finish("runs")
    yard.until("waits", phase="Running")
    assert not old.entries(level="error") and not new.entries(level="error")
    assert not list(tmp_path.glob("*/root/*")) and list(tmp_path.glob("old/state/gpuyard/*.sqlite"))
    for policy in cluster.list("ValidatingAdmissionPolicy"):
        assert not policy["status"].get("typeChecking", {}).get("expressionWarnings"), policy["status"]


def test_helm_installs_and_an_uninstall_leaves_running_work_and_releases_the_rest(cluster, yard, tmp_path):
    def helm(*args):
        run("helm", *args, "--namespace", "kube-system", "--kubeconfig", cluster.kubeconfig)

    def gone(kind, name):
        cluster.wait(lambda: not cluster.find(kind, name), f"{name} to go", timeout=60)

    helm("install", "gpuyard", CHART, "--take-ownership")  # of the sandbox's CRDs and namespace
    start_as_deployed(cluster, "operator", tmp_path / "pod")
    yard.set_up(nodes=1, gpus=16, a={"quotas": [{"flavor": "gpu", "gpus": 4, "borrowLimit": 0}]})
    cluster.add_namespace("default", {"gpuyard.io/require-queue": "true"})
    never_ready = batch_job("timed-out", pods={"ready": False})
    impatient = {"waitForPodsReady": {"timeout": "1s", "backoffLimitCount": 0}}
    cluster.patch("VirtualCluster", "a", {"spec": {"jobDefaults": impatient}})
    yard.until(join(cluster, never_ready), phase="Deactivated")
    cluster.patch("VirtualCluster", "a", {"spec": {"jobDefaults": None}})
    yard.run("gang", task(replicas=2))
    yard.until(join(cluster, batch_job("in-turns", completions=2)), phase="Running")
    yard.until(join(cluster, batch_job("interrupted")), phase="Running")
    yard.submit("waits")
    yard.until("waits", phase="Pending")
    cluster.patch("Job", "interrupted", {"spec": {"suspend": True}})  # which sends it behind `waits`
    yard.until("waits", phase="Running")
    yard.submit("never")
    for body in (batch_job("queued"), gated_pod("gated")):
        yard.until(join(cluster, body), phase="Pending")
    cluster.wait(lambda: len(live(cluster)) == 4)
    before = live(cluster)

    helm("upgrade", "gpuyard", CHART, "--set", "image.tag=next")
    rolled_out(cluster, "gpuyard:next")
    said, code = detach(cluster)
    assert code == 1 and "is still running" in said
    assert "Pod default/gated is no longer gated (dry run)" in detach(cluster, "--dry-run")[0]
    assert (
        cluster.get("Pod", "gated")["spec"]["schedulingGates"]
        and yard.pods("gang")[0]["metadata"]["ownerReferences"]
    )

    stop(cluster, "operator")
    helm("uninstall", "gpuyard")
    assert yard.status("gang")["phase"] == "Running"
    assert cluster.get("Namespace", SYSTEM)["status"]["phase"] == "Active"
    said, code = detach(cluster)
    assert code == 0 and "GpuJob default/never is Pending" in said and "detach --wait" in said, said
    assert "Job default/timed-out stays suspended" in said

    # What is still owned shows when the garbage collector has done its work.
    job = cluster.get("GpuJob", "gang")
    owner = {key: job[key] for key in ("apiVersion", "kind")} | {
        "name": "gang",
        "uid": job["metadata"]["uid"],
    }
    cluster.create({"kind": "ConfigMap", "metadata": {"name": "canary", "ownerReferences": [owner]}})
    cluster.kubectl("delete", "-k", ROOT / "crds")
    gone("ConfigMap", "canary")
    for labels in ("job-name=queued", "job-name=interrupted", "gpuyard.io/virtual-cluster"):
        running(cluster, labels, 1)
    assert before < live(cluster) and cluster.find("Service", "gang")
    assert cluster.get("Job", "timed-out")["spec"]["suspend"]

    with gpuyard("detach", "--wait", kubeconfig=cluster.kubeconfig) as waiting:
        try:
            [first] = running(cluster, "job-name=in-turns", 1)
            cluster.tell_pod(first, exit_code=0, duration="0s")
            cluster.wait(lambda: running(cluster, "job-name=in-turns", 1) != [first])
            cluster.tell_pod(running(cluster, "job-name=in-turns", 1)[0], exit_code=0, duration="0s")
            assert waiting.wait(30) == 0
        finally:
            waiting.kill()


def test_the_uninstall_takes_away_no_kind_and_not_the_namespace_with_the_ledgers_volume():
    left = kustomized().keys() - objects(run("kustomize", "build", MANIFESTS / "operator")).keys()
    assert left == {key for key in kustomized() if key[0] in ("CustomResourceDefinition", "Namespace")}
