"""Keeps a crash from losing that a run was displaced from its quota.

Whoever got that quota is stored first, and must not wait for another namespace's writes. So each status of
a job in quota names the runs whose own statuses have yet to follow.
"""

from collections.abc import Iterator
from itertools import islice

from gpuyard.controller.reading.tracked import Job
from gpuyard.engine.record import Entitlement, Record
from gpuyard.intake.status import read_displaced
from gpuyard.kube import Object

_MOST_NAMED = 100


class Displaced:
    def __init__(self, jobs: dict[str, Job]) -> None:
        self._jobs = jobs
        self._unstored: dict[Job, None] = {}

    def note(self, job: Job) -> None:
        """One of its unpublished decisions `takes_quota`."""
        self._unstored[job] = None

    def name_in(self, status: Object, job: Job, record: Record) -> None:
        self._unstored = {other: None for other in self._unstored if other.unpublished}
        if self._unstored and any(run.entitlement is Entitlement.IN_QUOTA for run in record.runs):
            entries = (
                {"job": other.uid, "run": one.decision.run.serial, "version": _version(other)}
                for other in self._unstored
                for one in other.unpublished
                if other is not job and one.decision.takes_quota
            )
            if named := list(islice(entries, _MOST_NAMED)):
                status["scheduler"]["displaced"] = named

    def recall(self) -> Iterator[tuple[str, int]]:
        """After a restart: the UIDs and serials that are named, of jobs that nobody has written since."""
        for job in self._jobs.values():
            for one in read_displaced(job.obj):
                if (other := self._jobs.get(one.job)) and _version(other) == one.version:
                    yield one.job, one.run


def _version(job: Job) -> str:
    return str(job.obj["metadata"]["resourceVersion"])
