"""Jobs as the dashboard shows them: from their statuses, like `gpuyard list`, and their pods."""

import heapq
from collections.abc import Iterable

from gpuyard.engine.explain.views import View
from gpuyard.engine.model import Pod, PodPhase
from gpuyard.engine.record import Phase, Record
from gpuyard.intake.arrays import index_of, is_array, numbers, size_of
from gpuyard.intake.lenient import Json, mapping, mappings, text, time
from gpuyard.intake.rows import job_row, key_of
from gpuyard.intake.status import read_record
from gpuyard.web.sight import Sight

MOST_LISTED = 300
_ORDER = {phase.value: at for at, phase in enumerate((Phase.ADMITTED, Phase.RUNNING, Phase.PENDING))}


def unready(state: View, uid: str) -> str:
    """`Starting` or `Stuck` for an admitted job whose pods are not all Ready, and otherwise nothing."""
    record = state.record(uid) if uid in state.jobs else Record()
    if not record.entitlement or (record.phase is Phase.RUNNING and record.unready_since is None):
        return ""
    return "Stuck" if any(_pod_state(pod) == "Stuck" for pod in state.pods_of(uid)) else "Starting"


def _pod_state(pod: Pod) -> str:
    if pod.finished:
        return "Succeeded" if pod.phase is PodPhase.SUCCEEDED else "Ended"  # also one that was evicted
    if pod.deleted_by is not None:
        return "Stopping"
    return "Ready" if pod.ready else "Stuck" if pod.problem else "Starting"


def _row(state: View, obj: Json) -> Json:
    row, uid = job_row(obj), obj["metadata"]["uid"]
    words = {Phase.PENDING: "Waiting", Phase.ADMITTED: "Starting"}.get(row["phase"], row["phase"])
    return {
        "name": key_of(obj),
        "state": (row["entitlement"] and unready(state, uid)) or words,
        "created": time(row["created"]),
        "expected_start": time(row["expectedStart"]),
        **{name: row[name] for name in ("team", "user", "gpus", "entitlement", "reason", "message")},
    }


def listed(state: View, jobs: Iterable[Json]) -> Json:
    """Those that run and those that wait, each by age; then the rest, the latest first."""

    def place(obj: Json) -> tuple[int, float, str]:
        rank = _ORDER.get(mapping(obj, "status").get("phase", Phase.PENDING), len(_ORDER))
        created = time(obj["metadata"].get("creationTimestamp")) or 0
        return rank, created if rank < len(_ORDER) else -created, obj["metadata"]["name"]

    found = list(jobs)
    return {
        "total": len(found),
        "rows": [_row(state, obj) for obj in heapq.nsmallest(MOST_LISTED, found, key=place)],
    }


def job(sight: Sight, key: str) -> Json | None:
    obj = next((one for one in sight.jobs() if key_of(one) == key), None)
    if obj is None:
        return None
    state, uid, record = sight.state, obj["metadata"]["uid"], read_record(obj) or Record()
    pods = sorted(state.pods_of(uid), key=lambda pod: (pod.ready or pod.finished, pod.name))
    index = index_of(obj)
    return _row(state, obj) | {
        "uid": uid,
        "priority": state.spec(uid).priority if uid in state.jobs else obj["spec"].get("priority"),
        "adopted": obj["spec"].get("adopted"),
        "finished": record.finished_at,
        "idle_since": record.idle and record.idle.since,
        "attempts": _attempts(record),
        "pods": {
            "total": len(pods),
            "rows": [(pod.name, pod.node, _pod_state(pod), pod.problem) for pod in pods[:MOST_LISTED]],
        },
        "index_of": index and f"{obj['metadata']['namespace']}/{index.array}",
        "array": _array(sight, obj) if is_array(obj) else None,
    }


def _attempts(record: Record) -> list[Json]:
    found: list[Json] = [
        {"number": one.number, "start": one.start, "end": one.end.at, "nodes": one.nodes}
        | {"reason": one.end.reason, "message": one.end.message, "by": one.end.by}
        for one in record.attempts
    ]
    if record.entitlement:
        nodes = list(dict.fromkeys(spot.node for run in record.runs for spot in run.spots))
        found.append({"number": record.attempt, "start": record.runs[0].since, "end": None, "nodes": nodes})
    return found


def _array(sight: Sight, obj: Json) -> Json:
    stored, uid = mapping(obj, "status", "array"), obj["metadata"]["uid"]
    ranges = {result: text(stored.get(result)) for result in ("succeeded", "failed")}
    own = (one for one in sight.jobs() if (index := index_of(one)) and index.array_uid == uid)
    return {
        "total": size_of(obj),
        "running": stored.get("running", 0),
        **{result: len(numbers(written)) for result, written in ranges.items()},
        "ranges": ranges,
        "jobs": listed(sight.state, own),
    }


def failed_on(obj: Json, node: str) -> bool:
    attempts = mappings(mapping(obj, "status").get("attempts"))
    return any(one.get("reason") == "PodFailed" and node in one.get("nodes", ()) for one in attempts)
