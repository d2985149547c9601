"""What Helm prints after an install fits the values, and its commands work."""

import shlex

from tests.install.shipped import CHART, run


def notes(cluster, *values):
    flags = [f"--set={value}" for value in values]
    where = ("--namespace", "kube-system", "--kubeconfig", cluster.kubeconfig)
    said = run("helm", "install", "gpuyard", CHART, "--dry-run=client", "--take-ownership", *where, *flags)
    return said.partition("\nNOTES:\n")[2]


def test_each_piece_of_advice_is_given_only_for_the_values_that_need_it(cluster):
    usual = notes(cluster)
    for value, comes, goes in (
        ("image.repository=example.com/yard", None, "No registry has the image gpuyard:"),
        ("replicas=0", "no operator runs", "rollout status"),
        ("extraArgs={--observe-only}", "starts and evicts nothing", "GPU-hours are kept"),
        ("ledger.storageClassName=disks", "the StorageClass disks", "If the cluster has none"),
        ("extraArgs={--database-url=postgresql://db/yard}", None, "create secret"),
        ("monitoring.prometheusOperator=true", "--clusterrole=gpuyard-metrics", None),
    ):
        said = notes(cluster, value)
        assert "docs/install.md" in said and "postgresql://db" not in said
        assert not comes or (comes in said and comes not in usual), said
        assert not goes or (goes in usual and goes not in said), said


def test_its_commands_make_the_secret_that_the_operator_reads_and_bind_roles_that_exist(cluster):
    said = notes(cluster, "ledger.secretName=db-app", "ledger.secretKey=uri")
    for line in said.replace("NAMESPACE", "default").replace("TEAM", "a").splitlines():
        if line.startswith("  kubectl") and " create " in line:
            cluster.kubectl(*shlex.split(line)[1:])
    assert cluster.get("Secret", "db-app", "gpuyard-system")["data"].keys() == {"uri"}
    for binding in (cluster.get("RoleBinding", "a"), cluster.get("ClusterRoleBinding", "a-gpuyard")):
        assert cluster.find("ClusterRole", binding["roleRef"]["name"])
