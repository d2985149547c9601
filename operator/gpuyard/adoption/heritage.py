"""What a controller's pod leaves to its replacement, which has a new stand-in and would start afresh.

It is in memory only until the heir's status is written, which takes seconds.
"""

from collections import deque
from dataclasses import dataclass, field, replace

from gpuyard.engine.model import JobSpec
from gpuyard.engine.record import Phase, Reason, Record

_FAMILIES, _NODES = 1000, 128
_KEPT_FOR = 600.0
_SETBACKS = (Reason.PODS_READY_TIMEOUT, Reason.POD_EVICTED, Reason.POD_REFUSED, Reason.POD_FAILED)


@dataclass(slots=True)
class _Family:
    refused_on: tuple[str, ...] = ()
    """All its new pods try these last: a refusal is seldom about one pod alone."""
    bequests: deque[Record] = field(default_factory=deque)


class Heritage:
    def __init__(self) -> None:
        self._families: dict[str, _Family] = {}
        self._inherited: dict[str, tuple[str, ...]] = {}

    def note(self, spec: JobSpec, record: Record) -> None:
        """Call it once when a stand-in's run has ended."""
        stop = record.stop
        if not (spec.family and stop and stop.reason in _SETBACKS):
            return
        family = self._families.pop(spec.family, _Family())
        self._families[spec.family] = family
        if len(self._families) > _FAMILIES:
            del self._families[next(iter(self._families))]
        if stop.reason is Reason.POD_REFUSED and record.avoid:
            node, known = record.avoid[-1], family.refused_on
            if node in self._inherited.pop(spec.uid, ()):
                known = ()  # every node with room has refused, so the others get another turn
            family.refused_on = (*(other for other in known if other != node), node)[-_NODES:]
            record = replace(record, avoid=())
        _drop_old(family, stop.at)
        family.bequests.append(record)

    def inherit(self, spec: JobSpec, now: float) -> Record | None:
        """The first record of a new stand-in, unless that is a blank one."""
        family = self._families.get(spec.family)
        if family is None:
            return None
        _drop_old(family, now)
        if family.refused_on:
            self._inherited[spec.uid] = family.refused_on
        heir = Record(retry_token=spec.retry_token, avoid=family.refused_on)
        if not family.bequests:
            return heir if heir.avoid else None
        last = family.bequests.popleft()
        assert last.stop is not None
        avoid = tuple(dict.fromkeys((*heir.avoid, *last.avoid)))
        heir = replace(
            heir,
            avoid=avoid,
            timeouts=last.timeouts,
            evictions=last.evictions,
            refusals=last.refusals,
            unbindable=last.unbindable,
        )
        deactivated = last.phase is Phase.DEACTIVATED or (last.phase.finished and _gave_up(last))
        if not deactivated and (last.requeue_at or 0) <= now:
            return heir
        message = f"it replaces a pod that was stopped: {last.stop.message}"
        heir = replace(heir, reason=last.stop.reason, message=message, requeue_at=last.requeue_at)
        return replace(heir, phase=Phase.DEACTIVATED if deactivated else Phase.PENDING)

    def forget(self, stand_in: str) -> None:
        self._inherited.pop(stand_in, None)


def _gave_up(record: Record) -> bool:
    """An evicted pod has failed, which ends its stand-in in the same step. All but the first then pause."""
    evicted = record.stop is not None and record.stop.reason is Reason.POD_EVICTED
    return evicted and record.evictions > 1 and record.requeue_at is None


def _drop_old(family: _Family, now: float) -> None:
    while family.bequests and (stop := family.bequests[0].stop) and stop.at + _KEPT_FOR < now:
        family.bequests.popleft()
