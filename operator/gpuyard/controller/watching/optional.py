"""Watches a kind that a cluster may not serve, or that the operator may not read."""

import asyncio
from collections.abc import Callable
from typing import Any

import structlog

from gpuyard.controller.watching.feed import Feed
from gpuyard.controller.watching.watches import audit, follow
from gpuyard.kube import ApiError, Client, Object, Resource

_RETRY_SECONDS = 30
_log = structlog.get_logger()


class OptionalFeed(Feed):
    """While it can't be listed it counts as listed and empty, and `missing` says why."""

    def __init__(
        self,
        resource: Resource,
        receive: Callable[[str, Object | None], None],
        changed: Callable[[], None],
        **scope: Any,
    ) -> None:
        """`changed` is called when it is first known whether it is missing, and when that changes."""
        super().__init__(resource, receive, **scope)
        self._told = False
        self._changed = changed
        self.missing = ""

    async def run(self, kube: Client) -> None:
        while not await self._list(kube):
            self.listed.set()
            self.beat()
            await asyncio.sleep(_RETRY_SECONDS)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(follow(kube, self))
            tasks.create_task(audit(kube, self))

    async def _list(self, kube: Client) -> bool:
        kind = f"{self.resource.plural} of {self.resource.api_version}"
        while True:
            try:
                self.replace(await kube.listing(self.resource, **self.scope))
                missing = ""
            except ApiError as error:
                if error.status not in (403, 404):
                    await asyncio.sleep(1)
                    continue
                who = "the cluster does not serve" if error.status == 404 else "the operator may not list"
                missing = f"{who} {kind}"
            if missing != self.missing:
                _log.info(missing or f"now watching {kind}")
            if missing != self.missing or not self._told:
                self.missing, self._told = missing, True
                self._changed()
            return not missing
