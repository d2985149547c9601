"""Watches each kind of the table for as long as the cluster has its CRD, and follows edits of the table."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import structlog

from gpuyard.adoption.table import Row, read_table
from gpuyard.api import names
from gpuyard.controller.adopting.stand_ins import StandIns
from gpuyard.controller.watching.optional import OptionalFeed
from gpuyard.controller.writing.writer import Context, Writer
from gpuyard.kube import ApiError, Object, resources

_REQUESTS_CRD = "provisioningrequests.autoscaling.x-k8s.io"
_log = structlog.get_logger()


@dataclass(slots=True)
class _Watch:
    row: Row
    feed: OptionalFeed
    task: asyncio.Task[None]


class ServedKinds(Writer):
    def __init__(self, context: Context, stand_ins: StandIns, requests: OptionalFeed) -> None:
        """The feed of ProvisioningRequests is watched on the same terms."""
        super().__init__(context)
        self._stand_ins, self._workloads = stand_ins, self._jobs.workloads
        self._requests = requests
        self._requests_watch: asyncio.Task[None] | None = None
        self._table: Object | None = None
        self._stale = asyncio.Event()
        self._watches: dict[str, _Watch] = {}
        self._touched: set[str] = set()
        self._begun = asyncio.Event()
        self.crds = OptionalFeed(resources.CRDS, self._see_crd, self._stale.set, metadata_only=True)
        self._config = OptionalFeed(
            resources.CONFIG_MAPS,
            self._see_table,
            self._stale.set,
            namespace=names.SYSTEM_NAMESPACE,
            fields=f"metadata.name={names.KINDS_CONFIG_MAP}",
        )

    async def listed(self, patience: float) -> None:
        """A kind that the API server can't serve must not hold up the others."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await self._begun.wait()
                for watch in list(self._watches.values()):
                    await watch.feed.listed.wait()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for feed in (self.crds, self._config):
                tasks.create_task(feed.run(self._kube))
            for feed in (self.crds, self._config):
                await feed.listed.wait()
            while True:
                self._stale.clear()
                self._arrange(tasks)
                self._begun.set()
                await self._stale.wait()

    def _see_crd(self, name: str, _: Object | None) -> None:
        if name == _REQUESTS_CRD or any(row.crd == name for row in self._workloads.rows.values()):
            self._touched.add(name)
            self._stale.set()

    def _see_table(self, _: str, obj: Object | None) -> None:
        self._table = obj
        self._stale.set()

    def _arrange(self, tasks: asyncio.TaskGroup) -> None:
        rows, faults = read_table(self._table)
        for fault in faults:
            self._complain(f"{fault}. That row is ignored")
        changed, self._workloads.rows = rows != self._workloads.rows, rows
        for kind, watch in list(self._watches.items()):
            may_be_served = watch.row.crd in self._touched and kind not in self._workloads.readable
            if changed or may_be_served or watch.row.crd not in self.crds:
                self._watches.pop(kind).task.cancel()
                if kind not in rows or rows[kind].crd not in self.crds:
                    self._drop(kind)
                if kind in rows and rows[kind].crd == watch.row.crd and watch.row.crd not in self.crds:
                    self._workloads.uninstalled.add(kind)
                    self._stand_ins.see_kind(kind)
        if self._requests_watch and _REQUESTS_CRD in self._touched:
            self._requests_watch.cancel()
            self._requests_watch = None
        if _REQUESTS_CRD in self.crds and not self._requests_watch:
            self._requests_watch = tasks.create_task(self._follow(self._requests))
        self._touched.clear()
        self._workloads.uninstalled &= rows.keys()
        for kind, row in rows.items():
            if kind not in self._watches and row.crd in self.crds:
                self._workloads.uninstalled.discard(kind)
                receive = partial(self._stand_ins.see_object, kind)
                feed = OptionalFeed(row.resource, receive, partial(self._listed, row))
                self._stand_ins.feeds[kind] = feed
                self._watches[kind] = _Watch(row, feed, tasks.create_task(self._follow(feed)))

    async def _follow(self, feed: OptionalFeed) -> None:
        while True:
            try:
                await feed.run(self._kube)
            except* ApiError:  # Its CRD has gone between two requests.
                await asyncio.sleep(1)

    def _listed(self, row: Row) -> None:
        feed = self._watches[row.kind].feed
        if feed.missing:
            self._complain(f"no {row.kind} can join the queue: {feed.missing}")
            self._drop(row.kind)
            return
        self._workloads.readable.add(row.kind)
        for name in self._workloads.names_of(row.kind):
            if name not in feed:
                self._stand_ins.see_object(row.kind, name, None)
        self._stand_ins.see_kind(row.kind)

    def _drop(self, kind: str) -> None:
        self._workloads.readable.discard(kind)
        for name in self._workloads.names_of(kind):
            self._stand_ins.see_object(kind, name, None)

    def _complain(self, message: str) -> None:
        _log.warning("a kind of workload is out of use", why=message)
        if self._table:
            self._events.warn_config(self._table, "BadRow", message)
