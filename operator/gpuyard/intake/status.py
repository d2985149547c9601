"""A job's Record as its status, and back. Nothing is lost on the way, since a restart begins from here."""

from contextlib import suppress
from dataclasses import asdict
from itertools import groupby
from math import ceil

from gpuyard.api import job_status as api
from gpuyard.api.job_status import HeldRoom
from gpuyard.api.names import MAX_PODS, RETRY_ANNOTATION
from gpuyard.api.units import format_time
from gpuyard.engine.record import (
    Attempt,
    Failure,
    Held,
    Idle,
    Phase,
    Progress,
    Reason,
    Record,
    ScaleUp,
    Spot,
    Stage,
    Stockout,
    Stop,
)
from gpuyard.intake.conditions import Fact, observed
from gpuyard.intake.lenient import Json, conditions, mapping, salvage, time
from gpuyard.intake.placement import read_placement, read_ranges, write_placement, write_ranges

_REASONS = {reason.value: reason for reason in Reason}


def job_status(record: Record, obj: Json, now: float) -> Json:
    """The whole status. Empty fields are left out, so it must replace the old one, not be merged into it."""
    stop, failure, awaited = record.stop, record.failure, record.scale_up
    succeeded = groupby(sorted(record.succeeded), lambda pod: pod[0])
    notes = _stated(
        sequence=record.queued[1],
        succeeded={task: write_ranges(replica for _, replica in pods) for task, pods in succeeded},
        refusals=record.refusals,
        unbindable=record.unbindable,
        evictions=record.evictions,
        failure=failure and {"run": failure.serial, "node": failure.node, "lastedSeconds": failure.lasted},
        disruptedAt=_time(record.disrupted_at),
        avoid=list(record.avoid),
        extrasAfter=_time(record.extras_after),
        unreadySince=_time(record.unready_since),
        plannedStart=_time(record.expected_start),
        held=record.held and _write_held(record.held),
        met=list(record.met),
        overdue=record.overdue,
        scaleUp=awaited and {"since": _time(awaited.since), "due": _time(awaited.due)},
        stockouts=[asdict(one) | {"until": _time(one.until)} for one in record.stockouts],
        retryToken=record.retry_token,
    )
    if record.time_limit is not None:
        notes["grantedSeconds"] = record.time_limit
    if record.restarts is not None:
        notes["restarts"] = record.restarts
    return {
        "phase": record.phase.value,
        "attempt": record.attempt,
        "requeue": {"count": record.timeouts} | _stated(at=_time(record.requeue_at)),
        **_stated(
            reason=record.reason and record.reason.value,
            message=record.message,
            virtualCluster=record.team,
            entitlement=record.entitlement and record.entitlement.value,
            failures=record.failures,
            expectedStart=record.expected_start and _time(ceil(record.expected_start)),
            lastStop=stop
            and _stated(reason=stop.reason.value, message=stop.message, at=_time(stop.at), by=stop.by),
            attempts=[_write_attempt(one) for one in record.attempts],
            array=record.array and _write_progress(record.array),
            idle=record.idle and _write_idle(record.idle),
            finishedAt=_time(record.finished_at),
            placement=write_placement(record.runs),
        ),
        "scheduler": {"lastRun": record.serial, "queuedAt": _time(record.queued[0])} | notes,
        **observed(obj, now, *_facts(record)),
    }


def read_record(obj: Json) -> Record | None:
    """None without a status. Of a damaged one, whatever can be read; any sign of having finished counts."""
    stored = mapping(obj, "status")
    if not stored:
        return None
    scalars = {key: value for key, value in stored.items() if key not in ("placement", "conditions")}
    status = salvage(api.JobStatus, scalars) or api.JobStatus()
    notes, requeue = status.scheduler or api.Bookkeeping(), status.requeue or api.Requeue()
    created = mapping(obj, "metadata").get("creationTimestamp")
    finished = conditions(stored).get("Finished", {})
    runs = read_placement(stored.get("placement"))
    phase = _phase(stored, status, finished, bool(runs or status.array))
    ended = time(status.finished_at, finished.get("lastTransitionTime"), created) or 0
    last_run = notes.last_run if "last_run" in notes.model_fields_set else status.attempt
    failure = None if runs or phase.finished else notes.failure
    awaited = notes.scale_up if runs and runs[0].stage is Stage.CLAIMED else None
    return Record(
        phase=phase,
        reason=_REASONS.get(status.reason),
        message=status.message,
        team=status.virtual_cluster,
        attempt=_counter(status.attempt),
        serial=max(_counter(last_run), 0, *(run.serial for run in runs)),
        runs=runs,
        succeeded=_succeeded(notes.succeeded),
        queued=(time(notes.queued_at, created) or 0, notes.sequence),
        failures=_counter(status.failures),
        timeouts=_counter(requeue.count),
        refusals=_counter(notes.refusals),
        unbindable=notes.unbindable,
        restarts=None if notes.restarts is None else _counter(notes.restarts),
        failure=Failure(failure.run, failure.node, failure.lasted_seconds) if failure else None,
        evictions=_counter(notes.evictions),
        disrupted_at=time(notes.disrupted_at),
        requeue_at=time(requeue.at),
        avoid=tuple(notes.avoid),
        extras_after=time(notes.extras_after),
        unready_since=time(notes.unready_since),
        time_limit=notes.granted_seconds,
        expected_start=time(notes.planned_start),
        held=_read_held(notes.held) if notes.held else None,
        stop=_stop(status.last_stop),
        finished_at=ended if phase.finished else None,
        retry_token=notes.retry_token,
        attempts=tuple(_read_attempt(one) for one in status.attempts[-10:] if one.reason in _REASONS),
        met=tuple(notes.met),
        overdue=notes.overdue and not runs,
        idle=_read_idle(status.idle) if status.idle and runs else None,
        scale_up=ScaleUp(time(awaited.since) or 0, time(awaited.due) or 0) if awaited else None,
        stockouts=tuple(
            Stockout(one.flavor, _counter(one.count), time(one.until) or 0, one.message)
            for one in notes.stockouts
        ),
        array=Progress(**status.array.model_dump()) if status.array else None,
    )


