"""Which of the libraries' errors reach the log."""

import subprocess
import sys

import pytest

SCRIPT = """
import asyncio, gc, sys
from kopf._cogs.aiokits.aiotoggles import ToggleSet
from kopf._cogs.clients import watching
from kopf._cogs.clients.watching import streaming_block
from gpuyard.controller.logs import log_as_json

async def ours():
    raise RuntimeError("a defect")

async def kopfs():
    generator = streaming_block(resource=None, namespace=None).gen
    (await anext(generator)).set_exception(RuntimeError("closed twice"))
    asyncio.ensure_future(generator.aclose())

async def watch():
    async with streaming_block(resource=None, namespace=None, operator_paused=ToggleSet(any)):
        yield

async def abandoned():
    circle = [watch()]
    circle.append(circle)
    await anext(circle[0])
    await asyncio.sleep(0)

kept = []

async def left_until_the_exit():
    async def endless(**_):
        yield {}
    watching.continuous_watch = endless
    for _ in range(30):
        kept.append(watching.infinite_watch(
            settings=None, resource=None, namespace=None, operator_paused=ToggleSet(any)
        ))
        await anext(kept[-1])

async def our_task():
    await asyncio.Future()

async def main():
    asyncio.ensure_future(globals()[sys.argv[1]]())
    for _ in range(10):
        await asyncio.sleep(0)
        gc.collect()

if sys.argv[2] == "json":
    log_as_json()
asyncio.run(main())
"""


def logged(whose, how):
    return subprocess.run([sys.executable, "-c", SCRIPT, whose, how], capture_output=True, text=True).stderr


@pytest.mark.parametrize(("whose", "error"), [("ours", "never retrieved"), ("our_task", "was destroyed")])
def test_our_own_errors_in_tasks_are_logged(whose, error):
    assert error in logged(whose, "json")


@pytest.mark.parametrize(
    ("whose", "error"),
    [
        ("kopfs", "never retrieved"),
        ("abandoned", "was destroyed"),
        ("abandoned", "already running"),
        ("left_until_the_exit", "during closing"),
    ],
)
def test_an_error_in_clearing_up_after_kopf_is_left_out(whose, error):
    assert error in logged(whose, "plain")
    assert logged(whose, "json") == ""
