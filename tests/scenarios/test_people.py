"""One server shared by person, on the real control plane."""

import pytest

from gpuyard.kube import ApiError
from tests.scenarios.lab import BOB, DAN, ROOT, asking, hardware, lab_team, slices
from tests.support.cluster import condition


def open_lab(stage, **options):
    stage.configure(*hardware("Count"), slices("Count"), lab_team(**options))


def limits(stage, name):
    return stage.pods(name)[0]["spec"]["containers"][0]["resources"]["limits"]


def test_d1_twelve_students_take_a_slice_each_and_the_thirteenth_is_told(stage):
    open_lab(stage)
    for number in range(13):
        stage.submit(f"s{number}", asking(), user=f"student{number}@example.edu")
    for number in range(12):
        stage.running(f"s{number}")
    message = stage.until("s12", phase="Pending", saying="all 12")["message"]
    assert "in use" in message and "wait" in message
    stage.finish("s3")
    stage.running("s12")


@pytest.mark.parametrize(("at_limit", "phase"), [("Queue", "Pending"), ("Reject", "Failed")])
def test_d2_a_third_slice_is_over_the_limit_but_a_job_without_one_is_not(stage, at_limit, phase):
    open_lab(stage, atLimit=at_limit)
    for name, gpus in (("one", 1), ("two", 1), ("three", 1), ("cpu-only", 0)):
        stage.submit(name, asking(gpus), user="alice")
    for name in ("one", "two", "cpu-only"):
        stage.until(name, phase="Running")
    assert "ask an admin" in stage.until("three", phase=phase, reason="UserAtLimit", saying="2/2")["message"]
    stage.finish("one")
    stage.until("one", phase="Succeeded")
    stage.until("three", phase="Running" if at_limit == "Queue" else "Failed")


def test_d3_missing_limits_are_filled_in_and_counted_and_too_many_cpus_are_refused(stage):
    open_lab(stage)
    stage.run("bare", asking(), user="alice")
    assert limits(stage, "bare").items() >= {"cpu": "4", "memory": "8G"}.items()
    stage.submit("greedy", asking(cpu=20), user="erin")
    assert "20" in stage.until("greedy", reason="UserAtLimit", saying="16")["message"]

    modest = asking(cpu=13)
    modest["template"]["spec"]["containers"][0]["resources"]["requests"] = {"cpu": 1}
    stage.submit("modest", modest, user="alice")
    stage.waits("modest", "UserAtLimit", saying="4/16")


def test_a_group_gives_the_default_priority_and_the_ceiling(stage):
    open_lab(stage)
    stage.run("full", asking(12), user="carol@example.edu")
    stage.submit("pushy", asking(), user="alice", priority=11)
    stage.waits("pushy", "InvalidSpec", saying="highest priority of alice, which is 10")
    stage.remove("pushy")
    stage.remove("full")
    stage.run("rest", asking(11), user="carol@example.edu")
    stage.run("last", asking(), user="erin")
    for name, user in (("student", "alice"), ("researcher", BOB), ("override", DAN)):
        stage.submit(name, asking(), user=user)
        stage.until(name, phase="Pending")
    for ending, following in (("last", "override"), ("override", "researcher"), ("researcher", "student")):
        stage.finish(ending)
        stage.running(following)


def test_a_job_needs_a_user_who_is_in_a_group_and_keeps_them(stage):
    open_lab(stage, defaultGroup=None)
    stage.submit("nobody", asking())
    stage.submit("stranger", asking(), user="alice")
    stage.waits("nobody", "InvalidSpec", saying="spec.user")
    stage.waits("stranger", "InvalidSpec", saying="alice is in no group")
    for name, user in (("nobody", BOB), ("stranger", BOB), ("stranger", None)):
        with pytest.raises(ApiError, match="user can't be changed"):
            stage.edit(name, user=user)
    stage.configure(lab_team())
    stage.running("stranger")


