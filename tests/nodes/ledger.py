"""Questions to the ledger of an install on real nodes. They wait while its pods are being replaced."""

import json

from gpuyard.api.names import SYSTEM_NAMESPACE
from gpuyard.ledger.keeper import POD
from tests.support.cluster import condition


def keeper(cluster):
    """Its pod, once that is Ready and runs as the operator's newest pod does."""

    def ready():
        pod = cluster.find("Pod", POD, SYSTEM_NAMESPACE)
        assert pod and condition(pod, "Ready").get("status") == "True"
        assert "deletionTimestamp" not in pod["metadata"]
        rollouts = {one["metadata"]["labels"]["pod-template-hash"] for one in cluster.operator_pods()}
        return rollouts == {pod["metadata"]["annotations"]["gpuyard.io/rollout"]} and pod

    return cluster.wait(ready, "the ledger's keeper", timeout=120)


def rows(cluster, *question):
    def answered():
        reply, _ = json.JSONDecoder().raw_decode(cluster.gpuyard(*question, "-o", "json"))
        return reply["rows"]

    return cluster.wait(answered, f"an answer to {question}", timeout=120)


def history(cluster, job, *actions):
    """That job's rows, once they are these."""

    def recorded():
        found = rows(cluster, "history", job)
        assert tuple(row["action"] for row in found) == actions
        return found

    return cluster.wait(recorded, timeout=120)


def books(cluster, until):
    """All history and GPU-hours up to a time, which nothing later may change."""
    return rows(cluster, "history", "--until", until), rows(cluster, "report", "--until", until)
