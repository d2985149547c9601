"""The identity policy, with several real users of the API server."""

import json

import pytest

from gpuyard.sandbox import SandboxError
from tests.controller.yard import job, task
from tests.scenarios.lab import ROOT
from tests.support.cluster import pod

ALICE, BOB, HUB = "alice@example.edu", "bob", "system:serviceaccount:default:hub"
TEAM, USER = "gpuyard.io/virtual-cluster", "gpuyard.io/user"


def naming(user, labelled=True):
    return {"labels": {"app": "x"} | ({TEAM: "a"} if labelled else {}), "annotations": {USER: user}}


def gpu_job(name, user):
    return job(name, user=user)


def bare_pod(name, user, labelled=True):
    return pod(name) | {"metadata": {"name": name, **naming(user, labelled)}}


def batch_job(name, user, labelled=True, template=None):
    spec = {"suspend": template is None, "template": {"metadata": template or {}, "spec": pod(name)["spec"]}}
    metadata = {"name": name, **naming(user, labelled)}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


class Users:
    def __init__(self, cluster):
        self.cluster = cluster
        self.configs = {name: cluster.sandbox.user_kubeconfig(name, ["lab"]) for name in (ALICE, BOB)}
        self.configs[HUB] = cluster.sandbox.service_account_kubeconfig("hub", "default")

    def create(self, user, body, *flags):
        self.cluster.kubectl("create", "-f-", *flags, input=json.dumps(body), kubeconfig=self.configs[user])

    def patch(self, user, kind, name, body, *flags):
        arguments = ("patch", kind, name, "--type=merge", "-p", json.dumps(body), *flags)
        self.cluster.kubectl(*arguments, kubeconfig=self.configs[user])

    def may(self, user, body):
        try:
            self.create(user, body, "--dry-run=server")
        except SandboxError as error:
            assert f"but you are {user}" in str(error), error
            return False
        return True

    def grant(self, name, verbs, subjects, groups=("gpuyard.io",), resources=("gpujobs",), **rule):
        rules = [{"apiGroups": groups, "resources": resources, "verbs": verbs, **rule}]
        self.cluster.create({"kind": "Role", "metadata": {"name": name}, "rules": rules})
        self.cluster.kubectl("create", "rolebinding", name, f"--role={name}", *subjects)


@pytest.fixture
def users(cluster):
    people = Users(cluster)
    cluster.apply(ROOT / "manifests/policies/identity.yaml")
    groups = ["", "apps", "batch", "gpuyard.io"]
    people.grant(
        "edit", ["create", "get", "patch", "delete"], ["--group=lab", f"--user={HUB}"], groups, ["*"]
    )
    cluster.wait(lambda: not people.may(ALICE, gpu_job("probe", BOB)))
    return people


def test_each_kind_of_work_is_taken_only_in_the_submitters_own_name(users):
    for build in (gpu_job, batch_job, bare_pod):
        assert users.may(ALICE, build("x", ALICE)) and users.may(HUB, build("x", HUB))
        assert not users.may(BOB, build("x", ALICE))
    assert users.may(BOB, job("no-user")) and users.may(BOB, bare_pod("not-queued", ALICE, labelled=False))
    odd = task() | {"template": {"metadata": {"annotations": "none"}}}
    assert users.may(BOB, job("left-to-the-operator", odd, user=BOB))


def test_submit_as_lets_a_hub_name_anyone_or_only_those_listed(cluster, users):
    assert not users.may(HUB, bare_pod("x", ALICE))
    cluster.kubectl("create", "rolebinding", "hub", "--clusterrole=gpuyard-submit-as", f"--user={HUB}")
    users.grant("assistant", ["submit-as"], [f"--user={BOB}"], resourceNames=[ALICE])
    cluster.wait(lambda: users.may(BOB, gpu_job("x", ALICE)))
    assert not users.may(BOB, gpu_job("x", "carol"))
    assert all(users.may(HUB, build("x", ALICE)) for build in (gpu_job, batch_job, bare_pod))


def test_an_update_cannot_put_work_in_someone_elses_name(users):
    refused = pytest.raises(SandboxError, match="but you are bob")
    for kind, build in (("job", batch_job), ("pod", bare_pod)):
        users.create(BOB, build("own", BOB))
        users.create(BOB, build("unlabelled", ALICE, labelled=False))
        for flags in ((), ("--subresource=status",)):
            with refused:
                users.patch(BOB, kind, "own", {"metadata": {"annotations": {USER: ALICE}}}, *flags)
        with refused:
            users.patch(BOB, kind, "unlabelled", {"metadata": {"labels": {TEAM: "a"}}})
        users.patch(ALICE, kind, "own", {"metadata": {"labels": {"note": "harmless"}}})

    users.create(ALICE, gpu_job("hers", ALICE))
    other_work = {"spec": {"tasks": [task(gpus=2)]}}
    with refused:
        users.patch(BOB, "gpujob", "hers", other_work)
    users.patch(BOB, "gpujob", "hers", {"spec": {"suspend": True}})
    users.patch(ALICE, "gpujob", "hers", other_work)


def test_a_controller_that_copies_a_template_is_no_way_around(cluster, users):
    assert not users.may(BOB, batch_job("x", BOB, labelled=False, template=naming(ALICE)))
    assert not users.may(BOB, batch_job("x", BOB, template=naming(ALICE, labelled=False)))
    copied = task()
    copied["template"]["metadata"] = naming(ALICE)
    assert not users.may(BOB, job("x", copied, user=BOB))

    template = {"metadata": naming(ALICE), "spec": {"containers": pod("x")["spec"]["containers"]}}
    spec = {"selector": {"matchLabels": {"app": "x"}}, "template": template}
    users.create(
        BOB, {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "x"}, "spec": spec}
    )
    cluster.wait(lambda: "gpuyard-identity" in str(cluster.get("ReplicaSet", "x")["status"]))
    assert not cluster.list("Pod")

    users.grant("everything", ["*"], [f"--user={HUB}"])
    cluster.wait(lambda: users.may(HUB, bare_pod("x", ALICE)))
    owned = bare_pod("x", ALICE)
    owner = {"apiVersion": "example.com/v1", "kind": "Trainer", "name": "x", "uid": "1", "controller": True}
    owned["metadata"]["ownerReferences"] = [owner]
    assert not users.may(HUB, owned)


def test_a_jobs_own_pods_may_carry_the_name_that_was_checked_on_the_job(cluster, users):
    users.create(ALICE, batch_job("hers", ALICE, template=naming(ALICE)))
    (made,) = cluster.wait(lambda: cluster.list("Pod"))
    assert made["metadata"]["annotations"][USER] == ALICE
