"""Naming the job that the engine was working on when it failed, so that the caller can go on without it.

The name is read off the call stack afterwards, so a cycle that succeeds pays nothing for it.
"""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from gpuyard.engine.cluster.jobs import Job, Unit
from gpuyard.engine.cluster.teams import EqualJobs


class JobFault(Exception):
    """A defect in the engine, met on behalf of one job. The state is of no use afterwards."""

    def __init__(self, job: Job, cause: Exception) -> None:
        self.uid = job.spec.uid
        self.alike = frozenset(unit.job.spec.uid for unit in job.gang.line.units) if job.gang.line else ()
        """The waiting jobs that nothing but age tells from it."""
        self.problem = f"{type(cause).__name__}: {cause}"[:200]
        super().__init__(f"{job.spec.name}: {self.problem}")


@contextmanager
def naming_the_job() -> Iterator[None]:
    """Blames the outermost call that was given a job: those further in may be about its victims."""
    try:
        yield
    except Exception as error:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            for name in frame.f_code.co_varnames[: frame.f_code.co_argcount]:
                if job := _job_of(frame.f_locals.get(name)):
                    raise JobFault(job, error) from error
        raise


def _job_of(argument: object) -> Job | None:
    if isinstance(argument, EqualJobs) and argument.units:
        argument = argument.head
    if isinstance(argument, Unit):
        argument = argument.job
    return argument if isinstance(argument, Job) else None
