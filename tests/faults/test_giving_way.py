"""A leader that cannot work gives way, one that only meets an outage stays, and each obeys SIGTERM."""

import json
import socket
import sys
import time

import pytest

from gpuyard.api import names
from gpuyard.controller.office import MOST_FAILURES
from tests.controller.test_failover import leads
from tests.controller.yard import Yard
from tests.faults.test_health import HEALTHY, complaint, stays_healthy
from tests.support.operator import Operator

FAILED = "scheduling stopped; starting afresh from the API server"


@pytest.fixture
def operator(cluster, proxy, sabotage):
    """Not started yet. It is impatient, and may log errors."""
    process = Operator(cluster.sandbox, "failing-operator")
    process.kubeconfig, process.flags = proxy.kubeconfig, ("--pod-name=broken",)
    process.begin_test()
    with sabotage("be-impatient"), sabotage("give-way-soon"):
        yield process
    process.kill()
    print(*(line[:600] for line in process.log().splitlines()[-25:]), sep="\n")


def launch(cluster, operator):
    """Starts it, and does not wait for it to be ready."""
    flags = ("--listen", f"127.0.0.1:{operator.port}", *operator.flags)
    operator.process = cluster.sandbox.start_operator(
        *flags, name="failing-operator", kubeconfig=operator.kubeconfig
    )


def holder(cluster):
    lease = cluster.find("Lease", names.LEASE, names.SYSTEM_NAMESPACE)
    return lease and lease["spec"]["holderIdentity"]


def once_it_leads(proxy, fault):
    """The checks at the start pass, as when something is taken away later."""
    led = []

    def spoil(request):
        if "/leases" in request.path:
            led.append(True)
            return None
        return fault(request) if led else None

    proxy.fault = spoil


def gives_way(cluster, operator, cause):
    assert cause in complaint(cluster, operator)
    cluster.wait(lambda: operator.entries(event="this replica cannot work, and has given way"))
    assert operator.get("/healthz")[0] == operator.get("/readyz")[0] == 503
    assert not holder(cluster) or not leads(cluster, operator)
    assert operator.process.wait(30) == 1
    assert cause in operator.log().splitlines()[-1] and len(operator.entries(event="leading")) == 1


def test_when_every_cycle_fails_the_standby_leads(cluster, operator, sabotage):
    yard, standby = Yard(cluster), Operator(cluster.sandbox, "standby")
    operator.start()
    yard.set_up()
    standby.begin_test()
    standby.start()
    try:
        with sabotage("fail-every-cycle"):
            yard.submit("job")
            gives_way(cluster, operator, "5 times in a row, last with: RuntimeError('a fault of the test')")
        yard.until("job", phase="Running")
        assert leads(cluster, standby) and standby.get("/healthz") == HEALTHY
    finally:
        standby.kill()


@pytest.mark.parametrize("kind", ["nodes", "gpujobs"])
def test_it_gives_way_without_a_right_to_list(cluster, operator, proxy, kind):
    once_it_leads(proxy, lambda request: 403 if request.path.endswith(kind) else None)
    launch(cluster, operator)
    gives_way(cluster, operator, "403")


def test_it_gives_way_when_a_crd_is_deleted(cluster, operator):
    operator.start()
    cluster.delete("CustomResourceDefinition", "reservations.gpuyard.io")
    gives_way(cluster, operator, "reservations")


def test_it_gives_way_when_its_loop_hangs(cluster, operator, sabotage):
    operator.start()
    with sabotage("stall-the-loop"):
        yard = Yard(cluster)
        yard.submit("first")
        yard.submit("second")
        cluster.add_nodes(1)
        gives_way(cluster, operator, "the scheduling loop")


