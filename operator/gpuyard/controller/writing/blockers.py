"""Tells the owners of the jobs that are in a reservation's way."""

from collections.abc import Iterable

from gpuyard.controller.reading.tracked import Job
from gpuyard.controller.writing.writer import Context, Writer
from gpuyard.engine.wording import moment


class Blockers(Writer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._told: dict[str, dict[Job, str]] = {}

    def tell(self, name: str, blockers: Iterable[str]) -> None:
        """`blockers` are all the jobs that are in that reservation's way now."""
        spec, new = self._state.reservations.get(name), {}
        if spec and not self._state.settings.observe_only:
            what = f"the reservation {name}" if spec.team else f"the maintenance window {name}"
            when = f", from {moment(spec.start)}" if spec.start else ""
            text = f"it is in the way of {what}{when}: end it by then, or let it be moved"
            new = dict.fromkeys(filter(None, map(self._jobs.named, blockers)), text)
        old = self._told.pop(name, {})
        self._told |= {name: new} if new else {}
        for job, _ in old.items() ^ new.items():
            job.blocks = min((told[job] for told in self._told.values() if job in told), default="")
            self._jobs.show_again(job.uid)
            if job in new:
                self._events.warn_job(job, "BlocksReservation", new[job])

    def forget_the_deleted(self) -> None:
        for name in self._told.keys() - self._state.reservations.keys():
            self.tell(name, ())
