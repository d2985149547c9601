"""Python runs this first in an operator that has this folder on its path, which makes it breakable.

A test breaks a part by creating a file in the folder that $SABOTAGE names, and mends it by removing the file.
"""

import asyncio
import os
import sys
import time
from pathlib import Path

from gpuyard.controller import loop, signals, solver
from gpuyard.controller.watching import liveness, watches
from gpuyard.engine.lifecycle import health
from gpuyard.engine.scheduler import Scheduler

ORDERS = Path(os.environ["SABOTAGE"])
_cycle, _rest, _pods_of = Scheduler.cycle, loop.Loop._rest, health.pods_of


def cycle(*arguments):
    while (ORDERS / "block-the-process").exists():
        time.sleep(0.05)
    if (ORDERS / "fail-every-cycle").exists() and "--pod-name=broken" in sys.argv:
        raise RuntimeError("a fault of the test")
    return _cycle(*arguments)


async def rest(*arguments, **options):
    while (ORDERS / "stall-the-loop").exists():
        await asyncio.sleep(0.05)
    await _rest(*arguments, **options)


def pods_of(state, job, *rest):
    if job.spec.max_retries == 13 and (ORDERS / "fail-on-13-retries").exists():
        raise RuntimeError("a fault of the test")
    return _pods_of(state, job, *rest)


def problem(vitals):
    """On a busy machine the first listings can take longer than an impatient operator would wait."""
    said, starting = _problem(vitals), not all(feed.listed.is_set() for feed in vitals._watches)
    return "" if starting and said.endswith("is silent") else said


Scheduler.cycle, loop.Loop._rest, health.pods_of = cycle, rest, pods_of
solver._PROGRAM = "breakable_solver"
if (ORDERS / "be-impatient").exists():
    watches.RENEW_SECONDS, liveness.WATCH_PATIENCE, liveness.LOOP_PATIENCE = 2, 6, 2
    liveness.ASK_EVERY, liveness.REFUSAL_PATIENCE = 0.5, 2
    _problem, liveness.Vitals.problem = liveness.Vitals.problem, problem
if (ORDERS / "give-way-soon").exists():
    liveness.GRACE, signals.STOP_SECONDS = 1, 4
