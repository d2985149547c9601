"""The commands of a sweep or a pipeline, with only a team's rights where that is enough."""

import re
import subprocess
import sys

import pytest

from tests.controller.yard import job, manifest
from tests.scenarios.adopting import batch_job, replicated
from tests.scenarios.stage import flavor, nodes, task, team

OFFLINE = ("-i", "img", "--dry-run", "--user", "u", "-o", "json")


@pytest.fixture
def ready(stage):
    stage.configure(nodes(1), flavor(), team("a", 4), team("b"))
    return stage


@pytest.fixture
def alice(gpuyard, member):
    kubeconfig = member("alice", "default")
    return lambda *args, **options: gpuyard("--kubeconfig", kubeconfig, *args, **options)


def test_the_flags_become_a_manifest(offline):
    flags = "--array 0-199%10 --after prep --after old:failed --volume data:/data:ro --volume data:/out"
    flags += " --secret hub --secret ssh:/keys --shm 8Gi --grace 5m --port 6006 --requeue"
    built = offline("submit", *OFFLINE, *flags.split(), "--", "python", "train.py").json
    assert re.fullmatch("img-[0-9a-f]{6}", built["metadata"]["name"])
    spec, pod = built["spec"], built["spec"]["tasks"][0]["template"]["spec"]
    assert (spec["array"], spec["onTimeLimit"]) == ({"indexes": "0-199", "maxParallel": 10}, "Requeue")
    assert spec["after"] == [{"job": "prep", "condition": "Succeeded"}, {"job": "old", "condition": "Failed"}]
    (main,) = pod["containers"]
    assert (main["command"], main["ports"]) == (["python", "train.py"], [{"containerPort": 6006}])
    assert (main["envFrom"], pod["terminationGracePeriodSeconds"]) == ([{"secretRef": {"name": "hub"}}], 300)
    volumes = {one.pop("name"): one for one in pod["volumes"]}
    assert {m["mountPath"]: (volumes[m["name"]], m.get("readOnly")) for m in main["volumeMounts"]} == {
        "/data": ({"persistentVolumeClaim": {"claimName": "data"}}, True),
        "/out": ({"persistentVolumeClaim": {"claimName": "data"}}, None),
        "/keys": ({"secret": {"secretName": "ssh"}}, None),
        "/dev/shm": ({"emptyDir": {"medium": "Memory", "sizeLimit": "8Gi"}}, None),
    }
    assert offline("submit", "mine", *OFFLINE, "--", "true").json["metadata"]["name"] == "mine"


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("-it -- bash", "gpuyard shell"),
        ("--array 9-1", "--array '9-1': 9-1 ends before it begins"),
        ("--array 0-9%0", "after % comes how many"),
        ("--array 0..9", "must be like 0-199"),
        ("--after prep:ok", "must be JOB, JOB:failed or JOB:finished"),
        ("--volume /home/me:/data", "must be CLAIM:/path"),
        ("--volume a:/data --secret b:/data/", "two things are mounted at /data"),
        ("--secret A=1", "must be NAME, or NAME:/path"),
        ("--shm lots", "--shm 'lots'"),
        ("--grace soon", "--grace 'soon'"),
    ],
)
def test_a_bad_flag_is_named(offline, flags, said):
    assert said in offline("submit", "z", *OFFLINE, *flags.split(), code=1).err


def test_a_claim_or_a_secret_that_does_not_exist_is_refused(ready, gpuyard):
    for flag, said in (("--volume=dta:/d", "PersistentVolumeClaim dta"), ("--secret=hub", "Secret hub")):
        assert f"there is no {said}" in gpuyard("submit", "-i", "img", "-p", "a", flag, code=1).err
    assert not ready.cluster.list("GpuJob")


def test_submit_warns_when_it_cannot_know_what_a_gpu_is_called(ready, alice, gpuyard):
    assert "--resource" in alice("submit", "-i", "img", "--dry-run").err
    assert not gpuyard("submit", "-i", "img", "--dry-run").err


