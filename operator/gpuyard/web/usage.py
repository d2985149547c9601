"""Lets all open dashboards share one query of the ledger, or of Prometheus, for each of their charts.

Only a request that accepts a stale answer, as the page's does, is served from here.
"""

import asyncio
import time
from math import inf

from aiohttp import web
from aiohttp.typedefs import Handler

SHARED_FOR = 30
MOST_ANSWERS = 200
_PATHS = ("/api/usage", "/api/timeline", "/api/load")


class SharedUsage:
    def __init__(self) -> None:
        self._turns = {path: asyncio.Lock() for path in _PATHS}
        self._answers: dict[str, tuple[float, bytes]] = {}

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        query, patient = request.path_qs, "max-stale" in request.headers.get("Cache-Control", "")
        if request.path not in _PATHS or not patient or request.method != "GET":
            return await handler(request)
        async with self._turns[request.path]:
            good_until, body = self._answers.pop(query, (-inf, b""))
            if time.monotonic() >= good_until:
                answer = await handler(request)
                fresh = answer.body if isinstance(answer, web.Response) and answer.status == 200 else None
                if not isinstance(fresh, bytes):
                    return answer
                good_until, body = time.monotonic() + SHARED_FOR, fresh
            self._answers[query] = good_until, body
            if len(self._answers) > MOST_ANSWERS:
                del self._answers[next(iter(self._answers))]
        return web.Response(body=body, content_type="application/json")
