"""The operator is killed, cut off or lied to, and every job still runs exactly as often as it should."""

import random
from collections import Counter

from tests.controller.proxy import BODY, Proxy, faulty_api
from tests.controller.yard import Yard, task


def test_f1_a_gang_whose_pods_went_while_the_operator_was_down_is_charged_nothing(cluster, operator, yard):
    yard.set_up(a=4, b=0)
    yard.run("victim", task(replicas=2, gpus=2), team="b")
    with operator.down():
        for pod in yard.pods("victim"):
            cluster.delete("Pod", pod["metadata"]["name"], grace=0)
        yard.submit("owner", task(gpus=4))

    yard.until("owner", phase="Running", attempt=1)
    assert yard.until("victim", phase="Pending").get("failures", 0) == 0
    cluster.wait(lambda: cluster.get("VirtualCluster", "b")["status"].get("borrowed", 0) == 0)


def test_f2_a_restart_neither_passes_the_cap_nor_runs_a_finished_job_again(cluster, operator, yard):
    yard.set_up(nodes=2, gpus=8, a={"quotas": [{"flavor": "gpu", "gpus": 4, "borrowLimit": 0}]})
    done, running, waiting = (
        [f"{p}-{n}" for n in range(k)] for p, k in (("z-done", 10), ("m-run", 4), ("a-wait", 20))
    )
    for name in done:
        yard.submit(name, task(duration="0s"))
    for name in done:
        yard.until(name, phase="Succeeded")
    for name in running:
        yard.run(name)
    for name in waiting:
        yard.submit(name)
    yard.until(waiting[-1], reason="WaitingForQuota")

    with operator.down():
        cluster.delete("Pod", yard.pods(done[0])[0]["metadata"]["name"])
        created = len(yard.writes("pods", "create"))
    yard.finish(running[0])
    yard.until(waiting[0], phase="Running")

    assert (created, len(yard.writes("pods", "create"))) == (14, 15)
    phases = Counter(job["status"]["phase"] for job in cluster.list("GpuJob"))
    assert phases == {"Succeeded": 11, "Running": 4, "Pending": 19}


def test_f13_evictions_spend_no_retry_whatever_the_exit_code(cluster, yard):
    yard.set_up(a=4, b=0)
    yard.submit("borrower", task(gpus=4), team="b", maxRetries=1)
    for attempt, code in enumerate((143, 1, 0), start=1):
        yard.until("borrower", phase="Running", attempt=attempt)
        cluster.tell_pod(
            yard.pods("borrower")[0]["metadata"]["name"], stop_exit_code=code, stop_delay="200ms"
        )
        yard.run(f"owner-{attempt}", task(gpus=4))
        yard.until("borrower", phase="Pending")
        yard.finish(f"owner-{attempt}")

    assert yard.until("borrower", phase="Running", attempt=4).get("failures", 0) == 0
    cluster.wait(lambda: yard.events("borrower").count("Preempted") == 3)


def test_a_job_deleted_while_the_operator_is_down_frees_its_gpus(cluster, operator, yard):
    yard.set_up()
    yard.run("first", task(gpus=4))
    yard.submit("next", task(gpus=4))
    with operator.down():
        cluster.delete("GpuJob", "first")
    yard.until("next", phase="Running")


def test_what_is_deleted_while_the_watches_are_down_is_noticed(cluster, operator, yard):
    yard.set_up(nodes=2)
    yard.run("only", task(gpus=4))
    idle = ({"node-1", "node-2"} - {yard.pods("only")[0]["spec"]["nodeName"]}).pop()
    with operator.frozen():
        cluster.sandbox.stop_api_server()
        cluster.sandbox.start_api_server()
        cluster.delete("GpuJob", "only")
        cluster.delete("Node", idle)
        # A second restart empties the history from which the watches could have caught up.
        cluster.sandbox.stop_api_server()
        cluster.sandbox.start_api_server()

    cluster.wait(lambda: operator.decisions(job="default/only", action="Release"))
    cluster.wait(lambda: cluster.get("ResourceFlavor", "gpu")["status"]["nodes"] == 1)
    assert len(operator.entries(event="scheduling")) <= 1


def test_no_victim_is_touched_before_its_evictor_is_stored(cluster, operator, tmp_path):
    yard, refused = Yard(cluster), []

    def fault(request):
        if request.path.endswith("/gpujobs/owner/status"):
            refused.append(request.path)
            return 500

    with faulty_api(cluster.sandbox, tmp_path, fault) as kubeconfig:
        operator.use(kubeconfig=kubeconfig)
        yard.set_up(a=4, b=0)
        yard.run("victim", task(gpus=4), team="b")
        yard.submit("owner", task(gpus=4))
        cluster.wait(lambda: len(refused) > 5)
        assert yard.status("victim")["phase"] == "Running" and not yard.writes("pods", "delete")
        operator.kill()

    operator.use()
    yard.until("owner", phase="Running", attempt=1)