def test_stricter_terms_hold_new_jobs_back_and_stop_no_running_one(stage):
    open_lab(stage)
    stage.run("early", asking(2), user="alice")
    pods = stage.pod_uids("early")
    strict = {"name": "student", "limits": {"gpus": 1}, "podDefaults": {"cpu": 100}, "workspace": "1G"}
    stage.configure(lab_team(groups=[strict]))
    stage.submit("late", asking(), user="alice")
    stage.waits("late", "UserAtLimit", saying="2/1")
    stage.configure(lab_team(defaultGroup=None))
    stage.waits("late", "InvalidSpec", saying="in no group")
    stage.running("early")
    assert stage.pod_uids("early") == pods


def test_any_user_name_gets_one_workspace_that_outlives_its_jobs(cluster, stage):
    open_lab(stage, workspaces=True)
    users = ["Zoë.O'Neil+x@example.edu", "system:serviceaccount:hub:spawner", "https://id.example.edu/#李"]
    for number, user in enumerate(users):
        disk = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "100G"}, "hostPath": {"path": "/w"}}
        cluster.create({"kind": "PersistentVolume", "metadata": {"name": f"disk-{number}"}, "spec": disk})
        stage.submit(f"job-{number}", asking(), user=user)
    for number in range(3):
        stage.until(f"job-{number}", phase="Running")
    claims = {
        c["metadata"]["annotations"]["gpuyard.io/user"]: c for c in cluster.list("PersistentVolumeClaim")
    }
    assert sorted(claims) == sorted(users)
    assert all(c["spec"]["resources"]["requests"] == {"storage": "100G"} for c in claims.values())
    assert not any("ownerReferences" in c["metadata"] for c in claims.values())

    stage.remove("job-0")
    stage.run("again", asking(), user=users[0])
    spec = stage.pods("again")[0]["spec"]
    (volume,) = (m["name"] for m in spec["containers"][0]["volumeMounts"] if m["mountPath"] == "/workspace")
    mounted = {"name": volume, "persistentVolumeClaim": {"claimName": claims[users[0]]["metadata"]["name"]}}
    assert mounted in spec["volumes"]


def test_a_team_says_whether_identity_is_verified(cluster, stage):
    def verified():
        return condition(cluster.get("VirtualCluster", "a"), "IdentityVerified")["status"] == "True"

    open_lab(stage)
    cluster.wait(verified)
    cluster.delete("ValidatingAdmissionPolicy", "gpuyard-identity")
    cluster.wait(lambda: not verified())
    assert "identity is unverified" in cluster.get("VirtualCluster", "a")["status"]["message"]
    cluster.apply(ROOT / "manifests/policies/identity.yaml")
    cluster.wait(verified)
    cluster.patch(
        "ValidatingAdmissionPolicyBinding", "gpuyard-identity", {"spec": {"validationActions": ["Warn"]}}
    )
    cluster.wait(lambda: not verified())


def test_a_deployment_runs_as_the_person_that_stands_for_its_namespace(cluster, stage):
    open_lab(stage, defaultGroup=None)
    spec = asking()["template"]["spec"] | {"schedulingGates": [{"name": "gpuyard.io/admission"}]}
    labels = {"gpuyard.io/virtual-cluster": "a"}
    template = {"metadata": {"labels": labels}, "spec": spec}
    body = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    cluster.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": body})

    def reasons():
        return sorted(job.get("status", {}).get("reason", "") for job in cluster.list("GpuJob"))

    cluster.wait(lambda: reasons() == ["InvalidSpec"] * 2)
    assert "namespace:default is in no group" in cluster.list("GpuJob")[0]["status"]["message"]
    overrides = [{"user": "namespace:default", "limits": {"gpus": 1}}]
    stage.configure(lab_team(defaultGroup=None, overrides=overrides))
    cluster.wait(lambda: reasons() == ["PodsReady", "UserAtLimit"])
