"""Elastic jobs under real torchrun, with the operator in its image."""

import pytest

from tests.nodes.fixture import real_cluster
from tests.nodes.jobs import container, task
from tests.nodes.training import Training


@pytest.fixture(scope="module")
def cluster():
    with real_cluster(2) as running:
        running.install(replicas=1)
        yield running


@pytest.fixture(scope="module")
def late(yard):
    """A job whose second replica is held back until the first has ended. It runs beside the first test."""
    yard.set_up(a=6, b=6, c=2)
    training = Training(yard, "late")
    mounts = [{"name": "work", "mountPath": "/work"}]
    script = 'trap exit TERM; until [ "$GPUYARD_REPLICA" = 0 ] || [ -e /work/go ]; do sleep 1; done'
    hold = container(script, name="hold", volumeMounts=mounts)
    training.finish()
    workers = training.task(gpus=1, replicas=2, minimum=1, initContainers=[hold])
    yard.submit("late", workers, team="c", framework="PyTorch", maxRetries=0)
    yard.cluster.wait(lambda: len(yard.pods("late")) == 2)
    return training


def test_an_elastic_job_grows_and_shrinks_without_a_new_attempt(cluster, yard, late):
    yard.run("before", task(container(gpus=6)), team="b")
    training = Training(yard, "elastic", "--save-every=10")
    yard.submit("elastic", training.task(gpus=6, replicas=2, minimum=1), framework="PyTorch", maxRetries=0)
    alone = training.trains(world=1)
    first = yard.pod_uids("elastic")

    cluster.delete("GpuJob", "before")
    together = training.trains(world=2)

    yard.run("after", task(container(gpus=6)), team="b")
    again = training.trains(world=1)
    assert yard.pod_uids("elastic") == first
    assert alone["step"] < together["step"] < again["step"]
    training.finish()
    status = yard.until("elastic", phase="Succeeded")
    assert (status["attempt"], status.get("failures", 0)) == (1, 0)


def test_a_replica_that_starts_after_the_first_has_finished_does_not_fail_the_job(cluster, yard, late):
    def first_has_finished():
        first = cluster.list("Pod", labels="gpuyard.io/job=late,gpuyard.io/replica=0")
        return late.journal(event="finished") and all(p["status"]["phase"] == "Succeeded" for p in first)

    cluster.wait(first_has_finished, timeout=180)
    (late.folder / "go").touch()
    status = yard.until("late", phase="Succeeded")
    assert (status["attempt"], status.get("failures", 0)) == (1, 0)
