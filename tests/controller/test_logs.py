"""Which of the libraries' errors reach the log."""

import subprocess
import sys

import pytest

SCRIPT = """
import asyncio, sys
from kopf._cogs.clients.watching import streaming_block
from gpuyard.controller.logs import log_as_json

async def ours():
    raise RuntimeError("a defect")

async def kopfs():
    generator = streaming_block(resource=None, namespace=None).gen
    (await anext(generator)).set_exception(RuntimeError("closed twice"))
    asyncio.ensure_future(generator.aclose())

async def main():
    asyncio.ensure_future(globals()[sys.argv[1]]())
    for _ in range(3):
        await asyncio.sleep(0)

if sys.argv[2] == "json":
    log_as_json()
asyncio.run(main())
"""


def logged(whose, how):
    return subprocess.run([sys.executable, "-c", SCRIPT, whose, how], capture_output=True, text=True).stderr


@pytest.mark.parametrize(("whose", "kept"), [("ours", True), ("kopfs", False)])
def test_an_error_in_closing_one_of_kopfs_generators_is_left_out(whose, kept):
    assert "never retrieved" in logged(whose, "plain")
    assert ("never retrieved" in logged(whose, "json")) is kept
