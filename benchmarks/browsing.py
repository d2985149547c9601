"""Open dashboards, which ask the operator what the page's script does, as often."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.rig import Rig
from gpuyard.web.reaching import Way, to_leader

TABS = {
    "overview": {"overview": 1, "queue": 1, "usage?hours=24": 60},
    "queue": {"queue": 1},
    "team": {"team?name=full-0": 1, "timeline?hours=24&team=full-0": 60},
    "job": {"job?name=default/running-0": 1, "history?job=default/running-0": 15},
    "node": {"node?name=node-0": 1, "load?name=node-0": 30},
    "search": {"search?name=waiting": 3},
}
"""Each one's documents, with the seconds between two requests. All also ask for `seniority`."""


@contextmanager
def browsing(rig: Rig) -> Iterator[None]:
    """With one tab of each kind open."""

    async def browse() -> None:
        async with to_leader(rig.sandbox.kube) as way, asyncio.TaskGroup() as tasks:
            for feeds in TABS.values():
                for path, pause in (feeds | {"seniority": 5}).items():
                    tasks.create_task(_follow(way, path, pause))

    async def begin() -> asyncio.Task[None]:
        return asyncio.create_task(browse())

    task = rig.sandbox.call(begin())
    yield
    if task.done():
        task.result()
    task.get_loop().call_soon_threadsafe(task.cancel)


async def _follow(way: Way, path: str, pause: float) -> None:
    headers = {"Cache-Control": "max-stale"}
    while True:
        answer = await way.get(f"/api/{path}", headers)
        assert answer.status in (200, 304) and answer.body != b"null", (path, answer.status)
        headers["If-None-Match"] = answer.headers.get("ETag", "")
        await asyncio.sleep(pause)
