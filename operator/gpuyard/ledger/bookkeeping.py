"""Turns one job's decisions and stored records into spans and events. No I/O.

Whatever it hears is compared with the spans that the job already has, so hearing something twice changes
nothing, and a record mends whatever decisions were missed.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from gpuyard.engine.model import JobSpec, Labels, in_gpus
from gpuyard.engine.plan import Action
from gpuyard.engine.record import Entitlement, Reason, Record, Run, Spot, Stage
from gpuyard.hooks import Decided, Stored

ALLOCATE = "Allocate"
_RESERVED = "reservation:"
_ENDS = (Action.EVICT, Action.MOVE, Action.RELEASE)
_ENDED_BY = {Reason.PREEMPTED: Action.EVICT, Reason.MOVED: Action.MOVE}
_MISSED = "it ended while nothing was recorded"


@dataclass(slots=True)
class Span:
    """A stretch of time for which one pod held its GPUs on the same terms."""

    job_uid: str
    run: int
    run_started: float
    task: str
    replica: int
    part: int
    """Counts the pod's spans."""
    job: str
    team: str
    person: str
    priority: int
    node: str
    flavor: str
    gpus: int
    exact_gpus: float
    devices: str
    entitlement: str
    reservation: str
    started: float
    ended: float | None = None
    lost: bool = False
    """Its run was evicted or moved."""
    estimated: bool = False

    @property
    def pod(self) -> tuple[int, float, str, int]:
        return self.run, self.run_started, self.task, self.replica


@dataclass(frozen=True, slots=True)
class Cause:
    at: float
    action: str = ""
    """Empty for a change that is no event."""
    reason: str = ""
    message: str = ""
    by: str = ""
    estimated: bool = False


@dataclass(frozen=True, slots=True)
class Event:
    """What happened to a run's pods on one node."""

    cause: Cause
    spans: tuple[Span, ...]


