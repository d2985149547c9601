"""Whatever goes wrong in the namespace `ill`, its jobs are told, and work in `default` goes on.

No test measures time. What hangs does so for 30 s, and the neighbour must be done while it still does.
"""

import itertools

import pytest

from tests.controller.webhook import NAME, Webhook
from tests.controller.yard import task
from tests.scenarios.adopting import event, gated_pod, running
from tests.support.promises import promises_hold

SLOW = "an admission webhook may be hanging"
DEADLINES = itertools.count(1000)


@pytest.fixture
def webhook(cluster):
    cluster.add_namespace("ill")
    with Webhook(cluster) as server:
        yield server


def set_up(yard, gpus=4, **teams):
    yard.set_up(gpus=gpus, namespaces=("default", "ill"), **teams)


def submit_distinct(yard, count, **options):
    for n in range(count):
        yard.submit(
            f"ill-{n}", task(pod_spec={"activeDeadlineSeconds": next(DEADLINES)}), namespace="ill", **options
        )


def all_say(cluster, words):
    def told():
        messages = [job.get("status", {}).get("message", "") for job in cluster.list("GpuJob", "ill")]
        assert all(words in message for message in messages), messages
        return True

    cluster.wait(told, f"every job to say {words!r}", timeout=20)


def real(fault):
    return lambda review: None if review["dryRun"] else fault


def none_has_timed_out(operator):
    return NAME not in operator.log()


def test_hanging_dry_runs_are_told_and_hold_up_no_other_namespace_nor_a_restart(
    yard, cluster, operator, webhook
):
    set_up(yard, a=2, b=2)
    webhook.install("ill", "pods", timeout=30)
    webhook.fault = lambda review: "hang"
    submit_distinct(yard, 40)
    yard.run("well", team="b")
    all_say(cluster, SLOW)
    assert webhook.hanging and none_has_timed_out(operator)

    webhook.fault = lambda review: "fail"
    operator.restart()
    all_say(cluster, f'failed calling webhook "{NAME}"')
    webhook.fault = lambda review: None
    cluster.wait(lambda: len(cluster.list("Pod", "ill")) == 3)


def test_the_error_of_one_dry_run_that_timed_out_reaches_the_jobs_behind_it(yard, cluster, webhook):
    set_up(yard)
    webhook.install("ill", "pods", timeout=4)
    webhook.fault = lambda review: "hang"
    submit_distinct(yard, 40)
    all_say(cluster, f'failed calling webhook "{NAME}"')


def test_a_job_whose_real_pods_a_webhook_fails_shows_the_error_and_lets_its_gpus_go(yard, cluster, webhook):
    set_up(yard)
    webhook.install("ill", "pods")
    webhook.fault = real("fail")
    yard.submit("ill", task(gpus=4), namespace="ill")
    yard.until("ill", "ill", attempt=1, saying=f'failed calling webhook "{NAME}"')
    yard.run("next", task(gpus=4))
    yard.until("ill", "ill", phase="Pending")

    webhook.fault = lambda review: None
    yard.finish("next")
    assert NAME not in yard.until("ill", "ill", phase="Running")["message"]
    promises_hold(cluster)


def test_an_owner_gets_its_gpus_from_borrowers_whose_pods_hang_in_creation(yard, cluster, operator, webhook):
    set_up(yard, gpus=21, a=0, b=21)
    yard.run("early", namespace="ill")
    webhook.install("ill", "pods", timeout=30)
    webhook.fault = real("hang")
    for n in range(20):
        yard.submit(f"ill-{n}", namespace="ill")
    for n in range(20):
        yard.until(f"ill-{n}", "ill", phase="Admitted", saying=SLOW)
    yard.run("owner", task(gpus=21), team="b")
    assert none_has_timed_out(operator)
    cluster.wait(lambda: not any(SLOW in job["status"]["message"] for job in cluster.list("GpuJob", "ill")))


