"""samples/lab under the full install, used by several people with certificates of their own."""

import json

import pytest

from gpuyard.intake.people import workspace_name
from gpuyard.sandbox import SandboxError
from tests.controller.yard import job, manifest
from tests.scenarios.lab import ROOT, SLICE, asking
from tests.support.cluster import pod, script

LAB = ROOT / "samples/lab"
JOBS = "/apis/gpuyard.io/v1alpha1/namespaces/lab/gpujobs"


class Member:
    def __init__(self, cluster, name):
        self.name, self._cluster = f"{name}@example.edu", cluster
        self._kubeconfig = cluster.sandbox.user_kubeconfig(self.name, ["lab"], "lab")

    def refusal(self, *args, body=None):
        """Why kubectl fails; empty if it doesn't."""
        try:
            self._cluster.kubectl(*args, input=json.dumps(body), kubeconfig=self._kubeconfig)
        except SandboxError as error:
            return str(error)
        return ""

    def job(self, name, *tasks, **spec):
        return job(name, *tasks or [asking()], **{"team": "lab", "user": self.name} | spec)

    def submit(self, name, *tasks, **spec):
        assert not self.refusal("create", "-f-", body=self.job(name, *tasks, **spec))

    def tries(self, body):
        return self.refusal("create", "-f-", "--dry-run=server", "--validate=false", body=body)

    def patch(self, name, body):
        return self.refusal("patch", "gpujob", name, "--type=merge", "-p", json.dumps(body))

    def grant(self, *rule):
        role = f"role-{len(self._cluster.list('Role', 'lab'))}"
        fields = dict(
            zip(("verbs", "apiGroups", "resources", "resourceNames"), ([x] for x in rule), strict=False)
        )
        self._cluster.create({"kind": "Role", "metadata": {"name": role}, "rules": [fields]}, "lab")
        self._cluster.kubectl("-nlab", "create", "rolebinding", role, f"--role={role}", f"--user={self.name}")


@pytest.fixture
def alice(cluster):
    cluster.kubectl("apply", "-f", LAB, "-f", LAB / "sandbox")
    disk = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "100G"}, "hostPath": {"path": "/w"}}
    cluster.create({"kind": "PersistentVolume", "metadata": {"name": "workspace-2"}, "spec": disk})
    member = Member(cluster, "alice")
    cluster.wait(
        lambda: cluster.find("ServiceAccount", "default", "lab") and not member.tries(member.job("x"))
    )
    return member


@pytest.fixture
def erin(cluster, alice):
    return Member(cluster, "erin")


def with_pod(metadata=None, container=None, **spec):
    task = asking()
    task["template"]["metadata"] |= metadata or {}
    task["template"]["spec"]["containers"][0] |= container or {}
    task["template"]["spec"] |= spec
    return task


def other(name, gpus=0, **more):
    return {"name": name, "image": "cuda", "resources": {"limits": {SLICE: gpus} if gpus else {}}, **more}


def test_the_lab_works_as_its_page_says(cluster, stage, alice, erin):
    cluster.kubectl("apply", "-f", LAB / "examples/thesis.yaml")
    assert not alice.refusal("apply", "-f", LAB / "examples/notebook.yaml")
    stage.until("notebook", "lab", phase="Running")
    stage.reports("Reservation", "thesis", phase="Scheduled", gpus=3)
    assert "message" not in stage.reports("VirtualCluster", "lab", inQuota=1)
    assert not alice.refusal("get", "resourceflavors,virtualclusters,nodes,pods")

    assert "cannot create" in alice.tries(pod("plain"))
    for verb, resource in (
        ("create", "pods --subresource=attach"),
        ("create", "deployments"),
        ("patch", "pods"),
        ("patch", "gpujobs --subresource=status"),
    ):
        assert alice.refusal("auth", "can-i", verb, *resource.split()).endswith(": no"), resource
    hers = stage.pods("notebook")[0]["metadata"]["name"]
    cluster.wait(lambda: "is not yours" in erin.refusal("exec", hers, "--", "true"))
    assert not alice.refusal("delete", "gpujob", "notebook", "--cascade=foreground")
    assert not stage.pods("notebook")


