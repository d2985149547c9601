"""The order in which jobs reach the engine when their dry runs are slow."""

import asyncio

from gpuyard.controller.reading import jobs
from gpuyard.engine.model import Settings
from gpuyard.engine.scheduler import Scheduler
from gpuyard.intake.catalog import Catalog
from gpuyard.kube import connect
from tests.controller.yard import job


async def test_overdue_jobs_are_let_in_by_arrival_once_priced_unless_deleted(cluster, monkeypatch):
    monkeypatch.setattr(jobs, "PATIENCE", 0)
    created = [cluster.create(job(f"j{n}")) for n in range(8)]
    async with connect(cluster.kubeconfig) as kube:
        shown = jobs.Jobs(kube, Scheduler(Settings()), Catalog(Settings()), lambda: None)
        for body in created:
            shown.feed.observe(body)
        assert shown.refresh() == []
        assert not shown.held_back

        shown.feed.forget(gone := created.pop(3))
        assert shown.refresh() == [gone["metadata"]["uid"]]
        asking = asyncio.create_task(shown.dry_runs.queue.run())
        await shown.dry_runs.queue.lull(30)
        asking.cancel()
        await asyncio.wait([asking])
        assert shown.refresh() == [body["metadata"]["uid"] for body in created]
