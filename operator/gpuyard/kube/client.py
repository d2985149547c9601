"""Requests to the API server, sent by the Kubernetes client as dicts: its typed methods refuse valid pods.

A request is repeated only when the server surely did not act on it: after a 401 with new credentials, and
after a 429. Every other failure is the caller's to judge.
"""

import asyncio
import builtins
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlencode
from weakref import WeakValueDictionary

import aiohttp

from gpuyard.kube.config import Config, load_config
from gpuyard.kube.decoding import decode
from gpuyard.kube.errors import ApiError
from gpuyard.kube.renewal import Renewal
from gpuyard.kube.resources import Resource

Object = dict[str, Any]
Params = Mapping[str, str | int | list[str] | None]

_JSON = "application/json"
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "apply": "application/apply-patch+yaml",
}
_ATTEMPTS = 4
_TIMEOUT = 35
"""Seconds. A webhook may take 30, and the error that names it is worth waiting for."""
_AT_ONCE, _LARGE_AT_ONCE, _LARGE = 128, 4, 100_000
_COLLECTION = re.compile(r"/namespaces/[^/]+/[^/]+")


@dataclass(frozen=True, slots=True)
class Listing:
    """Every matching object at one instant. Items of built-in kinds carry no `kind` or `apiVersion`."""

    items: list[Object]
    resource_version: str


def connect(kubeconfig: str | Path | None = None, context: str | None = None, **options: Any) -> "Client":
    """A client for the cluster that kubectl would use. Use it in `async with`, or `close()` it."""
    return Client(load_config(kubeconfig, context), **options)