def test_wait_tells_success_from_failure_even_past_a_ttl(ready, alice):
    ready.run("good", task(), ttlSecondsAfterFinished=0)
    ready.run("bad", task())
    assert "not all of them have ended" in alice("wait", "good", "--timeout", "100ms", code=1).err
    ready.finish("bad", exit_code=3)
    assert "bad did not succeed" in alice("wait", "bad", code=1).err
    assert "queued again" in alice("retry", "bad").out
    ready.running("bad", attempt=2)
    assert "nothing to retry" in alice("retry", "bad", code=1).err

    command = [
        sys.executable,
        "-m",
        "gpuyard",
        "wait",
        "good",
        "bad",
        "--kubeconfig",
        ready.cluster.kubeconfig,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as waiting:
        ready.finish("bad")
        assert waiting.stdout.readline().startswith("default/bad Succeeded")
        ready.finish("good")
        assert waiting.stdout.read().startswith("default/good Succeeded")
    assert waiting.returncode == 0


def test_an_array_is_one_line_and_is_handled_as_a_whole(ready, alice):
    ready.submit("sweep", task(), array={"indexes": "0-99"}, user="alice")
    ready.submit("later", task(), after=[{"job": "sweep"}], user="alice")
    ready.until("sweep", saying="4 running")
    ready.submit("behind", task(), user="alice")
    first = alice("why", "sweep", "--index", 0, "-o", "json").json["name"]
    ready.running(first)
    ready.finish(first, exit_code=1)
    ready.until("sweep", saying="1 failed, 4 running")
    ready.waits("behind", "WaitingForQuota")
    rows = {row["name"]: row["indexes"] for row in alice("list", "-o", "json").json}
    assert rows == {
        "sweep": "0 of 100 succeeded, 1 failed, 4 running, 95 waiting",
        "later": None,
        "behind": None,
    }
    assert "Failed:   0; see `gpuyard logs sweep --index N`" in alice("why", "sweep").out
    assert "it waits for sweep to succeed" in alice("why", "later").out
    assert [one["job"] for one in alice("why", "behind", "-o", "json").json["ahead"]] == ["default/sweep"]
    assert "follows the array sweep" in alice("suspend", first, code=1).err

    alice("suspend", "sweep")
    ready.running("behind")
    alice("retry", "sweep")
    alice("resume", "sweep")
    ready.until("sweep", saying="0 of 100 succeeded, 3 running, 97 waiting")
    ready.submit("not-hers", task())
    deleted = sorted(alice("delete", "--mine").out.split()[::2])
    assert deleted == ["default/behind", "default/later", "default/sweep"]
    ready.cluster.wait(lambda: len(ready.cluster.list("GpuJob")) == 1)


def test_delete_takes_those_that_meet_all_its_flags(ready, gpuyard):
    for name, label, duration in (("one", "x", "0s"), ("two", "x", "never"), ("three", "y", "0s")):
        body = job(name, task(duration=duration))
        body["metadata"]["labels"] = {"run": label}
        ready.cluster.create(body)
        ready.until(name, phase="Running" if duration == "never" else "Succeeded")
    for flags in ([], ["-l", " "], ["two", "--finished"]):
        gpuyard("delete", *flags, code=1)
    assert gpuyard("delete", "--finished", "-l", "run=x").out == "default/one deleted\n"
    assert "No such jobs" in gpuyard("delete", "--mine").out
    assert gpuyard("delete", "-l", "run=x").out == "default/two deleted\n"


def test_a_workloads_own_name_will_do(ready, alice):
    ready.cluster.create(batch_job("sweep"))
    for kind, name in (("Deployment", "web"), ("StatefulSet", "db")):
        ready.cluster.create(replicated(kind, name, 1))
    ready.cluster.wait(
        lambda: [j.get("status", {}).get("phase") for j in ready.cluster.list("GpuJob")] == ["Running"] * 3
    )
    for name in ("sweep", "web", "db"):
        assert name in alice("why", name, "-o", "json").json["name"]
    assert "there is no job we " in alice("why", "we", code=1).err


def test_earlier_attempts_and_a_window_are_told_with_a_teams_rights(ready, alice):
    ready.run("guest", task(1, 4), team="b")
    ready.run("owner", task(1, 4), schedulingClass="Guaranteed")
    ready.evicted("guest", by="owner")
    assert re.search(
        r"Attempt: +1 ran \w+ on k80-1 until .*Preempted: .*default/owner", alice("why", "guest").out
    )
    told = alice("history", "guest", "-o", "json")
    assert [(row["nodes"], row["by"]) for row in told.json] == [(["k80-1"], "default/owner")]
    assert "gpuyard-observer" in told.err and "k80-1" in alice("history", "default/owner").out
    assert "you may not read the ledger" in alice("history", code=1).err

    window = {"flavor": "k80", "nodes": ["k80-1"], "start": "2099-01-01T00:00:00Z"}
    ready.cluster.create(manifest("Reservation", "repair", window))
    ready.until("owner", saying="repair")
    assert "Blocks:   it is in the way of the maintenance window repair" in alice("why", "owner").out
