"""Kubernetes Events, derived from the difference between two stored records."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpuyard.api.units import format_time
from gpuyard.engine.record import Entitlement, Phase, Reason, Record
from gpuyard.engine.wording import count, idle_warning, some
from gpuyard.intake.lenient import Json

_MESSAGE_LENGTH = 1024
WARNINGS = {
    Phase.FAILED,
    Phase.DEACTIVATED,
    Reason.BUDGET_SPENT,
    Reason.IDLE,
    Reason.INVALID_SPEC,
    Reason.NEVER_FITS,
    Reason.NODE_LOST,
    Reason.POD_DELETED,
    Reason.POD_EVICTED,
    Reason.POD_FAILED,
    Reason.POD_REFUSED,
    Reason.PODS_READY_TIMEOUT,
    Reason.PREEMPTED,
    Reason.TIME_LIMIT,
}


@dataclass(frozen=True, slots=True)
class Notice:
    reason: str
    message: str
    occasion: str = ""
    """Tells it from other notices with the same reason in the same attempt."""


def notices(old: Record, new: Record) -> Iterator[Notice]:
    """What users should hear about the step from `old` to `new`."""
    stop = new.stop
    if stop and stop.reason is not Reason.SUSPENDED and not new.phase.finished and _stopped_anew(old, new):
        yield Notice(stop.reason, stop.message, str(int(stop.at)))
    if new.idle and new.idle.action and not (old.idle and old.idle.found == new.idle.found):
        yield Notice(Reason.IDLE, idle_warning(new.idle), str(int(new.idle.found)))
    if new.entitlement and (new.attempt != old.attempt or not old.entitlement):
        yield Notice(Reason.ADMITTED, _placement(new))
    elif new.entitlement and new.entitlement != old.entitlement:
        if new.entitlement is Entitlement.IN_QUOTA:
            yield Notice("Promoted", "now within its team's quota")
        else:
            idle = new.idle if new.idle and new.idle.demoted else None
            text = idle_warning(idle) if idle else "now borrowing: it runs on, but can be evicted"
            yield Notice("Demoted", text, str(int(idle.found)) if idle else "")
    elif new.phase in (Phase.SUCCEEDED, Phase.FAILED, Phase.SUSPENDED, Phase.DEACTIVATED):
        if new.phase != old.phase:
            yield Notice(new.phase, new.message)
    elif new.phase is Phase.PENDING and new.reason and new.reason != old.reason:  # noqa: SIM102
        if not (stop and stop.reason is new.reason):
            yield Notice(new.reason, new.message)


def _stopped_anew(old: Record, new: Record) -> bool:
    return not (old.stop and new.stop and (old.stop.reason, old.stop.at) == (new.stop.reason, new.stop.at))


def _placement(record: Record) -> str:
    gang = record.runs[0]
    nodes = list(dict.fromkeys(spot.node for spot in gang.spots))
    how = "in quota" if gang.entitlement is Entitlement.IN_QUOTA else "borrowing"
    return f"attempt {record.attempt}: {count(len(gang.spots), 'pod')} on {some(nodes, 4)}, {how}"


def event(name: str, subject: Json, notice: Notice, warning: bool, now: float) -> Json:
    return {
        "metadata": {"name": name, "namespace": subject.get("namespace", "default")},
        "involvedObject": subject,
        "type": "Warning" if warning else "Normal",
        "reason": notice.reason,
        "message": notice.message[:_MESSAGE_LENGTH],
        "source": {"component": "gpuyard"},
        "reportingComponent": "gpuyard",
        "firstTimestamp": format_time(int(now)),
        "lastTimestamp": format_time(int(now)),
        "count": 1,
    }
