"""Keeps disruptions from using up a Job's `backoffLimit`.

The Job controller counts a crashed peer a minute before anyone knows that a node has died. So while a Job is
in gpuyard's care its `backoffLimit` has headroom, and gpuyard does the counting. When the Job's own failures
pass its own limit, the headroom is taken away and the Job controller fails it as usual. Nothing can loop
meanwhile, since its pods are born gated.
"""

import re
from dataclasses import dataclass, replace

from gpuyard.api import names
from gpuyard.intake.lenient import Json, mapping, text

HEADROOM = 100_000
AFTERMATH = 60.0
"""For how many seconds after a disruption the pods that the Job counts as failed are put down to it."""
_USUAL_LIMIT = 6
_LARGEST_LIMIT = 2**30
_NOTED = re.compile(r"limit=(\d{1,9}) excused=(\d{1,9}) earlier=(\d{1,9})")


@dataclass(frozen=True, slots=True)
class Retries:
    limit: int
    """The Job's own."""
    failed: int
    excused: int = 0
    earlier: int = 0
    """The failures of earlier admissions that stand."""

    @property
    def spent(self) -> bool:
        return self.failed - self.excused > self.limit

    def admitted(self) -> "Retries":
        return replace(self, earlier=self.failed - self.excused)

    def disrupted(self) -> "Retries":
        return replace(self, excused=max(self.failed - self.earlier, self.excused))

    def exhausted(self) -> "Retries":
        """Even if its limit was raised after the verdict."""
        return replace(self, limit=max(min(self.limit, self.failed - self.excused - 1), 0))

    def patch(self) -> Json:
        note = f"limit={self.limit} excused={self.excused} earlier={self.earlier}"
        meta = {"annotations": {names.RETRIES_ANNOTATION: note}}
        return {"metadata": meta, "spec": {"backoffLimit": self.limit + HEADROOM}}

    def handing_back(self) -> Json:
        """The patch after which the Job controller counts again."""
        meta = {"annotations": {names.RETRIES_ANNOTATION: None}}
        return {"metadata": meta, "spec": {"backoffLimit": self.limit + self.excused}}


def in_care(job: Json) -> bool:
    return names.RETRIES_ANNOTATION in mapping(job, "metadata", "annotations")


def read_retries(job: Json) -> Retries | None:
    """None for a Job that counts restarts in place, or has no limit to speak of."""
    spec, failed = job["spec"], int(mapping(job, "status").get("failed", 0))
    stated = int(spec.get("backoffLimit", _USUAL_LIMIT))
    if spec["template"]["spec"].get("restartPolicy") != "Never" or stated >= _LARGEST_LIMIT:
        return None
    noted = _NOTED.fullmatch(text(mapping(job, "metadata", "annotations").get(names.RETRIES_ANNOTATION)))
    if noted is None:
        return Retries(stated, failed)
    limit, excused, earlier = map(int, noted.groups())
    edited = stated != limit + HEADROOM
    return Retries(stated if edited else limit, failed, min(excused, failed), min(earlier, failed))
