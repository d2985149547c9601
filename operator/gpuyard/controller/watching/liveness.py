"""Tells a stuck scheduling loop or watch from an idle one, for /healthz.

Silence is counted in ticks of this process and not by a clock, so a pause of the whole process is none.
A watch's silence counts only while the API server answers, and can serve that kind: no restart would
bring that back.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass

from gpuyard.controller.leading.leadership import LeaderClient
from gpuyard.controller.watching.feed import Feed
from gpuyard.kube import ApiError

LOOP_PATIENCE = 30
WATCH_PATIENCE = 90
"""Seconds. Enough for a watch to give up one dead connection and see the next one through."""
REFUSAL_PATIENCE = 15
"""For a kind that the API server says is forbidden or unknown."""
GRACE = 30
"""How long a problem may last before the leader gives way."""
ASK_EVERY = 5


@dataclass(slots=True)
class _Pulse:
    progress: int = 0
    silent: int = 0
    error: ApiError | None = None
    """What the API server said when it was last asked for a watch's kind during this silence."""
    unexcused: int = 0

    def take(self, progress: int, *, expected: bool) -> None:
        self.silent = self.silent + 1 if expected and progress == self.progress else 0
        self.progress = progress
        if not self.silent:
            self.error = None
        excused = not self.silent or (self.error and self.error.transient)
        self.unexcused = 0 if excused else self.unexcused + 1


class Vitals:
    def __init__(self, kube: LeaderClient, feeds: Iterable[Feed], cycle_is_due: Callable[[], bool]) -> None:
        self._kube = kube
        self._cycle_is_due = cycle_is_due
        self._loop = _Pulse()
        self._watches = {feed: _Pulse() for feed in feeds}
        self.cycles = 0
        self.ended = False
        """Its term is ending, and nothing is measured any more."""

    def silent_kinds(self) -> list[str]:
        return [feed.resource.plural for feed, own in self._watches.items() if own.silent >= WATCH_PATIENCE]

    def doubt(self) -> None:
        """The API server was away, for however short a time, and may be back with a restored etcd."""
        for feed in self._watches:
            feed.doubted.set()

    def problem(self) -> str:
        if self._loop.silent >= LOOP_PATIENCE:
            return f"the scheduling loop has been due for {self._loop.silent} s and has not run"
        for feed, watch in self._watches.items():
            if watch.error and watch.unexcused >= REFUSAL_PATIENCE:
                return f"cannot read {feed.resource.plural}: {watch.error}"
        kinds = [f.resource.plural for f, own in self._watches.items() if own.unexcused >= WATCH_PATIENCE]
        if kinds:
            return f"the API server answers, but the watch of {', '.join(kinds)} is silent"
        return ""

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._take_pulses())
                for feed, watch in self._watches.items():
                    tasks.create_task(self._inquire(feed, watch))
        finally:
            self.ended = True

    async def _inquire(self, feed: Feed, watch: _Pulse) -> None:
        while True:
            await asyncio.sleep(ASK_EVERY)
            if watch.silent > (WATCH_PATIENCE // 2 if feed.listed.is_set() else 0):
                watch.error = await self._ask_for(feed.resource.path())

    async def _ask_for(self, path: str) -> ApiError | None:
        try:
            await self._kube.request("GET", path, params={"limit": 1})
        except ApiError as error:
            return error
        nothing = {"watch": "true", "timeoutSeconds": "1", "fieldSelector": "metadata.name=-"}
        try:
            async with aclosing(self._kube.lines(path, params=nothing, timeout=2)) as lines:
                await anext(lines, None)
        except ApiError as error:
            return error if error.status else None  # a watch that only hangs may be this replica's trouble
        return None

    async def _take_pulses(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._loop.take(self.cycles, expected=self._cycle_is_due())
            if not self._kube.in_touch:  # a watch can take long to find that its connection is dead
                self.doubt()
            for feed, pulse in self._watches.items():
                pages = self._kube.pages[feed.resource.path()]
                pulse.take(feed.beats + pages + feed.listed.is_set(), expected=self._kube.in_touch)
