"""A sound install, and then its leader and its ledger broken in turn."""

import sqlite3
from contextlib import closing

import yaml

from gpuyard.ledger.keeper import objects
from gpuyard.ledger.tables import progress
from tests.controller.yard import manifest
from tests.install.shipped import MANIFESTS
from tests.support.cluster import pod
from tests.support.operator import Operator

SYSTEM = "gpuyard-system"


def recording(cluster, operator):
    cluster.wait(lambda: '"ledger_began": "2' in operator.get("/api/history")[1])


def test_a_sound_install_passes_every_check_and_is_not_changed(cluster, operator, yard, offline):
    yard.set_up(nodes=2)
    cluster.add_namespace("default", {"gpuyard.io/require-queue": "true"})
    recording(cluster, operator)
    before = cluster.sandbox.audit_position()
    said = offline("doctor", "--kubeconfig", cluster.kubeconfig)
    lines = said.out.splitlines()[1:]
    assert len(lines) == 17 and all(line.startswith("ok ") for line in lines) and not said.err, said.out
    assert "8 GPUs on 2 nodes" in said.out and "pass a dry run in default" in said.out
    asked = [w["requestURI"] for w in cluster.sandbox.writes(before) if w["userAgent"] == "gpuyard-cli"]
    assert asked and all("dryRun=All" in path or path.endswith("reviews") for path in asked)


def test_missing_rights_are_named_and_hide_no_other_check(cluster, operator, yard, doctor):
    yard.set_up()
    cluster.apply(manifest("ResourceFlavor", "amd", {"resourceName": "amd.com/gpu"}))
    cluster.kubectl("create", "clusterrolebinding", "vic", "--clusterrole=gpuyard-cluster-view", "--user=vic")
    vic = cluster.sandbox.user_kubeconfig("vic")
    report = cluster.wait(lambda: doctor(kubeconfig=vic))
    report.says("crds", "unknown", "you lack the right to get customresourcedefinitions.apiextensions.k8s.io")
    report.says("leader", "unknown", "get leases.coordination.k8s.io in gpuyard-system")
    report.says("policies", "unknown", "list validatingadmissionpolicies")
    report.says("team a", "unknown", "list namespaces", "create gpujobs.gpuyard.io in default", "create pods")
    report.says("flavor gpu", "ok")
    report.says("flavor amd", "broken")
    cluster.delete("ResourceFlavor", "amd")
    doctor(kubeconfig=vic, code=0)


def test_a_leader_that_may_not_write_statuses_is_found_out(cluster, operator, yard, doctor):
    operator.expect_errors = True
    yard.set_up()

    def probe():
        cluster.patch("VirtualCluster", "a", {"status": {"running": 0}}, subresource="status", dry_run=True)

    yard.deny("virtualclusters/status", "true", "not today", probe)
    cluster.patch("VirtualCluster", "a", {"spec": {"weight": 2}})
    doctor().says("leader", "broken", "writes no status for VirtualCluster a")


def test_a_leader_that_cannot_read_the_cluster_is_found_out(cluster, operator, doctor):
    operator.expect_errors = True
    standby = Operator(cluster.sandbox, "standby")
    standby.start()
    try:
        rules = cluster.get("ClusterRole", "gpuyard-operator")["rules"]
        blind = [rule for rule in rules if "nodes" not in rule["resources"]]
        cluster.patch("ClusterRole", "gpuyard-operator", {"rules": blind})
        operator.stop()
        cluster.wait(lambda: standby.entries(event="leading"))
        report = doctor()
    finally:
        standby.kill()
    report.says("leader", "broken", "holds the Lease but does not schedule")
    report.says("rights", "broken", "may not list nodes")


def test_a_lease_that_is_held_but_not_renewed_is_no_leader(operator, doctor):
    with operator.frozen():
        report = doctor()
    operator.kill()
    report.says("leader", "broken", "has stopped renewing the Lease")
    report.says("ledger", "unknown", "no operator leads")


def test_a_ledger_that_is_unreachable_or_not_written_is_broken(cluster, operator, yard, doctor, tmp_path):
    path = tmp_path / "folder/ledger.sqlite"
    path.parent.touch()
    operator.use("--database-url", f"sqlite:///{path}")
    yard.set_up()
    report = doctor()
    report.says("ledger", "broken", f"there is no ledger at {path}")
    report.says("leader", "ok")
    path.parent.unlink()
    recording(cluster, operator)
    doctor(code=0).says("ledger", "ok")

    with closing(sqlite3.connect(path, isolation_level=None)) as rival:
        with operator.frozen():
            rival.execute(f"UPDATE {progress.name} SET recorded_until = recorded_until - 60")
            rival.execute("BEGIN IMMEDIATE")
        doctor().says("ledger", "broken", "nothing has been recorded since")


def test_the_ledger_lasts_only_in_a_database_or_on_a_claim(cluster, operator, yard, doctor):
    """The operator runs beside a simulated pod of the Deployment, whose name it takes."""
    operator.use("--pod-name", "leader")
    yard.set_up()
    recording(cluster, operator)
    shipped = yaml.safe_load((MANIFESTS / "operator/deployment.yaml").read_text())["spec"]["template"]["spec"]

    def deploy(**changes):
        cluster.delete("Pod", "leader", SYSTEM, grace=0)
        cluster.create(pod("leader") | {"spec": shipped | {"nodeName": "node-1"} | changes}, SYSTEM)
        return cluster.wait(lambda: cluster.get("Pod", "leader", SYSTEM)["status"].get("containerStatuses"))

    def storage(*expected):
        report = doctor("--operator-url", f"127.0.0.1:{operator.port}", code=int("broken" in expected))
        assert "hunter2" not in str(report)
        report.says("ledger storage", *expected)

    container = shipped["containers"][0]
    alone = [container | {"env": [one for one in container["env"] if "KEEPER" not in one["name"]]}]
    claim = {"name": "state", "persistentVolumeClaim": {"claimName": "books"}}
    deploy(containers=alone, volumes=[claim, *shipped["volumes"][1:]])
    storage("ok", "PersistentVolumeClaim books")
    deploy(containers=alone)
    storage("warning", "lost with the pod leader", "key url of the Secret gpuyard-ledger")
    deploy()
    cluster.create(objects.claim("") | {"kind": "PersistentVolumeClaim"}, SYSTEM)
    storage("broken", "nothing can store the ledger", "no default StorageClass")
    url = {"url": "postgresql://yard:hunter2@db/yard"}
    cluster.create({"kind": "Secret", "metadata": {"name": "gpuyard-ledger"}, "stringData": url}, SYSTEM)
    storage("warning", "is newer than it", "rollout restart")
    deploy()
    storage("ok", "PostgreSQL", "delete pvc gpuyard-ledger")
    # A simulated pod has no kubelet to forward its port.
    doctor(code=0).says("leader", "unknown", "cannot reach the operator's pod leader", "--operator-url")
