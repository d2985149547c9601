"""Solves reshuffles on another thread, so that the loop and the watches never wait for the solver."""

import asyncio
import contextlib
import importlib
import threading
from collections.abc import Callable
from concurrent.futures import Future

import structlog

from gpuyard.engine.problem import Problem, Solution

_PROGRAM = "gpuyard.engine.reshuffle.program"
_log = structlog.get_logger()


def _solve(problem: Problem) -> Solution | None:
    solution: Solution | None = importlib.import_module(_PROGRAM).solve(problem)
    return solution


def preload() -> None:
    """Import the solver, which would otherwise make the first answer late. `Solver` reports its absence."""
    with contextlib.suppress(ImportError):
        importlib.import_module(_PROGRAM)


class Solver:
    def __init__(self, solve: Callable[[Problem], Solution | None] = _solve, deadline: float = 2) -> None:
        self._solve = solve
        self._deadline = deadline
        self._turn = asyncio.Lock()
        self._last: Future[Solution | None] | None = None

    async def answer(self, problem: Problem) -> Solution | None:
        """None if the solver is late, broken or missing, or still busy with a question it was late for."""
        try:
            async with asyncio.timeout(self._deadline), self._turn:
                if self._last and not self._last.done():
                    return None
                self._last = Future()
                self._last.set_running_or_notify_cancel()
                # Not a pool: a solver that hangs must not keep the process from exiting.
                threading.Thread(target=self._run, args=(problem, self._last), daemon=True).start()
                return await asyncio.wrap_future(self._last)
        except TimeoutError:
            _log.warning("the solver is late; the greedy plan stands", seconds=self._deadline)
            return None

    def _run(self, problem: Problem, result: Future[Solution | None]) -> None:
        solution = None
        try:
            solution = self._solve(problem)
        except Exception as error:
            _log.warning("the solver failed; the greedy plan stands", error=repr(error))
        finally:
            result.set_result(solution)