def test_killed_before_its_victim_is_stored_the_evictor_keeps_its_room(cluster, operator, tmp_path):
    yard, armed = Yard(cluster), []

    def fault(request):
        return 500 if armed and request.path.endswith("/gpujobs/victim/status") else None

    with faulty_api(cluster.sandbox, tmp_path, fault) as kubeconfig:
        operator.use(kubeconfig=kubeconfig)
        yard.set_up(a=4, b=0)
        yard.run("victim", task(gpus=4), team="b")
        armed.append(True)
        yard.submit("owner", task(gpus=4))
        yard.until("owner", reason="WaitingForVictims")
        operator.kill()

    operator.use()
    yard.until("owner", phase="Running", attempt=1)
    assert yard.until("victim", phase="Pending")["lastStop"]["reason"] == "Preempted"


def test_killed_before_a_victim_without_pods_is_stored_only_the_evictor_starts(cluster, operator, tmp_path):
    yard, armed = Yard(cluster), []

    def fault(request):
        makes_a_pod = request.path.endswith("/pods") and "dryRun" not in request.query
        if makes_a_pod and b"victim-" in request[BODY]:
            return 429
        return 500 if armed and request.path.endswith("/gpujobs/victim/status") else None

    with faulty_api(cluster.sandbox, tmp_path, fault) as kubeconfig:
        operator.use(kubeconfig=kubeconfig)
        yard.set_up(a=4, b=0)
        yard.submit("victim", task(gpus=4), team="b")
        yard.until("victim", phase="Admitted")
        armed.append(True)
        yard.submit("owner", task(gpus=4))
        yard.until("owner", phase="Running")
        operator.kill()

    assert yard.status("victim")["phase"] == "Admitted"
    operator.use()
    assert yard.until("victim", phase="Pending")["lastStop"]["reason"] == "Preempted"
    assert not yard.pods("victim") and yard.status("owner")["attempt"] == 1


def test_killed_before_a_demotion_is_stored_another_teams_cell_stays_whole(cluster, operator, tmp_path):
    yard, armed = Yard(cluster), []
    cell = {"quotas": [{"flavor": "gpu", "cells": [{"level": "node", "count": 1}]}]}

    def on(node):
        return task(gpus=2, pod_spec={"nodeSelector": {"kubernetes.io/hostname": node}})

    def fault(request):
        return 500 if armed and request.path.endswith("/gpujobs/victim/status") else None

    with faulty_api(cluster.sandbox, tmp_path, fault) as kubeconfig:
        operator.use(kubeconfig=kubeconfig)
        yard.set_up(nodes=2, a=4, b=cell)
        first, second = (node["metadata"]["name"] for node in cluster.list("Node"))
        yard.run("victim", on(first), portability=0)
        pods = yard.pod_uids("victim")
        armed.append(True)
        yard.run("owner", on(second), priority=1, schedulingClass="Guaranteed", portability=0)
        operator.kill()

    assert [yard.status(name)["entitlement"] for name in ("victim", "owner")] == ["InQuota"] * 2
    operator.use()
    yard.until("victim", entitlement="Borrowed")
    assert yard.pod_uids("victim") == pods
    assert yard.run("theirs", task(gpus=4), team="b")["entitlement"] == "InQuota"


def test_failed_writes_and_lost_replies_change_nothing(cluster, operator, tmp_path):
    yard, chance, faults = Yard(cluster), random.Random(1), Counter()

    def fault(_):
        kind = chance.choice([409, 429, 500, "lost", "lost", *[None] * 8])
        faults[kind] += 1
        return kind

    with faulty_api(cluster.sandbox, tmp_path, fault) as kubeconfig:
        operator.use(kubeconfig=kubeconfig)
        yard.set_up()
        names = [f"job-{n}" for n in range(8)]
        for name in names:
            yard.submit(name, task(replicas=2, duration="100ms"))
        for name in names:
            yard.until(name, phase="Succeeded", attempt=1)
            assert len(yard.pods(name)) == 2
            cluster.wait(
                lambda name=name: [yard.events(name).count(r) for r in ("Admitted", "Succeeded")] == [1, 1]
            )
        operator.kill()

    assert len(faults) == 5
    assert len(operator.decisions(action="Start")) == len(names)


def test_only_the_break_of_a_quiet_watch_has_every_kind_listed(cluster, operator, yard, tmp_path):
    asked = []
    with Proxy(cluster.sandbox, tmp_path) as proxy:
        operator.use(kubeconfig=proxy.kubeconfig)
        yard.set_up(a=4)
        proxy.fault = lambda request: asked.append((request.path, "watch" in request.query))
        proxy.end_watch("/api/v1/pods")
        cluster.wait(lambda: ("/api/v1/pods", True) in asked)
        yard.run("after")
        assert ("/api/v1/nodes", False) not in asked

        proxy.end_watch("/api/v1/namespaces")
        cluster.wait(lambda: ("/api/v1/nodes", False) in asked)
        operator.kill()