def test_a_ready_job_says_so_although_its_namespaces_other_pods_hang(yard, cluster, operator, webhook):
    set_up(yard, gpus=9)
    webhook.install("ill", "pods", timeout=30)
    yard.submit("early", task(ready_after="3s"), namespace="ill")
    cluster.wait(lambda: cluster.list("Pod", "ill"))
    webhook.fault = real("hang")
    yard.submit("hangs", task(replicas=8), namespace="ill")
    cluster.wait(lambda: webhook.hanging == 8)
    yard.until("early", "ill", phase="Running")
    assert none_has_timed_out(operator)


def test_a_slow_vetting_neither_stops_lending_nor_keeps_an_owner_out(yard, cluster, operator, webhook):
    set_up(yard, a=4, b=0)
    yard.run("borrower", task(gpus=3), team="b")
    webhook.install("ill", "pods", timeout=30)
    webhook.fault = lambda review: 6 if review["dryRun"] and "-trial-" in review["name"] else None
    yard.submit("owner", task(gpus=4), namespace="ill")
    cluster.wait(lambda: webhook.hanging)
    yard.run("small", team="b")
    yard.until("owner", "ill", saying=SLOW)
    yard.until("owner", "ill", phase="Running")


def test_hanging_statuses_events_and_stand_ins_hold_up_no_other_namespace(yard, cluster, operator, webhook):
    set_up(yard, gpus=50, a=40, b=10)
    webhook.install("ill", "gpujobs", "gpujobs/status", "events", operations=("CREATE", "UPDATE"), timeout=30)
    webhook.fault = lambda review: "hang" if review["kind"]["kind"] == "Event" else None
    for n in range(3):
        yard.run(f"early-{n}", namespace="ill")
    webhook.fault = lambda review: "hang" if review["userInfo"]["username"] != "admin" else None
    submit_distinct(yard, 20)
    cluster.create(gated_pod("stuck"), "ill")
    cluster.wait(lambda: webhook.hanging >= 19)

    yard.run("well", team="b")
    cluster.create(gated_pod("adopted", team="b"))
    running(cluster, "gpuyard.io/virtual-cluster=b", 1)
    yard.submit("large", task(gpus=99), team="b")
    yard.until("large", reason="NeverFits")
    assert event(cluster, "well", "Admitted") and none_has_timed_out(operator)


def test_a_pod_whose_stand_in_hangs_gets_an_event(yard, cluster, webhook):
    set_up(yard)
    webhook.install("ill", "gpujobs", timeout=30)
    webhook.fault = lambda review: "hang"
    cluster.create(gated_pod("stuck"), "ill")
    assert SLOW in event(cluster, "stuck", "NotQueued")


def test_hanging_deletions_are_told_and_hold_up_no_other_namespace(yard, cluster, operator, webhook):
    set_up(yard, a=2, b=2)
    gangs = ["ill-1", "ill-2"]
    for name in gangs:
        yard.submit(name, task(replicas=50, gpus=0), namespace="ill")
    yard.run("well", team="b")
    for name in gangs:
        yard.until(name, "ill", phase="Running")
    webhook.install("ill", "pods", operations=("DELETE",), timeout=30)
    webhook.fault = lambda review: "hang"
    for name in gangs:
        cluster.patch("GpuJob", name, {"spec": {"suspend": True}}, "ill")
    all_say(cluster, SLOW)
    cluster.patch("GpuJob", "well", {"spec": {"suspend": True}})
    cluster.wait(lambda: not yard.pods("well"))
    assert none_has_timed_out(operator)


def test_a_job_passes_another_namespaces_flood_of_large_pods(yard, cluster, webhook):
    set_up(yard, a=2, b=2)
    large = task(replicas=100, gpus=0)
    large["template"]["spec"]["containers"][0]["args"] = ["x" * 200_000]
    yard.submit("large", large, namespace="ill")
    cluster.wait(lambda: cluster.list("Pod", "ill", metadata_only=True))
    yard.submit("well", team="b")
    cluster.wait(lambda: yard.pods("well"))
    assert len(cluster.list("Pod", "ill", metadata_only=True)) < 100
    cluster.delete("GpuJob", "large", "ill")
