"""SIGTERM and SIGINT end the operator, whatever state it is in."""

import asyncio
import faulthandler
import signal

STOP_SECONDS = 10


class Signals:
    def __init__(self) -> None:
        self.stopping = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._leaving = False
        self.claim()

    def claim(self) -> None:
        """The handler is not the event loop's, since a loop that is blocked would never run it."""
        for number in (signal.SIGINT, signal.SIGTERM):
            self._loop.add_signal_handler(number, lambda: None)  # displaces Kopf's
            signal.signal(number, self._receive)

    def exit_within(self, seconds: float) -> None:
        """If the process is still there by then, it prints where each thread is stuck and exits with 1."""
        if not self._leaving:
            self._leaving = True
            faulthandler.dump_traceback_later(seconds, exit=True)

    def _receive(self, *_: object) -> None:
        self.exit_within(STOP_SECONDS)
        self._loop.call_soon_threadsafe(self.stopping.set)
