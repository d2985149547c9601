"""The operator in its image, installed with kustomize. The tests share one install, and run in order."""

import json
import time

import pytest

from gpuyard.api.names import LEASE, POD_ANNOTATION, SYSTEM_NAMESPACE
from gpuyard.api.units import format_time, parse_time
from tests.nodes import ledger
from tests.nodes.credentials import observers
from tests.nodes.fixture import images, real_cluster
from tests.nodes.jobs import container, task
from tests.nodes.jobs import pod as plain_pod
from tests.support.cluster import condition
from tests.web.callers import account, dashboard

_USES_EVERYTHING = """
import importlib, importlib.util, pkgutil, gpuyard, psycopg, pulp
for module in pkgutil.walk_packages(gpuyard.__path__, "gpuyard."):
    if not module.name.endswith(("__main__", "migrations.env")):
        importlib.import_module(module.name)
problem = pulp.LpProblem("half", pulp.LpMaximize)
problem += (whole := problem.add_variable("whole", 0, 3.5, cat=pulp.LpInteger))
problem.solve(pulp.HiGHS(msg=False))
unneeded = ("pip", "rattler", "kubernetes.client.api.core_v1_api")
print(whole.value(), *filter(importlib.util.find_spec, unneeded))
"""


@pytest.fixture(scope="module")
def cluster():
    with real_cluster(2, crds=False) as running:
        running.install()
        ledger.keeper(running)
        yield running


@pytest.fixture(scope="module", autouse=True)
def bystander(yard):
    """A job that runs all along, and that nothing which happens to the operator may disturb."""
    yard.set_up()
    yard.run("bystander", task(container(gpus=8)))
    pods = yard.pod_uids("bystander")

    def undisturbed():
        return yard.pod_uids("bystander") == pods and yard.status("bystander")["phase"] == "Running"

    return undisturbed


@pytest.fixture
def whole_ledger(cluster, yard):
    """Whatever the test does, the history and GPU-hours from before it stay as they were."""
    ledger.history(cluster, "bystander", *["Allocate", "Release"][: 1 if yard.pods("bystander") else 2])
    until = format_time(time.time())
    before = ledger.books(cluster, until)
    yield
    assert ledger.books(cluster, until) == before


def leader(cluster):
    lease = cluster.get("Lease", LEASE, SYSTEM_NAMESPACE)
    return lease["spec"].get("holderIdentity") and lease["metadata"]["annotations"][POD_ANNOTATION]


def in_pod(cluster, name, *command):
    return cluster.kubectl("exec", "-n", SYSTEM_NAMESPACE, name, "--", *command)


def service_url(cluster, path):
    return f"http://{cluster.get('Service', 'gpuyard', SYSTEM_NAMESPACE)['spec']['clusterIP']}:8080{path}"


def schedules(yard, name):
    yard.submit(name, task(container("echo $GPUYARD_JOB has $NVIDIA_VISIBLE_DEVICES", gpus=8)))
    yard.until(name, phase="Succeeded")


def test_it_schedules_as_a_user_without_a_name_with_the_credentials_of_its_pod(cluster, yard):
    pods = cluster.operator_pods()
    assert {pod["spec"]["nodeName"] for pod in pods} == set(cluster.nodes)
    assert in_pod(cluster, leader(cluster), "sh", "-c", 'echo "$(id -u) $(whoami)$USER"') == "65532 \n"
    schedules(yard, "hello")
    assert [pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods] == [0, 0]
    entries = [json.loads(line) for line in cluster.operator_log().splitlines()]
    assert {entry["level"] for entry in entries} == {"info"}


def test_the_commands_and_the_dashboard_reach_it(cluster, yard):
    schedules(yard, "asked")
    assert "asked has GPU-" in cluster.gpuyard("logs", "asked")
    cluster.wait(lambda: "Release" in cluster.gpuyard("history", "asked"))
    findings = [line.split()[:3] for line in cluster.gpuyard("doctor").splitlines()[1:]]
    assert [finding for finding in findings if finding[0] != "ok"] == []


