"""Keeps feeds filled: Kopf's handlers for the gpuyard kinds, plain watches for the busy built-in ones.

Neither does more than record. Both are audited against a listing, since an object that is deleted while
a watch is down may never get an event, and a watch from before a restore of etcd may just stay silent.
"""

import asyncio
import itertools
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, aclosing, suppress
from typing import Any, cast

import aiohttp
import kopf
import structlog

from gpuyard.controller.watching.feed import Feed
from gpuyard.kube import ApiError, Client, KubeError, Listing, Object, watch
from gpuyard.kube.decoding import ShallowLines

AUDIT_SECONDS = 300
RENEW_SECONDS = 30
"""The API server ends each watch after this long, which shows that an idle one is alive."""
_CATCH_UP_SECONDS = 5
_BETWEEN_AUDITS = 2
_NOTHING = "metadata.name=-"
"""No object can have this name."""
_log = structlog.get_logger()


async def follow(kube: Client, feed: Feed, doubt: Callable[[], None] = lambda: None) -> None:
    def broken(version: str) -> None:
        feed.reached(version)
        doubt()

    stream = watch(
        kube,
        feed.resource,
        labels=feed.labels,
        on_contact=feed.beat,
        on_break=broken,
        renew_seconds=RENEW_SECONDS,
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
    await feed.listed.wait()
    while True:
        await asyncio.sleep(_BETWEEN_AUDITS)
        with suppress(TimeoutError):
            await asyncio.wait_for(feed.doubted.wait(), AUDIT_SECONDS)
        feed.doubted.clear()
        try:
            if not await _agrees(kube, feed):
                _log.warning("the watch missed changes; listing again", kind=feed.resource.kind)
                feed.replace(await kube.listing(feed.resource, labels=feed.labels))
        except ApiError as error:
            if error.transient:
                feed.doubted.set()
            else:
                _log.warning("cannot list", kind=feed.resource.kind, error=str(error))


async def _agrees(kube: Client, feed: Feed) -> bool:
    reached = feed.newest
    names = await kube.listing(
        feed.resource, labels=feed.labels, metadata_only=True, page_size=250, keep=_name
    )
    feed.check(names, reached)
    if feed.confirm(names):
        return True
    await asyncio.sleep(_CATCH_UP_SECONDS)
    return feed.confirm(names)


def _name(obj: Object) -> Object:
    """A large cluster's whole metadata would raise the memory for good."""
    meta = obj["metadata"]
    return {"metadata": {key: meta.get(key) for key in ("name", "namespace", "resourceVersion")}}


class KopfWatches:
    """Kopf lists a kind whenever its watch can't resume, but tells neither when that ends nor what is gone.

    So each of its listings is followed by one of ours, which settles both. Kopf's own is then needed only
    for the version to watch from, and is narrowed to match nothing: it would start a task for each object.
    """

    def __init__(self, kube: Client, feeds: Iterable[Feed], claim_signals: Callable[[], None]) -> None:
        """Kopf takes over the process's signals as it starts; `claim_signals` takes them back."""
        self._kube = kube
        self._claim_signals = claim_signals
        self._relisted = {feed: asyncio.Event() for feed in feeds}
        self._senders: set[asyncio.Task[Any]] = set()
        self._sessions = AsyncExitStack()
        self._ended = False

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for feed, relisted in self._relisted.items():
                group.create_task(self._list_after_kopf(feed, relisted))
            await self._run_kopf()

    async def _list_after_kopf(self, feed: Feed, relisted: asyncio.Event) -> None:
        while True:
            await relisted.wait()
            relisted.clear()
            try:
                feed.replace(await self._kube.listing(feed.resource))
            except ApiError as error:
                _log.warning("cannot list", kind=feed.resource.kind, error=str(error))
                relisted.set()
                await asyncio.sleep(1)

    async def _run_kopf(self) -> None:
        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry)(self._login)
        for feed in self._relisted:
            _register(registry, feed)
        tasks = await kopf.spawn_tasks(
            registry=registry,
            settings=_kopf_settings(),
            clusterwide=True,
            standalone=True,
            # Only peering uses it. Left out, Kopf asks for the user's name, and a container's UID has none.
            identity=cast(Any, "gpuyard"),
        )
        self._claim_signals()
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            ended = done.pop()
            raise KubeError(f"Kopf's {ended.get_name()} ended: {ended.cancelled() or ended.exception()!r}")
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._end_strays()

    async def _end_strays(self) -> None:
        """When one of Kopf's watchers fails, it leaves the others running, which would hold up the exit."""
        self._ended = True
        for task in self._senders:
            task.cancel()
        await asyncio.gather(*self._senders, return_exceptions=True)
        await self._sessions.aclose()

    async def _login(self, **_: Any) -> kopf.AiohttpSession:
        config = self._kube.config
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=config.ssl_context()),
            headers={"User-Agent": "gpuyard"},
            proxy=config.proxy,
            middlewares=(self._send,),
        )
        self._sessions.push_async_callback(session.close)
        return kopf.AiohttpSession(server=config.server, aiohttp_session=session)

    async def _send(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Notice Kopf's listings, and the ends of its watches."""
        if self._ended:
            raise asyncio.CancelledError
        if (sender := asyncio.current_task()) and sender not in self._senders:
            self._senders.add(sender)
            sender.add_done_callback(self._senders.discard)
        listed = next((f for f in self._relisted if request.url.path.endswith(f.resource.path())), None)
        watching = "watch" in request.url.query
        if listed and not watching:
            request.url = request.url.update_query(fieldSelector=_NOTHING)
        elif listed:
            listed.reached(request.url.query.get("resourceVersion") or 0)  # bookmarks reach no handler
        response = await self._send_as_us(request, send)
        if response.status == 401:
            response.release()
            await self._renew_credentials()
            response = await self._send_as_us(request, send)
        if listed and response.ok:
            if watching:
                response.content.on_eof(listed.beat)
                response.content = ShallowLines(response.content)  # type: ignore[assignment]
            else:
                self._relisted[listed].set()
        return response

    async def _send_as_us(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        config = self._kube.config
        request.headers.update(config.headers())
        request.server_hostname = config.tls_server_name
        return await send(request)

    async def _renew_credentials(self) -> None:
        """Our client does that when it is refused. Kopf would only try the old ones, with no pause."""
        try:
            await self._kube.request("GET", "/version")
        except ApiError:
            await asyncio.sleep(1)


def _register(registry: kopf.OperatorRegistry, feed: Feed) -> None:
    async def record(event: Any, **_: Any) -> None:
        if event["type"] == "DELETED":
            feed.forget(event["object"])
        else:
            feed.observe(event["object"])

    resource = feed.resource
    kopf.on.event(resource.api_version, resource.plural, id=resource.plural, registry=registry)(record)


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
