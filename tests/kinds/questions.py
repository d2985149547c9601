"""What the tests ask about other controllers' pods."""

from gpuyard.api.names import PLACEHOLDER_LABEL

PATIENCE = 90
"""The garbage collector, on which KubeRay relies, learns of a new kind only every 30 seconds."""


def theirs(cluster):
    return [pod for pod in cluster.list("Pod") if "gpuyard.io/job" not in pod["metadata"].get("labels", {})]


def bound(cluster):
    return [p for p in theirs(cluster) if "nodeName" in p["spec"] and p["status"]["phase"] != "Succeeded"]


def all_run(cluster, count):
    def found():
        pods = [pod for pod in bound(cluster) if "deletionTimestamp" not in pod["metadata"]]
        assert [pod["status"]["phase"] for pod in pods] == ["Running"] * count
        return pods

    return cluster.wait(found, f"{count} running pods", PATIENCE)


def stand_ins(cluster, count=1):
    def found():
        names = sorted(job["metadata"]["name"] for job in cluster.list("GpuJob") if "adopted" in job["spec"])
        return len(names) == count and names

    return cluster.wait(found, f"{count} GpuJobs for it")


def placeholders(cluster):
    return cluster.list("Pod", labels=PLACEHOLDER_LABEL)
