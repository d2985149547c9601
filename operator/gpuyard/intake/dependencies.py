"""Judges a job's `after` by the stored statuses of the jobs that it names."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from gpuyard.engine.model import JobSpec
from gpuyard.engine.record import Phase, Record
from gpuyard.engine.wording import some
from gpuyard.intake.lenient import Json, mapping, mappings, text
from gpuyard.intake.status import is_over

_VERBS = {"Succeeded": "succeed", "Failed": "fail", "Finished": "finish"}


class Dependency(NamedTuple):
    job: str
    condition: str

    def __str__(self) -> str:
        return f"{self.job}:{self.condition}"


class Known(NamedTuple):
    obj: Json
    record: Record | None
    spec: JobSpec | None = None


def unmet(obj: Json, record: Record | None) -> list[Dependency]:
    """Those that its record has no verdict on."""
    spec = mapping(obj, "spec")
    if not (stated := mappings(spec.get("after"))) or spec.get("adopted") or is_over(obj, record):
        return []
    read = (Dependency(text(one.get("job")), text(one.get("condition")) or "Succeeded") for one in stated)
    return [one for one in dict.fromkeys(read) if not record or str(one) not in record.met]


def judged(spec: JobSpec, own: Known, find: Callable[[str], Known | None], cycle: str, now: float) -> JobSpec:
    """`find` gives a job of its namespace by name."""
    met = list(own.record.met) if own.record else []
    waits: list[str] = []
    ends: list[float | None] = []
    for one in unmet(own.obj, own.record):
        other, verb = find(one.job), _VERBS.get(one.condition, "finish")
        if not (other and other.record and is_over(other.obj, other.record)):
            waits.append(f"{one.job} to {verb}" + ("" if other else " (there is no such job yet)"))
            ends.append(other and _ends_by(other))
        elif one.condition in ("Finished", other.record.phase):
            met.append(str(one))
        else:
            ended = "succeeded" if other.record.phase is Phase.SUCCEEDED else "failed"
            spec = replace(spec, doomed=f"it was to run if {one.job} should {verb}, but that {ended}")
    if waits and cycle:
        spec = replace(spec, invalid=f"spec.after: these jobs wait for each other: {cycle}", lacks="")
    elif waits and (spec.lacks or not spec.invalid):
        until = max(filter(None, ends)) if all(ends) else now
        message = f"it waits for {some(waits)}"
        spec = replace(spec, invalid=message, lacks="Job", lacks_until=until if until > now else None)
    return replace(spec, met=tuple(met)) if met else spec


def _ends_by(job: Known) -> float | None:
    """If it is neither evicted nor retried."""
    record, spec = job.record, job.spec
    if record is None or spec is None or spec.requeues:
        return None
    start, limit = record.expected_start, spec.time_limit
    if record.entitlement:
        start, limit = record.runs[0].since, record.time_limit
    return None if start is None or limit is None else start + limit + spec.grace


def cycles(waiting: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """For each job on a cycle, that cycle in words. Of cycles that share a job, only one is found."""
    graph, found = {job: list(others) for job, others in sorted(waiting.items())}, dict[str, str]()
    while True:
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            ring = error.args[1][::-1]
            words = " after ".join(ring if len(ring) <= 10 else [*ring[:8], "...", ring[0]])
            for job in ring[1:]:
                found[job] = words
                del graph[job]
        else:
            return found
