"""How a watch's silence is counted. tests/faults has what a real operator makes of it."""

import asyncio
from collections import Counter
from types import SimpleNamespace

from gpuyard.controller.watching import liveness
from gpuyard.controller.watching.feed import Feed
from gpuyard.kube import resources


async def test_the_time_of_a_slow_first_listing_is_not_held_against_the_watch(monkeypatch):
    monkeypatch.setattr(liveness, "WATCH_PATIENCE", 2)
    monkeypatch.setattr(liveness, "ASK_EVERY", 3600)
    feed = Feed(resources.GPU_JOBS, print)
    vitals = liveness.Vitals(SimpleNamespace(in_touch=True, pages=Counter()), [feed], lambda: False)

    async def until(condition):
        while not condition():
            await asyncio.sleep(0.01)

    async with asyncio.timeout(30), asyncio.TaskGroup() as tasks:
        pulses = tasks.create_task(vitals.run())
        await until(lambda: "gpujobs is silent" in vitals.problem())
        feed.listed.set()
        await until(lambda: not vitals.problem())
        await until(lambda: "gpujobs is silent" in vitals.problem())
        pulses.cancel()
    assert vitals.silent_kinds() == ["gpujobs"]
