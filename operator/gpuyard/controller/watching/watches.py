"""Keeps feeds filled: Kopf's handlers for the gpuyard kinds, plain watches for the busy built-in ones.

Neither does more than record. Both are audited against a listing of names, since an object that is deleted
while a watch is down may never get an event, and a watch from before a restore of etcd may just stay silent.
"""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing, suppress
from typing import Any, cast
from weakref import WeakSet

import aiohttp
import kopf
import structlog

from gpuyard.controller.watching.feed import Feed, key_of, name_only, packed, version_of
from gpuyard.kube import ApiError, Client, KubeError, Listing, Object, watch
from gpuyard.kube.decoding import prune

AUDIT_SECONDS = 300
RENEW_SECONDS = 30
"""The API server ends each watch after this long, which shows that an idle one is alive."""
_CATCH_UP = (0, 0.05, 0.2, 0.75, 1, 3)
"""The pauses, in seconds, for which an audit lets a watch bring what it lacks."""
_BETWEEN_AUDITS = 2
_log = structlog.get_logger()


async def follow(kube: Client, feed: Feed, doubt: Callable[[], None] = lambda: None) -> None:
    def broken(version: str) -> None:
        feed.reached(version)
        doubt()

    stream = watch(
        kube,
        feed.resource,
        **feed.scope,
        on_contact=feed.beat,
        on_break=broken,
        renew_seconds=RENEW_SECONDS,
        keep=packed,
    )
    async with aclosing(stream) as events:
        async for event in events:
            if isinstance(event, Listing):
                feed.replace(event)
            elif event.type == "DELETED":
                feed.forget(event.object)
            else:
                feed.observe(event.object)
            del event  # a listing is large, and the next event may be far off


async def audit(kube: Client, feed: Feed) -> None:
    """Now and then, compare the feed with the names and versions that exist, and mend it if it differs."""
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(AUDIT_SECONDS):  # wait_for can swallow a cancellation
                await feed.doubted.wait()
        feed.doubted.clear()
        try:
            if not await _agrees(kube, feed):
                _log.warning("the watch missed changes; listing again", kind=feed.resource.kind)
                feed.replace(await kube.listing(feed.resource, **feed.scope, keep=packed))
        except ApiError as error:
            feed.doubted.set()  # an API server that has just started even refuses what it should allow
            if not error.transient:
                _log.warning("cannot list", kind=feed.resource.kind, error=str(error))
        await asyncio.sleep(_BETWEEN_AUDITS)


async def _agrees(kube: Client, feed: Feed) -> bool:
    reached, names = feed.newest, await _names(kube, feed)
    feed.check(names, reached)
    for pause in _CATCH_UP:
        await asyncio.sleep(pause)
        if feed.confirm(names):
            return True
    return False


async def _names(kube: Client, feed: Feed) -> Listing:
    scope: dict[str, Any] = feed.scope | {"metadata_only": True}
    return await kube.listing(feed.resource, **scope, page_size=250, keep=name_only)


