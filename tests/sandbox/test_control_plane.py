"""What the sandbox's real components do, and the clean-up between tests."""

import re

import pytest

from gpuyard import shipped
from gpuyard.sandbox import SandboxError
from tests.install.shipped import kustomized
from tests.support.cluster import condition, pod


def workload(api_version, kind, spec, restart="Always", **behaviour):
    body = pod("unused", 1, labels={"app": kind}, spec={"restartPolicy": restart}, **behaviour)
    del body["metadata"]["name"]
    template = {"metadata": body["metadata"], "spec": body["spec"]}
    metadata = {"name": kind.lower()}
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": metadata,
        "spec": {"template": template, **spec},
    }


def test_the_real_controllers_run_jobs_and_sets_and_collect_their_pods(cluster):
    cluster.add_nodes(1)
    cluster.create(
        workload("batch/v1", "Job", {"completions": 2, "parallelism": 2}, "Never", duration="50ms")
    )
    for kind in ("Deployment", "StatefulSet"):
        cluster.create(workload("apps/v1", kind, {"replicas": 2, "selector": {"matchLabels": {"app": kind}}}))
    cluster.wait(lambda: condition(cluster.get("Job", "job"), "Complete"))
    cluster.wait(lambda: cluster.get("Deployment", "deployment")["status"].get("readyReplicas") == 2)
    cluster.wait(lambda: cluster.get("StatefulSet", "statefulset")["status"].get("readyReplicas") == 2)
    for kind in ("Job", "Deployment", "StatefulSet"):
        cluster.delete(kind, kind.lower())
    cluster.wait(lambda: not cluster.list("Pod"))


def test_a_user_has_only_the_rights_granted(cluster, sandbox):
    ada = sandbox.user_kubeconfig("ada@example.com", ["students"])
    with pytest.raises(SandboxError, match=r'"ada@example\.com" cannot list'):
        cluster.kubectl("get", "pods", kubeconfig=ada)
    cluster.kubectl("create", "rolebinding", "students", "--clusterrole=view", "--group=students")
    cluster.create(pod("p"))
    cluster.wait(lambda: cluster.kubectl("auth", "can-i", "--list", kubeconfig=ada).count("pods"))
    assert cluster.kubectl("get", "pods", "-o", "name", kubeconfig=ada) == "pod/p\n"


def test_the_sweep_leaves_nothing_and_names_can_be_used_again(cluster, sweep):
    for _ in range(2):
        cluster.add_namespace("team")
        cluster.add_node("n")
        body = pod("p", node="n", stop_delay="never")
        body["metadata"]["finalizers"] = ["example.com/hold"]
        cluster.create(body, "team")
        cluster.kubectl("create", "priorityclass", "high", "--value=5")
        cluster.patch("Namespace", "default", {"metadata": {"labels": {"team": "a"}}})
        sweep.run()
        assert cluster.list("Pod") == cluster.list("Node") == []
        assert not cluster.find("Namespace", "team")
        assert not cluster.find("PriorityClass", "high")
        assert "team" not in cluster.get("Namespace", "default")["metadata"]["labels"]


def test_the_roles_and_policies_are_those_of_an_install_and_the_sweep_restores_them(cluster, sweep):
    def differences():
        access = [obj for (kind, _), obj in kustomized().items() if re.search("Role|Admission", kind)]
        assert len(access) > 6
        stored = [
            cluster.find(obj["kind"], obj["metadata"]["name"], "gpuyard-system") or {} for obj in access
        ]
        return [
            obj["metadata"]["name"]
            for obj, found in zip(access, stored, strict=True)
            if not found or found.get("rules") != obj.get("rules") or "paramRef" in found.get("spec", {})
        ]

    assert differences() == []
    cluster.delete("ValidatingAdmissionPolicy", "gpuyard-pod-rights")
    cluster.patch("ClusterRole", "gpuyard-operator", {"rules": []})
    added = {"spec": {"paramRef": {"name": "x", "parameterNotFoundAction": "Allow"}}}
    cluster.patch("ValidatingAdmissionPolicyBinding", "gpuyard-identity", added)
    assert len(differences()) == 3
    sweep.run()
    assert differences() == []
    assert cluster.sandbox.call(shipped.refuses_forgery(cluster.sandbox.kube, "default"))


def test_a_wait_that_fails_shows_the_condition_and_the_cluster(cluster):
    cluster.create(pod("lonely"))
    with pytest.raises(AssertionError, match=r"(?s)nodeName.*--- pods.*lonely.*Pending"):
        cluster.wait(lambda: cluster.get("Pod", "lonely")["spec"].get("nodeName"), timeout=0.1)
