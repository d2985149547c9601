"""Each part of an install, broken on the API server. These checks need no operator."""

import pytest

from gpuyard.api.crds import definitions
from gpuyard.sandbox.devices import Cards, device_classes
from tests.controller.yard import job, manifest
from tests.install.shipped import MANIFESTS
from tests.support.cluster import condition, script

SYSTEM = "gpuyard-system"
POLICY, BINDING = "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"


@pytest.fixture(autouse=True)
def no_lease(cluster):
    """One that an earlier test's operator left would be waited for."""
    cluster.delete("Lease", "gpuyard", SYSTEM)


def team(name, *namespaces, flavor="gpu", **spec):
    quotas = [{"flavor": flavor, "gpus": 1}]
    return manifest("VirtualCluster", name, {"namespaces": list(namespaces), "quotas": quotas, **spec})


def test_an_empty_install_is_told_what_it_lacks(doctor):
    report = doctor()
    report.says("leader", "broken", "there is no Deployment gpuyard")
    report.says("flavors", "broken", "no ResourceFlavor")
    report.says("teams", "broken", "no VirtualCluster")


def test_it_says_why_the_deployment_gives_no_leader(cluster, doctor):
    cluster.apply(MANIFESTS / "operator/deployment.yaml")
    cluster.wait(lambda: doctor().says("leader", "broken", "has no node"))
    template = {"metadata": {"annotations": script(image_pull_error=True)}}
    cluster.patch("Deployment", "gpuyard", {"spec": {"replicas": 0, "template": template}}, SYSTEM)
    doctor().says("leader", "broken", "0 replicas")
    cluster.wait(lambda: not cluster.list("Pod", SYSTEM))
    cluster.add_nodes(1)
    cluster.patch("Deployment", "gpuyard", {"spec": {"replicas": 1}}, SYSTEM)
    cluster.wait(lambda: doctor().says("leader", "broken", "ImagePullBackOff", "nodes can pull"))
    cluster.patch("Deployment", "gpuyard", {"spec": {"template": {"spec": {"hostPID": True}}}}, SYSTEM)
    cluster.wait(lambda: doctor().says("leader", "broken", "its pods are refused", "PodSecurity"))


def test_a_crd_that_is_old_missing_or_not_established_is_named(cluster, doctor):
    kind, name = "CustomResourceDefinition", "reservations.gpuyard.io"
    [crd] = (one for one in definitions() if one["metadata"]["name"] == name)
    field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/reason"
    cluster.patch(kind, name, [{"op": "remove", "path": field}], type="json")
    doctor().says("crds", "broken", f"{name} differs from this version's at spec.reason;")
    cluster.delete(kind, name)
    cluster.wait(lambda: doctor().says("crds", "broken", f"{name} is missing"))

    names = {"kind": "Reservation", "plural": "bookings"}
    cluster.create(
        crd | {"metadata": {"name": "bookings.gpuyard.io"}, "spec": crd["spec"] | {"names": names}}
    )
    cluster.wait(
        lambda: condition(cluster.get(kind, "bookings.gpuyard.io"), "Established").get("status") == "True"
    )
    cluster.create(crd)
    cluster.wait(lambda: doctor().says("crds", "broken", f"{name} is not established", "already in use"))


def test_a_policy_that_is_missing_unbound_or_edited_is_named(cluster, doctor):
    cluster.delete(POLICY, "gpuyard-identity")
    cluster.patch(BINDING, "gpuyard-require-queue", {"spec": {"validationActions": ["Warn"]}})
    cluster.patch(POLICY, "gpuyard-pod-rights", {"spec": {"failurePolicy": "Ignore"}})
    few = {"namespaceSelector": {"matchLabels": {"guarded": "true"}}}
    cluster.patch(BINDING, "gpuyard-pod-rights", {"spec": {"matchResources": few}})
    report = doctor()
    report.says("policy gpuyard-identity", "broken", "missing")
    report.says("policy gpuyard-require-queue", "broken", "no binding has the action Deny")
    report.says("policy gpuyard-pod-rights", "warning", "at spec.failurePolicy", "other matchResources")


def test_a_policy_that_is_bound_but_refuses_nothing_is_broken(cluster, doctor):
    cluster.add_namespace("strict", {"gpuyard.io/require-queue": "true"})
    for name in ("gpuyard-identity", "gpuyard-require-queue"):
        doctor().says(f"policy {name}", "ok")
        cluster.patch(POLICY, name, {"spec": {"validations": [{"expression": "true"}]}})
        cluster.wait(lambda name=name: doctor().says(f"policy {name}", "broken", "forbidden dry run pass"))