class KopfWatch:
    """Kopf lists and watches one kind. With several, one that failed would leave the others running."""

    def __init__(self, kube: Client, feed: Feed) -> None:
        self._kube = kube
        self._feed = feed
        self._listed: list[Object] | None = None
        """While Kopf lists, what it has found. That comes by name, and jobs must queue as they arrived."""
        self._sessions = AsyncExitStack()
        self._responses = WeakSet[aiohttp.ClientResponse]()
        """Kopf leaves a watch's open when it is cancelled."""
        self._asking = WeakSet[asyncio.Task[Any]]()
        """Kopf's tasks that send requests. It cancels each only once, and one may miss that."""

    async def run(self, claim_signals: Callable[[], None]) -> None:
        """Kopf takes over the process's signals as it starts; `claim_signals` takes them back."""
        registry, kind = kopf.OperatorRegistry(), self._feed.resource
        kopf.on.login(registry=registry)(self._login)
        kopf.on.event(kind.api_version, kind.plural, registry=registry)(self._record)
        tasks = await kopf.spawn_tasks(
            registry=registry,
            settings=_kopf_settings(),
            clusterwide=True,
            standalone=True,
            # Only peering uses it. Left out, Kopf asks for the user's name, and a container's UID has none.
            identity=cast(Any, "gpuyard"),
        )
        claim_signals()
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            # Kopf uses wait_for, which can swallow a cancellation.
            while running := [task for task in (*tasks, *self._asking) if task.cancel()]:
                await asyncio.wait(running, timeout=1)
            await asyncio.gather(*tasks, return_exceptions=True)
            for response in list(self._responses):
                response.close()
            await self._sessions.aclose()
        ended = done.pop()
        if not isinstance(cause := ended.cancelled() or ended.exception(), RecursionError):
            raise KubeError(f"Kopf's watch of {kind.plural} ended: {cause!r}")
        # Kopf decodes with json.loads, which can fail at 1,000 levels, and the API server stores 10,000.
        _log.warning("an object is nested too deeply for Kopf; watching its kind directly", kind=kind.kind)
        self._listed = None
        await follow(self._kube, self._feed, self._feed.doubted.set)

    async def _record(self, event: Any, **_: Any) -> None:
        obj = event["object"]
        obj["metadata"].pop("managedFields", None)
        prune(obj)
        if event["type"] == "DELETED":
            self._feed.forget(obj)
        elif self._listed is None:
            self._feed.observe(obj)
        else:
            self._listed.append(obj)

    async def _login(self, **_: Any) -> kopf.AiohttpSession:
        """Kopf calls it again after a 401, with no pause. A refusal of our client renews the credentials."""
        try:
            await self._kube.request("GET", "/version")
        except ApiError:
            await asyncio.sleep(1)
        session = await self._sessions.enter_async_context(self._kube.session(self._notice))
        return kopf.AiohttpSession(server=self._kube.config.server, aiohttp_session=session)

    async def _notice(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Kopf tells no handler when a listing ends or an idle watch is renewed, but its requests show it."""
        feed, query = self._feed, request.url.query
        self._asking.update(filter(None, [asyncio.current_task()]))
        feed.reached(query.get("resourceVersion") or 0)  # bookmarks reach no handler either
        self._responses.add(response := await send(request))
        if "watch" in query:
            if response.ok:
                response.content.on_eof(feed.beat)
            if self._listed is not None:
                await self._handlers_done(int(query.get("resourceVersion") or 0))
                for obj in sorted(self._listed, key=version_of):
                    feed.observe(obj)
                self._listed = None
                feed.doubted.set()  # the audit finds what is gone, and whether all has come
        elif response.ok and request.url.path.endswith(feed.resource.path()):
            self._listed = self._listed or []
            feed.beats += "continue" in query
        return response

    async def _handlers_done(self, listed_at: int) -> None:
        """Kopf begins to watch while the handlers of what it listed are still to run."""
        with suppress(ApiError, TimeoutError):  # then the audit mends what is missing
            names = (await _names(self._kube, self._feed)).items
            wanted = {key_of(obj) for obj in names if version_of(obj) <= listed_at}
            async with asyncio.timeout(RENEW_SECONDS):
                while wanted := wanted.difference(map(key_of, self._listed or ())):
                    await asyncio.sleep(0.02)


class _NoDiffs(kopf.DiffBaseStorage):
    """Kopf would copy and compare each object on every event, for handlers that we don't have."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


def _kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.process.ultimate_exiting_timeout = None
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.queueing.idle_timeout = 0.2
    settings.queueing.exit_timeout = 0.2
    settings.watching.server_timeout = RENEW_SECONDS
    settings.watching.inactivity_timeout = RENEW_SECONDS + 15
    settings.watching.chunk_size = 500
    settings.networking.request_timeout = 60
    settings.networking.error_backoffs = itertools.repeat(1.0)
    return settings
