"""Answers that are worked out only on demand, and shared by all who ask.

They are built on the scheduling loop, so each is kept for many times as long as it took to build. That
bounds their share of the operator's time whatever the size of the cluster and the number of readers.
"""

import gzip
import hashlib
import time
from collections.abc import Callable
from math import inf

from aiohttp import web

KEPT_FOR_COST = 25
KEPT_AT_LEAST = 0.4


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
    def __init__(self, content_type: str) -> None:
        self._content_type = content_type
        self._document: Document | None = None
        self._good_until = -inf

    def get(self, build: Callable[[], bytes]) -> Document:
        if self._document is None or time.monotonic() >= self._good_until:
            before = time.thread_time()
            self._document = Document(build(), self._content_type)
            cost = time.thread_time() - before
            self._good_until = time.monotonic() + max(KEPT_AT_LEAST, KEPT_FOR_COST * cost)
        return self._document
