"""Answers that are worked out only on demand, and shared by all who ask.

They are built on the scheduling loop, so each is kept for many times as long as it took to build. That
bounds their share of the operator's time whatever the size of the cluster and the number of readers.
"""

import asyncio
import gzip
import hashlib
import time
from collections.abc import Callable
from math import inf

from aiohttp import web

KEPT_FOR_COST = 25
KEPT_AT_LEAST = 0.4
SHARE, BURST = 0.025, 0.4
"""The part of the operator's time that all pages may take together, and how many seconds of it at once."""
MOST_PAGES = 200


class Document:
    def __init__(self, body: bytes, content_type: str) -> None:
        self._plain = body
        self._zipped = gzip.compress(body, 1)
        tag = f'W/"{hashlib.sha256(body).hexdigest()[:24]}"'
        self._headers = {
            "Content-Type": content_type,
            "ETag": tag,
            "Cache-Control": "private, no-cache",
            "Vary": "Accept-Encoding",
        }

    def response(self, request: web.Request) -> web.Response:
        if request.headers.get("If-None-Match") == self._headers["ETag"]:
            return web.Response(status=304, headers=self._headers)
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            return web.Response(body=self._zipped, headers=self._headers | {"Content-Encoding": "gzip"})
        return web.Response(body=self._plain, headers=self._headers)


class Cache:
    def __init__(self, content_type: str, kept_for_cost: float = KEPT_FOR_COST) -> None:
        self._content_type, self._kept_for_cost = content_type, kept_for_cost
        self.document: Document | None = None
        self.cost = 0.0
        """The seconds that the last `get` spent on building."""
        self._good_until = -inf

    def get(self, build: Callable[[], bytes]) -> Document:
        self.cost = 0
        if self.document is None or time.monotonic() >= self._good_until:
            before = time.thread_time()
            self.document = Document(build(), self._content_type)
            self.cost = time.thread_time() - before
            self._good_until = time.monotonic() + max(KEPT_AT_LEAST, self._kept_for_cost * self.cost)
        return self.document


class Pages:
    """Any number of documents on one allowance of time. Half of it is kept for those that are new."""

    def __init__(self) -> None:
        self._caches: dict[object, Cache] = {}
        self._paid_until = -inf
        """When the time that has been taken so far is its share of the time that has passed."""

    def _left(self) -> float:
        return BURST - max(self._paid_until - time.monotonic(), 0) * SHARE

    async def turn(self, key: object) -> None:
        """Returns when `get` may be called."""
        while not (key in self._caches and self._caches[key].document) and (left := self._left()) <= 0:
            await asyncio.sleep(0.01 - left / SHARE)

    def get(self, key: object, build: Callable[[], bytes]) -> Document:
        # No one document may take more than a third, or it could keep the others from ever being renewed.
        known = self._caches.pop(key, None)
        cache = self._caches[key] = known or Cache("application/json", 3 / SHARE)
        if len(self._caches) > MOST_PAGES:
            del self._caches[next(iter(self._caches))]
        if cache.document and self._left() < BURST / 2:
            return cache.document
        document = cache.get(build)
        self._paid_until = max(self._paid_until, time.monotonic()) + cache.cost / SHARE
        return document
