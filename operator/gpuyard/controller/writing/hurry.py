"""Holds pods to the time by which the engine wants them gone, whatever grace period they asked for.

It doesn't depend on who deletes a pod, or on whether anybody does: a job whose status can't be written, or a
Job whose controller doesn't act, must not keep another's GPUs either.
"""

import math
import time

from gpuyard.controller.workqueue import WorkQueue, namespace_in
from gpuyard.controller.writing.writer import Context, Writer
from gpuyard.intake.lenient import time as read_time
from gpuyard.intake.pods import read_pod
from gpuyard.kube import resources

_LOOK_AGAIN = 1.0


class Hurry(Writer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.queue = WorkQueue("hurry", self._look, 8, namespace_in)

    async def _look(self, key: str) -> None:
        pod, cut_at = self._state.pod(key), self._state.cut_at(key)
        if pod is None or pod.finished or cut_at == math.inf:
            return
        left = cut_at - time.time()
        if left <= 0 or (pod.deleted_by or 0) > cut_at + _LOOK_AGAIN:
            namespace, _, name = key.partition("/")
            obj = await self._kube.find(resources.PODS, name, namespace)
            current = read_pod(obj) if obj else None
            if obj and current and current.owner == pod.owner:
                # The API server counts a shortened grace period from the first deletion, a kubelet from now.
                meta = obj["metadata"]
                until = read_time(meta.get("deletionTimestamp")) or time.time()
                began = until - meta.get("deletionGracePeriodSeconds", 0)
                grace = max(math.floor(cut_at - began), 1) if left > 0 else 1
                await self._kube.delete(resources.PODS, name, namespace, uid=meta["uid"], grace=grace)
        if left > 0:
            self.queue.add_later(key, left if pod.deleted_by else min(left, _LOOK_AGAIN))
