"""From a GpuJob's template and a spot to a pod."""

import copy
import json

from gpuyard.engine.record import Entitlement, Run, Spot, Stage
from gpuyard.workloads.gpujob import GpuJobWorkload
from gpuyard.workloads.naming import service_name

TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists"}
MAIN = {"name": "main", "image": "busybox", "resources": {"limits": {"nvidia.com/gpu": 4}}}
PIN = {"key": "metadata.name", "operator": "In", "values": ["n1"]}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def workload(template=None, tasks=({"name": "worker", "replicas": 2},), name="train", uid="u1", **spec):
    job = {"metadata": {"name": name, "namespace": "lab", "uid": uid}, "spec": {"tasks": tasks, **spec}}
    templates = {task["name"]: template or {"spec": {"containers": [MAIN]}} for task in tasks}
    return GpuJobWorkload(job, templates, lambda flavor: [TOLERATION])


def pod(of, task="worker", replica=1, attempt=3, serial=5, extra=False):
    run = Run(serial, Entitlement.IN_QUOTA, Stage.STARTING, 0, (), extra)
    return of.pod(attempt, run, Spot(task, replica, "n1", "h100"))


def env(made):
    return {variable["name"]: variable["value"] for variable in made["spec"]["containers"][0]["env"]}


def test_the_pin_goes_into_every_affinity_term_and_the_template_is_unchanged():
    terms = [{"matchExpressions": [{"key": key, "operator": "Exists"}]} for key in "ab"]
    template = {
        "spec": {"containers": [MAIN], "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}
    }
    before = copy.deepcopy(template)
    spec = pod(workload(template))["spec"]

    pinned = spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    assert pinned == [term | {"matchFields": [PIN]} for term in terms]
    assert (spec["tolerations"], spec["restartPolicy"]) == ([TOLERATION], "Never")
    assert template == before


def test_a_template_cannot_override_the_pods_identity():
    own = [{"name": "GPUYARD_REPLICA", "value": "9"}, {"name": "SHARD", "value": "$(GPUYARD_REPLICA)"}]
    labels = {"gpuyard.io/job": "other", "gpuyard.io/run": "9", "gpuyard.io/trial": "true", "app": "mine"}
    template = {
        "metadata": {"name": "x", "namespace": "y", "labels": labels, "ownerReferences": [{"uid": "z"}]},
        "spec": {"containers": [MAIN | {"env": own}], "nodeName": "n2", "hostname": "h"},
    }
    made = pod(workload(template))
    meta = made["metadata"]

    ours = {"job": "train", "task": "worker", "replica": "1", "attempt": "3", "run": "5"}
    ours["addressed-by"] = "u1"
    assert meta["labels"] == {"app": "mine"} | {f"gpuyard.io/{key}": value for key, value in ours.items()}
    assert (meta["namespace"], [owner["uid"] for owner in meta["ownerReferences"]]) == ("lab", ["u1"])
    assert made["spec"]["hostname"] == "worker-1" and "nodeName" not in made["spec"]
    assert env(made)["GPUYARD_REPLICA"] == "1" and list(env(made))[-1] == "SHARD"


def test_no_two_pods_that_may_exist_together_share_a_name():
    pods = [
        pod(workload()),
        pod(workload(uid="u2")),
        pod(workload(), attempt=4),
        pod(workload(), replica=0),
        pod(workload(), extra=True),
        pod(workload(), extra=True, serial=6),
    ]
    assert len({made["metadata"]["name"] for made in pods}) == len(pods)
    assert pod(workload()) == pods[0]


def test_service_names_stay_apart_when_job_names_must_be_changed():
    assert service_name("a-b") == "a-b"
    assert len({service_name(name) for name in ("a-b-c", "a.b-c", "a-b.c")}) == 3


def test_equal_tasks_of_different_jobs_have_one_probe():
    assert workload().probes() == workload(name="other", uid="u2").probes()


def test_pytorch_ranks_run_across_tasks_with_the_master_first():
    job = workload(tasks=[{"name": "worker", "replicas": 2}, {"name": "master"}], framework="PyTorch")
    assert env(pod(job, "master", 0))["PET_NODE_RANK"] == "0"
    assert {name: value for name, value in env(pod(job)).items() if not name.startswith("GPUYARD_")} == {
        "MASTER_ADDR": "master-0.train",
        "MASTER_PORT": "29500",
        "PET_MASTER_ADDR": "master-0.train",
        "PET_MASTER_PORT": "29500",
        "PET_NNODES": "3",
        "PET_NODE_RANK": "2",
        "PET_NPROC_PER_NODE": "4",
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "600",
    }


def test_elastic_pytorch_meets_at_a_rendezvous_that_the_first_pod_hosts():
    job = workload(tasks=[{"name": "worker", "replicas": 6, "minReplicas": 2}], framework="PyTorch")
    first, extra = env(pod(job, replica=0)), env(pod(job, replica=5, serial=9, extra=True))
    assert (extra["PET_NNODES"], extra["PET_RDZV_BACKEND"]) == ("2:6", "c10d")
    assert (extra["PET_RDZV_ENDPOINT"], extra["PET_RDZV_ID"]) == (
        "worker-0.train:29400",
        first["PET_RDZV_ID"],
    )
    assert first["PET_RDZV_CONF"] == "is_host=1,read_timeout=900"
    assert extra["PET_RDZV_CONF"] == "is_host=0,read_timeout=900"
    assert first["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] == extra["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] == "1"
    assert "PET_NODE_RANK" not in extra


def test_a_single_pod_needs_no_service_and_the_users_own_variable_wins():
    template = {"spec": {"containers": [MAIN | {"env": [{"name": "PET_NPROC_PER_NODE", "value": "1"}]}]}}
    made = pod(workload(template, tasks=[{"name": "worker"}], framework="PyTorch"), replica=0)
    assert (env(made)["MASTER_ADDR"], env(made)["PET_NPROC_PER_NODE"]) == ("localhost", "1")
    assert "subdomain" not in made["spec"]


def test_a_tensorflow_evaluator_is_outside_the_cluster():
    job = workload(tasks=[{"name": "worker", "replicas": 2}, {"name": "evaluator"}], framework="TensorFlow")
    assert json.loads(env(pod(job, "evaluator", 0))["TF_CONFIG"]) == {
        "cluster": {"worker": ["worker-0.train:2222", "worker-1.train:2222"]},
        "task": {"type": "evaluator", "index": 0},
    }
