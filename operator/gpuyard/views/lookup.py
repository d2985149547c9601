"""From the name that a user gives to a GpuJob: its own, an array's with an index, or another workload's."""

import re
from collections.abc import Iterator

from gpuyard.adoption.table import GROUPED
from gpuyard.api import names
from gpuyard.intake.arrays import index_name, index_of, is_array
from gpuyard.intake.lenient import Json, mapping, mappings, text
from gpuyard.kube import Client, KubeError, resources
from gpuyard.preview import live

_SETS = [terms.name_label for terms in GROUPED.values()]


async def find(kube: Client, name: str, namespace: str, prefer: str) -> Json:
    """Of the several jobs that stand for a Deployment's pods, the newest in the phase `prefer`."""
    if job := await kube.find(resources.GPU_JOBS, name, namespace):
        return job
    jobs = [job for job in await live.listed(kube, resources.GPU_JOBS, namespace) if name in _stands_for(job)]
    if not jobs:
        raise live.no_such_job(name, namespace)
    return max(jobs, key=lambda job: (_phase(job) == prefer, job["metadata"]["creationTimestamp"]))


def _phase(job: Json) -> str:
    return text(mapping(job, "status").get("phase"))


def _stands_for(job: Json) -> Iterator[str]:
    if not job["spec"].get("adopted"):
        return
    owners = [text(owner.get("name")) for owner in mappings(job["metadata"].get("ownerReferences"))]
    yield from owners
    for task in mappings(job["spec"].get("tasks")):
        labels = mapping(task, "template", "metadata", "labels")
        yield from (
            text(labels.get(key)) for key in (names.GANG_LABEL, "batch.kubernetes.io/job-name", *_SETS)
        )
        yield text(labels.get("statefulset.kubernetes.io/pod-name")).rpartition("-")[0]
        if revision := text(labels.get("pod-template-hash")):
            yield from (re.sub(f"-{re.escape(revision)}(-[a-z0-9]+)?$", "", owner) for owner in owners)


async def with_pods(kube: Client, name: str, namespace: str, index: int | None, prefer: str) -> Json:
    """For an array, the job of that index; with none, of its first in the phase `prefer`, or its first."""
    job = await find(kube, name, namespace, "Running")
    if not is_array(job):
        if index is not None:
            raise KubeError(f"{name} is not an array, so it has no index {index}")
        return job
    if index is not None:
        if own := await kube.find(
            resources.GPU_JOBS, index_name(name, job["metadata"]["uid"], index), namespace
        ):
            return own
        raise KubeError(
            f"index {index} of {name} has no job: it is not among {job['spec']['array']['indexes'][:60]}, "
            "is not yet next in line, or ended long ago"
        )
    listed = await kube.list(resources.GPU_JOBS, namespace, labels=f"{names.ARRAY_LABEL}={name}")
    ranked = [
        ((_phase(one) != prefer, its.number), one)
        for one in listed
        if (its := index_of(one)) and its.array_uid == job["metadata"]["uid"]
    ]
    if not ranked:
        raise KubeError(f"no index of {name} has begun; `gpuyard why {name}` says why")
    return min(ranked, key=lambda entry: entry[0])[1]