def test_a_pod_reads_the_port_only_with_the_role(cluster, yard):
    """Of both replicas, so the standby passes the question on."""
    urls = [f"http://{replica['status']['podIP']}:8080" for replica in cluster.operator_pods()]
    urls = [url + path for url in urls for path in ("/metrics", "/api/history")] + [service_url(cluster, "/")]
    script = f"""
    token=$(cat /var/run/secrets/kubernetes.io/serviceaccount/token)
    for header in "Host: localhost" "Authorization: Bearer $token"; do
      for url in {" ".join(urls)}; do
        wget -S -O /dev/null --header "$header" $url 2>&1 | awk '$1 ~ /^HTTP/ {{printf "%s ", $2}}'
      done
    done"""
    account(cluster, "reader", "gpuyard-observer")
    expected = {"default": "403", "reader": "200"}
    for name in expected:
        cluster.create(plain_pod(name, container(script), serviceAccountName=name))
    for name, status in expected.items():
        cluster.wait(lambda name=name: cluster.get("Pod", name)["status"]["phase"] == "Succeeded", timeout=90)
        assert yard.log(cluster.get("Pod", name)).split() == ["401"] * 5 + [status] * 5


def test_an_observer_needs_no_more_than_a_token_a_certificate_or_a_plugin(cluster):
    kubeconfigs = observers(cluster)
    for kubeconfig in kubeconfigs.values():
        assert "Allocate" in cluster.gpuyard("history", "bystander", kubeconfig=kubeconfig)
    assert "gpu" in cluster.gpuyard("report", kubeconfig=kubeconfigs["plugin"])
    assert "by takes" in cluster.gpuyard(
        "report", "--by", "colour", kubeconfig=kubeconfigs["token"], fails=True
    )
    with cluster.network(), dashboard(kubeconfigs["certificate"], "--no-browser") as url:
        assert "<title>" in cluster.http(url)[1]
        assert all("bystander" in cluster.http(f"{url}api/overview")[1] for _ in range(20))

    cluster.kubectl("-n", SYSTEM_NAMESPACE, "create", "role", "lease", "--verb=get", "--resource=leases")
    cluster.kubectl("-n", SYSTEM_NAMESPACE, "create", "rolebinding", "lease", "--role=lease", "--user=ada")
    said = cluster.gpuyard("history", kubeconfig=cluster.sandbox.user_kubeconfig("ada"), fails=True)
    assert "pods/portforward" in said and "gpuyard-observer" in said


def test_the_image_has_all_that_the_commands_and_the_solver_need_and_no_more(cluster):
    assert in_pod(cluster, leader(cluster), "python", "-c", _USES_EVERYTHING) == "3.0\n"
    assert "bystander" in in_pod(cluster, leader(cluster), "gpuyard", "list", "-n", "default")
    assert "simulate" in in_pod(cluster, leader(cluster), "gpuyard", "--help")


