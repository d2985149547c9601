"""The dashboard's routes: its files, and the two documents that it keeps asking for."""

import asyncio
import json
from collections.abc import Callable
from importlib.resources import files
from pathlib import PurePath

from aiohttp import web
from aiohttp.typedefs import Handler

from gpuyard.engine.explain.views import View
from gpuyard.web.cache import Cache, Document
from gpuyard.web.node_map import node_map
from gpuyard.web.tables import people, queue, reservations, teams

POLICY = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def overview(state: View) -> dict[str, object]:
    return node_map(state) | {
        "teams": teams(state),
        "people": people(state),
        "reservations": reservations(state),
    }


class Site:
    def __init__(self, state: Callable[[], View | None]) -> None:
        """`state` gives None while this replica does not schedule."""
        self._state = state

    def routes(self) -> list[web.RouteDef]:
        routes = [web.get("/api/overview", self._view(overview)), web.get("/api/queue", self._view(queue))]
        for file in (files(__package__) / "static").iterdir():
            if kind := _TYPES.get(PurePath(file.name).suffix):
                path = "/" if file.name == "index.html" else f"/static/{file.name}"
                routes.append(web.get(path, _file(Document(file.read_bytes(), f"{kind}; charset=utf-8"))))
        return routes

    def _view(self, describe: Callable[[View], object]) -> Handler:
        cache = Cache("application/json")

        async def handle(request: web.Request) -> web.Response:
            state = await counted(self._state)
            if state is None:
                return web.Response(status=503, text="the operator is still reading the cluster\n")
            document = cache.get(lambda: json.dumps(describe(state), separators=(",", ":")).encode())
            return _guarded(document.response(request))

        return handle


async def counted(current: Callable[[], View | None]) -> View | None:
    while (state := current()) and state.recounting:
        await asyncio.sleep(0.05)
    return state


def _file(document: Document) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        return _guarded(document.response(request))

    return handle


def _guarded(response: web.Response) -> web.Response:
    response.headers.update(POLICY)
    return response
