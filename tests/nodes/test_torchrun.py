"""Real torchrun on two nodes, with the operator in its image."""

import pytest

from tests.nodes.jobs import container, pod, task
from tests.nodes.training import Training

SPARE = "node-3"


@pytest.fixture(scope="module", autouse=True)
def installed(cluster, yard):
    """The operator stays off the nodes that the tests break."""
    cluster.kubectl("cordon", "node-1", "node-2")
    cluster.install(replicas=1, env={"GPUYARD_NODE_LOST_TIMEOUT": "10s"})
    cluster.kubectl("uncordon", "node-1", "node-2")
    yard.set_up(a=24, guests=0)


def test_an_evicted_borrower_saves_a_checkpoint_resumes_and_succeeds(yard):
    # Saving takes longer than the 30 s that torchrun would allow by itself.
    training = Training(yard, "guest", "--save-takes=33")
    workers = training.task(replicas=2, terminationGracePeriodSeconds=90)
    yard.submit("guest", workers, team="guests", framework="PyTorch", maxRetries=0)
    before = training.trains(world=2)
    assert not training.journal(event="saved")

    yard.submit("owner", task(container("true", gpus=8), replicas=3))
    yard.until("owner", phase="Succeeded")
    (saved,) = training.journal(event="saved")
    assert saved["step"] >= before["step"]
    assert yard.status("guest")["lastStop"]["by"] == "default/owner"

    training.trains(world=2, attempt=2)
    (resumed,) = training.journal(event="started", attempt=2)
    assert (resumed["step"], resumed["slope"]) == (saved["step"], saved["slope"])
    training.finish()
    assert yard.until("guest", phase="Succeeded").get("failures", 0) == 0


def test_a_job_survives_a_lost_node_with_no_retry_spent_and_one_address_for_each_name(cluster, yard):
    def addresses(name):
        answer = cluster.kubectl("exec", "asker", "--", "nslookup", "-type=a", name)
        return [line.split()[-1] for line in answer.partition("Name:")[2].splitlines() if "Address" in line]

    cluster.apply(pod("asker", nodeName=SPARE))
    cluster.kubectl("cordon", SPARE)
    training = Training(yard, "unlucky", "--save-every=10")
    yard.submit("unlucky", training.task(replicas=2), framework="PyTorch", maxRetries=0)
    before = training.trains(world=2)
    cluster.kubectl("uncordon", SPARE)

    # Its peer exits with 1 half a minute before Kubernetes knows that the node is gone.
    (lost,) = cluster.list("Pod", labels="gpuyard.io/job=unlucky,gpuyard.io/replica=0")
    cluster.nodes[lost["spec"]["nodeName"]].kill()
    training.trains(world=2, attempt=2)
    assert training.journal(event="started", attempt=2)[0]["step"] >= before["step"] - 10

    assert cluster.find("Pod", lost["metadata"]["name"])
    current = cluster.list("Pod", labels="gpuyard.io/job=unlucky,gpuyard.io/attempt=2")
    assert len(current) == 2
    for member in current:
        name = f"{member['spec']['hostname']}.unlucky.default.svc.cluster.local"
        assert addresses(name) == [member["status"]["podIP"]]
    # It was halted for its log's sake, and is deleted only when its grace period has passed in vain.
    cluster.wait(lambda: "deletionTimestamp" in cluster.get("Pod", lost["metadata"]["name"])["metadata"])
    training.finish()
    status = yard.until("unlucky", phase="Succeeded")
    assert (status["attempt"], status.get("failures", 0)) == (2, 0)
