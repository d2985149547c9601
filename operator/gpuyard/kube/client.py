"""Requests to the API server, straight over aiohttp.

The kubernetes library's typed methods refuse valid objects and cost several times the CPU, so they are not
used. A request is repeated only when the server surely did not act on it:
after a 401 with new credentials, and after a 429. Every other failure is the caller's to judge.
"""

import asyncio
import builtins
import json
import re
from collections.abc import AsyncGenerator, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self
from weakref import WeakValueDictionary

import aiohttp

from gpuyard.kube.config import Config, load_config
from gpuyard.kube.decoding import decode
from gpuyard.kube.errors import ApiError
from gpuyard.kube.renewal import Renewal
from gpuyard.kube.resources import Resource

Object = dict[str, Any]
Params = Mapping[str, str | int | None]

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
_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=True).encode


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
        self._session: aiohttp.ClientSession | None = None
        self._slots: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()

    @property
    def config(self) -> Config:
        """With the newest credentials that could be had."""
        return self._renewal.config

    @config.setter
    def config(self, config: Config) -> None:
        self._renewal.config = config

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def get(
        self, resource: Resource, name: str, namespace: str | None = None, *, subresource: str | None = None
    ) -> Object:
        return await self.request("GET", resource.path(name, namespace, subresource))

    async def find(self, resource: Resource, name: str, namespace: str | None = None) -> Object | None:
        """Like `get`, but None if there is no such object."""
        try:
            return await self.get(resource, name, namespace)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def list(
        self,
        resource: Resource,
        namespace: str | None = None,
        *,
        labels: str | None = None,
        fields: str | None = None,
        metadata_only: bool = False,
    ) -> builtins.list[Object]:
        """The objects that match the selectors, in all namespaces unless one is given."""
        found = await self.listing(
            resource, namespace, labels=labels, fields=fields, metadata_only=metadata_only
        )
        return found.items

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
        """Like `list`, with the version to watch from. `keep` can cut each object down as its page comes."""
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
        strict: bool = False,
    ) -> Object:
        """A `metadata.resourceVersion` or `metadata.uid` in a merge patch acts as a precondition."""
        path = resource.path(name, namespace, subresource)
        options = _write_options(dry_run, strict)
        return await self.request("PATCH", path, body, params=options, content_type=_PATCH_TYPES[type])

    async def apply(
        self,
        resource: Resource,
        body: Mapping[str, Any],
        namespace: str | None = None,
        *,
        manager: str = "gpuyard",
        force: bool = True,
        subresource: str | None = None,
        dry_run: bool = False,
        strict: bool = False,
    ) -> Object:
        """Server-side apply: create the object, or set the fields that `manager` owns."""
        meta = body["metadata"]
        return await self.request(
            "PATCH",
            resource.path(meta["name"], namespace or meta.get("namespace"), subresource),
            {"apiVersion": resource.api_version, "kind": resource.kind, **body},
            params={"fieldManager": manager, "force": str(force).lower(), **_write_options(dry_run, strict)},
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

    async def delete_all(
        self,
        resource: Resource,
        namespace: str | None = None,
        *,
        labels: str | None = None,
        grace: int | None = None,
    ) -> None:
        """Delete every matching object of one namespace, or of a cluster-scoped kind, in one request."""
        options = {"gracePeriodSeconds": grace, "propagationPolicy": "Background"}
        await self.request(
            "DELETE", resource.path(None, namespace), options, params={"labelSelector": labels}
        )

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
        data = None if body is None else _encode(body).encode()
        headers = {"Accept": accept, "Content-Type": content_type}
        # Requests wait only for others of their verb, kind and namespace, which would hang alike.
        large = len(data or b"") > _LARGE
        key = (method, large, *_COLLECTION.findall(path))
        slots = self._slots.setdefault(key, asyncio.Semaphore(_LARGE_AT_ONCE if large else _AT_ONCE))
        try:
            async with (
                slots,
                await self._send(method, path, data, params, headers, self._timeout) as response,
            ):
                reply: Object = decode(await response.read())
                return reply
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise self._no_reply(error) from error

    async def lines(
        self, path: str, *, params: Params | None = None, accept: str = "*/*", timeout: float | None = None
    ) -> AsyncGenerator[bytes, None]:
        """Stream a reply, such as a watch or a log, by lines of any length. `timeout` limits a silence."""
        limits = aiohttp.ClientTimeout(connect=self._timeout.total, sock_read=timeout)
        try:
            async with await self._send("GET", path, None, params, {"Accept": accept}, limits) as response:
                rest = b""
                async for chunk in response.content.iter_any():
                    *whole, rest = (rest + chunk).split(b"\n")
                    for line in whole:
                        yield line
                if rest:
                    yield rest
        except (aiohttp.ClientError, OSError) as error:
            raise self._no_reply(error) from error

    async def websocket(
        self, path: str, params: Mapping[str, str | int], protocol: str
    ) -> aiohttp.ClientWebSocketResponse:
        """For `portforward` and its kin. The caller closes it."""

        async def shake_hands() -> aiohttp.ClientWebSocketResponse:
            config = self.config
            async with asyncio.timeout(self._timeout.total):
                return await self._connections().ws_connect(
                    config.server + path,
                    params=params,
                    protocols=[protocol],
                    headers=config.headers(),
                    ssl=self._renewal.ssl,
                    server_hostname=config.tls_server_name,
                    proxy=config.proxy,
                )

        await self._renewal.when_due()
        try:
            try:
                return await shake_hands()
            except aiohttp.WSServerHandshakeError:
                # aiohttp drops a refusal's text. A plain request gets it, and renews stale credentials.
                try:
                    await self.request("GET", path, params=params)
                except ApiError as error:
                    if "upgrade request required" not in error.message.lower():
                        raise
                return await shake_hands()
        except aiohttp.WSServerHandshakeError as error:
            why = f"no WebSocket opens through {self.config.server}: {error.message}"
            raise ApiError(error.status, "NoUpgrade", why) from None
        except (aiohttp.ClientError, OSError) as error:
            raise self._no_reply(error) from error

    def _connections(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"User-Agent": self._user_agent, "Accept-Encoding": "identity"},
            )
        return self._session

    async def _send(
        self,
        method: str,
        path: str,
        data: bytes | None,
        params: Params | None,
        headers: dict[str, str],
        timeout: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        query = {key: value for key, value in params.items() if value is not None} if params else None
        await self._renewal.when_due()
        attempt = 0
        while True:
            attempt += 1
            config = self.config
            response = await self._connections().request(
                method,
                config.server + path,
                data=data,
                params=query,
                headers=[*headers.items(), *config.headers()],
                timeout=timeout,
                ssl=self._renewal.ssl,
                server_hostname=config.tls_server_name,
                proxy=config.proxy,
                allow_redirects=False,
            )
            if response.status < 300:
                return response
            async with response:
                error = ApiError.from_reply(response.status, response.reason or "", await response.read())
            pause = response.headers.get("Retry-After", "")
            if attempt < _ATTEMPTS and error.status == 429 and pause.isdigit():
                await asyncio.sleep(min(int(pause), 5))
            elif attempt > 1 or error.status != 401:
                raise error
            elif not await self._renewal.after_refusal(config, self._timeout.total):
                if trouble := self._renewal.trouble:
                    raise ApiError(401, error.reason, f"the credentials cannot be renewed: {trouble}")
                raise error

    def _no_reply(self, error: Exception) -> ApiError:
        if isinstance(error, TimeoutError):
            return ApiError(0, "Timeout", f"the API server at {self.config.server} did not answer in time")
        return ApiError(
            0, "Unreachable", f"no usable reply from the API server at {self.config.server}: {error}"
        )


def metadata_accept(kind: str) -> str:
    return f"{_JSON};as={kind};g=meta.k8s.io;v=v1"


def _write_options(dry_run: bool, strict: bool) -> Params:
    return {"dryRun": "All" if dry_run else None, "fieldValidation": "Strict" if strict else None}
