"""One GpuJob as a row, from the object alone, so that rights in its namespace are enough."""

import time

from gpuyard.engine.model import in_gpus, total_gpus
from gpuyard.intake.arrays import is_array, numbers, progress_text
from gpuyard.intake.cost import pod_requests
from gpuyard.intake.fractions import part_in
from gpuyard.intake.lenient import Json, mapping, mappings, text
from gpuyard.intake.lenient import time as read_time
from gpuyard.intake.placement import read_placement
from gpuyard.intake.tasks import gpu_resources


def key_of(job: Json) -> str:
    return f"{job['metadata'].get('namespace')}/{job['metadata']['name']}"


def team_of(job: Json) -> str:
    return text(mapping(job, "status").get("virtualCluster") or mapping(job, "spec").get("virtualCluster"))


def pod_gpus(task: Json) -> int:
    """A part counts as one."""
    requests = pod_requests(mapping(task, "template", "spec"))
    return next((dict(requests)[name] for name in gpu_resources(requests, ())), 0)


def _gpus(task: Json, places: list[Json]) -> float:
    """The part that `gpuMemory` comes to is known once it has a card."""
    if task.get("gpuMemory") is None:
        return in_gpus(part_in(task.get("gpuFraction"))) or pod_gpus(task)
    spots = (spot for run in read_placement(places) for spot in run.spots if spot.task == task.get("name"))
    return next((in_gpus(spot.part) for spot in spots), 0) or pod_gpus(task)


def adopted_from(job: Json) -> str:
    """What the job stands for, as `kind/name` of each owner; empty for a job that a user wrote."""
    owners = mappings(job["metadata"].get("ownerReferences")) if job["spec"].get("adopted") else []
    return " ".join(f"{owner['kind'].lower()}/{owner['name']}" for owner in owners)


def counts_of(array: Json) -> str:
    stored = mapping(array, "status", "array")
    done, failed = (len(numbers(text(stored.get(result)))) for result in ("succeeded", "failed"))
    return progress_text(array, done, failed, stored.get("running", 0))


def job_row(job: Json) -> Json:
    meta, spec, status = job["metadata"], mapping(job, "spec"), mapping(job, "status")
    tasks = mappings(spec.get("tasks"))
    places = mappings(status.get("placement")) if status.get("entitlement") else []
    return {
        "namespace": meta["namespace"],
        "name": meta["name"],
        "team": team_of(job),
        "user": spec.get("user"),
        "adopted": spec.get("adopted"),
        "phase": status.get("phase", "Pending"),
        "entitlement": status.get("entitlement"),
        "gpus": total_gpus(_gpus(task, places) * task.get("replicas", 1) for task in tasks),
        "priority": spec.get("priority"),
        "reason": status.get("reason"),
        "message": status.get("message", ""),
        "array": status.get("array"),
        "indexes": counts_of(job) if is_array(job) else None,
        "attempt": status.get("attempt", 0),
        "nodes": list(dict.fromkeys(place["node"] for place in places if "node" in place)),
        "expectedStart": status.get("expectedStart"),
        "created": meta.get("creationTimestamp"),
        "age": rough(time.time() - (read_time(meta.get("creationTimestamp")) or 0)),
    }


def rough(seconds: float) -> str:
    """A duration in its two largest units."""
    left = max(int(seconds), 0)
    for unit, size, small, part in (("d", 86400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1)):
        if left >= size:
            rest = left % size // part
            return f"{left // size}{unit}" + (f"{rest}{small}" if rest else "")
    return f"{left}s"
