"""Idle GPUs, as a real Prometheus tells of them."""

import json
import threading

import pytest

from tests.scenarios.asking import ask
from tests.scenarios.stage import GUARANTEED, Stage, flavor, nodes, task, team
from tests.support.cluster import condition
from tests.support.prometheus import ENGINE, UTIL, prometheus, serving
from tests.support.promises import promises_hold

__all__ = ["prometheus"]

QUIET, BUSY = {UTIL: 0, ENGINE: 0.0001}, {UTIL: 87, ENGINE: 0.9}
POLICY = {"after": "3s", "action": "Demote"}


def watched(cluster, name="idlers"):
    return condition(cluster.get("VirtualCluster", name), "IdleWatched").get("status")


def test_an_idle_notebook_is_demoted_across_a_restart_and_whatever_is_unknown_is_busy(
    cluster, operator_process, prometheus
):
    operator, yard = operator_process, Stage(cluster, operator_process)
    operator.use("--prometheus-url", prometheus.url)
    yard.configure(nodes(1, 12), flavor(), team("idlers", 12, idle=POLICY))
    shown = {
        "notebook": [QUIET, QUIET],
        "half": [QUIET, BUSY],
        "half-known": [QUIET],
        "unknown": [],
        "nonsense": [QUIET, {UTIL: "NaN"}],
        "slices": [{ENGINE: 0}, {UTIL: 0, ENGINE: 0.4}],
    }
    for name in shown:
        yard.submit(name, task(gpus=2), team="idlers", user="ann", **GUARANTEED)

    def show(name, *gpus):
        (pod,) = cluster.wait(lambda: yard.pods(name))
        prometheus.gpus |= {(pod["metadata"]["name"], f"GPU-{name}-{n}"): one for n, one in enumerate(gpus)}

    for name, gpus in shown.items():
        show(name, *gpus)
    since = yard.running("notebook", "Borrowed")["idle"]["since"]
    cluster.wait(lambda: {"Idle", "Demoted"} <= set(yard.events("notebook")))
    operator.restart()
    began = cluster.get("GpuJob", "notebook")["metadata"]["creationTimestamp"]
    cluster.wait(
        lambda: any(row["idle"] for row in ask(cluster, "report", "-p", "idlers", "--since", began)["rows"])
    )
    assert yard.running("notebook", "Borrowed")["idle"]["since"] == since
    assert [name for name in shown if "idle" in yard.status(name)] == ["notebook"]
    (row,) = (row for row in ask(cluster, "status")["teams"] if row["team"] == "idlers")
    assert row["idle_gpus"] == 2 and row["idle_gpu_hours"] > 0

    show("notebook", BUSY)
    assert "idle" not in yard.running("notebook")
    counted = yard.cluster.wait(
        lambda: (idle := yard.reports("VirtualCluster", "idlers")["idle"])["gpus"] == 0 and idle
    )
    expected = pytest.approx(counted["gpuHours"], abs=2 / 3600)
    cluster.wait(
        lambda: ask(cluster, "report", "-p", "idlers", "--since", began)["rows"][-1]["idle"] == expected
    )

    show("notebook", QUIET)
    yard.running("notebook", "Borrowed")
    prometheus.stop()
    yard.running("notebook")
    cluster.wait(lambda: watched(cluster) == "False")
    assert "gpuyard_prometheus_failing 1.0" in operator.get("/metrics")[1]
    assert not yard.stopped() and not operator.entries(level="error")
    promises_hold(cluster)


def test_a_prometheus_that_hangs_or_answers_nonsense_demotes_nobody_and_delays_nothing(
    cluster, operator_process
):
    operator, yard, idle = operator_process, Stage(cluster, operator_process), []
    whole = {"status": "success", "data": {"resultType": "vector", "result": idle}}
    answers = [(200, whole | {"warnings": ["partial"]}), (503, whole), (200, "<html>"), (200, "[" * 100_000)]
    release = threading.Event()

    def answer():
        if idle and not answers:
            release.wait(60)
        status, body = answers.pop(0) if idle and answers else (200, whole)
        return status, body if isinstance(body, str) else json.dumps(body)

    with serving(answer) as port:
        operator.use("--prometheus-url", f"http://ann:s3cret@127.0.0.1:{port}")
        yard.configure(nodes(1), flavor(), team("idlers", 4, idle={"after": "1s"}))
        yard.run("notebook", team="idlers")
        labels = {
            "namespace": "default",
            "pod": yard.pods("notebook")[0]["metadata"]["name"],
            "UUID": "GPU-0",
        }
        idle.append({"metric": labels, "value": [0, "0"]})
        cluster.wait(lambda: not answers and watched(cluster) == "False")
        yard.run("later", team="idlers")
        assert "idle" not in yard.status("notebook") and "s3cret" not in operator.log()
        release.set()
        yard.running("notebook", "Borrowed")
        operator.kill()
    operator.use()
    yard.running("notebook")
    cluster.wait(
        lambda: "has no --prometheus-url" in yard.reports("VirtualCluster", "idlers").get("message", "")
    )
