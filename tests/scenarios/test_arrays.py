"""An array's indexes run as jobs of their own, each to one result."""

import asyncio
import random
from collections import Counter
from contextlib import aclosing

import pytest

from gpuyard.intake.arrays import IN_LINE, index_job, numbers
from gpuyard.kube import ApiError, Listing, resources, watch
from tests.controller.yard import job
from tests.scenarios.stage import flavor, nodes, task, team

DEFAULTS = True


def jobs_of(stage, array="sweep"):
    found = stage.cluster.list("GpuJob", labels=f"gpuyard.io/array={array}")
    return {int(one["metadata"]["labels"]["gpuyard.io/index"]): one for one in found}


def running(stage, *indexes):
    """Wait until just those have running pods. Returns the names of their jobs."""

    def reached():
        pods = stage.cluster.list(
            "Pod", labels="gpuyard.io/array=sweep,gpuyard.io/job", fields="status.phase=Running"
        )
        found = {int(p["metadata"]["labels"]["gpuyard.io/index"]): p["metadata"]["labels"] for p in pods}
        assert sorted(found) == list(indexes)
        return [found[index]["gpuyard.io/job"] for index in indexes] or True

    return stage.cluster.wait(reached)


@pytest.fixture
def pods_made(cluster):
    """Counts them by index, also those that are gone.

    The audit log can't: it has 504 for a creation whose sender was killed, whether or not the pod was stored.
    """
    sandbox, labels, indexes, listings = cluster.sandbox, "gpuyard.io/array=sweep,gpuyard.io/job", {}, []

    async def follow():
        async with aclosing(watch(sandbox.kube, resources.PODS, labels=labels)) as events:
            async for event in events:
                if isinstance(event, Listing):
                    listings.append(event.items)
                else:
                    meta = event.object["metadata"]
                    indexes[meta["uid"]] = int(meta["labels"]["gpuyard.io/index"])

    async def begin():
        return asyncio.create_task(follow())

    async def end():
        following.cancel()
        await asyncio.wait([following])

    def count():
        there = [pod["metadata"]["uid"] for pod in cluster.list("Pod", labels=labels)]
        cluster.wait(lambda: all(uid in indexes for uid in there))
        assert listings == [[]], "the watch has missed something"
        return Counter(indexes.copy().values())

    following = sandbox.call(begin())
    cluster.wait(lambda: listings)
    yield count
    sandbox.call(end())


def ends(stage, **wanted):
    return stage.cluster.wait(lambda: "finishedAt" in stage.status("sweep"), timeout=150) and stage.until(
        "sweep", **wanted
    )


def test_a_sweep_survives_one_failure_and_only_that_index_is_retried(stage, pods_made):
    stage.configure(nodes(4), flavor(), team("a", 16))
    stage.submit("sweep", task(), array={"indexes": "0-199", "maxParallel": 10})
    names = running(stage, *range(10))
    assert len(jobs_of(stage)) == 10
    variables = {one["name"]: one["value"] for one in stage.pods(names[3])[0]["spec"]["containers"][0]["env"]}
    assert variables["GPUYARD_INDEX"] == "3"

    stage.edit("sweep", tasks=[task(duration="0s")])
    for index, name in enumerate(names):
        stage.finish(name, exit_code=int(index == 7))
    result = {"succeeded": "0-6,8-199", "failed": "7", "running": 0}
    ends(stage, phase="Failed", array=result, message="199 of 200 succeeded, 1 failed")
    assert pods_made() == dict.fromkeys(range(200), 1)
    spans = [status["attempts"][0] for status in (one["status"] for one in jobs_of(stage).values())]
    assert max(sum(o["start"] <= one["start"] < o["end"] for o in spans) for one in spans) == 10

    stage.cluster.patch("GpuJob", "sweep", {"metadata": {"annotations": {"gpuyard.io/retry": "1"}}})
    stage.until("sweep", phase="Succeeded", array={"succeeded": "0-199", "running": 0})
    assert pods_made() == dict.fromkeys(range(200), 1) | {7: 2}