def test_nobody_changes_or_deletes_anothers_job(cluster, alice, erin):
    alice.submit("hers")
    erin.submit("own")
    cluster.create(job("nobodys"), "lab")
    doomed = {"apiVersion": "v1", "kind": "Pod", "name": "gone", "uid": "0"}
    for change in (
        {"spec": {"suspend": True}},
        {"spec": {"timeLimit": "1s"}},
        {"metadata": {"annotations": {"gpuyard.io/retry": "1"}}},
        {"metadata": {"labels": {"a": "b"}}},
        {"metadata": {"ownerReferences": [doomed]}},
    ):
        assert "belongs to alice@example.edu" in erin.patch("hers", change)
    assert "belongs to alice@example.edu" in erin.refusal("delete", "gpujob", "hers")
    assert "names no user" in erin.refusal("delete", "gpujob", "nobodys")
    assert not alice.patch("hers", {"spec": {"suspend": True}})

    erin.grant("deletecollection", "gpuyard.io", "gpujobs")
    others = f"{JOBS}?fieldSelector=metadata.name%21%3Down"
    cluster.wait(lambda: "only your own jobs" in erin.refusal("delete", "--raw", others))
    own = f"{JOBS}?fieldSelector=metadata.name%3Down"
    assert "outside the queue" in erin.refusal("delete", "--raw", f"{own}&propagationPolicy=Orphan")
    assert not erin.refusal("delete", "--raw", own)
    assert [one["metadata"]["name"] for one in cluster.list("GpuJob", "lab")] == ["hers", "nobodys"]


def test_those_who_act_for_others_still_can(cluster, alice, erin):
    hub, tutor = Member(cluster, "hub"), Member(cluster, "tutor")
    hub.grant("submit-as", "gpuyard.io", "gpujobs", alice.name)
    tutor.grant("delete", "", "pods")
    erin.submit("erins")
    cluster.wait(lambda: not hub.refusal("create", "-f-", body=alice.job("hers")))
    assert "belongs to erin" in hub.refusal("delete", "gpujob", "erins")
    assert not hub.refusal("delete", "gpujob", "hers")
    cluster.wait(lambda: not tutor.refusal("delete", "gpujob", "erins"))

    owner = cluster.create({"kind": "ConfigMap", "metadata": {"name": "owner"}}, "lab")["metadata"]
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["uid"]}
    alice.submit("owned")
    alice.submit("last")
    assert not alice.patch("owned", {"metadata": {"ownerReferences": [reference]}})
    cluster.delete("ConfigMap", "owner", "lab")
    cluster.wait(lambda: not cluster.find("GpuJob", "owned", "lab"))
    cluster.kubectl("delete", "-f", LAB, "--wait=false")
    cluster.wait(lambda: not cluster.list("GpuJob", "lab"))
    assert cluster.find("ValidatingAdmissionPolicy", "gpuyard-identity")


def test_no_pod_outlives_its_job(alice):
    alice.submit("j")
    assert "outside the queue" in alice.refusal("delete", "gpujob", "j", "--cascade=orphan")
    assert "outside the queue" in alice.refusal("delete", "--raw", f"{JOBS}/j?orphanDependents=true")
    orphaning = {"metadata": {"name": "k", "finalizers": ["orphan"]}}
    assert "metadata.finalizers" in alice.tries(alice.job("k") | orphaning)
    assert "metadata.finalizers" in alice.patch("j", {"metadata": {"finalizers": ["orphan"]}})


