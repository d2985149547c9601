"""From the flags of `submit` to a GpuJob, and from its creation to its start."""

import asyncio
import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pydantic import ValidationError

from gpuyard.api import names
from gpuyard.api.fields import SUBDOMAIN, describe
from gpuyard.api.kinds import GpuJob
from gpuyard.engine.matching import selects
from gpuyard.intake.lenient import Json, mapping, mappings
from gpuyard.intake.selection import label_selector
from gpuyard.intake.ties import claims_of
from gpuyard.kube import ApiError, Client, KubeError, resources
from gpuyard.kube.client import metadata_accept
from gpuyard.preview import live
from gpuyard.views.container import Container, stated
from gpuyard.workloads.references import required

DEFAULT_RESOURCE = "nvidia.com/gpu"
_NAME_LABEL = "kubernetes.io/metadata.name"
_GUESSED = (
    f"warning: you may not list flavors and teams, so {DEFAULT_RESOURCE} is assumed; "
    "if your team has MIG slices or other GPUs, name them with --resource"
)
_HOPELESS = ("InvalidSpec", "NeverFits")


@dataclass(frozen=True)
class Order:
    """A job of one task, as flags give it. What is None or empty is left out."""

    name: str
    container: Container
    spec: Json
    task: Json
    resource: str | None = None
    user: str | None = None

    def manifest(self, namespace: str | None) -> Json:
        """Raises KubeError for what the API server would refuse."""
        if len(self.name) > names.MAX_NAME or not re.fullmatch(SUBDOMAIN, self.name):
            raise KubeError(
                f"the name {self.name!r} must be at most {names.MAX_NAME} lower-case letters, digits and '-'"
            )
        spec = self.spec | {"topology": stated(self.spec.get("topology", {})), "user": self.user}
        try:
            task = self.task | {"template": self.container.template(self.resource or DEFAULT_RESOURCE)}
            job = {
                "apiVersion": names.API_VERSION,
                "kind": names.JOB_KIND,
                "metadata": stated({"name": self.name, "namespace": namespace}),
                "spec": stated(spec) | {"tasks": [stated({"name": "worker"} | task)]},
            }
            GpuJob.model_validate(job)
        except ValueError as error:
            raise KubeError(
                describe(error, "") if isinstance(error, ValidationError) else str(error)
            ) from None
        return job


def generated_name(image: str) -> str:
    stem = re.sub("[^a-z0-9]+", "-", re.split("[:@]", image.rpartition("/")[2])[0].lower())[:40].strip("-")
    return f"{stem or 'job'}-{secrets.token_hex(3)}"


async def completed(kube: Client, order: Order, namespace: str) -> tuple[Json, str]:
    """Its manifest, with what the cluster can tell filled in, and a warning if something was guessed."""
    flavors, team = order.task.get("flavors") or (), order.spec.get("virtualCluster")
    resource = order.resource or await resource_for(kube, flavors, team, namespace)
    job = replace(order, resource=resource, user=order.user or await live.who_am_i(kube)).manifest(namespace)
    return job, _GUESSED if order.container.gpus and not resource else ""


async def create(kube: Client, job: Json) -> Json:
    """A claim or a secret that is known not to exist is refused, unless an earlier job may yet make it."""
    name, namespace = job["metadata"]["name"], job["metadata"]["namespace"]
    pod = job["spec"]["tasks"][0]["template"]["spec"]
    needed = [*((resources.PERSISTENT_VOLUME_CLAIMS, claim) for claim in claims_of(pod)), *required(pod)]
    for resource, wanted in [] if job["spec"].get("after") else needed:
        try:
            await kube.request(
                "GET", resource.path(wanted, namespace), accept=metadata_accept("PartialObjectMetadata")
            )
        except ApiError as error:
            if error.status == 404:
                raise KubeError(
                    f"there is no {resource.kind} {wanted} in the namespace {namespace}"
                ) from None
            if error.status != 403:
                raise
    try:
        return await kube.create(resources.GPU_JOBS, job, strict=True)
    except ApiError as error:
        if error.status == 404 and error.details.get("kind") != "namespaces":
            raise live.not_installed(kube, resources.GPU_JOBS) from None
        if error.status != 409:
            raise
        raise KubeError(f"{namespace}/{name} exists; delete it or choose another name") from None


async def resource_for(kube: Client, flavors: Sequence[str], team: str | None, namespace: str) -> str | None:
    """What a GPU is called on the flavors named or else on the team's; None if those can't be read."""
    found = await live.read(kube, optional=(resources.RESOURCE_FLAVORS, resources.VIRTUAL_CLUSTERS))
    if not found.has([resources.RESOURCE_FLAVORS, *([] if flavors else [resources.VIRTUAL_CLUSTERS])]):
        return None
    offered = {
        flavor["metadata"]["name"]: mapping(flavor, "spec").get("resourceName", DEFAULT_RESOURCE)
        for flavor in found[names.FLAVOR_KIND]
    }
    labels = None if flavors or team else await _labels_of(kube, namespace)
    usable = flavors or [
        quota["flavor"]
        for one in found[names.TEAM_KIND]
        if (one["metadata"]["name"] == team if team else _serves(mapping(one, "spec"), namespace, labels))
        for quota in mappings(mapping(one, "spec").get("quotas"))
    ]
    choices = [offered[name] for name in usable if name in offered]
    return str(choices[0]) if choices and (flavors or DEFAULT_RESOURCE not in choices) else DEFAULT_RESOURCE


async def _labels_of(kube: Client, namespace: str) -> Json | None:
    try:
        return mapping(await kube.get(resources.NAMESPACES, namespace), "metadata", "labels")
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return None


def _serves(team: Json, namespace: str, labels: Json | None) -> bool:
    """Without the namespace's labels, only a selector that asks for no more than its name can be judged."""
    if namespace in team.get("namespaces", ()):
        return True
    if team.get("namespaceSelector") is None:
        return False
    selector = label_selector(team["namespaceSelector"])
    judged = labels is not None or all(one.key == _NAME_LABEL for one in selector)
    return judged and selects(selector, labels or {_NAME_LABEL: namespace})


async def started(
    kube: Client, name: str, namespace: str, tell: Callable[[str], None], *, messages: bool = False
) -> Json:
    """The job once it runs or has succeeded; raises KubeError if it won't unless someone steps in.

    It tells each new reason or, with `messages`, also each new message.
    """
    told = None
    while True:
        job = await live.get_job(kube, name, namespace)
        status = job.get("status", {})
        phase, reason = status.get("phase"), status.get("reason")
        text = ": ".join(filter(None, (reason or phase, status.get("message"))))
        if phase in ("Failed", "Deactivated", "Suspended") or reason in _HOPELESS:
            raise KubeError(f"{name} was submitted but is not going to start: {text}")
        if phase and (news := (phase, reason, messages and text)) != told:
            told = news
            tell(text)
        if phase in ("Running", "Succeeded"):
            return job
        await asyncio.sleep(0.5)
