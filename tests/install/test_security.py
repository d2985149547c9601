"""What real users of the API server can do under the shipped roles and policies."""

import pytest

from gpuyard.kube import ApiError, connect, resources
from gpuyard.shipped import ACCOUNT
from tests.controller.yard import job, manifest, task
from tests.scenarios.adopting import batch_job, gated_pod, join, marks
from tests.support.cluster import pod
from tests.support.rights import allowed, missing_rights


class User:
    def __init__(self, cluster, name):
        self.name, self._cluster = name, cluster
        self._kubeconfig = cluster.sandbox.user_kubeconfig(name)

    def refusal(self, act):
        """Why the API server refuses `act(client)`; empty if it doesn't."""

        async def attempt():
            async with connect(self._kubeconfig) as kube:
                await act(kube)

        try:
            self._cluster.sandbox.call(attempt())
        except ApiError as error:
            assert error.status == 403, error
            return error.message
        return ""

    def create(self, body, namespace="default", **options):
        return self.refusal(
            lambda kube: kube.create(resources.BY_KIND[body["kind"]], body, namespace, **options)
        )

    def patch(self, name, body, **options):
        return self.refusal(lambda kube: kube.patch(resources.GPU_JOBS, name, body, "default", **options))

    def can(self, verb, resource, namespace="default", name=""):
        """`resource` is as in `gpujobs.gpuyard.io/status`."""
        kind, _, subresource = resource.partition("/")
        plural, _, group = kind.partition(".")
        asked = {"verb": verb, "group": group, "resource": plural, "subresource": subresource}
        return allowed(self._cluster.sandbox, self.name, namespace=namespace, name=name, **asked)


def user(cluster, name, role, kind="ClusterRole", namespace="default"):
    """With no namespace, the role is bound in the whole cluster."""
    binding = {
        "kind": "RoleBinding" if namespace else "ClusterRoleBinding",
        "metadata": {"name": f"{name}-{role}"},
        "roleRef": {"kind": kind, "name": role},
        "subjects": [{"kind": "User", "name": name}],
    }
    cluster.create(binding, namespace or "default")
    return User(cluster, name)


@pytest.fixture
def ada(cluster):
    """An editor of the namespace default."""
    editor = user(cluster, "ada", "edit")
    cluster.wait(lambda: not editor.create(job("probe"), dry_run=True))
    return editor


def test_the_api_server_finds_no_fault_in_any_policy(cluster):
    def checked():
        return [policy["status"].get("typeChecking") for policy in cluster.list("ValidatingAdmissionPolicy")]

    cluster.wait(lambda: None not in checked())
    assert checked() and not any(checked())


def test_the_usual_roles_cover_jobs_but_no_status_and_no_share(cluster, ada):
    viewer, admin = user(cluster, "vic", "view"), user(cluster, "amy", "admin", namespace=None)
    cluster.wait(
        lambda: viewer.can("list", "gpujobs.gpuyard.io") and admin.can("delete", "gpujobs.gpuyard.io")
    )
    assert "forbidden" in viewer.create(job("no")) and not viewer.can("list", "gpujobs.gpuyard.io", "other")
    assert not ada.create(job("mine")) and "forbidden" in ada.create(job("mine"), "kube-system")
    for person in (viewer, ada, admin):
        assert "gpujobs/status" in person.patch(
            "mine", {"status": {"phase": "Running"}}, subresource="status"
        )
        assert "forbidden" in person.create(manifest("VirtualCluster", "mine", {"namespaces": ["default"]}))
        assert not person.can("submit-as", "gpujobs.gpuyard.io")

    owner = user(cluster, "olga", "gpuyard-cluster-admin", namespace=None)
    cluster.wait(lambda: not owner.create(manifest("ResourceFlavor", "gpu", {})))
    assert not owner.can("update", "resourceflavors.gpuyard.io/status", "")


