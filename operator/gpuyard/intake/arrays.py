"""An array's indexes as GpuJobs of their own, and its record as the sum of theirs.

Only the indexes that are next in line have a job. A result is stored in the array's status before that job
may be deleted, and an index with a result gets no other, so none runs twice.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import NamedTuple

from gpuyard.api import names
from gpuyard.api.indexes import spans
from gpuyard.api.job import FIXED_ONCE_PLACED
from gpuyard.engine.model import JobSpec
from gpuyard.engine.record import Phase, Progress, Reason, Record
from gpuyard.intake.dependencies import Known
from gpuyard.intake.lenient import Json, mapping, mappings, number, text
from gpuyard.intake.placement import read_ranges, write_ranges
from gpuyard.intake.status import retry_pending

IN_LINE = 32
"""How many of an array's waiting indexes have a job."""
KEPT = 1000
"""How many of its finished ones keep theirs, and so their logs."""
_OF_THE_WHOLE = ("array", "after", "ttlSecondsAfterFinished")


class Index(NamedTuple):
    array: str
    array_uid: str
    number: int


def is_array(obj: Json) -> bool:
    spec = mapping(obj, "spec")
    return "array" in spec and not spec.get("adopted")


def index_name(array: str, uid: str, index: int) -> str:
    return f"{array[:46].rstrip('.-')}-{hashlib.sha256(uid.encode()).hexdigest()[:5]}-{index}"


def index_of(obj: Json) -> Index | None:
    """Which index of which array a job is, if it is one."""
    meta = mapping(obj, "metadata")
    for owner in mappings(meta.get("ownerReferences")):
        if owner.get("kind") == names.JOB_KIND and owner.get("controller") and not is_array(obj):
            name = text(meta.get("name"))
            found = Index(
                text(owner.get("name")), text(owner.get("uid")), number(name.rpartition("-")[2]) or 0
            )
            return found if index_name(*found) == name else None
    return None


def index_job(array: Json, index: int, token: str) -> Json:
    meta, kind = array["metadata"], {"apiVersion": names.API_VERSION, "kind": names.JOB_KIND}
    own = {
        "name": index_name(meta["name"], meta["uid"], index),
        "namespace": meta["namespace"],
        "labels": {names.ARRAY_LABEL: meta["name"], names.INDEX_LABEL: str(index)},
        "annotations": {names.ROUND_ANNOTATION: token, names.RETRY_ANNOTATION: token},
        "ownerReferences": [kind | {"name": meta["name"], "uid": meta["uid"], "controller": True}],
    }
    return kind | {"metadata": own, "spec": _spec_of_an_index(array)}


def _spec_of_an_index(array: Json) -> Json:
    return {name: value for name, value in array["spec"].items() if name not in _OF_THE_WHOLE}


def following(array: Json, job: Json) -> Json:
    """The spec that an index's job should have: the array's, as far as it can still be changed."""
    wanted, status = _spec_of_an_index(array), mapping(job, "status")
    fixed = FIXED_ONCE_PLACED if status.get("placement") or status.get("finishedAt") else ()
    kept = {name: value for name, value in job["spec"].items() if name in fixed}
    return {name: value for name, value in wanted.items() if name not in fixed} | kept


def round_of(job: Json) -> str:
    return text(mapping(job, "metadata", "annotations").get(names.ROUND_ANNOTATION))


def numbers(ranges: str) -> set[int]:
    with suppress(ValueError):
        return set(read_ranges(ranges, names.MAX_INDEXES + 1))
    return set()


def indexes_of(array: Json) -> list[range]:
    """Empty if they are not valid."""
    with suppress(ValueError):
        return spans(text(mapping(array, "spec", "array").get("indexes")))
    return []


