"""A team's `perGpu`: the CPU and memory that a container with GPUs asks for if it states none."""

from collections.abc import Container, Mapping

from gpuyard.api.units import millis
from gpuyard.intake.cost import amounts
from gpuyard.intake.lenient import Json, mapping, mappings
from gpuyard.intake.tasks import gpu_resources


def with_shares(template: Json, shares: Mapping[str, object], offered: Container[str]) -> Json:
    """Takes an effective template. A malformed part stays as it is."""
    spec = template["spec"]
    shares = {name: each for name, each in shares.items() if not _states(spec, name)}
    if not shares or mappings(spec.get("containers")) != spec.get("containers"):
        return template
    containers = [_with_requests(container, shares, offered) for container in spec["containers"]]
    return {**template, "spec": {**spec, "containers": containers}}


def _states(holder: Json, name: str) -> bool:
    return any(name in mapping(holder, "resources", side) for side in ("requests", "limits"))


def _with_requests(container: Json, shares: Mapping[str, object], offered: Container[str]) -> Json:
    resources = mapping(container, "resources")
    limits, requests = amounts(mapping(resources, "limits")), resources.get("requests") or {}
    gpus = sum(dict(limits)[name] for name in gpu_resources(limits, offered))
    if not gpus or not isinstance(requests, dict):
        return container
    totals = {name: gpus * millis(each) for name, each in shares.items() if not _states(container, name)}
    added = {name: f"{n}m" if n % 1000 else str(n // 1000) for name, n in totals.items()}
    return {**container, "resources": {**resources, "requests": requests | added}} if added else container
