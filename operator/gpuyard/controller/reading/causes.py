"""Finds out from a pod's Events why it doesn't start.

A volume that can't be mounted, or a probe that fails, is told nowhere else. Events are too many to watch, so
they are read for a few pods of each job that is slow to be Ready, ever less often.
"""

import asyncio
import time
from collections.abc import Callable

from gpuyard.controller.reading.pods import Pods
from gpuyard.controller.workqueue import WorkQueue
from gpuyard.intake.pod_events import read_cause
from gpuyard.kube import ApiError, Client, resources

_FIRST_LOOK, _LONGEST_PAUSE = 2.0, 30.0
_PODS_OF_A_JOB = 3
_BETWEEN_READS = 0.1


class Causes:
    def __init__(self, kube: Client, pods: Pods, namespace_of: Callable[[str], str]) -> None:
        self._kube = kube
        self._pods = pods
        self._since: dict[str, float] = {}
        self.queue = WorkQueue("causes", self._look, 1, namespace_of)
        pods.on_unready = self._note

    def _note(self, job: str) -> None:
        self._since.setdefault(job, time.monotonic())
        self.queue.add_later(job, _FIRST_LOOK)

    async def _look(self, job: str) -> None:
        for key, uid in self._pods.unready(job)[:_PODS_OF_A_JOB]:
            try:
                events = await self._kube.list(
                    resources.EVENTS, key.partition("/")[0], fields=f"involvedObject.uid={uid}"
                )
            except ApiError as error:
                if error.transient:
                    raise
                events = []
            self._pods.explain(key, uid, read_cause(events))
            await asyncio.sleep(_BETWEEN_READS)
        if self._pods.unready(job):
            waited = time.monotonic() - self._since.setdefault(job, time.monotonic())
            self.queue.add_later(job, min(max(waited / 2, _FIRST_LOOK), _LONGEST_PAUSE))
        else:
            self._since.pop(job, None)
