"""The jobs on which the engine fails. This outlives terms, since each such failure ends one."""

from dataclasses import replace

from gpuyard.api import names
from gpuyard.engine.faults import JobFault
from gpuyard.engine.record import Phase, Reason, Record
from gpuyard.kube import Object

_Edition = tuple[int, str]


class Quarantine:
    def __init__(self) -> None:
        self._suspects: set[str] = set()
        self._last: JobFault | None = None
        self._held: dict[str, tuple[_Edition, str]] = {}

    def note(self, fault: JobFault, jobs: dict[str, Object]) -> None:
        """One failure may come of a state that a fresh start mends, so a job is held at its second.

        If one like it fails next, so would the rest of its line, and they are all held at once.
        """
        held: list[str] = []
        if self._last and fault.uid in self._last.alike:
            held = [fault.uid, *fault.alike]
        elif fault.uid in self._suspects:
            held, self._last = [fault.uid], fault
        self._suspects.add(fault.uid)
        self._held |= {uid: (_edition(jobs[uid]), fault.problem) for uid in held if uid in jobs}

    def record(self, job: Object, stored: Record | None) -> Record | None:
        """What a job that is held shows; None for any other. An edit or a new retry token releases it."""
        uid = job["metadata"]["uid"]
        if uid not in self._held:
            return None
        edition, problem = self._held[uid]
        if edition != _edition(job):
            self.forget(uid)
            return None
        message = (
            f"gpuyard cannot schedule it: {problem}. That is a defect in gpuyard; to try again, "
            f"edit the job or set the annotation {names.RETRY_ANNOTATION} to a new value"
        )
        record = stored or Record()
        if record.phase is Phase.PENDING:
            record = replace(record, reason=Reason.INVALID_SPEC, expected_start=None)
        return record if record.phase.finished else replace(record, message=message)

    def forget(self, uid: str) -> None:
        self._suspects.discard(uid)
        if self._held.pop(uid, None):
            self._last = None


def _edition(job: Object) -> _Edition:
    meta = job["metadata"]
    return meta["generation"], meta.get("annotations", {}).get(names.RETRY_ANNOTATION, "")
