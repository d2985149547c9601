"""From the flags of `submit` to a GpuJob, and from its creation to its start."""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from gpuyard.api import names, units
from gpuyard.api.fields import SUBDOMAIN, describe
from gpuyard.api.kinds import GpuJob
from gpuyard.engine.matching import selects
from gpuyard.intake.lenient import Json, mapping, mappings
from gpuyard.intake.selection import label_selector
from gpuyard.kube import ApiError, Client, KubeError, resources
from gpuyard.preview import live

DEFAULT_RESOURCE = "nvidia.com/gpu"
_NAME_LABEL = "kubernetes.io/metadata.name"
_HOPELESS = ("InvalidSpec", "NeverFits")


@dataclass(frozen=True)
class Container:
    image: str
    command: Sequence[str] = ()
    gpus: int = 1
    cpu: str | None = None
    memory: str | None = None
    env: Sequence[str] = ()

    def template(self, resource: str) -> Json:
        """Raises ValueError."""
        if not self.image or self.image != "".join(self.image.split()):
            raise ValueError(f"--image {self.image!r} must be the name of an image")
        for flag, amount in (("--cpu", self.cpu), ("--memory", self.memory)):
            if amount is not None and not re.fullmatch(units.QUANTITY, amount):
                raise ValueError(f"{flag} {amount!r} {units.QUANTITY_FORM}")
        limits = _stated({resource: self.gpus or None, "cpu": self.cpu, "memory": self.memory})
        container = {
            "name": "main",
            "image": self.image,
            "command": list(self.command),
            "env": [_variable(pair) for pair in self.env],
            "resources": {"limits": limits} if limits else None,
        }
        return {"spec": {"containers": [_stated(container)]}}


def _variable(pair: str) -> Json:
    name, equals, value = pair.partition("=")
    if not name or not equals:
        raise ValueError(f"--env {pair!r} must be NAME=VALUE")
    return {"name": name, "value": value}


def _stated(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}


def manifest(name: str, namespace: str | None, spec: Json, task: Json) -> Json:
    """Leaves out what is None or empty. Raises ValueError for what the API server would refuse."""
    if len(name) > names.MAX_NAME or not re.fullmatch(SUBDOMAIN, name):
        raise ValueError(
            f"the name {name!r} must be at most {names.MAX_NAME} lower-case letters, digits and '-'"
        )
    job = {
        "apiVersion": names.API_VERSION,
        "kind": names.JOB_KIND,
        "metadata": _stated({"name": name, "namespace": namespace}),
        "spec": _stated(spec | {"topology": _stated(spec.get("topology", {}))})
        | {"tasks": [_stated({"name": "worker"} | task)]},
    }
    try:
        GpuJob.model_validate(job)
    except ValidationError as error:
        raise ValueError(describe(error, "")) from None
    return job


async def resource_for(kube: Client, flavors: Sequence[str], team: str | None, namespace: str) -> str:
    """What a GPU is called on the flavors named or, with none named, on the team's."""
    found = await live.read(kube, optional=(resources.RESOURCE_FLAVORS, resources.VIRTUAL_CLUSTERS))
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


async def started(kube: Client, name: str, namespace: str, tell: Callable[[str], None]) -> Json:
    """The job once it runs or has succeeded; raises KubeError if it won't unless someone steps in."""
    told = None
    while True:
        job = await live.get_job(kube, name, namespace)
        status = job.get("status", {})
        phase, reason = status.get("phase"), status.get("reason")
        text = ": ".join(filter(None, (reason or phase, status.get("message"))))
        if phase in ("Failed", "Deactivated", "Suspended") or reason in _HOPELESS:
            raise KubeError(f"{name} was submitted but is not going to start: {text}")
        if phase and (phase, reason) != told:
            told = (phase, reason)
            tell(text)
        if phase in ("Running", "Succeeded"):
            return job
        await asyncio.sleep(0.5)
