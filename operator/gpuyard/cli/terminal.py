"""This process's standard streams, as those of a command in a container."""

import asyncio
import os
import signal
import sys
import termios
import threading
import tty
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import BinaryIO

from gpuyard.kube.remote import Streams

_STDIN, _STDOUT = 0, 1


@contextmanager
def streams() -> Iterator[Streams]:
    """A terminal is raw meanwhile, so that Ctrl-C goes to the command."""
    terminal = os.isatty(_STDIN) and os.isatty(_STDOUT)
    before = termios.tcgetattr(_STDIN) if terminal else None
    try:
        if terminal:
            tty.setraw(_STDIN, termios.TCSANOW)
        out, err = (partial(_write, stream.buffer) for stream in (sys.stdout, sys.stderr))
        yield Streams(_typed(terminal), out, err, terminal)
    finally:
        with suppress(termios.error):  # it has hung up
            if before:
                termios.tcsetattr(_STDIN, termios.TCSADRAIN, before)


def _write(stream: BinaryIO, data: bytes) -> None:
    stream.write(data)
    stream.flush()


async def _typed(terminal: bool) -> AsyncIterator[bytes | tuple[int, int]]:
    loop, queue = asyncio.get_running_loop(), asyncio.Queue[bytes | tuple[int, int]]()
    room = threading.Semaphore(4)

    def read() -> None:
        """On a thread, since the loop can't wait for a file."""
        with suppress(RuntimeError):  # the loop has ended
            with suppress(OSError):
                while room.acquire() and (data := os.read(_STDIN, 2**15)):
                    loop.call_soon_threadsafe(queue.put_nowait, data)
            loop.call_soon_threadsafe(queue.put_nowait, b"")

    def resize() -> None:
        columns, rows = os.get_terminal_size(_STDOUT)
        queue.put_nowait((columns, rows))

    if terminal:
        resize()
        loop.add_signal_handler(signal.SIGWINCH, resize)
    threading.Thread(target=read, daemon=True).start()
    while one := await queue.get():
        yield one
        if isinstance(one, bytes):
            room.release()
