"""How a work queue shares its workers between namespaces."""

import asyncio

import pytest

from gpuyard.controller.workqueue import URGENT, WorkQueue, namespace_in


@pytest.fixture
async def begin():
    """Adds keys, whose work never ends, to a queue of 8 workers. Returns those that began."""
    begun = []

    async def work(key):
        begun.append(key)
        await asyncio.Future()

    async def add(namespace, count, rank=0):
        begun.clear()
        for n in range(count):
            queue.add(f"{namespace}/{rank}/{n}", rank)
        for _ in range(5):
            await asyncio.sleep(0)
        return len(begun)

    queue = WorkQueue("test", work, 8, namespace_in)
    serving = asyncio.create_task(queue.run())
    yield add
    serving.cancel()
    await asyncio.wait([serving])


async def test_one_namespace_gets_every_worker_and_later_ones_their_share_at_once(begin):
    assert [await begin(f"ns-{n}", 1000) for n in range(10)] == [8, 4, 2, 2, 1, 1, 1, 1, 1, 1]


async def test_urgent_work_passes_its_own_namespaces_backlog(begin):
    assert (await begin("a", 1000), await begin("a", 1000, URGENT)) == (8, 8)
