"""The operator in its image, installed, upgraded and removed with Helm."""

import pytest

from gpuyard.api.names import SYSTEM_NAMESPACE
from tests.install.shipped import CHART
from tests.nodes.fixture import images, real_cluster
from tests.nodes.jobs import container, task

RELEASE = ("gpuyard", CHART, "--namespace=kube-system", "--wait", "--set=replicas=1")


@pytest.fixture(scope="module")
def cluster():
    with real_cluster(1, crds=False) as running:
        running.load_image(images.operator())
        yield running


def test_a_job_outlives_an_upgrade_and_the_uninstall(cluster, yard):
    assert "gpuyard doctor" in cluster.helm("install", *RELEASE)
    yard.set_up()
    yard.run("first", task(container(gpus=4)))
    pods = yard.pod_uids("first")
    cluster.gpuyard("doctor")

    cluster.helm("upgrade", *RELEASE, "--set=podSecurityContext.runAsUser=4321")
    cluster.wait_for_rollout()
    assert cluster.kubectl("exec", "-n", SYSTEM_NAMESPACE, "deployment/gpuyard", "--", "id", "-u") == "4321\n"
    yard.submit("second", task(container("true", gpus=4)))
    yard.until("second", phase="Succeeded")

    cluster.helm("uninstall", "gpuyard", "--namespace=kube-system")
    cluster.wait(lambda: not cluster.operator_pods(), timeout=60)
    assert "leader" in cluster.gpuyard("doctor", fails=True)
    (survivor,) = yard.pods("first")
    assert ({survivor["metadata"]["uid"]}, survivor["status"]["phase"]) == (pods, "Running")
