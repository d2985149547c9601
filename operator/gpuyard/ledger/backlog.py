"""A bounded queue of entries, and the thread that writes them for as long as it takes.

Adding never waits for the database. When the queue is full, entries are dropped until a census can be
added, and the census marks the gap.
"""

import threading
import time
import uuid
from collections import deque
from collections.abc import Sequence
from itertools import count, islice, takewhile

import structlog

from gpuyard.ledger.entries import Beat, Census, Entry, Queued
from gpuyard.ledger.store import Refused, Store

CAPACITY = 50_000
_BATCH = 500
_GATHER_SECONDS = 0.25
_LONGEST_PAUSE = 5
_log = structlog.get_logger()


class Backlog:
    def __init__(self, store: Store, capacity: int = CAPACITY) -> None:
        self.store = store
        self.lapse = "no operator was recording"
        """Why a census is needed; empty while none is."""
        self.trouble = ""
        """Why the last write failed; empty if it didn't."""
        self._failing_since = 0.0
        self._capacity = capacity
        self._writer = uuid.uuid4().hex
        self._numbers = count(1)
        self._entries: deque[Queued] = deque()
        self._weight = 0
        self._held = False
        self._changed = threading.Condition()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ledger", daemon=True)

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def wants_census(self) -> bool:
        return bool(self.lapse) and self._weight <= self._capacity // 2

    @property
    def failing(self) -> bool:
        """Whether writes have failed for longer than the store may be away."""
        return bool(self.trouble) and time.monotonic() - self._failing_since >= self.store.grace

    def add(self, entry: Entry) -> None:
        with self._changed:
            if isinstance(entry, Census):
                self.lapse = ""
            elif self.lapse:
                return
            elif self._weight >= self._capacity:
                self.lapse = "the database was down or slow for too long"
                _log.warning("the ledger's backlog is full; there will be a gap", ledger=self.store.name)
                return
            elif isinstance(entry, Beat) and self._entries and isinstance(self._entries[-1].entry, Beat):
                self._weight -= _weight(self._entries.pop().entry)
            self._entries.append(Queued(self._writer, next(self._numbers), entry))
            self._weight += _weight(entry)
            self._changed.notify()
        if self._thread.ident is None:
            self._thread.start()

    def hold(self, held: bool) -> None:
        """While it is held nothing is written, so that older history can get in first."""
        with self._changed:
            self._held = held
            self._changed.notify()

    def inherit(self, older: Sequence[Queued]) -> None:
        """What a former leader could not write goes first, in that leader's name."""
        with self._changed:
            known = {one[:2] for one in self._entries}
            new = [one for one in older if one[:2] not in known]
            self._entries.extendleft(reversed(new))
            self._weight += sum(_weight(one.entry) for one in new)

    def close(self, timeout: float = 2) -> list[Queued]:
        """Write what is left, if that is quick. Returns what is left even then."""
        self._closing.set()
        with self._changed:
            self._changed.notify()
        if self._thread.ident is not None:
            self._thread.join(timeout)
        with self._changed:
            return list(self._entries)

    def _run(self) -> None:
        warned, pause = "", _GATHER_SECONDS
        while batch := self._next_batch(pause):
            last_chance = self._closing.is_set()
            try:
                self._write(batch)
            except Exception as error:
                if not self.trouble:
                    self._failing_since = time.monotonic()
                self.trouble = str(error) or type(error).__name__
                if self.failing and self.trouble != warned:
                    _log.warning("cannot write the ledger; scheduling goes on", cause=self.trouble)
                    warned = self.trouble
                pause = min(2 * pause + _GATHER_SECONDS, _LONGEST_PAUSE)
                if last_chance:
                    break
            else:
                if warned:
                    _log.info("the ledger is being written again", ledger=self.store.name)
                self.trouble = warned = ""
                pause = _GATHER_SECONDS if len(self._entries) < _BATCH else 0
        self.store.close()

    def _next_batch(self, pause: float) -> list[Queued]:
        self._closing.wait(pause)
        with self._changed:
            self._changed.wait_for(lambda: (self._entries and not self._held) or self._closing.is_set())
            first = [] if self._held else list(islice(self._entries, _BATCH))
        return list(takewhile(lambda one: one.writer == first[0].writer, first))

    def _write(self, batch: list[Queued]) -> None:
        writer = batch[0].writer
        try:
            ours = self.store.write(writer, [(one.number, one.entry) for one in batch])
        except Refused:  # it would hold up all the rest
            self._forget(writer, float("inf"), "the database refused some entries")
            raise
        self._forget(writer, batch[-1].number, "" if ours else "another operator was recording")

    def _forget(self, writer: str, up_to: float, lapse: str) -> None:
        with self._changed:
            while self._entries and self._entries[0].writer == writer and self._entries[0].number <= up_to:
                self._weight -= _weight(self._entries.popleft().entry)
            if writer == self._writer:
                self.lapse = self.lapse or lapse


def _weight(entry: Entry) -> int:
    """A census only points at records that the operator holds anyway."""
    return 1 + len(entry.jobs) // 10 if isinstance(entry, Census) else 1
