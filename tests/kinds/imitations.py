"""Small imitations of other projects' controllers, for machines that lack the real ones.

Each makes its pods as late as the real one does. The same tests run against both.
"""

from copy import deepcopy

from gpuyard.adoption.workload import reference
from gpuyard.api.names import PLACEHOLDER_LABEL
from gpuyard.kube import resources
from gpuyard.sandbox import gpu_node
from tests.kinds.objects import JOBSET_EXCLUSIVE, LWS, RESOURCES, RUNTIMES
from tests.support.cluster import condition

_OF = "example.com/of"


def _ready(pod):
    return condition(pod, "Ready").get("status") == "True"


def _is(obj, kind):
    return condition(obj, kind).get("status") == "True"


def _child(owner, name, **meta):
    controller = reference(owner["apiVersion"], owner["kind"], owner["metadata"]) | {"controller": True}
    labels = meta.get("labels", {}) | {_OF: owner["metadata"]["uid"]}
    return meta | {"name": name, "labels": labels, "ownerReferences": [controller]}


def _children(cluster, kind, owner):
    found = cluster.list(kind, labels=f"{_OF}={owner['metadata']['uid']}")
    return {one["metadata"]["name"].removeprefix(owner["metadata"]["name"] + "-"): one for one in found}


def _have_pods(cluster, owner, existing, wanted, restart="Never"):
    for role, pod in existing.items():
        if role not in wanted:
            cluster.delete("Pod", pod["metadata"]["name"])
    for role in wanted.keys() - existing.keys():
        meta = _child(owner, f"{owner['metadata']['name']}-{role}", **wanted[role].get("metadata", {}))
        spec = {"restartPolicy": restart} | wanted[role]["spec"]
        cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec})


def _tell(cluster, obj, kind=None, **status):
    status |= {"conditions": [{"type": kind, "status": "True"}]} if kind else {}
    cluster.patch(RESOURCES[obj["kind"]], obj["metadata"]["name"], {"status": status})


def _phase(pods, role):
    return pods.get(role, {}).get("status", {}).get("phase")


def job_sets(cluster):
    for obj in cluster.list(RESOURCES["JobSet"]):
        jobs, suspend, name = _children(cluster, "Job", obj), obj["spec"]["suspend"], obj["metadata"]["name"]
        done = {role for role, job in jobs.items() if _is(job, "Complete")}
        roles = []
        for part in obj["spec"]["replicatedJobs"]:
            for index in range(part.get("replicas", 1)):
                roles.append(role := f"{part['name']}-{index}")
                if role not in done and all(f"{one['name']}-0" in done for one in part.get("dependsOn", ())):
                    _have_job(cluster, obj, f"{name}-{role}", jobs.get(role), part, index, suspend)
        if done == set(roles):
            _tell(cluster, obj, "Completed")
        elif any(_is(job, "Failed") for job in jobs.values()):
            _tell(cluster, obj, "Failed")


def _have_job(cluster, obj, name, job, part, index, suspend):
    spec = deepcopy(part["template"]["spec"]) | {"suspend": suspend, "completionMode": "Indexed"}
    spec["template"].setdefault("metadata", {})["labels"] = {"jobset.sigs.k8s.io/job-index": str(index)}
    if JOBSET_EXCLUSIVE in obj["metadata"].get("annotations", {}):  # until its first pod is bound
        pods = cluster.list("Pod", labels=f"batch.kubernetes.io/job-name={name}")
        spec["parallelism"] = spec["parallelism"] if any("nodeName" in p["spec"] for p in pods) else 1
    if job is None:
        cluster.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": _child(obj, name), "spec": spec})
    elif (job["spec"]["suspend"], job["spec"]["parallelism"]) != (suspend, spec["parallelism"]):
        change = {key: spec[key] for key in ("suspend", "parallelism")}
        if job["spec"]["suspend"] and not suspend:
            cluster.patch("Job", name, {"status": {"startTime": None}}, subresource="status")
            gates = {"schedulingGates": spec["template"]["spec"].get("schedulingGates")}
            change["template"] = {"metadata": spec["template"]["metadata"], "spec": gates}
        cluster.patch("Job", name, {"spec": change})


def train_jobs(cluster):
    for obj in cluster.list(RESOURCES["TrainJob"]):
        name, trainer, suspend = obj["metadata"]["name"], obj["spec"]["trainer"], obj["spec"]["suspend"]
        if (made := cluster.find(RESOURCES["JobSet"], name)) is None:
            spec = cluster.get(RUNTIMES, obj["spec"]["runtimeRef"]["name"])["spec"]["template"]["spec"]
            job = spec["replicatedJobs"][0]["template"]["spec"]
            job |= dict.fromkeys(("parallelism", "completions"), trainer["numNodes"])
            job["template"]["spec"]["restartPolicy"] = "OnFailure"
            job["template"]["spec"]["containers"][0]["resources"] = trainer["resourcesPerNode"]
            head = {"apiVersion": RESOURCES["JobSet"].api_version, "kind": "JobSet"}
            cluster.create(head | {"metadata": _child(obj, name), "spec": spec | {"suspend": suspend}})
        elif made["spec"]["suspend"] != suspend:
            cluster.patch(RESOURCES["JobSet"], name, {"spec": {"suspend": suspend}})
        elif _is(made, "Completed") or _is(made, "Failed"):
            _tell(cluster, obj, "Failed" if _is(made, "Failed") else "Complete")