def test_flavors_without_nodes_and_gpus_without_a_flavor_are_named(cluster, doctor):
    cluster.add_node("big", 8, labels={"model": "h100"})
    cluster.add_node("stray", 4, labels={"model": "l4"})
    cluster.add_node("down", 4, labels={"model": "a100"})
    cluster.add_node("cpu", 0)
    cluster.add_node("dra", 0)
    cluster.make_not_ready("down")
    cluster.apply(*device_classes(), Cards("dra", 2).resource_slice())
    flavors = {
        "gpu": {"nodeLabels": {"model": "h100"}},
        "twin": {"nodeLabels": {"model": "h100"}},
        "typo": {"nodeLabels": {"model": "H100"}},
        "a100": {"nodeLabels": {"model": "a100"}},
        "amd": {"resourceName": "amd.com/gpu"},
    }
    cluster.apply(*(manifest("ResourceFlavor", name, spec) for name, spec in flavors.items()))
    report = doctor()
    report.says("flavor gpu", "ok", "8 GPUs on 1 node")
    report.says("flavor twin", "broken", "belong to the flavor gpu")
    report.says("flavor typo", "broken", "no node has the label model=H100", "a100, h100, l4")
    report.says("flavor a100", "broken", "none of its 4 GPUs")
    report.says("flavor amd", "broken", "offers amd.com/gpu", "device plugin")
    report.says("nodes", "warning", "of dra (DRA's gpu.nvidia.com), stray (nvidia.com/gpu), so")

    cluster.apply(manifest("ResourceFlavor", "exact", {"devices": {"assignment": "DRA"}}))
    cluster.apply(manifest("ResourceFlavor", "l4", {"nodeLabels": {"model": "l4"}}))
    cluster.apply(team("a", "default", quotas=[{"flavor": "gpu", "gpus": 9}]))
    report = doctor()
    report.says("flavor exact", "ok", "2 GPUs")
    report.says("flavor gpu", "warning", "9 GPUs are promised but only 8 exist")
    report.says("nodes", "ok")


def test_each_team_gets_a_dry_run_in_each_of_its_namespaces(cluster, yard, doctor):
    cluster.add_namespace("locked", {"pod-security.kubernetes.io/enforce": "restricted", "of": "fine"})
    for name, hard in (("counted", {"limits.cpu": "9"}), ("full", {"requests.nvidia.com/gpu": "0"})):
        cluster.add_namespace(name)
        cluster.create({"kind": "ResourceQuota", "metadata": {"name": "cap"}, "spec": {"hard": hard}}, name)
        cluster.wait(lambda name=name: cluster.get("ResourceQuota", "cap", name)["status"].get("used"))
    for name in ("no-pods", "no-jobs"):
        cluster.add_namespace(name)
    cluster.apply(
        manifest("ResourceFlavor", "gpu", {}),
        team("fine", "counted", namespaceSelector={"matchLabels": {"of": "fine"}}),
        team("absent", "default", "nowhere"),
        team("homeless", namespaceSelector={"matchLabels": {"of": "nobody"}}),
        team("misspelt", "default", flavor="gpus"),
        team("capped", "full"),
        team("barred", "default", "no-pods", "no-jobs"),
    )
    barred = "request.?namespace.orValue('') + '/' + request.kind.kind in ['no-pods/Pod', 'no-jobs/GpuJob']"
    probe = job("probe") | {"metadata": {"generateName": "probe-"}}
    yard.deny("*", barred, "not here", lambda: cluster.create(probe, "no-jobs"))
    report = doctor()
    report.says("team fine", "ok", "counted, locked")
    report.says("team absent", "broken", "there is no namespace nowhere")
    report.says("team homeless", "broken", "serves no namespace")
    report.says("team misspelt", "broken", "there is no flavor gpus")
    report.says("team capped", "warning", "exceeded quota: cap")
    report.says(
        "team barred", "broken", "a GpuJob is refused in no-jobs", "pod is refused in no-pods", "not here"
    )


def test_the_operators_rights_are_checked_in_the_cluster_and_in_each_namespace(cluster, doctor):
    cluster.add_namespace("other")
    cluster.apply(manifest("ResourceFlavor", "gpu", {}), team("a", "default"), team("b", "other"))
    rules = [
        r for r in cluster.get("ClusterRole", "gpuyard-operator")["rules"] if r["resources"] != ["services"]
    ]
    cluster.patch("ClusterRole", "gpuyard-operator", {"rules": rules})
    cluster.kubectl("create", "rolebinding", "op", "--clusterrole=edit", f"--serviceaccount={SYSTEM}:gpuyard")
    cluster.wait(lambda: doctor().says("team a", "ok"))
    report = doctor()
    report.says("rights", "ok")
    report.says("team b", "broken", "may not get services, create services, delete services in other")
    cluster.delete("RoleBinding", "gpuyard-leader", SYSTEM)
    cluster.wait(
        lambda: doctor().says("rights", "broken", "may not create leases, get leases, update leases")
    )


def test_an_api_server_that_does_not_answer_is_one_error(cluster, offline):
    cluster.sandbox.stop_api_server()
    said = offline("doctor", "--kubeconfig", cluster.kubeconfig, code=1)
    assert said.err.startswith("error: no usable reply from the API server") and not said.out
