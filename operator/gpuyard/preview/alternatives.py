"""What would start now in a waiting job's place, found by giving the engine smaller versions of it."""

import copy
import time
from collections.abc import Iterator

from gpuyard.api import names
from gpuyard.engine.model import Settings
from gpuyard.engine.plan import Action
from gpuyard.engine.wording import count
from gpuyard.intake.lenient import Json, mapping, mappings
from gpuyard.preview.live import Live
from gpuyard.preview.mirror import Mirror

_BUDGET_SECONDS = 5
"""No trial begins after this, so that `why` stays quick on a large cluster."""


def alternatives(live: Live, job: Json, settings: Settings) -> list[str]:
    """For each way of asking for less, the mildest that starts."""
    deadline = time.monotonic() + _BUDGET_SECONDS
    found: list[str] = []
    for versions in (_fewer_replicas(job), _fewer_gpus(job), _anywhere(job)):
        for words, version in versions:
            if time.monotonic() > deadline:
                return found
            if outcome := _outcome(live, version, settings):
                found.append(f"{words} it would start now, {outcome}")
                break
    return found


def _outcome(live: Live, version: Json, settings: Settings) -> str:
    uid = version["metadata"]["uid"]
    jobs = [version if job["metadata"]["uid"] == uid else job for job in live[names.JOB_KIND]]
    mirror = Mirror(settings, live.now, solver=None)
    mirror.show(Live(live.now, live.objects | {names.JOB_KIND: jobs}))
    decisions = mirror.settle()
    entitlement = mirror.state.record(uid).entitlement if uid in mirror.state.jobs else None
    if entitlement is None:
        return ""
    victims = {one.job for one in decisions if one.by == uid and one.action in (Action.EVICT, Action.MOVE)}
    cost = f", displacing {count(len(victims), 'job')}" if victims else ""
    return ("in quota" if entitlement == "InQuota" else "as a borrower") + cost


def _smaller(size: int) -> list[int]:
    """Every size below a small one, and halves of a large one."""
    sizes = []
    while size > 1:
        size = size - 1 if size <= 8 else size // 2
        sizes.append(size)
    return sizes


def _fewer_replicas(job: Json) -> Iterator[tuple[str, Json]]:
    sizes = [task.get("minReplicas", task.get("replicas", 1)) for task in job["spec"]["tasks"]]
    index = sizes.index(max(sizes))
    for size in _smaller(sizes[index]):
        version = copy.deepcopy(job)
        task = version["spec"]["tasks"][index]
        task["replicas"] = task["minReplicas"] = size
        yield f"with {count(size, 'replica')} of {task['name']}", version


def _gpu_amounts(job: Json) -> list[tuple[Json, str]]:
    return [
        (amounts, name)
        for task in job["spec"]["tasks"]
        for container in mappings(mapping(task, "template", "spec").get("containers"))
        for amounts in (mapping(container, "resources", side) for side in ("limits", "requests"))
        for name in amounts
        if ("gpu" in name or "/mig-" in name) and str(amounts[name]).isdecimal()
    ]


def _fewer_gpus(job: Json) -> Iterator[tuple[str, Json]]:
    for size in _smaller(max((int(amounts[name]) for amounts, name in _gpu_amounts(job)), default=0)):
        version = copy.deepcopy(job)
        for amounts, name in _gpu_amounts(version):
            amounts[name] = min(int(amounts[name]), size)
        yield f"with {count(size, 'GPU')} a pod", version


def _anywhere(job: Json) -> Iterator[tuple[str, Json]]:
    if level := mapping(job, "spec", "topology").get("required"):
        spec = job["spec"] | {"topology": {"preferred": level}}
        yield f"with the {level} preferred and not required", job | {"spec": spec}
