"""Waiting for jobs, and retrying, suspending or deleting them. A step returns the words for what it did."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from gpuyard.api import names
from gpuyard.engine.record import Phase
from gpuyard.intake.arrays import index_of
from gpuyard.intake.lenient import mapping
from gpuyard.intake.rows import adopted_from, key_of
from gpuyard.intake.status import is_over, read_record, retry_pending
from gpuyard.kube import ApiError, Client, KubeError, Object, resources
from gpuyard.preview import live
from gpuyard.views import lookup

Step = Callable[[Client, Object], Awaitable[str]]
Tell = Callable[[str], None]
_PAUSE = 1.0


async def each(kube: Client, namespace: str, jobs: list[str], step: Step, tell: Tell) -> None:
    """One that can't be done doesn't stop the others."""
    problems = []
    for name in dict.fromkeys(jobs):
        try:
            job = await lookup.find(kube, name, namespace, "Pending")
            tell(f"{namespace}/{name} {await step(kube, job)}")
        except KubeError as error:
            if isinstance(error, ApiError) and error.transient:
                raise
            problems.append(str(error))
    if problems:
        raise KubeError("; ".join(problems))


async def _patch(kube: Client, job: Object, metadata: Object, spec: Object) -> None:
    meta = job["metadata"]
    change = {"metadata": metadata | {"uid": meta["uid"]}, "spec": spec}
    await kube.patch(resources.GPU_JOBS, meta["name"], change, meta["namespace"])


async def retry(kube: Client, job: Object) -> str:
    name, status = job["metadata"]["name"], mapping(job, "status")
    if owner := adopted_from(job):
        raise KubeError(f"{name} stands for {owner}; annotate that with {names.RETRY_ANNOTATION}")
    given_up = status.get("phase") in (Phase.FAILED, Phase.DEACTIVATED) or mapping(status, "array").get(
        "failed"
    )
    if not (
        given_up or mapping(status, "requeue").get("at") or mapping(status, "scheduler").get("unbindable")
    ):
        raise KubeError(f"{name} is {status.get('phase', 'Pending')}, with nothing to retry")
    await _patch(kube, job, {"annotations": {names.RETRY_ANNOTATION: str(time.time_ns())}}, {})
    return "is queued again"


async def suspend(kube: Client, job: Object, *, wanted: bool = True) -> str:
    name, index = job["metadata"]["name"], index_of(job)
    if whole := f"the array {index.array}" if index else adopted_from(job):
        raise KubeError(f"{name} follows {whole}, so that is what to change")
    if is_over(job, read_record(job)):
        raise KubeError(f"{name} has finished")
    await _patch(kube, job, {}, {"suspend": wanted})
    return "suspended" if wanted else "resumed"


async def resume(kube: Client, job: Object) -> str:
    return await suspend(kube, job, wanted=False)


async def delete(kube: Client, job: Object) -> str:
    name, where = job["metadata"]["name"], job["metadata"]["namespace"]
    if owner := adopted_from(job):
        raise KubeError(
            f"{name} stands for another workload; run `kubectl delete -n {where} {owner}`, "
            f"or `kubectl delete -n {where} gpujob {name}` to only evict it"
        )
    await kube.delete(resources.GPU_JOBS, name, where, uid=job["metadata"]["uid"])
    return "deleted"


async def matching(
    kube: Client, namespace: str, selector: str | None, *, mine: bool, finished: bool
) -> list[str]:
    """Of those that users wrote."""
    me = await live.who_am_i(kube) if mine else None
    return [
        job["metadata"]["name"]
        for job in await kube.list(resources.GPU_JOBS, namespace, labels=selector)
        if not (job["spec"].get("adopted") or index_of(job))
        if me in (None, job["spec"].get("user")) and (not finished or is_over(job, read_record(job)))
    ]


async def unsuccessful(kube: Client, namespace: str, jobs: list[str], tell: Tell) -> list[str]:
    """Returns when all have ended."""
    found = {name: await lookup.find(kube, name, namespace, "Running") for name in jobs}
    ends = await asyncio.gather(*(_succeeds(kube, job, tell) for job in found.values()))
    return [name for name, good in zip(found, ends, strict=True) if not good]


async def _succeeds(kube: Client, job: Object, tell: Tell) -> bool:
    gone = False
    while not (gone or _has_ended(job)):
        try:
            job, gone = await _follow(kube, job)
        except ApiError as error:
            if not error.transient:
                raise
            await asyncio.sleep(_PAUSE)
    status = mapping(job, "status")
    said = f"{status['phase']}: {status.get('message', '')}" if _has_ended(job) else "was deleted"
    tell(f"{key_of(job)} {said}")
    return status.get("phase") == Phase.SUCCEEDED


async def _follow(kube: Client, job: Object) -> tuple[Object, bool]:
    """Its newest state, and whether it is gone. A watch shows that even if its TTL deletes it at once."""
    name, namespace, uid = (job["metadata"][key] for key in ("name", "namespace", "uid"))
    query = {"watch": "true", "fieldSelector": f"metadata.name={name}", "timeoutSeconds": "240"}
    query["resourceVersion"] = job["metadata"]["resourceVersion"]
    async with aclosing(
        kube.lines(resources.GPU_JOBS.path(None, namespace), params=query, timeout=300)
    ) as lines:
        async for line in lines:
            if (event := json.loads(line))["type"] == "ERROR":
                break
            if event["type"] == "DELETED" or _has_ended(event["object"]):
                return event["object"], event["type"] == "DELETED"
    listing = await kube.listing(resources.GPU_JOBS, namespace, fields=query["fieldSelector"])
    for current in listing.items:  # Its own version may be too old to watch from.
        if current["metadata"]["uid"] == uid:
            current["metadata"]["resourceVersion"] = listing.resource_version
            return current, False
    return job, True


def _has_ended(job: Object) -> bool:
    record = read_record(job)
    given_up = record and record.phase is Phase.DEACTIVATED and not retry_pending(job, record)
    return bool(given_up) or is_over(job, record)
