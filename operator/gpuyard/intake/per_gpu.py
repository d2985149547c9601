"""A team's `perGpu`: the CPU and memory that a container with GPUs asks for if it states none."""

from collections.abc import Container, Mapping

from gpuyard.api.units import millis
from gpuyard.engine.model import CARD
from gpuyard.intake.cost import amounts
from gpuyard.intake.fractions import part_in
from gpuyard.intake.lenient import Json, mapping, mappings
from gpuyard.intake.tasks import gpu_resources


def with_shares(template: Json, task: Json, shares: Mapping[str, object], offered: Container[str]) -> Json:
    """Takes an effective template. A malformed part stays as it is.

    A fraction gets its part of them. That of `gpuMemory` is not known before its card is, so it gets none.
    """
    spec, part = template["spec"], (part_in(task.get("gpuFraction")) if shares else 0) or CARD
    each = {name: _part_of(name, millis(n), part) for name, n in shares.items() if not _states(spec, name)}
    if (
        not each
        or task.get("gpuMemory") is not None
        or mappings(spec.get("containers")) != spec.get("containers")
    ):
        return template
    containers = [_with_requests(container, each, offered) for container in spec["containers"]]
    return {**template, "spec": {**spec, "containers": containers}}


def _part_of(name: str, thousandths: int, part: int) -> int:
    amount = thousandths * part // CARD
    return amount if name == "cpu" or part == CARD else amount // 1000 * 1000


def _states(holder: Json, name: str) -> bool:
    return any(name in mapping(holder, "resources", side) for side in ("requests", "limits"))


def _with_requests(container: Json, shares: Mapping[str, int], offered: Container[str]) -> Json:
    resources = mapping(container, "resources")
    limits, requests = amounts(mapping(resources, "limits")), resources.get("requests") or {}
    gpus = sum(dict(limits)[name] for name in gpu_resources(limits, offered))
    if not gpus or not isinstance(requests, dict):
        return container
    totals = {name: gpus * each for name, each in shares.items() if not _states(container, name)}
    added = {name: f"{n}m" if n % 1000 else str(n // 1000) for name, n in totals.items()}
    return {**container, "resources": {**resources, "requests": requests | added}} if added else container
