"""Keys that need attention: the most urgent first, each by one task at a time.

The work is level-triggered. It looks at how things stand, so a key added twice is worked on once, and
work that failed is simply run again after a pause.

Each namespace has a lane of its own. One that is busy alone gets all the workers. Others begin their share
at once, without waiting for those to end, so no backlog and no hanging request holds them up.
"""

import asyncio
import heapq
import itertools
import time
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

import structlog

from gpuyard.kube import ApiError, KubeError
from gpuyard.workloads.refusal import refusal

T = TypeVar("T")
URGENT = -1
"""The rank of work that another namespace may be waiting for. It has as many workers again."""
SLOW = 3.0
"""Seconds without progress after which work counts as hanging."""
UNANSWERED = "the API server is slow to answer in this namespace; an admission webhook may be hanging"
_REQUESTS_OF_A_LANE = 112
_STEPS_AT_ONCE, _FEWEST_STEPS = 96, 16
"""For one key. A namespace may send a few more requests, so that a large gang blocks no small one."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 10.0
_QUIET_FAILURES = 3
_log = structlog.get_logger()


@dataclass(slots=True, eq=False)
class _Lane:
    heap: list[tuple[int, int, str]] = field(default_factory=list)
    working: int = 0
    requests: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_REQUESTS_OF_A_LANE))
    moved_at: float = field(default_factory=time.monotonic)
    trouble: str = ""


@dataclass(slots=True, eq=False)
class Turn:
    """The work on one key."""

    lane: _Lane
    crowd: int
    """How many namespaces were busy when it began."""
    moved_at: float = field(default_factory=time.monotonic)
    task: asyncio.Task[None] | None = None

    def progress(self) -> None:
        """Long work calls this after each step, so as not to count as hanging."""
        now = time.monotonic()
        if now < self.moved_at + SLOW:
            self.lane.moved_at, self.lane.trouble = now, ""
        self.moved_at = now


TURN: ContextVar[Turn] = ContextVar("turn")


async def each(items: Iterable[T], step: Callable[[T], Awaitable[object]]) -> None:
    """Run a step for all items, some at a time. After a failure no more begin, and none is cut short."""
    todo, turn = list(items)[::-1], TURN.get()

    async def lane() -> None:
        try:
            while todo:
                await step(todo.pop())
                turn.progress()
        finally:
            todo.clear()

    lanes = [lane() for _ in range(min(len(todo), max(_STEPS_AT_ONCE // turn.crowd, _FEWEST_STEPS)))]
    for outcome in await asyncio.gather(*lanes, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome


def namespace_in(key: str) -> str:
    return key.partition("/")[0]


class WorkQueue:
    def __init__(
        self,
        name: str,
        work: Callable[[str], Awaitable[None]],
        workers: int,
        namespace_of: Callable[[str], str] = lambda key: "",
        tell: Callable[[str, str], None] = lambda key, trouble: None,
    ) -> None:
        """`tell` hears, repeatedly, why a key's work hangs, fails or can't begin, and "" when it is done."""
        self._name = name
        self._work = work
        self._workers = workers
        self._namespace_of = namespace_of
        self._tell = tell
        self._lanes: dict[str, _Lane] = {}
        self._waiting: dict[str, int] = {}
        self._order = itertools.count()
        self._active: dict[str, Turn] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failures: dict[str, int] = {}
        self._told: dict[str, str] = {}
        self._stirred = asyncio.Event()

    @property
    def crowd(self) -> int:
        """How many namespaces share the workers. Those that hang put no load on anything."""
        return sum(not lane.trouble for lane in self._lanes.values()) or 1

    def trouble(self, namespace: str) -> str:
        return self._lanes[namespace].trouble if namespace in self._lanes else ""

    def add(self, key: str, rank: int = 0) -> None:
        """A lower rank goes first."""
        if self._waiting.get(key, rank + 1) <= rank:
            return
        self._waiting[key] = rank
        if key not in self._active:
            self._push(key, rank)

    def add_later(self, key: str, delay: float, rank: int = 0) -> None:
        """A key has one timer, the earliest that was asked for."""
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(key):
            if timer.when() <= loop.time() + delay:
                return
            timer.cancel()
        self._timers[key] = loop.call_later(delay, self._fire, key, rank)

    def cancel_timer(self, key: str) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()

    def abandon(self, key: str) -> None:
        """Cut work short if it hangs. Its requests may still be carried out."""
        if (turn := self._active.get(key)) and turn.task and time.monotonic() > turn.moved_at + SLOW:
            self._failures.pop(key, None)
            turn.task.cancel()

    async def lull(self, longest: float, namespace: str | None = None) -> None:
        """Wait, for so many seconds at most, until all work is done or hangs; or all of one namespace's."""
        until = time.monotonic() + longest
        while (now := time.monotonic()) < until and any(
            namespace in (None, name) and now < lane.moved_at + SLOW for name, lane in self._lanes.items()
        ):
            await asyncio.sleep(0.01)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._notice_hangs())
                while await self._stirred.wait():
                    self._stirred.clear()
                    self._begin(tasks)
        finally:
            for key in list(self._timers):
                self.cancel_timer(key)

    def _fire(self, key: str, rank: int) -> None:
        del self._timers[key]
        self.add(key, rank)

    def _push(self, key: str, rank: int) -> None:
        if (namespace := self._namespace_of(key)) not in self._lanes:
            self._lanes[namespace] = _Lane()
        heapq.heappush(self._lanes[namespace].heap, (rank, next(self._order), key))
        self._stirred.set()

    def _begin(self, tasks: asyncio.TaskGroup) -> None:
        crowd = self.crowd
        share = max(self._workers // crowd, 1)
        for namespace, lane in list(self._lanes.items()):
            while lane.heap and lane.working < share * (2 if lane.heap[0][0] == URGENT else 1):
                rank, _, key = heapq.heappop(lane.heap)
                if key not in self._active and self._waiting.get(key) == rank:
                    del self._waiting[key]
                    lane.working += 1
                    turn = self._active[key] = Turn(lane, crowd)
                    turn.task = tasks.create_task(self._attempt(key, rank, turn))
            if not lane.working:
                del self._lanes[namespace]

    async def _attempt(self, key: str, rank: int, turn: Turn) -> None:
        TURN.set(turn)
        try:
            await self._work(key)
        except Exception as error:
            self._failed(key, rank, turn.lane, error)
        else:
            turn.progress()
            self._failures.pop(key, None)
        finally:
            turn.lane.working -= 1
            turn.task = None
            del self._active[key]
            self._stirred.set()
            if key in self._waiting:
                self._push(key, self._waiting[key])
            if key not in self._failures and self._told.pop(key, ""):
                self._tell(key, "")

    def _failed(self, key: str, rank: int, lane: _Lane, error: Exception) -> None:
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        if not isinstance(error, KubeError):
            _log.exception("step failed, retrying", step=self._name, key=key)
        elif failures > _QUIET_FAILURES or key in self._told:
            _log.warning("step failed, retrying", step=self._name, key=key, error=str(error))
            if isinstance(error, ApiError) and error.status not in (0, 409):
                lane.trouble = self._told[key] = f"the API server says: {refusal(error)}"
                self._tell(key, lane.trouble)
        self.add_later(key, min(_FIRST_PAUSE * 2 ** min(failures - 1, 10), _LONGEST_PAUSE), rank)

    async def _notice_hangs(self) -> None:
        while True:
            await asyncio.sleep(SLOW / 6)
            since = time.monotonic() - SLOW
            hanging = {key: turn.lane for key, turn in self._active.items() if turn.moved_at < since}
            for lane in {lane for lane in hanging.values() if lane.moved_at < since}:
                lane.trouble = lane.trouble or UNANSWERED
                hanging |= {key: lane for _, _, key in lane.heap if key in self._waiting}
            for key, lane in hanging.items():
                if self._told.get(key, UNANSWERED) == UNANSWERED:
                    self._told[key] = lane.trouble or UNANSWERED
                self._tell(key, self._told[key])