def test_a_template_that_would_get_more_than_is_counted_is_refused(alice, erin):
    def apart(**term):
        terms = [{"topologyKey": "kubernetes.io/hostname", "labelSelector": {}, **term}]
        return with_pod(
            affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        )

    everything = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
    indirect = [{"name": "NVIDIA_VISIBLE_DEVICES", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]
    for saying, task in (
        ("NVIDIA_VISIBLE_DEVICES", with_pod(container={"env": everything})),
        ("NVIDIA_VISIBLE_DEVICES", with_pod(initContainers=[other("side", env=indirect)])),
        ("not yours to set", with_pod({"annotations": {"gpuyard.io/seat": "u/1/worker/0"}})),
        ("not yours to set", with_pod({"labels": {"gpuyard.io/addressed-by": "u"}})),
        ("not yours to set", with_pod({"annotations": {"nvidia.cdi.k8s.io/x": "nvidia.com/gpu=all"}})),
        ("metadata.finalizers", with_pod({"finalizers": ["example.com/stay"]})),
        ("at most 600", with_pod(terminationGracePeriodSeconds=601)),
        ("volumes: only", with_pod(volumes=[{"name": "v", "hostPath": {"path": "/dev"}}])),
        ("volumes: only", with_pod(volumes=[{"name": "v", "ephemeral": {"volumeClaimTemplate": {}}}])),
        ("ServiceAccount hub", with_pod(serviceAccount="hub")),
        ("keep other people's pods away", apart()),
    ):
        assert saying in alice.tries(alice.job("x", asking() | {"name": "first"}, task)), task
    assert "but you are alice" in alice.tries(erin.job("x"))
    assert "set it to alice@example.edu" in alice.tries(alice.job("x", user=None))
    assert "spec.adopted" in alice.tries(alice.job("x", adopted="Pod"))
    alice.submit("j", suspend=True)
    assert "at most 600" in alice.patch(
        "j", {"spec": {"tasks": [with_pod(terminationGracePeriodSeconds=1e6)]}}
    )

    plain = {"env": [{"name": "A", "value": "b", "valueFrom": None}], "envFrom": None}
    volumes = [{"name": "shm", "emptyDir": {}, "secret": None}]
    for task in (
        apart(matchLabelKeys=["gpuyard.io/job"]),
        apart(labelSelector={"matchLabels": {"gpuyard.io/job": "x"}}),
        with_pod({"labels": None}, plain, volumes=volumes, affinity=None, serviceAccountName="default"),
        with_pod(initContainers=None, priorityClassName=None, terminationGracePeriodSeconds=600),
        asking() | {"template": {"metadata": None, "spec": {"containers": "left to the operator"}}},
    ):
        assert not alice.tries(alice.job("x", task))


def test_accounts_secrets_and_priority_classes_need_the_verb_use(cluster, alice):
    def uses(name):
        key = {"name": "A", "valueFrom": {"secretKeyRef": {"name": name, "key": "k"}}}
        return (
            with_pod(serviceAccountName=name),
            with_pod(priorityClassName=name),
            with_pod(volumes=[{"name": "v", "secret": {"secretName": name}}]),
            with_pod(volumes=[{"name": "v", "projected": {"sources": [{"secret": {"name": name}}]}}]),
            with_pod(initContainers=[other("setup", envFrom=[{"secretRef": {"name": name}}])]),
            with_pod(container={"env": [key]}),
        )

    alice.grant("use", "*", "*", "shared")
    for granted, withheld in zip(uses("shared"), uses("private"), strict=True):
        cluster.wait(lambda task=granted: not alice.tries(alice.job("x", task)))
        assert "the verb use" in alice.tries(alice.job("x", withheld))
        assert "the verb use" in alice.tries(alice.job("x", granted | {"name": "first"}, withheld))


def test_no_shape_of_job_passes_a_persons_limits(cluster, stage, alice, erin):
    cluster.apply(manifest("VirtualCluster", "staff", {"namespaces": ["default"]}))
    erins = [{"name": "v", "persistentVolumeClaim": {"claimName": workspace_name(erin.name)}}]
    waiting = {
        "wide": (asking(replicas=9), {}, "UserAtLimit"),
        "init": (with_pod(initContainers=[other("setup", 3)]), {}, "UserAtLimit"),
        "sidecar": (with_pod(initContainers=[other("side", 2, restartPolicy="Always")]), {}, "UserAtLimit"),
        "requests": (with_pod(container={"resources": {"requests": {"cpu": 17}}}), {}, "UserAtLimit"),
        "whole-pod": (with_pod(resources={"requests": {"cpu": 17}}), {}, "UserAtLimit"),
        "borrower": (asking(3), {"schedulingClass": "Opportunistic"}, "UserAtLimit"),
        "team": (asking(), {"team": "staff"}, "does not serve"),
        "priority": (asking(), {"priority": 11}, "highest priority"),
        "endless": (asking(), {"timeLimit": "8d"}, "maxTimeLimit"),
        "workspace": (with_pod(volumes=erins), {}, "another person's workspace"),
        "privileged": (with_pod(container={"securityContext": {"privileged": True}}), {}, "PodSecurity"),
        "host": (with_pod(hostPID=True), {}, "PodSecurity"),
    }
    for name, (task, spec, _) in waiting.items():
        alice.submit(name, task, **spec)
    for name, (_, _, why) in waiting.items():
        cluster.wait(lambda name=name, why=why: why in str(stage.status(name, "lab")), name)
    assert not cluster.list("Pod", "lab")

    elastic = with_pod(initContainers=[other("no-gpu")]) | {"replicas": 9, "minReplicas": 1}
    erin.submit("elastic", elastic)
    stage.where("elastic", 2)
    erin.submit("more")
    stage.until("more", "lab", reason="UserAtLimit")
    assert "tasks" in erin.patch("elastic", {"spec": {"tasks": [asking(9)]}})
    first, _ = (made["spec"] for made in stage.pods("elastic"))
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in first["initContainers"][0]["env"]
    assert "NVIDIA_VISIBLE_DEVICES" not in str(first["containers"])


def test_pods_that_are_slow_to_stop_still_count_against_their_person(cluster, stage, alice, erin):
    slow = with_pod({"annotations": script(stop_delay="never")}, terminationGracePeriodSeconds=600)
    alice.submit("first", slow | {"replicas": 2})
    stage.until("first", "lab", phase="Running")
    assert not alice.refusal("delete", "gpujob", "first")
    alice.submit("second")
    cluster.wait(lambda: stage.status("second", "lab"))
    erin.submit("later")
    stage.until("later", "lab", phase="Running")
    assert not stage.pods("second")
    cluster.kubectl("delete", "pods", "-nlab", "-lgpuyard.io/job=first", "--force")
    stage.until("second", "lab", phase="Running")