@dataclass(frozen=True)
class Tally:
    array: Json
    token: str
    succeeded: set[int]
    failed: set[int]
    running: list[int]
    waiting: dict[int, Record]
    """Those that have a job, in order."""

    def due(self, in_line: int = IN_LINE) -> list[int]:
        """The indexes that are to get a job now, or to have their failed one restarted."""
        room = min(in_line, self._at_once - len(self.running)) - len(self.waiting)
        return list(islice(self._untouched(), max(room, 0)))

    def beyond_the_limit(self) -> list[int]:
        """Those that wait, and for which a lowered `maxParallel` leaves no room."""
        return list(self.waiting)[max(self._at_once - len(self.running), 0) :]

    def surplus(self, jobs: Mapping[int, Known]) -> list[int]:
        """The finished ones beyond those that keep their jobs: successes first, and of those the earliest."""
        ended = [
            (index in self.failed, (job.record and job.record.finished_at) or 0, index)
            for index, job in jobs.items()
            if index in self.succeeded or index in self.failed
        ]
        return [index for _, _, index in sorted(ended)[:-KEPT]]

    @property
    def _at_once(self) -> int:
        return int(mapping(self.array, "spec", "array").get("maxParallel") or names.MAX_INDEXES)

    def _untouched(self) -> Iterator[int]:
        taken = self.succeeded | self.failed | {*self.running, *self.waiting}
        for index in chain(*indexes_of(self.array)):
            if index not in taken:
                taken.add(index)
                yield index


def tally(array: Json, record: Record, jobs: Mapping[int, Known]) -> Tally:
    retried, before = retry_pending(array, record), record.array or Progress()
    token = array["metadata"]["annotations"][names.RETRY_ANNOTATION] if retried else record.retry_token
    lost = numbers(before.issued) - jobs.keys()
    found = Tally(array, token, numbers(before.succeeded), lost, [], {})
    found.failed.update(() if retried else numbers(before.failed) - jobs.keys())
    for index, job in sorted(jobs.items()):
        own = job.record or Record()
        if own.phase is Phase.SUCCEEDED or index in found.succeeded:
            found.succeeded.add(index)
        elif own.phase in (Phase.FAILED, Phase.DEACTIVATED) and not retry_pending(job.obj, own):
            found.failed.update([index] if round_of(job.obj) == token else ())
        elif own.entitlement:
            found.running.append(index)
        else:
            found.waiting[index] = own
    found.failed.difference_update(found.succeeded)
    return found


def summed_up(spec: JobSpec, old: Record, counts: Tally, now: float) -> Record:
    """The array's record. `spec` is the array's own, with its dependencies judged."""
    if old.phase.finished and not retry_pending(counts.array, old) and old.reason is Reason.DEPENDENCY_FAILED:
        return old
    issued = sorted([*counts.running, *counts.waiting])
    lists = (write_ranges(sorted(one)) for one in (counts.succeeded, counts.failed, issued))
    progress = Progress(next(lists), next(lists), next(lists), len(counts.running))
    phase, reason, message, start = _standing(spec, counts)
    return replace(
        old,
        phase=phase,
        reason=reason,
        message=message,
        expected_start=start,
        team=spec.team,
        array=progress,
        met=spec.met,
        retry_token=counts.token,
        finished_at=(old.finished_at or now) if phase.finished else None,
    )


def _standing(spec: JobSpec, counts: Tally) -> tuple[Phase, Reason | None, str, float | None]:
    message = progress_text(counts.array, len(counts.succeeded), len(counts.failed), len(counts.running))
    if 0 < size_of(counts.array) <= len(counts.succeeded) + len(counts.failed):
        ending = (Phase.FAILED, Reason.POD_FAILED) if counts.failed else (Phase.SUCCEEDED, Reason.COMPLETED)
        return *ending, message, None
    if spec.doomed and not (counts.running or counts.waiting):
        return Phase.FAILED, Reason.DEPENDENCY_FAILED, spec.doomed, None
    if spec.suspend:
        return Phase.SUSPENDED, Reason.SUSPENDED, message, None
    first = next(((index, own) for index, own in counts.waiting.items() if own.reason), None)
    reason, start = (first[1].reason, first[1].expected_start) if first else (None, None)
    if spec.invalid:
        reason = Reason(f"WaitingFor{spec.lacks}") if spec.lacks else Reason.INVALID_SPEC
        message, start = spec.invalid, spec.lacks_until
    elif first:
        message += f"; index {first[0]}: {first[1].message}"
    if counts.running:
        return Phase.RUNNING, Reason.PODS_READY, message, None
    return Phase.PENDING, reason, message, start


def size_of(array: Json) -> int:
    found = indexes_of(array)
    return len(found[0]) if len(found) == 1 else len({*chain(*found)})


def progress_text(array: Json, succeeded: int, failed: int, running: int) -> str:
    total = size_of(array)
    others = {"failed": failed, "running": running, "waiting": total - succeeded - failed - running}
    return f"{succeeded} of {total} succeeded" + "".join(
        f", {n} {word}" for word, n in others.items() if n > 0
    )