class JobBook:
    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self.spans = sorted(spans, key=lambda span: span.part)
        self.events: list[Event] = []
        self.labels: Labels = ()
        """The job's, if its first span is among the new ones."""
        self._latest = {span.pod: span for span in self.spans}

    def hear(self, stored: Stored) -> None:
        team = stored.record.team if stored.record else ""
        stop = stored.record.stop if stored.record else None
        for decided in stored.decisions:
            # Only the record names a reservation that took a job's place.
            by = decided.by or (stop.by if stop and stop.at == decided.at else "")
            self._decide(replace(decided, by=by), team)
        self.align(stored)

    def align(self, stored: Stored | None, last_heard: float | None = None) -> None:
        """Make the open spans those of the record. After a gap, `last_heard` is when the gap began."""
        record = stored.record if stored else None
        at, guess = stored.at if stored else 0, last_heard is not None
        runs = [run for run in record.runs if run.stage is not Stage.CLAIMED] if record else []
        live = {(run.serial, run.since) for run in runs}
        for key in dict.fromkeys(span.pod[:2] for span in self._open() if span.pod[:2] not in live):
            self._end(key, _ending(record, key[1], at if last_heard is None else last_heard))
        if not (stored and record):
            return
        for run in runs:
            if stored.job:
                self._begin(stored.job, record.team, run, Cause(at, ALLOCATE, Reason.ADMITTED), record)
            done = [s for s in self._open((run.serial, run.since)) if s.pod[2:] in record.succeeded]
            self._close(done, Cause(at, Action.RELEASE, Reason.COMPLETED, "its pod succeeded", "", guess))
            self._recharge(run, Cause(at, estimated=guess), stored.job)

    def _decide(self, decided: Decided, team: str) -> None:
        decision, run = decided.decision, decided.decision.run
        cause = Cause(decided.at, decision.action, decision.reason or "", decision.message, decided.by)
        if decision.action is Action.START:
            self._begin(decided.job, team, run, replace(cause, action=ALLOCATE))
        elif decision.action in _ENDS:
            self._end((run.serial, run.since), cause, decided.job)
        elif decision.action in (Action.PROMOTE, Action.DEMOTE):
            self._recharge(run, cause, decided.job)

    def _open(self, run: tuple[int, float] | None = None) -> list[Span]:
        return [s for pod, s in self._latest.items() if s.ended is None and run in (None, pod[:2])]

    def _add(self, span: Span) -> Span:
        self.spans.append(span)
        self._latest[span.pod] = span
        return span

    def _begin(self, job: JobSpec, team: str, run: Run, cause: Cause, record: Record | None = None) -> None:
        """Open the pods that were never heard of. A record also reopens those that were thought gone."""
        gpus = {task.name: task.gpus for task in job.tasks}
        new, back = [], []
        self.labels = self.labels if self.spans else job.labels if run.spots else ()
        for spot in run.spots:
            pod = (run.serial, run.since, spot.task, spot.replica)
            last = self._latest.get(pod)
            if last is None:
                who = (job.name, team or job.team, _owner(job), job.priority)
                cards = gpus.get(spot.task, 0)
                what = (spot.node, spot.flavor, cards, in_gpus(spot.part) or cards, ",".join(spot.devices))
                terms = (run.entitlement.value, _reservation(spot))
                fields = (job.uid, *pod, 0, *who, *what, *terms, run.since)
                new.append(self._add(Span(*fields)))
            elif record and last.ended is not None and last.estimated and pod[2:] not in record.succeeded:
                back.append(self._add(replace(last, part=last.part + 1, started=last.ended, ended=None)))
        self._note(new, replace(cause, at=run.since))
        self._note(back, replace(cause, estimated=True))

    def _end(self, run: tuple[int, float], cause: Cause, job: JobSpec | None = None) -> None:
        spans = self._open(run)
        self._close(spans, cause, job)
        if spans and cause.action in (Action.EVICT, Action.MOVE):
            for span in self.spans:
                span.lost |= span.pod[:2] == run

    def _close(self, spans: list[Span], cause: Cause, job: JobSpec | None = None) -> None:
        for span in spans:
            span.ended = max(cause.at, span.started)
            span.estimated |= cause.estimated
        self._note([replace(span, priority=job.priority) for span in spans] if job else spans, cause)

    def _recharge(self, run: Run, cause: Cause, job: JobSpec | None) -> None:
        spots = {(spot.task, spot.replica): spot for spot in run.spots}
        turned = []
        for span in self._open((run.serial, run.since)):
            spot = spots.get(span.pod[2:])
            terms = (span.entitlement, span.reservation, span.flavor)
            if spot is None or terms == (run.entitlement, _reservation(spot), spot.flavor):
                continue
            at = max(cause.at, span.started)
            new = self._add(replace(span, part=span.part + 1, started=at, estimated=cause.estimated))
            new.entitlement, new.reservation = run.entitlement.value, _reservation(spot)
            new.flavor, new.priority = spot.flavor, job.priority if job else span.priority
            span.ended = at
            if new.entitlement != span.entitlement:
                turned.append(new)
        action = Action.PROMOTE if run.entitlement is Entitlement.IN_QUOTA else Action.DEMOTE
        self._note(turned, replace(cause, action=action))

    def _note(self, spans: list[Span], cause: Cause) -> None:
        by_place: dict[tuple[str, str], list[Span]] = {}
        for span in spans:
            by_place.setdefault((span.node, span.flavor), []).append(span)
        self.events += [Event(cause, tuple(together)) for together in by_place.values()]


def _owner(job: JobSpec) -> str:
    return job.user or f"namespace:{job.name.partition('/')[0]}"


def _reservation(spot: Spot) -> str:
    return spot.charge.removeprefix(_RESERVED) if spot.charge.startswith(_RESERVED) else ""


def _ending(record: Record | None, started: float, otherwise: float) -> Cause:
    """How a run ended that no decision was heard for. The status remembers only the last stop."""
    if record is None:
        return Cause(otherwise, Action.RELEASE, Reason.DELETED, _MISSED, estimated=True)
    if (stop := record.stop) and stop.at >= started:
        action = _ENDED_BY.get(stop.reason, Action.RELEASE)
        return Cause(stop.at, action, stop.reason, stop.message, stop.by, estimated=True)
    if record.finished_at is not None:
        return Cause(record.finished_at, Action.RELEASE, record.reason or "", record.message, estimated=True)
    return Cause(otherwise, Action.RELEASE, "", _MISSED, estimated=True)