def read_displaced(obj: Json) -> list[api.Displaced]:
    named = mapping(obj, "status", "scheduler").get("displaced")
    notes = salvage(api.Bookkeeping, {"displaced": named}) if named else None
    return notes.displaced if notes else []


def retry_pending(obj: Json, record: Record) -> bool:
    """Whether it has a retry token that it has yet to act on."""
    token = mapping(obj, "metadata", "annotations").get(RETRY_ANNOTATION)
    heeds = record.phase is not Phase.SUCCEEDED and not mapping(obj, "spec").get("adopted")
    return heeds and token not in (None, "", record.retry_token)


def is_over(obj: Json, record: Record | None) -> bool:
    return record is not None and record.phase.finished and not retry_pending(obj, record)


def _write_progress(progress: Progress) -> Json:
    lists = _stated(succeeded=progress.succeeded, failed=progress.failed, issued=progress.issued)
    return lists | {"running": progress.running}


def _write_idle(idle: Idle) -> Json:
    times = {"since": _time(idle.since), "foundAt": _time(idle.found)}
    return times | _stated(action=idle.action, demoted=idle.demoted)


def _read_idle(idle: api.Idle) -> Idle | None:
    since, found = time(idle.since), time(idle.found_at)
    return Idle(since, found, idle.action or "", idle.demoted) if since and found else None


def _write_attempt(one: Attempt) -> Json:
    told = _stated(nodes=list(one.nodes), reason=one.end.reason.value, message=one.end.message, by=one.end.by)
    return {"attempt": one.number, "start": _time(one.start), "end": _time(one.end.at)} | told


def _read_attempt(one: api.Attempt) -> Attempt:
    end = Stop(_REASONS[one.reason], one.message, time(one.end) or 0, one.by)
    return Attempt(_counter(one.attempt), time(one.start) or 0, tuple(one.nodes), end)


def _write_held(held: Held) -> Json:
    places = [
        {"task": spot.task, "node": spot.node, "pods": pods}
        | _stated(flavor=spot.flavor, charge=spot.charge, device="".join(spot.devices))
        for spot, pods in held.spots
    ]
    return _stated(
        places=places, start=_time(held.start), hasQuota=held.has_quota, anyCells=held.any_cells
    ) or {"places": []}


def _read_held(held: HeldRoom) -> Held:
    places = (place for place in held.places if 0 < place.pods <= MAX_PODS)
    spots = tuple(
        (
            Spot(
                place.task, 0, place.node, place.flavor, place.charge, (place.device,) if place.device else ()
            ),
            place.pods,
        )
        for place in places
    )
    return Held(spots, time(held.start), held.has_quota, held.any_cells)


def _counter(stored: int) -> int:
    """One that could not be counted on without leaving 64 bits is damaged."""
    return stored if 0 <= stored < 2**61 else 0


def _stated(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}


def _time(moment: float | None) -> str | None:
    return None if moment is None else format_time(moment)


def _facts(record: Record) -> tuple[Fact, ...]:
    finished, stop = record.phase.finished, record.stop
    admitted = bool(record.entitlement or (record.array and record.array.running)) and not finished
    ready = record.phase is Phase.RUNNING and record.unready_since is None
    why_not = record.reason or record.phase
    evicted = Fact("Evicted", False, "NotEvicted")
    if stop and not admitted and not finished:
        evicted = Fact("Evicted", True, stop.reason, stop.message)
    return (
        Fact(
            "Admitted", admitted, Reason.ADMITTED if admitted else why_not, "" if admitted else record.message
        ),
        Fact(
            "PodsReady",
            ready,
            Reason.PODS_READY if ready else "WaitingForPods" if admitted else "NotAdmitted",
        ),
        evicted,
        Fact(
            "Finished",
            finished,
            record.phase if finished else "NotFinished",
            record.message if finished else "",
        ),
    )


def _phase(stored: Json, status: api.JobStatus, finished: Json, placed: bool) -> Phase:
    phase = Phase(status.phase) if status.phase else None
    if phase and phase.finished:
        return phase
    completed = status.reason == Reason.COMPLETED
    if finished.get("status") == "True" or stored.get("finishedAt") or (phase is None and completed):
        return Phase.SUCCEEDED if completed or finished.get("reason") == Phase.SUCCEEDED else Phase.FAILED
    if phase is None:
        return Phase.ADMITTED if placed and status.entitlement else Phase.PENDING
    return Phase.PENDING if phase in (Phase.ADMITTED, Phase.RUNNING) and not placed else phase


def _succeeded(by_task: dict[str, str]) -> frozenset[tuple[str, int]]:
    pods: list[tuple[str, int]] = []
    for task, ranges in by_task.items():
        with suppress(ValueError):
            pods += [(task, replica) for replica in read_ranges(ranges, MAX_PODS - len(pods))]
    return frozenset(pods)


def _stop(stop: api.Stop | None) -> Stop | None:
    if stop is None or stop.reason not in _REASONS:
        return None
    return Stop(_REASONS[stop.reason], stop.message, time(stop.at) or 0, stop.by)