def test_a_job_is_taken_only_from_whoever_could_create_its_pods_and_service(cluster, ada):
    bob = user(cluster, "bob", "gpuyard-edit")
    cluster.wait(lambda: "bob may not create pods in the namespace default" in bob.create(job("one")))
    assert not ada.create(job("adas"))
    suspend = {"spec": {"suspend": True, "priority": 3}}
    assert "names no user" in bob.patch("adas", suspend)
    cluster.kubectl("create", "clusterrole", "pod-stopper", "--verb=delete", "--resource=pods")
    user(cluster, "bob", "pod-stopper")
    cluster.wait(lambda: not bob.patch("adas", suspend))
    assert "may not create pods" in bob.patch("adas", {"spec": {"tasks": [task("other")]}})

    cluster.kubectl("create", "clusterrole", "pod-maker", "--verb=create", "--resource=pods")
    user(cluster, "bob", "pod-maker", namespace="kube-public")
    assert "may not create pods" in bob.create(job("one"))
    user(cluster, "bob", "pod-maker")
    cluster.wait(lambda: not bob.create(job("one")))
    assert "may not create services" in bob.create(job("two", task(replicas=2)))
    assert not ada.create(job("two", task(replicas=2)))


def test_the_verb_run_allows_jobs_in_its_namespace_but_no_plain_pod(cluster):
    rules = [{"apiGroups": ["gpuyard.io"], "resources": ["gpujobs"], "verbs": ["run"]}]
    cluster.create({"kind": "Role", "metadata": {"name": "runner"}, "rules": rules})
    bob = user(cluster, "bob", "gpuyard-edit", namespace=None)
    cluster.wait(lambda: "ask an admin for the verb run" in bob.create(job("one")))
    user(cluster, "bob", "runner", "Role")
    cluster.wait(lambda: not bob.create(job("two", task(replicas=2), user="bob")))
    assert "may not create pods" in bob.create(job("one"), "kube-public")
    assert "forbidden" in bob.create(pod("plain", 1))


def test_a_jobs_pods_meet_the_namespaces_rules_and_stay_in_it(cluster, operator, yard, ada):
    cluster.add_namespace("default", {"pod-security.kubernetes.io/enforce": "baseline"})
    cluster.create({"kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000})
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["urgent"]}]}
    limit = {"hard": {"pods": "0"}, "scopeSelector": scope}
    cluster.create({"kind": "ResourceQuota", "metadata": {"name": "no-urgent"}, "spec": limit})
    cluster.wait(lambda: cluster.get("ResourceQuota", "no-urgent")["status"].get("used"))
    yard.set_up()
    stray = task()
    owner = {"apiVersion": "v1", "kind": "Node", "name": "node-1", "uid": "u", "blockOwnerDeletion": True}
    stray["template"]["metadata"] |= {"namespace": "kube-system", "name": "x", "ownerReferences": [owner]}
    refused = {
        "host": ({"hostPID": True}, "PodSecurity"),
        "urgent": ({"priorityClassName": "urgent"}, "no-urgent"),
        "bound": ({"nodeName": "node-1"}, "spec.nodeName"),
    }
    for name, (spec, _) in refused.items():
        assert not ada.create(job(name, task(pod_spec=spec)))
    assert not ada.create(job("stray", stray))

    for name, (_, why) in refused.items():
        yard.until(name, phase="Pending", saying=why)
    yard.until("stray", phase="Running")
    [made] = cluster.list("Pod")
    assert made["metadata"]["namespace"] == made["spec"]["serviceAccountName"] == "default"
    assert [ref["name"] for ref in made["metadata"]["ownerReferences"]] == ["stray"]


