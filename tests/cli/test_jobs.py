"""A researcher's day on a real control plane: submit, list, why, logs and delete."""

import ssl

import pytest
import yaml
from aiohttp import web

from gpuyard.sandbox.credentials import Authority
from tests.scenarios.adopting import batch_job, join
from tests.scenarios.stage import GUARANTEED, flavor, nodes, quota, task, team
from tests.support.promises import promises_hold


def test_r_typed_with_the_command(stage, gpuyard):
    stage.configure(nodes(2, 2), flavor(), team("team-a", 2), team("team-b", 2))

    def submit(name, gpus):
        gpuyard("submit", name, "-i", "busybox", "-g", gpus, "-p", f"team-{name[0]}", "--wait")

    def listed():
        return {row["name"]: row for row in gpuyard("list", "-o", "json").json}

    for name, gpus in (("a2", 2), ("a1", 1), ("b1", 1)):
        submit(name, gpus)
    assert {name: (row["entitlement"], row["gpus"]) for name, row in listed().items()} == {
        "a2": ("InQuota", 2),
        "a1": ("Borrowed", 1),
        "b1": ("InQuota", 1),
    }

    submit("b2", 1)
    stage.waits("a1", "WaitingForQuota")
    said = gpuyard("why", "a1").out
    assert "Taken by: default/b2" in said and "uses 2 of its quota of 2 GPUs" in said

    assert "gave no log for a2-" in gpuyard("logs", "a2", code=1).err
    assert gpuyard("delete", "a2").out == "default/a2 deleted\n"
    stage.running("a1", attempt=2)
    gpuyard("delete", "b1")
    stage.cluster.wait(lambda: not stage.pods("b1"))
    assert listed()["a1"]["nodes"] != listed()["b2"]["nodes"]
    submit("a2", 2)
    stage.cluster.wait(lambda: {row["phase"] for row in listed().values()} == {"Running"})
    rows = listed()
    assert rows["a1"]["nodes"] == rows["b2"]["nodes"] != rows["a2"]["nodes"]
    assert [line.split()[0] for line in gpuyard("list", "-p", "team-b").out.splitlines()] == ["NAME", "b2"]
    promises_hold(stage.cluster)