def test_a_frozen_leader_is_succeeded_fails_its_probes_and_is_restarted(
    cluster, yard, bystander, whole_ledger
):
    def pod():
        return cluster.get("Pod", frozen, SYSTEM_NAMESPACE)

    def events():
        return cluster.list("Event", SYSTEM_NAMESPACE, fields=f"involvedObject.name={frozen},reason=Killing")

    frozen = leader(cluster)
    node = cluster.nodes[pod()["spec"]["nodeName"]]
    identity = pod()["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    node.run("ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=STOP", identity)
    schedules(yard, "meanwhile")
    assert leader(cluster) != frozen
    cluster.wait(lambda: condition(pod(), "Ready")["status"] == "False", timeout=60)
    assert "liveness" in cluster.wait(events, timeout=120)[0]["message"]

    # Its kubelet has sent SIGTERM, and would wait for half a minute more.
    node.run("ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=CONT", identity)
    cluster.wait(lambda: pod()["status"]["containerStatuses"][0]["restartCount"] == 1, timeout=60)
    cluster.wait_for_rollout()
    assert leader(cluster) != frozen and bystander()


def test_an_upgrade_to_another_image_and_user_rolls_without_touching_work(
    cluster, yard, bystander, whole_ledger
):
    yard.submit("waiting", task(container(gpus=8), replicas=2))
    queued = yard.until("waiting", phase="Pending")["scheduler"]["queuedAt"]
    for node in cluster.nodes.values():
        node.run("ctr", "--namespace=k8s.io", "images", "tag", images.OPERATOR, "localhost/gpuyard:next")
    # What OpenShift assigns: a user from the namespace's range, in root's group.
    ids = {"runAsUser": 1000680000, "runAsGroup": 0, "fsGroup": 1000680000}
    changes = [
        {"op": "add", "path": "/spec/template/spec/containers/0/image", "value": "localhost/gpuyard:next"},
        *(
            {"op": "add", "path": f"/spec/template/spec/securityContext/{field}", "value": value}
            for field, value in ids.items()
        ),
    ]
    old = {pod["metadata"]["name"] for pod in cluster.operator_pods()}

    with cluster.network(), dashboard(cluster.kubeconfig, "--no-browser") as url:
        cluster.install(patches=[{"target": {"kind": "Deployment"}, "patch": json.dumps(changes)}])
        cluster.wait(lambda: leader(cluster) and leader(cluster) not in old, timeout=10)  # a Lease lasts 15 s
        cluster.wait(lambda: "bystander" in cluster.http(f"{url}api/overview")[1])
    assert in_pod(cluster, leader(cluster), "id", "-u") == "1000680000\n"
    assert bystander() and yard.status("waiting")["scheduler"]["queuedAt"] == queued

    cluster.delete("GpuJob", "bystander")
    yard.until("waiting", phase="Running", attempt=1)
    assert ledger.keeper(cluster)["spec"]["containers"][0]["image"] == "localhost/gpuyard:next"
    ledger.history(cluster, "waiting", "Allocate", "Allocate")


def test_a_drain_that_takes_the_keeper_and_then_the_leader_loses_no_history(cluster, yard, whole_ledger):
    ours = "--pod-selector=app.kubernetes.io/name in (gpuyard,gpuyard-ledger)"
    drained = ledger.keeper(cluster)["spec"]["nodeName"]
    (other,) = set(cluster.nodes) - {drained}
    cluster.kubectl("cordon", other)  # so the keeper stays away
    if all(pod["spec"]["nodeName"] == drained for pod in cluster.operator_pods()):
        ours = "--pod-selector=app.kubernetes.io/name=gpuyard-ledger"  # the budget would hold up the second
    cluster.kubectl("drain", drained, ours, "--delete-emptydir-data", "--timeout=60s")
    yard.submit("heard", task(container("true", gpus=1)))
    yard.until("heard", phase="Pending")  # so there is a leader
    cluster.delete("GpuJob", "heard")
    cluster.patch("GpuJob", "waiting", {"spec": {"suspend": True}})
    yard.until("waiting", phase="Suspended")
    cluster.delete("GpuJob", "waiting")
    cluster.kubectl("delete", "pod", "-n", SYSTEM_NAMESPACE, leader(cluster))
    cluster.kubectl("uncordon", other)

    assert ledger.keeper(cluster)["spec"]["nodeName"] == other
    ends = ledger.history(cluster, "waiting", "Allocate", "Allocate", "Release", "Release")[2:]
    assert {(row["reason"], row["estimated"]) for row in ends} == {("Suspended", False)}
    history = ledger.rows(cluster, "history")
    seconds = sum(
        parse_time(row["time"]) * row["gpus"] * (-1 if row["action"] == "Allocate" else 1) for row in history
    )
    (total,) = ledger.rows(cluster, "report", "--by", "team")
    assert total["gpu_hours"] * 3600 == pytest.approx(
        seconds, abs=4 * len(history)
    )  # times are whole seconds
    cluster.kubectl("uncordon", drained)