def _replicas(specs):
    return {
        f"{role.lower()}-{n}": one["template"] for role, one in specs.items() for n in range(one["replicas"])
    }


def kubeflow(cluster, kind, field, decides):
    for obj in cluster.list(RESOURCES[kind]):
        pods, wanted = _children(cluster, "Pod", obj), _replicas(obj["spec"][field])
        if _phase(pods, decides) == "Succeeded":
            _tell(cluster, obj, "Succeeded")
        elif not _is(obj, "Succeeded"):
            if not all(role in pods and _ready(pods[role]) for role in wanted if role != "launcher-0"):
                wanted.pop("launcher-0", None)
            _have_pods(cluster, obj, pods, {} if obj["spec"]["runPolicy"]["suspend"] else wanted)


def pytorch_jobs(cluster):
    kubeflow(cluster, "PyTorchJob", "pytorchReplicaSpecs", "master-0")


def mpi_jobs(cluster):
    kubeflow(cluster, "MPIJob", "mpiReplicaSpecs", "launcher-0")


def ray(cluster):
    for obj in cluster.list(RESOURCES["RayCluster"]) + cluster.list(RESOURCES["RayJob"]):
        spec, pods = obj["spec"].get("rayClusterSpec", obj["spec"]), _children(cluster, "Pod", obj)
        wanted = _replicas({one["groupName"]: one for one in spec["workerGroupSpecs"]})
        wanted["head"] = spec["headGroupSpec"]["template"]
        if obj["kind"] == "RayJob" and all(role in pods and _ready(pods[role]) for role in wanted):
            wanted["submitter"] = obj["spec"].get("submitterPodTemplate", wanted["head"])
        if _phase(pods, "submitter") == "Failed" and "deletionTimestamp" not in pods["submitter"]["metadata"]:
            _tell(cluster, obj, jobDeploymentStatus="Failed")
        elif "status" not in obj:
            _have_pods(cluster, obj, pods, {} if obj["spec"]["suspend"] else wanted)


def leader_worker_sets(cluster):
    for obj in cluster.list(RESOURCES["LeaderWorkerSet"]):
        spec, pods, wanted = obj["spec"], _children(cluster, "Pod", obj), {}
        size, template = (spec["leaderWorkerTemplate"][key] for key in ("size", "workerTemplate"))
        for group in range(spec["replicas"]):
            leader = pods.get(f"{group}-0", {"spec": {}})
            early = spec["startupPolicy"] == "LeaderReady" and not _ready(leader)
            early |= bool(obj["metadata"].get("annotations")) and "nodeName" not in leader["spec"]
            for index in range(1 if early else size):
                own = {
                    "name": obj["metadata"]["name"],
                    "group-index": group,
                    "worker-index": index,
                    "group-key": group,
                }
                labels = template["metadata"]["labels"] | {
                    LWS + key: str(value) for key, value in own.items()
                }
                meta = {"labels": labels, "annotations": {LWS + "size": str(size)}}
                wanted[f"{group}-{index}"] = {"metadata": meta, "spec": template["spec"]}
        _have_pods(cluster, obj, pods, wanted, "Always")


class Autoscaler:
    """One node at each look, while any is asked for and the cloud has some. Empty nodes go."""

    def __init__(self, stock):
        self.stock, self._made, self._empty = stock, 0, {}

    def __call__(self, cluster):
        pods, nodes = cluster.list("Pod"), [node["metadata"]["name"] for node in cluster.list("Node")]
        used = {
            pod["spec"].get("nodeName") for pod in pods if pod["status"]["phase"] in ("Pending", "Running")
        }
        empty = [name for name in nodes if name not in used]
        unschedulable = (p for p in pods if condition(p, "PodScheduled").get("reason") == "Unschedulable")
        wanted = sum(PLACEHOLDER_LABEL in pod["metadata"]["labels"] for pod in unschedulable)
        for request in cluster.list(resources.PROVISIONING_REQUESTS):
            (pod_set,), meta = request["spec"]["podSets"], request["metadata"]
            if cluster.find("PodTemplate", pod_set["podTemplateRef"]["name"], meta["namespace"]):
                wanted += pod_set["count"] if pod_set["count"] <= self.stock else 0
        if wanted > len(empty) and len(nodes) < self.stock:
            self._made += 1
            cluster.sandbox.add_nodes([gpu_node(f"cloud-{self._made}", 4, product="k80")])
        self._empty = {name: self._empty.get(name, 0) + 1 for name in empty if not wanted}
        for name in (name for name, looks in self._empty.items() if looks > 10):
            cluster.delete("Node", name)
