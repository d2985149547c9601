"""Reads a cluster's objects once, as far as the reader's rights allow, and says what is left out."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpuyard.api import names
from gpuyard.kube import ApiError, Client, KubeError, Object, Resource, resources

SETTINGS = (resources.RESOURCE_FLAVORS, resources.VIRTUAL_CLUSTERS, resources.RESERVATIONS)
DEVICES = (resources.RESOURCE_SLICES, resources.DEVICE_CLASSES, resources.RESOURCE_CLAIMS)
TIES = (
    *resources.PLACED_BY,
    resources.PRIORITY_CLASSES,
    resources.RESOURCE_CLAIMS,
    resources.RESOURCE_CLAIM_TEMPLATES,
)
SCHEDULED_ON = (*SETTINGS, resources.NODES, resources.NAMESPACES, resources.GPU_JOBS, resources.PODS)
"""All that the engine can't do without."""


@dataclass
class Live:
    now: float = field(default_factory=time.time)
    objects: dict[str, list[Object]] = field(default_factory=dict)
    """By kind. A kind that could not be read is absent."""
    notes: list[str] = field(default_factory=list)
    only_in: str | None = None
    """The namespace to which its jobs are limited, if they are."""

    def __getitem__(self, kind: str) -> list[Object]:
        return self.objects.get(kind, [])

    def has(self, kinds: Iterable[Resource]) -> bool:
        return all(resource.kind in self.objects for resource in kinds)


async def read(
    kube: Client,
    required: Iterable[Resource] = (),
    optional: Iterable[Resource] = (),
    live: Live | None = None,
) -> Live:
    """Adds to `live`, if one is given."""
    found = live or Live()

    async def one(resource: Resource, needed: bool) -> None:
        try:
            found.objects[resource.kind] = await listed(kube, resource)
        except KubeError as error:
            if needed or not _denied(error):
                raise

    wanted = dict.fromkeys(optional, False) | dict.fromkeys(required, True)
    steps = (
        one(resource, needed) for resource, needed in wanted.items() if resource.kind not in found.objects
    )
    for result in await asyncio.gather(*steps, return_exceptions=True):
        if result is not None:
            raise result
    return found


async def read_jobs(kube: Client, only: str | None, fallback: str) -> Live:
    """The jobs of the namespace `only`; otherwise all, or those of `fallback` for who may not see all."""
    live = Live(only_in=only)
    try:
        live.objects[names.JOB_KIND] = await listed(kube, resources.GPU_JOBS, only)
    except ApiError as error:
        if only or error.status != 403:
            raise
        live.objects[names.JOB_KIND] = await listed(kube, resources.GPU_JOBS, fallback)
        live.only_in = fallback
    if live.only_in:
        cause = "" if only else ": you may not list the others"
        live.notes.append(f"only the jobs of the namespace {live.only_in} are counted{cause}")
    return live


async def read_devices(kube: Client, live: Live) -> None:
    """Reads DRA's objects, if a flavor uses them."""
    ways = (flavor.get("spec", {}).get("devices", {}).get("assignment") for flavor in live[names.FLAVOR_KIND])
    if "DRA" in ways and not (await read(kube, optional=DEVICES, live=live)).has(DEVICES):
        live.notes.append("DRA's devices are left out: their slices, classes or claims can't be listed")


async def read_ties(kube: Client, live: Live) -> None:
    """Reads what else decides where a pod goes, and who may be evicted."""
    await read(kube, optional=TIES, live=live)
    if not live.has(resources.PLACED_BY):
        live.notes.append("volumes or disruption budgets are left out: they can't be listed")


class NotInstalled(KubeError):
    """The cluster lacks gpuyard's CRDs."""


def not_installed(kube: Client, resource: Resource) -> NotInstalled:
    return NotInstalled(f"{kube.config.server} has no {resource.plural}; is gpuyard installed?")


async def listed(kube: Client, resource: Resource, namespace: str | None = None) -> list[Object]:
    try:
        return await kube.list(resource, namespace)
    except ApiError as error:
        if error.status == 404 and resource.api_version == names.API_VERSION:
            raise not_installed(kube, resource) from None
        raise


async def get_job(kube: Client, name: str, namespace: str) -> Object:
    if job := await kube.find(resources.GPU_JOBS, name, namespace):
        return job
    raise no_such_job(name, namespace)


def no_such_job(name: str, namespace: str) -> KubeError:
    return KubeError(f"there is no job {name} in the namespace {namespace}; try `gpuyard list -A`")


async def who_am_i(kube: Client) -> str:
    """The name that the API server knows the caller by."""
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    reply = await kube.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
    return str(reply["status"]["userInfo"]["username"])


def _denied(error: KubeError) -> bool:
    return isinstance(error, NotInstalled) or (isinstance(error, ApiError) and error.status in (403, 404))
