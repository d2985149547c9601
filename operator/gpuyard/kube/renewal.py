"""Keeps one client's credentials fresh. The last good ones serve for as long as no better can be had."""

import asyncio
import contextlib
import logging
import threading
import time
from concurrent.futures import Future
from dataclasses import replace

from gpuyard.kube.config import Config
from gpuyard.kube.errors import ConfigError

_BRIEFLY = 0.5
_RETRY_SECONDS = 5
_log = logging.getLogger(__name__)


class Renewal:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.trouble = ""
        """Why the last try failed."""
        self._trying: Future[None] = Future()
        self._trying.set_result(None)

    async def when_due(self) -> None:
        """A slow plugin holds up no request for long: the credentials in hand are likely still good."""
        if time.time() >= self.config.expires and self._trying.done():
            self._begin()
            await self._wait(_BRIEFLY)

    async def after_refusal(self, refused: Config, patience: float | None) -> bool:
        """Whether there are other credentials now."""
        if not self._differs(refused):
            if self._trying.done() and (not self.trouble or time.time() >= self.config.expires):
                self._begin()
            await self._wait(patience)
        return self._differs(refused)

    def _differs(self, other: Config) -> bool:
        return (self.config.authorization, self.config.identity) != (other.authorization, other.identity)

    def _begin(self) -> None:
        self._trying = Future()
        self._trying.set_running_or_notify_cancel()  # so it outlasts a request that gives up on it
        # Not a pool: a plugin that hangs must not keep the process from exiting.
        threading.Thread(target=self._renew, args=(self._trying,), daemon=True).start()

    async def _wait(self, patience: float | None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await asyncio.wrap_future(self._trying)

    def _renew(self, trying: Future[None]) -> None:
        stale = self.config
        try:
            fresh = stale.reload()
            # A kubeconfig that now names another cluster must not move a running client there.
            if fresh.server != stale.server:
                raise ConfigError(f"the kubeconfig now names another server, {fresh.server}")
            if (stale.authorization or stale.identity) and not (fresh.authorization or fresh.identity):
                raise ConfigError("the kubeconfig no longer has any")
            if (fresh.identity, fresh.ca) != (stale.identity, stale.ca):
                fresh.api_client()  # raises if they can't be loaded
            self.config, self.trouble = fresh, ""
        except ConfigError as error:
            if str(error) != self.trouble:
                _log.warning("cannot renew the credentials; keeping the last good ones: %s", error)
            self.config, self.trouble = replace(stale, expires=time.time() + _RETRY_SECONDS), str(error)
        finally:
            trying.set_result(None)