class Client:
    """Belongs to the event loop of its first request. Raises ApiError, even if there was no reply."""

    def __init__(self, config: Config, *, timeout: float = _TIMEOUT, user_agent: str = "gpuyard") -> None:
        self._renewal = Renewal(config)
        self._timeout = aiohttp.ClientTimeout(total=timeout)
        self._user_agent = user_agent
        self._apis: dict[object, Any] = {}
        """The library's clients, by their certificates."""
        self._slots: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()

    @property
    def config(self) -> Config:
        """With the newest credentials that could be had."""
        return self._renewal.config

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        while self._apis:
            await self._apis.popitem()[1].close()

    async def get(self, resource: Resource, name: str, namespace: str | None = None) -> Object:
        return await self.request("GET", resource.path(name, namespace))

    async def find(self, resource: Resource, name: str, namespace: str | None = None) -> Object | None:
        """Like `get`, but None if there is no such object."""
        try:
            return await self.get(resource, name, namespace)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def list(
        self, resource: Resource, namespace: str | None = None, **options: Any
    ) -> builtins.list[Object]:
        """The items of `listing`, whose options it takes."""
        return (await self.listing(resource, namespace, **options)).items

    async def listing(
        self,
        resource: Resource,
        namespace: str | None = None,
        *,
        labels: str | None = None,
        fields: str | None = None,
        metadata_only: bool = False,
        page_size: int = 500,
        keep: Callable[[Object], Object] = lambda obj: obj,
    ) -> Listing:
        """What matches, in all namespaces unless one is given. `keep` cuts each down as its page comes."""
        path = resource.path(None, namespace)
        accept = metadata_accept("PartialObjectMetadataList") if metadata_only else _JSON
        query: dict[str, str | int | None] = {
            "labelSelector": labels,
            "fieldSelector": fields,
            "limit": page_size,
        }
        items: builtins.list[Object] = []
        while True:
            try:
                page = await self.request("GET", path, params=query, accept=accept)
            except ApiError as error:
                if error.status != 410 or not query.get("continue"):
                    raise
                # The snapshot expired between two pages; a single page cannot.
                items, query["continue"], query["limit"] = [], None, None
                continue
            items += map(keep, page.get("items") or ())
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return Listing(items, page["metadata"].get("resourceVersion", ""))

    async def create(
        self,
        resource: Resource,
        body: Mapping[str, Any],
        namespace: str | None = None,
        *,
        dry_run: bool = False,
        strict: bool = False,
    ) -> Object:
        """Create in `namespace`, by default the body's. With `strict`, an unknown field is an error."""
        path = resource.path(None, namespace or body.get("metadata", {}).get("namespace"))
        return await self.request("POST", path, body, params=_write_options(dry_run, strict))

    async def patch(
        self,
        resource: Resource,
        name: str,
        body: Any,
        namespace: str | None = None,
        *,
        type: Literal["merge", "json", "strategic"] = "merge",
        subresource: str | None = None,
        dry_run: bool = False,
    ) -> Object:
        """A `metadata.resourceVersion` or `metadata.uid` in a merge patch acts as a precondition."""
        path = resource.path(name, namespace, subresource)
        options = _write_options(dry_run=dry_run)
        return await self.request("PATCH", path, body, params=options, content_type=_PATCH_TYPES[type])

    async def apply(
        self,
        resource: Resource,
        body: Mapping[str, Any],
        namespace: str | None = None,
        *,
        manager: str = "gpuyard",
        strict: bool = False,
    ) -> Object:
        """Server-side apply: create the object, or set the fields that `manager` owns."""
        meta = body["metadata"]
        return await self.request(
            "PATCH",
            resource.path(meta["name"], namespace or meta.get("namespace")),
            {"apiVersion": resource.api_version, "kind": resource.kind, **body},
            params={"fieldManager": manager, "force": "true", **_write_options(strict=strict)},
            content_type=_PATCH_TYPES["apply"],
        )

    async def replace(
        self, resource: Resource, body: Mapping[str, Any], *, subresource: str | None = None
    ) -> Object:
        """Fails with 409 if the body's resourceVersion is no longer the newest."""
        meta = body["metadata"]
        return await self.request(
            "PUT", resource.path(meta["name"], meta.get("namespace"), subresource), body
        )

    async def delete(
        self,
        resource: Resource,
        name: str,
        namespace: str | None = None,
        *,
        uid: str | None = None,
        resource_version: str | None = None,
        grace: int | None = None,
        propagation: Literal["Background", "Foreground", "Orphan"] = "Background",
    ) -> Object | None:
        """None if it was already gone. Fails with 409 if `uid` or `resource_version` does not match."""
        options = {
            "preconditions": {"uid": uid, "resourceVersion": resource_version},
            "gracePeriodSeconds": grace,
            "propagationPolicy": propagation,
        }
        try:
            return await self.request("DELETE", resource.path(name, namespace), options)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        params: Params | None = None,
        content_type: str = _JSON,
        accept: str = _JSON,
    ) -> Object:
        """Any request with a JSON reply. Parameters that are None are left out."""
        headers = {"Accept": accept, "Content-Type": content_type}
        url = self._url(path, params)
        # Requests wait only for others of their verb, kind and namespace, which would hang alike.
        large = len(json.dumps(body)) > _LARGE
        key = (method, large, *_COLLECTION.findall(path))
        async with self._slots.setdefault(key, asyncio.Semaphore(_LARGE_AT_ONCE if large else _AT_ONCE)):
            with self._naming_failures():
                reply = await self._send(
                    lambda api: api.call_api(method, url, headers, body, None, self._timeout)
                )
                decoded: Object = decode(await reply.read())
                return decoded

    async def lines(
        self, path: str, *, params: Params | None = None, accept: str = "*/*", timeout: float | None = None
    ) -> AsyncGenerator[bytes, None]:
        """Stream a reply, such as a watch or a log, by lines of any length. `timeout` limits a silence."""
        limits = aiohttp.ClientTimeout(connect=self._timeout.total, sock_read=timeout)
        url, headers = self._url(path, params), {"Accept": accept}
        with self._naming_failures():
            reply = await self._send(lambda api: api.call_api("GET", url, headers, _request_timeout=limits))
            async with reply.response as response:
                rest = b""
                async for chunk in response.content.iter_any():
                    *whole, rest = (rest + chunk).split(b"\n")
                    for line in whole:
                        yield line
                if rest:
                    yield rest

    @asynccontextmanager
    async def websocket(
        self, path: str, params: Params, protocol: str, ping: float | None = None
    ) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        """For `portforward` and its kin."""

        async def shake_hands(_: object) -> aiohttp.ClientWebSocketResponse:
            session = await sessions.enter_async_context(self.session(_accepted))
            return await session.ws_connect(self._url(path, params), protocols=[protocol], heartbeat=ping)

        async with AsyncExitStack() as sessions:
            with self._naming_failures():
                channels = await self._send(shake_hands)
            yield await sessions.enter_async_context(channels)

    def session(self, middleware: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        """One that speaks as this client, with the certificates of now. The caller closes it."""
        connector = aiohttp.TCPConnector(ssl=self.config.api_client().rest_client.ssl_context)
        return aiohttp.ClientSession(connector=connector, timeout=self._timeout, **self._options(middleware))

    def _options(self, middleware: aiohttp.ClientMiddlewareType) -> dict[str, Any]:
        return {
            "middlewares": (middleware, self._sign),
            "headers": {"User-Agent": self._user_agent, "Accept-Encoding": "identity"},
            "proxy": self.config.proxy,
            "trust_env": False,
            "cookie_jar": aiohttp.DummyCookieJar(),
        }

    def _url(self, path: str, params: Params | None) -> str:
        query = urlencode({key: value for key, value in (params or {}).items() if value is not None}, True)
        return f"{self.config.server}{path}{query and '?'}{query}"

    async def _send(self, call: Callable[[Any], Awaitable[Any]]) -> Any:
        await self._renewal.when_due()
        used = self.config
        try:
            return await call(await self._api())
        except ApiError as error:
            if error.status != 401:
                raise
            if not await self._renewal.after_refusal(used, self._timeout.total):
                if trouble := self._renewal.trouble:
                    error.message = f"the credentials cannot be renewed: {trouble}"
                raise
        return await call(await self._api())

    async def _api(self) -> Any:
        """A connection keeps its certificate, so a new one needs a new pool. The last may still be in use."""
        if len(self._apis) > 2:
            await self._apis.pop(next(iter(self._apis))).close()
        certificates = self.config.ca, self.config.identity
        if certificates not in self._apis:
            self._apis[certificates] = self.config.api_client(**self._options(_accepted))
        return self._apis[certificates]

    async def _sign(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        config = self.config
        proof = [("Authorization", config.authorization)] if config.authorization else []
        request.headers.update([*proof, *config.impersonation])
        request.server_hostname = config.tls_server_name
        response = await send(request)
        if 300 <= response.status < 400:  # the libraries would follow it, and take the credentials along
            raise await _refusal(response)
        return response

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        server = f"the API server at {self.config.server}"
        try:
            yield
        except TimeoutError as error:
            raise ApiError(0, "Timeout", f"{server} did not answer in time") from error
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise ApiError(0, "Unreachable", f"no usable reply from {server}: {error}") from error


async def _accepted(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    for attempt in range(1, _ATTEMPTS + 1):
        if (response := await send(request)).status < 400:
            return response
        error, pause = await _refusal(response), response.headers.get("Retry-After", "")
        if attempt == _ATTEMPTS or error.status != 429 or not pause.isdigit():
            break
        await asyncio.sleep(min(int(pause), 5))
    raise error


async def _refusal(response: aiohttp.ClientResponse) -> ApiError:
    async with response:
        return ApiError.from_reply(response.status, response.reason or "", await response.read())


def metadata_accept(kind: str) -> str:
    return f"{_JSON};as={kind};g=meta.k8s.io;v=v1"


def _write_options(dry_run: bool = False, strict: bool = False) -> Params:
    return {"dryRun": "All" if dry_run else None, "fieldValidation": "Strict" if strict else None}
