"""The operator in its image, installed, upgraded and removed with Helm."""

import pytest

from gpuyard.api.names import SYSTEM_NAMESPACE
from tests.install.shipped import CHART
from tests.nodes import ledger
from tests.nodes.fixture import images, real_cluster
from tests.nodes.jobs import container, task

RELEASE = ("gpuyard", CHART, "--namespace=kube-system", "--wait", "--set=replicas=1")


@pytest.fixture(scope="module")
def cluster():
    with real_cluster(1, crds=False) as running:
        running.load_image(images.operator())
        yield running


def make_default(cluster, value):
    mark = f"storageclass.kubernetes.io/is-default-class={value}"
    cluster.kubectl("annotate", "--overwrite", "storageclass", "--all", mark)


def test_a_job_and_the_ledger_outlive_an_upgrade_and_the_uninstall(cluster, yard):
    make_default(cluster, "false")
    assert "gpuyard doctor" in cluster.helm("install", *RELEASE)
    yard.set_up()
    yard.run("first", task(container(gpus=4)))
    pods = yard.pod_uids("first")
    assert "nothing can store the ledger" in cluster.gpuyard("doctor", fails=True)
    make_default(cluster, "true")
    ledger.history(cluster, "first", "Allocate")
    cluster.gpuyard("doctor")

    cluster.helm("upgrade", *RELEASE, "--set=podSecurityContext.runAsUser=4321")
    cluster.wait_for_rollout()
    assert cluster.kubectl("exec", "-n", SYSTEM_NAMESPACE, "deployment/gpuyard", "--", "id", "-u") == "4321\n"
    yard.submit("second", task(container("true", gpus=4)))
    yard.until("second", phase="Succeeded")
    assert ledger.keeper(cluster)["spec"]["securityContext"]["runAsUser"] == 4321
    ledger.history(cluster, "second", "Allocate", "Release")
    before = ledger.rows(cluster, "history")

    cluster.helm("uninstall", "gpuyard", "--namespace=kube-system")
    cluster.wait(lambda: not cluster.list("Pod", SYSTEM_NAMESPACE), timeout=60)
    assert "leader" in cluster.gpuyard("doctor", fails=True)
    (survivor,) = yard.pods("first")
    assert ({survivor["metadata"]["uid"]}, survivor["status"]["phase"]) == (pods, "Running")

    cluster.helm("install", *RELEASE)
    assert ledger.rows(cluster, "history") == before and len(before) == 3