def test_every_flag_of_submit_reaches_the_stored_job(gpuyard, cluster, member):
    alice = member("alice@example.edu", "default")
    flags = (
        "train -i img -g 2 -p a -r 4 --min-replicas 2 --flavor x --flavor y --resource amd.com/gpu "
        "--cpu 500m --memory 1Gi -e A=b=c --class guaranteed --priority 7 -t 8h --portability 0 "
        "--max-retries 3 --framework pytorch --within rack --prefer node --reservation r --ttl 1h --suspend"
    )
    args = ("--kubeconfig", alice, "submit", *flags.split())
    printed = yaml.safe_load(gpuyard(*args, "--dry-run", "--", "python", "-n", "1").out)
    assert not cluster.list("GpuJob")
    gpuyard(*args, "--", "python", "-n", "1")
    container = {
        "name": "main",
        "image": "img",
        "command": ["python", "-n", "1"],
        "env": [{"name": "A", "value": "b=c"}],
        "resources": {"limits": {"amd.com/gpu": 2, "cpu": "500m", "memory": "1Gi"}},
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
    }
    pod = {"containers": [container], "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}]}
    worker = {"name": "worker", "replicas": 4, "minReplicas": 2, "flavors": ["x", "y"], "reservation": "r"}
    assert (
        printed["spec"]
        == cluster.get("GpuJob", "train")["spec"]
        == {
            "virtualCluster": "a",
            "user": "alice@example.edu",
            "schedulingClass": "Guaranteed",
            "priority": 7,
            "timeLimit": "8h",
            "portability": 0,
            "maxRetries": 3,
            "framework": "PyTorch",
            "topology": {"required": "rack", "preferred": "node"},
            "ttlSecondsAfterFinished": 3600,
            "suspend": True,
            "tasks": [worker | {"template": {"spec": pod}}],
        }
    )
    assert "exists" in gpuyard(*args, code=1).err
    assert "train" in gpuyard("list", "--mine", "--kubeconfig", alice).out
    assert not gpuyard("list", "--mine").out
    result = gpuyard("delete", "missing", "train", "--kubeconfig", alice, code=1)
    assert "no job missing" in result.err and not cluster.list("GpuJob")


@pytest.mark.parametrize(
    ("flags", "saying"),
    [
        ("Train", "lower-case"),
        ("x --memory 4GB", "--memory '4GB' must be a quantity"),
        ("x -t 8", "spec.timeLimit: must be a duration"),
        ("x --ttl soon", "--ttl 'soon' must be a duration"),
        ("x -e A", "NAME=VALUE"),
        ("x -g 1.5", "must be a whole number, or a part of one GPU"),
        ("x -g 2 --gpu-memory 10Gi", "can't go with --gpus"),
        ("x -r 2 --min-replicas 3", "minReplicas must not exceed replicas"),
    ],
)
def test_a_bad_flag_is_refused_before_a_cluster_is_looked_for(offline, flags, saying):
    assert saying in offline("submit", *flags.split(), "-i", "img", code=1).err


@pytest.mark.parametrize(
    ("flags", "part"), [("-g 0.25", {"gpuFraction": 0.25}), ("--gpu-memory 10Gi", {"gpuMemory": "10Gi"})]
)
def test_a_part_of_a_gpu_is_asked_for_beside_one_whole_gpu(offline, flags, part):
    job = offline("submit", "x", "-i", "img", "--user", "bob", *flags.split(), "--dry-run", "-o", "json").json
    [task] = job["spec"]["tasks"]
    assert {key: value for key, value in task.items() if key.startswith("gpu")} == part
    assert task["template"]["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": 1}


def test_a_manifest_for_a_named_user_needs_no_cluster(offline):
    job = offline("submit", "x", "-i", "img", "--user", "bob", "--dry-run", "-o", "json").json
    assert job["spec"]["user"] == "bob" and job["metadata"] == {"name": "x"}


def test_a_printed_manifest_quotes_what_kubectl_would_not_take_for_text(offline):
    values = ("y", "N", "1e3", "08")
    flags = [f"--env=V{index}={value}" for index, value in enumerate(values)]
    printed = offline("submit", "x", "-i", "img", "--user", "bob", "--dry-run", *flags).out
    assert all(f'value: "{value}"' in printed for value in values)


def test_submit_waits_only_for_a_job_that_can_start(stage, gpuyard):
    stage.configure(nodes(1, 2), flavor(), team("a", 2))
    assert "NeverFits" in gpuyard("submit", "huge", "-i", "img", "-g", 9, "--wait", code=1).err


def test_submit_prints_the_job_as_it_is_after_the_wait(stage, gpuyard):
    stage.configure(nodes(1, 2), flavor(), team("a", 2))
    assert gpuyard("submit", "x", "-i", "img", "--wait", "-o", "json").json["status"]["phase"] == "Running"


def test_why_needs_only_the_jobs_namespace_and_says_more_with_more(stage, gpuyard, member):
    stage.cluster.add_namespace("lab")
    stage.configure(nodes(1, 4), flavor(), team("a", 3, namespaces=["default", "lab"]))
    stage.run("long", task(1, 2), timeLimit="2h", **GUARANTEED)
    stage.submit("first", task(1, 3), **GUARANTEED)
    stage.submit("second", task(1, 2), namespace="lab", **GUARANTEED)
    stage.submit("mine", task(1, 2), namespace="lab", **GUARANTEED)
    stage.until("mine", "lab", saying="lab/second")
    stage.cluster.wait(lambda: "expectedStart" in stage.status("first"))

    narrow = ("--kubeconfig", member("alice", "lab"), "why", "mine")
    told = gpuyard(*narrow, "-o", "json").json
    assert "needs 2 k80 GPUs, but team a uses 2 of its quota of 3 GPUs" in told["message"]
    assert told["queue"] == "behind default/first, lab/second in team a's queue"
    assert [job["job"] for job in told["ahead"]] == ["lab/second"]
    assert told["instead"] == ["as a Flexible job it would borrow and start now"]
    assert "default/first" in gpuyard(*narrow).out

    told = gpuyard("why", "mine", "-n", "lab", "-o", "json").json
    assert [job["job"] for job in told["ahead"]] == ["default/first", "lab/second"]
    assert "with 1 GPU a pod it would start now, in quota" in told["instead"]
    said = gpuyard("why", "first").out
    assert stage.status("first")["expectedStart"] in said and "no waiting job" in said
    gpuyard("submit", "small", "-i", "img", "-n", "lab", "--class", "Guaranteed", "--wait")


@pytest.fixture
def kubelet_logs(sandbox, tmp_path):
    """The sandbox's kubelets have no logs, so this serves their endpoint: each log names its request."""

    async def log(request):
        options = " ".join(f"{key}={value}" for key, value in sorted(request.query.items()))
        return web.Response(text=f"{request.match_info['pod']} {request.match_info['container']} {options}\n")

    async def start():
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()

    Authority().write_server_files(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")
    app = web.Application()
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", log)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    sandbox.call(start())
    yield {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": runner.addresses[0][1]}},
    }
    sandbox.call(runner.cleanup())


def test_logs_picks_the_task_replica_and_attempt(stage, gpuyard, kubelet_logs):
    cluster, machines = stage.cluster, nodes(1, 8)
    machines[0]["status"] |= kubelet_logs
    stage.configure(machines, flavor(), team("a", 8))
    stage.run("train", task(2), task(name="master"), maxRetries=1)
    cluster.tell_pod(
        next(p["metadata"]["name"] for p in stage.pods("train") if "master" in p["metadata"]["name"]),
        exit_code=1,
        duration="0s",
    )
    stage.running("train", attempt=2)

    assert "-2-master-0 main" in gpuyard("logs", "train").out
    assert "-1-master-0 main" in gpuyard("logs", "train", "--attempt", 1).out
    said = gpuyard("logs", "train", "--task", "worker", "-r", 1, "--tail", 5, "-f").out
    assert "-2-worker-1 main follow=true tailLines=5" in said
    prefixes = [line.split()[0] for line in gpuyard("logs", "train", "--all").out.splitlines()]
    assert prefixes == ["[master-0]", "[worker-0]", "[worker-1]"]
    assert "it has worker, master" in gpuyard("logs", "train", "--task", "ps", code=1).err
    assert "numbered 0 to 1" in gpuyard("logs", "train", "-r", 2, code=1).err
    assert "last three attempts" in gpuyard("logs", "train", "--task", "worker", "--attempt", 1, code=1).err

    stage.submit("slow", task(start_delay="2s"))
    assert "--follow waits" in gpuyard("logs", "slow", code=1).err
    followed = gpuyard("logs", "slow", "-f")
    assert "Waiting for the pod" in followed.err and "-1-worker-0 main follow=true" in followed.out


def test_an_adopted_job_is_listed_has_logs_and_is_deleted_as_itself(stage, gpuyard, kubelet_logs):
    machines = nodes(1, 2)
    machines[0]["status"] |= kubelet_logs
    stage.configure(machines, flavor(), team("a", 2))
    name = join(stage.cluster, batch_job("sweep", 2))
    stage.running(name)
    assert [(row["adopted"], row["gpus"]) for row in gpuyard("list", "-o", "json").json] == [("Job", 2)]
    pods = {pod["metadata"]["name"] for pod in stage.cluster.list("Pod")}
    assert {line.split()[1] for line in gpuyard("logs", name, "--all").out.splitlines()} == pods
    assert "kubectl delete -n default job/sweep" in gpuyard("delete", name, code=1).err


def test_submit_takes_the_resource_of_a_team_that_selects_the_namespace(gpuyard, cluster):
    def limits(namespace):
        job = gpuyard("submit", "x", "-i", "img", "-n", namespace, "--dry-run", "-o", "json").json
        return job["spec"]["tasks"][0]["template"]["spec"]["containers"][0]["resources"]["limits"]

    cluster.add_namespace("radeon")
    cluster.kubectl("label", "namespace", "radeon", "gpus=amd")
    selector = {"matchLabels": {"gpus": "amd"}}
    owner = team("amd", quota(1, "mi300"), namespaces=[], namespaceSelector=selector)
    cluster.apply(flavor("mi300", resourceName="amd.com/gpu"), owner)
    assert (limits("radeon"), limits("default")) == ({"amd.com/gpu": 1}, {"nvidia.com/gpu": 1})


def test_a_manifest_made_with_no_cluster_says_which_resource_it_assumed(offline):
    args = ("submit", "x", "-i", "img", "--user", "bob", "-p", "amd", "--dry-run")
    said = offline(*args).err
    assert "nvidia.com/gpu" in said and "--resource" in said
    assert not offline(*args, "--resource", "amd.com/gpu").err and not offline(*args, "-g", 0).err


@pytest.fixture
def bare_cluster(sandbox, tmp_path):
    """The kubeconfig of a server that answers as an API server does for a group that it lacks."""

    async def missing(_):
        return web.Response(status=404, text="404 page not found\n")

    async def start():
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", missing)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    sandbox.call(start())
    content = {
        "current-context": "bare",
        "clusters": [{"name": "bare", "cluster": {"server": f"http://127.0.0.1:{runner.addresses[0][1]}"}}],
        "contexts": [{"name": "bare", "context": {"cluster": "bare"}}],
    }
    (tmp_path / "bare").write_text(yaml.safe_dump(content))
    yield tmp_path / "bare"
    sandbox.call(runner.cleanup())


def test_submit_tells_missing_crds_from_a_missing_namespace(gpuyard, bare_cluster):
    args = ("submit", "x", "-i", "img", "--user", "bob")
    said = gpuyard(*args, "--kubeconfig", bare_cluster, code=1).err
    assert "is gpuyard installed?" in said
    assert said == gpuyard("list", "--kubeconfig", bare_cluster, code=1).err
    assert 'namespaces "nowhere" not found' in gpuyard(*args, "-n", "nowhere", code=1).err
