"""Builders and questions for jobs whose containers really run."""

from tests.controller.yard import Yard, manifest
from tests.nodes.fixture import BUSYBOX

UNTIL_STOPPED = "trap exit TERM; sleep infinity & wait"
"""A container's first process ignores SIGTERM unless it has a handler."""


def container(script=UNTIL_STOPPED, gpus=0, name="main", **fields):
    limits = {"nvidia.com/gpu": gpus} if gpus else {}
    command = ["sh", "-c", script]
    return {"name": name, "image": BUSYBOX, "command": command, "resources": {"limits": limits}, **fields}


def pod(name, *containers, **spec):
    spec = {"restartPolicy": "Never", "containers": list(containers or [container()]), **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def task(*containers, name="worker", replicas=1, minimum=None, **pod_spec):
    template = {"spec": {"containers": list(containers or [container(gpus=1)]), **pod_spec}}
    elastic = {"minReplicas": minimum} if minimum else {}
    return {"name": name, "replicas": replicas, "template": template, **elastic}


class RealYard(Yard):
    """Has submit, run, status, pods and events from Yard."""

    def set_up(self, **teams):
        """Each team is its number of GPUs, or a whole spec. By default team a has them all."""
        cluster = self.cluster
        cluster.apply(manifest("ResourceFlavor", "gpu", {}))
        for name, share in (teams or {"a": 8 * len(cluster.nodes)}).items():
            spec = share if isinstance(share, dict) else {"quotas": [{"flavor": "gpu", "gpus": share}]}
            cluster.apply(manifest("VirtualCluster", name, {"namespaces": ["default"], **spec}))
        cluster.wait(lambda: all("status" in team for team in cluster.list("VirtualCluster")), timeout=120)

    def until(self, name, namespace="default", *, saying="", timeout=120, **wanted):
        """Like Yard's, but with the patience that real kubelets need."""
        __tracebackhide__ = True

        def reached():
            status = self.status(name, namespace)
            assert wanted.items() <= status.items() and saying in status.get("message", ""), status
            return status

        return self.cluster.wait(reached, f"{name} to have {wanted} {saying}", timeout)

    def log(self, pod):
        meta = pod["metadata"]
        return self.cluster.kubectl("logs", "-n", meta["namespace"], meta["name"], "--all-containers")