def test_where_the_queue_is_required_only_the_operator_claims_gpus(cluster, ada):
    def claim(request, kind="resourceclaims", who=ada, owners=()):
        spec = {"devices": {"requests": [{"name": "one", **request}]}}
        body = {"metadata": {"name": "c", "ownerReferences": owners}}
        body["spec"] = spec if kind == "resourceclaims" else {"spec": spec}
        path = f"/apis/resource.k8s.io/v1/namespaces/default/{kind}"
        return who.refusal(lambda kube: kube.request("POST", path, body, params={"dryRun": "All"}))

    gpu = {"exactly": {"deviceClassName": "gpu.nvidia.com"}}
    assert not claim(gpu)
    cluster.add_namespace("default", {"gpuyard.io/require-queue": "true"})
    cluster.wait(lambda: "go through the queue" in claim(gpu))
    either = {"firstAvailable": [{"name": "slice", "deviceClassName": "mig.nvidia.com"}]}
    assert "go through the queue" in claim(either, "resourceclaimtemplates")
    assert not claim({"exactly": {"deviceClassName": "rdma.example.com"}})
    owner = {
        "apiVersion": "gpuyard.io/v1alpha1",
        "kind": "GpuJob",
        "name": "j",
        "uid": "u",
        "controller": True,
    }
    assert "go through the queue" in claim(gpu, owners=[owner])
    assert not claim(gpu, who=User(cluster, ACCOUNT), owners=[owner])


def test_the_operator_passes_every_policy_but_lends_nobody_its_name(cluster, operator, yard, ada):
    cluster.add_namespace("default", {"gpuyard.io/require-queue": "true"})
    yard.set_up()
    cluster.wait(lambda: "go through the queue" in ada.create(pod("bypass", 1), dry_run=True))
    posing = task()
    posing["template"]["metadata"]["annotations"] |= marks(user="bob")
    assert "but you are ada" in ada.create(job("posing", posing))

    assert not ada.create(job("own", task(replicas=2), user="ada"))
    stand_ins = [
        join(cluster, build(name, notes=marks(user="ada")))
        for name, build in (("batch", batch_job), ("bare", gated_pod))
    ]
    for name in ("own", *stand_ins):
        yard.until(name, phase="Running")


def test_only_an_observer_reaches_the_operators_port(cluster, ada):
    observer = user(cluster, "oscar", "gpuyard-observer", "Role", "gpuyard-system")
    cluster.wait(lambda: observer.can("get", "pods/proxy", "gpuyard-system"))
    assert observer.can("get", "leases.coordination.k8s.io", "gpuyard-system", "gpuyard")
    assert not observer.can("get", "pods/proxy") and not ada.can("get", "pods/proxy", "gpuyard-system")
    for verb, resource in (
        ("get", "secrets"),
        ("create", "pods/exec"),
        ("update", "leases.coordination.k8s.io"),
    ):
        assert not observer.can(verb, resource, "gpuyard-system", "gpuyard")


def test_the_operator_has_no_right_that_it_does_not_need(cluster):
    account = User(cluster, ACCOUNT)
    assert account.can("create", "pods") and account.can("list", "events")
    for verb, resource in (
        ("get", "secrets"),
        ("get", "configmaps"),
        ("create", "pods/exec"),
        ("create", "pods/binding"),
        ("patch", "nodes"),
        ("delete", "jobs.batch"),
        ("delete", "persistentvolumeclaims"),
        ("update", "leases.coordination.k8s.io"),
        ("patch", "virtualclusters.gpuyard.io"),
        ("create", "rolebindings.rbac.authorization.k8s.io"),
    ):
        assert not account.can(verb, resource), (verb, resource)


def test_a_write_that_the_operator_may_not_make_is_noticed(cluster):
    assert "forbidden" in User(cluster, ACCOUNT).create({"kind": "LimitRange", "metadata": {"name": "x"}})
    [missing] = cluster.wait(lambda: missing_rights(cluster.sandbox, cluster.writes("gpuyard")))
    assert missing.startswith("create /api/v1/namespaces/default/limitranges")
    cluster._audit_start = cluster.sandbox.audit_position()  # or this test would fail for it, as others do
