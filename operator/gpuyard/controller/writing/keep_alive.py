"""Deletes a job whose `gpuyard.io/keep-alive` has stopped changing, as when a shell's terminal is lost.

Only this process's clock is read, so a restart of the operator gives each job its whole time again.
"""

import time

from gpuyard.api import names
from gpuyard.controller.workqueue import WorkQueue, namespace_in
from gpuyard.controller.writing.writer import Context, Writer
from gpuyard.intake.lenient import mapping, number
from gpuyard.kube import Object


class KeepAlive(Writer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._heard: dict[str, tuple[tuple[str, str], float]] = {}
        """By job, its last sign of life and when that runs out."""
        self.queue = WorkQueue("keep alive", self._look, 2, namespace_in)

    def see(self, key: str, obj: Object | None) -> None:
        sign = mapping(obj, "metadata", "annotations").get(names.KEEP_ALIVE_ANNOTATION, "")
        if not (obj and (seconds := number(sign.partition("/")[0]))):
            self._heard.pop(key, None)
        elif (heard := (obj["metadata"]["uid"], sign)) != self._heard.get(key, (None,))[0]:
            self._heard[key] = heard, time.monotonic() + seconds
            self.queue.add(key)

    async def _look(self, key: str) -> None:
        if key in self._heard and (job := self._jobs.named(key)):
            if (left := self._heard[key][1] - time.monotonic()) > 0:
                self.queue.add_later(key, left)
            else:
                await self._delete_job(job)
