"""Which jobs wait for which, and which are the indexes of an array."""

import time
from collections.abc import Callable
from dataclasses import replace

from gpuyard.controller.reading.tracked import Job
from gpuyard.engine.model import JobSpec
from gpuyard.engine.record import Record
from gpuyard.intake.arrays import Index, index_of
from gpuyard.intake.dependencies import Known, cycles, judged, unmet
from gpuyard.intake.lenient import mapping
from gpuyard.intake.lenient import time as read_time


class Relations:
    def __init__(self, named: Callable[[str], Job | None], show_again: Callable[[str], None]) -> None:
        self._named, self._show_again = named, show_again
        self._awaits: dict[str, dict[Job, list[str]]] = {}
        """By namespace, the names that each job has no stored verdict on."""
        self._waiters: dict[str, dict[Job, None]] = {}
        self._cycles: dict[str, dict[str, str]] = {}
        self._tangled: set[str] = set()
        self._index: dict[Job, Index] = {}
        self._indexes: dict[str, dict[int, Job]] = {}
        """By the UID of their array."""
        self.on_index: Callable[[str, Index], None] = lambda namespace, index: None

    def see(self, job: Job) -> None:
        """Call it whenever a job's object has changed, or has gone."""
        self._note_awaited(job, [] if job.deleted else [one.job for one in unmet(job.obj, job.stored)])
        self.wake_waiters(job)
        if old := self._index.pop(job, None):
            self.on_index(job.namespace, old)
            if self._indexes.get(old.array_uid, {}).get(old.number) is job:
                del self._indexes[old.array_uid][old.number]
                if not self._indexes[old.array_uid]:
                    del self._indexes[old.array_uid]
        if new := None if job.deleted else index_of(job.obj):
            self._index[job] = new
            self._indexes.setdefault(new.array_uid, {})[new.number] = job
            self.on_index(job.namespace, new)

    def indexes_of(self, array: Job) -> dict[int, Job]:
        """Anyone may write a job that names an array as its owner, but only in their own name."""
        own = array.namespace, array.obj["spec"].get("user")
        found = self._indexes.get(array.uid, {}).items()
        return {number: job for number, job in found if (job.namespace, job.obj["spec"].get("user")) == own}

    def wake_waiters(self, job: Job) -> None:
        for waiter in self._waiters.get(job.key, ()):
            self._show_again(waiter.uid)

    def awaited(self, job: Job) -> bool:
        """Whether another has yet to store how this one ended. One that is set aside never will."""
        return any(one.array or not one.aside for one in self._waiters.get(job.key, ()))

    def _note_awaited(self, job: Job, names: list[str]) -> None:
        if names == self._awaits.get(job.namespace, {}).get(job, []):
            return
        own = self._awaits.setdefault(job.namespace, {})
        for key in {f"{job.namespace}/{name}" for name in own.pop(job, ())}:
            del self._waiters[key][job]
            if not self._waiters[key]:
                del self._waiters[key]
        for name in names:
            own[job] = names
            self._waiters.setdefault(f"{job.namespace}/{name}", {})[job] = None
        if self._cycles.get(job.namespace) or (names and job.key in self._waiters):
            self._tangled.add(job.namespace)

    def find_cycles(self) -> None:
        while self._tangled:
            namespace = self._tangled.pop()
            old = self._cycles.pop(namespace, {})
            new = cycles({j.name: n for j, n in self._awaits[namespace].items()})
            self._cycles |= {namespace: new} if new else {}
            for name, _ in old.items() ^ new.items():
                if job := self._named(f"{namespace}/{name}"):
                    self._show_again(job.uid)

    def applied(self, job: Job, spec: JobSpec, record: Record | None) -> JobSpec:
        """With its dependencies judged or, for an index, with its array's place in the queue."""

        def find(name: str) -> Known | None:
            other = self._named(f"{job.namespace}/{name}")
            return Known(other.obj, other.stored, other.spec) if other else None

        index = self._index.get(job)
        if index and (array := find(index.array)) and array.obj["metadata"]["uid"] == index.array_uid:
            since = read_time(mapping(array.obj, "status", "scheduler").get("queuedAt"))
            made = read_time(array.obj["metadata"].get("creationTimestamp"))  # Its status may come later.
            spec = replace(spec, created=since or made or spec.created)
        if not job.obj["spec"].get("after"):
            return spec
        cycle = self._cycles.get(job.namespace, {}).get(job.name, "")
        return judged(spec, Known(job.obj, record), find, cycle, time.time())
