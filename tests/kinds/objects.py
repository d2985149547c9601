"""An object of each kind, as its users write it. All have two pods of two GPUs, and some a helper too."""

from gpuyard.adoption.table import SHIPPED
from gpuyard.kube import Resource
from tests.scenarios.adopting import GATE, TEAM
from tests.scenarios.stage import RACK, flavor

RESOURCES = {kind: row.resource for kind, row in SHIPPED.items()}
RUNTIMES = Resource("trainer.kubeflow.org/v1alpha1", "TrainingRuntime", "trainingruntimes")
JOBSET_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
LWS = "leaderworkerset.sigs.k8s.io/"


def template(gpus=2, container="main", **spec):
    limits = {"cpu": "1"} | ({"nvidia.com/gpu": str(gpus)} if gpus else {})
    containers = [{"name": container, "image": "busybox", "resources": {"limits": limits}}]
    return {"spec": {"containers": containers, **spec}}


def queued(kind, spec, team="b", notes=None, name="work"):
    meta = {"name": name, "labels": {TEAM: team} if team else {}, "annotations": notes or {}}
    return {"apiVersion": RESOURCES[kind].api_version, "kind": kind, "metadata": meta, "spec": spec}


def replicated_job(name, pods=1, gpus=2, **fields):
    pod = template(gpus, name, restartPolicy="Never")
    spec = {"parallelism": pods, "completions": pods, "backoffLimit": 0, "template": pod}
    return {"name": name, "replicas": 1, "template": {"spec": spec}, **fields}


def job_set(*jobs, **options):
    jobs = jobs or (replicated_job("node", replicas=2),)
    return queued("JobSet", {"suspend": True, "replicatedJobs": list(jobs)}, **options)


def runtime():
    """Like Trainer's own, it sets no backoffLimit."""
    node = {"metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}}
    node["spec"] = {"template": template(0, "node")}
    spec = {
        "mlPolicy": {"numNodes": 1},
        "template": {"spec": {"replicatedJobs": [{"name": "node", "template": node}]}},
    }
    return {
        "apiVersion": RUNTIMES.api_version,
        "kind": RUNTIMES.kind,
        "metadata": {"name": "plain"},
        "spec": spec,
    }


def train_job(nodes=2, gpus=2, **options):
    trainer = {"numNodes": nodes, "resourcesPerNode": {"limits": {"nvidia.com/gpu": str(gpus)}}}
    spec = {"suspend": True, "runtimeRef": {"name": "plain", "kind": RUNTIMES.kind}, "trainer": trainer}
    return queued("TrainJob", spec, **options)


def pytorch_job(**options):
    one = {"replicas": 1, "restartPolicy": "Never", "template": template(2, "pytorch")}
    spec = {"runPolicy": {"suspend": True}, "pytorchReplicaSpecs": {"Master": one, "Worker": one}}
    return queued("PyTorchJob", spec, **options)


def mpi_job(**options):
    roles = {
        "Launcher": {"replicas": 1, "template": template(0)},
        "Worker": {"replicas": 2, "template": template()},
    }
    spec = {"runPolicy": {"suspend": True, "backoffLimit": 0}, "mpiReplicaSpecs": roles}
    return queued("MPIJob", spec | {"launcherCreationPolicy": "WaitForWorkersReady"}, **options)


def _ray():
    workers = {"groupName": "gpu", "replicas": 2, "minReplicas": 0, "maxReplicas": 4, "template": template()}
    return {"headGroupSpec": {"template": template(0)}, "workerGroupSpecs": [workers]}


def ray_cluster(**options):
    return queued("RayCluster", _ray() | {"suspend": True}, **options)


def ray_job(**options):
    spec = {"suspend": True, "shutdownAfterJobFinishes": True, "entrypoint": "true", "rayClusterSpec": _ray()}
    return queued("RayJob", spec | {"submitterConfig": {"backoffLimit": 0}}, **options)


def leader_worker_set(policy="LeaderCreated", exclusive=False, groups=1):
    pod = template(schedulingGates=GATE) | {"metadata": {"labels": {TEAM: "b"}}}
    spec = {
        "replicas": groups,
        "startupPolicy": policy,
        "leaderWorkerTemplate": {"size": 2, "workerTemplate": pod},
    }
    notes = {LWS + "exclusive-topology": RACK} if exclusive else {}
    return queued("LeaderWorkerSet", spec, team=None, notes=notes)


def cloud(method="Pods", **fields):
    node = {"gpus": 4, "cpu": 96, "memory": "900Gi"}
    return flavor(autoscale={"maxNodes": 4, "node": node, "method": method, **fields})
