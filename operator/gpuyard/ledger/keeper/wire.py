"""A batch of entries as one line of JSON, with no more of each job than `bookkeeping` reads."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, get_args

from pydantic import TypeAdapter

from gpuyard.engine.model import JobSpec, Task
from gpuyard.engine.record import Record
from gpuyard.hooks import Stored
from gpuyard.ledger.entries import Census, Entry

_KINDS = {kind.__name__: kind for kind in get_args(Entry)}
_OF_A_RECORD = ("team", "runs", "succeeded", "stop", "finished_at", "reason", "message", "idle")


def encode(writer: str, batch: Sequence[tuple[int, Entry]]) -> bytes:
    entries = []
    for number, entry in batch:
        kind = type(entry).__name__
        entries.append((number, kind, _adapter(kind).dump_python(_lean(entry), exclude_defaults=True)))
    # Only the standard library's JSON carries half a surrogate pair, which a user's text may hold.
    return json.dumps({"writer": writer, "entries": entries}, separators=(",", ":"), default=list).encode()


def decode(line: bytes) -> tuple[str, list[tuple[int, Entry]]]:
    """Raises ValueError."""
    try:
        batch = json.loads(line)
        entries = [(int(n), _adapter(kind).validate_python(entry)) for n, kind, entry in batch["entries"]]
        return str(batch["writer"]), entries
    except (LookupError, TypeError) as error:
        raise ValueError(f"this is no batch of entries: {error!r}") from None


@cache
def fingerprint() -> str:
    """Differs between two versions of gpuyard if one may not understand the other's entries."""
    schemas = [_adapter(kind).json_schema() for kind in _KINDS]
    return hashlib.sha256(json.dumps(schemas, sort_keys=True).encode()).hexdigest()[:16]


@cache
def _adapter(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(_KINDS[kind])


def _lean(entry: Entry) -> Entry:
    if isinstance(entry, Census):
        return replace(entry, jobs=tuple(map(_lean_status, entry.jobs)))
    return _lean_status(entry) if isinstance(entry, Stored) else entry


def _lean_status(stored: Stored) -> Stored:
    record = stored.record and Record(**{name: getattr(stored.record, name) for name in _OF_A_RECORD})
    decisions = tuple(replace(decided, job=_lean_job(decided.job)) for decided in stored.decisions)
    return replace(stored, job=stored.job and _lean_job(stored.job), record=record, decisions=decisions)


def _lean_job(job: JobSpec) -> JobSpec:
    tasks = tuple(Task(task.name, ((task.resource, task.gpus),), task.resource) for task in job.tasks)
    return JobSpec(
        job.uid, job.name, job.team, tasks, priority=job.priority, user=job.user, labels=job.labels
    )
