"""What Kopf's handlers give a feed, against the real API server."""

import asyncio
from contextlib import suppress

from gpuyard.controller.watching.feed import Feed
from gpuyard.controller.watching.watches import KopfWatch, audit
from gpuyard.kube import Client, load_config, resources
from tests.controller.yard import job


class NamesOnly(Client):
    async def listing(self, *args, **options):
        assert options.get("metadata_only"), "the objects did not come through Kopf"
        return await super().listing(*args, **options)


async def test_jobs_come_by_arrival_and_count_as_listed_only_when_all_have(cluster):
    names, seen = list("zmaxb"), asyncio.Queue()
    for name in names:
        cluster.create(job(name))
    feed = Feed(resources.GPU_JOBS, lambda key, obj: seen.put_nowait((key, bool(obj))))
    async with NamesOnly(load_config(cluster.kubeconfig)) as kube, asyncio.TaskGroup() as group:
        tasks = [
            group.create_task(run) for run in (KopfWatch(kube, feed).run(lambda: None), audit(kube, feed))
        ]
        async with asyncio.timeout(30):
            await feed.listed.wait()
            assert [seen.get_nowait() for _ in names] == [(f"default/{name}", True) for name in names]
            cluster.delete("GpuJob", "m")
            assert await seen.get() == ("default/m", False)
        for task in tasks:
            task.cancel()


async def test_a_watch_that_is_cancelled_as_it_begins_leaves_no_response_open(cluster):
    responses, begun = [], asyncio.Event()

    class Slow(KopfWatch):
        async def _notice(self, request, send):
            async def noting(request):
                responses.append(await send(request))
                return responses[-1]

            return await super()._notice(request, noting)

        async def _handlers_done(self, listed_at):
            begun.set()
            await asyncio.Future()

    async with Client(load_config(cluster.kubeconfig)) as kube, asyncio.timeout(30):
        running = asyncio.create_task(Slow(kube, Feed(resources.GPU_JOBS, lambda *_: None)).run(lambda: None))
        await begun.wait()
        running.cancel()
        await asyncio.wait([running])
    assert "watch" in responses[-1].url.query and not any(one.connection for one in responses)


async def test_a_watch_that_misses_its_cancellation_does_not_outlive_its_term(cluster):
    watchers = asyncio.Queue()

    class Deaf(KopfWatch):
        async def _handlers_done(self, listed_at):
            watchers.put_nowait(asyncio.current_task())
            with suppress(asyncio.CancelledError):
                await asyncio.Future()

    async with Client(load_config(cluster.kubeconfig)) as kube, asyncio.timeout(30):
        running = asyncio.create_task(Deaf(kube, Feed(resources.GPU_JOBS, lambda *_: None)).run(lambda: None))
        watcher = await watchers.get()
        running.cancel()
        await asyncio.wait([running])
        ended = watcher.done()
        while watcher.cancel():  # or the test's own loop would never close
            await asyncio.wait([watcher], timeout=0.1)
    assert ended
