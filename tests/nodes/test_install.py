"""The operator in its image, installed as docs/install.md says."""

from tests.nodes.jobs import container, task


def test_a_job_runs(cluster, yard):
    cluster.install()
    yard.set_up()
    yard.submit("hello", task(container("echo $NVIDIA_VISIBLE_DEVICES", gpus=8), replicas=2))
    yard.until("hello", phase="Succeeded")
    assert "GPU-7" in cluster.gpuyard("logs", "hello")