def test_a_job_that_keeps_failing_the_engine_does_not_unseat_it(cluster, operator, sabotage):
    yard = Yard(cluster)
    operator.start()
    yard.set_up()
    with sabotage("fail-on-13-retries"):
        for name in ("a", "b", "c"):
            yard.submit(name, maxRetries=13)
        cluster.wait(lambda: len(operator.entries(event=FAILED)) >= 2)

        def retried_until_it_has_failed_often():
            for name in ("a", "b", "c"):
                retry = {names.RETRY_ANNOTATION: str(time.time())}
                cluster.patch("GpuJob", name, {"metadata": {"annotations": retry}})
            return len(operator.entries(event=FAILED)) > MOST_FAILURES

        cluster.wait(retried_until_it_has_failed_often, timeout=60)
        yard.run("good")
    assert operator.get("/healthz") == HEALTHY and leads(cluster, operator)


def test_it_outwaits_an_api_server_that_is_away_as_it_starts_and_then_serves_only_leases(
    cluster, operator, proxy
):
    proxy.fault = lambda request: 503
    launch(cluster, operator)
    cluster.wait(lambda: "(503" in operator.get("/readyz")[1])
    assert operator.get("/healthz") == HEALTHY

    once_it_leads(proxy, lambda request: 503)
    cluster.wait(lambda: operator.entries(event="leading"))
    stays_healthy(operator)
    proxy.fault = lambda request: None
    yard = Yard(cluster)
    yard.set_up()
    yard.run("job")
    assert len(operator.entries(event="leading")) == 1


def test_it_schedules_on_while_its_exec_plugin_fails(cluster, operator, proxy, tmp_path):
    kubeconfig, version = json.loads(proxy.kubeconfig.read_text()), "client.authentication.k8s.io/v1"
    status = kubeconfig["users"][0]["user"] | {"expirationTimestamp": "2000-01-01T00:00:00Z"}
    reply = tmp_path / "reply"
    reply.write_text(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))
    kubeconfig["users"][0]["user"] = {"exec": {"apiVersion": version, "command": "cat", "args": [str(reply)]}}
    proxy.kubeconfig.write_text(json.dumps(kubeconfig))
    operator.start()
    reply.unlink()
    cluster.wait(lambda: "keeping the last good ones" in operator.log() and "No such file" in operator.log())
    yard = Yard(cluster)
    yard.set_up()
    yard.run("job")
    assert proxy.turned_away == 0


def test_sigterm_while_terms_fail(cluster, operator, sabotage):
    with sabotage("fail-every-cycle"):
        launch(cluster, operator)
        cluster.wait(lambda: operator.entries(event=FAILED))
        assert operator.stop() == 0
    assert not holder(cluster)


@pytest.mark.parametrize("state", ["starting", "leading"])
def test_sigterm_while_the_api_server_does_not_answer(cluster, operator, proxy, state):
    if state == "leading":
        operator.start()
        proxy.cut()
    else:
        proxy.cut()
        launch(cluster, operator)
        cluster.wait(lambda: operator.get("/healthz") == HEALTHY)
    assert operator.stop() == 0


def test_sigterm_while_its_plugin_hangs(cluster, operator, proxy, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        script = f"import socket; socket.create_connection({server.getsockname()}).recv(1)"
        plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable}
        kubeconfig = json.loads(proxy.kubeconfig.read_text())
        kubeconfig["users"][0]["user"] = {"exec": plugin | {"args": ["-I", "-c", script]}}
        proxy.kubeconfig.write_text(json.dumps(kubeconfig))
        launch(cluster, operator)
        with server.accept()[0] as hanging:
            assert operator.stop() == 0
            hanging.settimeout(30)
            assert hanging.recv(1) == b""


def test_sigterm_while_the_process_is_blocked(cluster, operator, sabotage):
    operator.start()
    with sabotage("block-the-process"):
        cluster.add_nodes(1)
        cluster.wait(lambda: operator.get("/healthz")[0] == 0, "a probe to get no answer")
        assert operator.stop() == 1
    assert "in _schedule" in operator.log()