def test_each_index_has_its_own_retries_and_time_limit(stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    stage.submit("sweep", task(), array={"indexes": "1,10-14:2"}, maxRetries=1, timeLimit="1h")
    first, second, third, fourth = running(stage, 1, 10, 12, 14)
    stage.finish(first, exit_code=1)
    stage.until(first, attempt=2, phase="Running", failures=1)
    stage.cluster.delete("GpuJob", fourth)
    stage.finish(second)
    stage.until("sweep", array={"succeeded": "10", "failed": "14", "issued": "1,12", "running": 2})
    stage.edit("sweep", timeLimit="1s")
    stage.until(third, phase="Failed", reason="TimeLimit")
    ends(stage, phase="Failed", array={"succeeded": "10", "failed": "1,12,14", "running": 0})

    stage.edit("sweep", timeLimit="1h")
    stage.cluster.patch("GpuJob", "sweep", {"metadata": {"annotations": {"gpuyard.io/retry": "1"}}})
    running(stage, 1, 12, 14)
    stage.until(third, attempt=2, phase="Running")


def test_ten_thousand_that_wait_are_a_few_objects_and_keep_their_place(stage):
    stage.configure(nodes(1, 2), flavor(), team("a", 2))
    stage.submit("sweep", task(), array={"indexes": "0-9999"})
    first, _ = running(stage, 0, 1)
    stage.until(
        "sweep", phase="Running", saying="0 of 10000 succeeded, 2 running, 9998 waiting; index 2: needs"
    )
    stage.cluster.wait(lambda: len(jobs_of(stage)) == 2 + IN_LINE)
    stage.submit("later", task())
    stage.waits("later", "WaitingForQuota")
    stage.finish(first)
    running(stage, 1, 2)
    newest = stage.cluster.wait(lambda: jobs_of(stage).get(2 + IN_LINE, {}).get("status"))
    assert newest["scheduler"]["queuedAt"] == stage.status("sweep")["scheduler"]["queuedAt"]
    stage.cluster.delete("GpuJob", "sweep")
    stage.running("later")
    stage.cluster.wait(lambda: not jobs_of(stage))


def test_suspending_it_or_lowering_its_limit_reaches_its_indexes(stage):
    stage.configure(nodes(1, 2), flavor(), team("a", 2))
    stage.submit("sweep", task(), array={"indexes": "0-9", "maxParallel": 5})
    first, second = running(stage, 0, 1)
    stage.edit("sweep", array={"maxParallel": 1})
    stage.cluster.wait(lambda: jobs_of(stage)[4].get("status", {}).get("phase") == "Suspended")
    stage.finish(first)
    stage.until("sweep", saying="1 of 10 succeeded, 1 running")
    stage.finish(second)
    running(stage, 2)
    stage.edit("sweep", suspend=True)
    stage.until("sweep", phase="Suspended")
    running(stage)
    stage.edit("sweep", suspend=False, array={"maxParallel": 2})
    running(stage, 2, 3)


def test_no_index_runs_twice_whenever_the_operator_is_killed(stage, pods_made):
    stage.configure(nodes(2), flavor(), team("a", 8))
    stage.submit("sweep", task(duration="0s"), array={"indexes": "0-119", "maxParallel": 8})
    for count in sorted(random.Random(1).sample(range(1, 110), 6)):
        stage.cluster.wait(lambda n=count: len(stage.cluster.list("Pod")) >= n, timeout=90)
        stage.operator.restart()
    ends(stage, phase="Succeeded", array={"succeeded": "0-119", "running": 0})
    assert pods_made() == dict.fromkeys(range(120), 1)

    with stage.operator.down():
        for one in list(jobs_of(stage).values())[:5]:
            stage.cluster.delete("GpuJob", one["metadata"]["name"])
    stage.run("later", task())
    assert len(numbers(stage.status("sweep")["array"]["succeeded"])) == 120 and len(jobs_of(stage)) == 115


@pytest.mark.parametrize(
    ("indexes", "said"),
    [
        ("0-5,9-7", "9-7 ends before it begins"),
        ("0-9:0", "0-9:0 has a step of 0"),
        ("0-999999999", "an array may have 50,000 indexes"),
    ],
)
def test_a_bad_range_is_named(stage, indexes, said):
    stage.configure(nodes(1), flavor(), team("a", 4))
    stage.submit("sweep", task(), array={"indexes": indexes})
    stage.until("sweep", reason="InvalidSpec", saying=f"spec.array.indexes: {said}")
    assert not jobs_of(stage)


def test_the_api_server_refuses_other_forms_and_changes(cluster):
    with pytest.raises(ApiError, match="must be like 0-199"):
        cluster.create(job("sweep", array={"indexes": "1..5"}))
    cluster.create(job("sweep", array={"indexes": "1-5"}))
    for change in ({"indexes": "1-6"}, None):
        with pytest.raises(ApiError, match=r"array\.indexes can't be changed"):
            cluster.patch("GpuJob", "sweep", {"spec": {"array": change}})


def test_a_refusal_of_its_jobs_is_told_and_outlived(stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    forbidden = "has(object.metadata.ownerReferences) || object.metadata.name == 'probe'"
    path = "/apis/gpuyard.io/v1alpha1/namespaces/default/gpujobs"
    sandbox = stage.cluster.sandbox
    stage.deny(
        "gpujobs",
        forbidden,
        "not today",
        lambda: sandbox.call(sandbox.kube.request("POST", path, job("probe"), params={"dryRun": "All"})),
    )
    stage.submit("sweep", task(), array={"indexes": "0-1"})
    stage.until("sweep", reason="InvalidSpec", saying="not today")
    stage.allow()
    running(stage, 0, 1)


def test_another_persons_job_cannot_pass_for_an_index(stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    whole = stage.submit("sweep", task(), array={"indexes": "0"}, suspend=True, user="alice")
    forged = index_job(whole, 0, "") | {"spec": job("", task(duration="0s"), user="eve")["spec"]}
    name = stage.cluster.create(forged)["metadata"]["name"]
    stage.until(name, phase="Succeeded")
    stage.edit("sweep", suspend=False)
    stage.until("sweep", reason="InvalidSpec", saying=f'"{name}" already exists')
    stage.cluster.delete("GpuJob", name)
    running(stage, 0)
