"""The dashboard's routes: its files, and the documents that it keeps asking for."""

import asyncio
import json
from collections.abc import Callable
from importlib.resources import files
from pathlib import PurePath

from aiohttp import web
from aiohttp.typedefs import Handler

from gpuyard.engine.explain.views import View
from gpuyard.intake.lenient import Json
from gpuyard.web import jobs, pages, tables
from gpuyard.web.cache import Document, Pages
from gpuyard.web.node_map import node_map
from gpuyard.web.sight import Sight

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


def overview(state: View) -> Json:
    return node_map(state) | {"teams": tables.teams(state, (name for name, _ in state.tree.walk()))}


_LISTS: dict[str, Callable[[View], object]] = {
    "overview": overview,
    "queue": tables.queue,
    "people": tables.people,
    "reservations": tables.reservations,
}
_NAMED: dict[str, Callable[[Sight, str], object]] = {
    "job": jobs.job,
    "team": pages.team,
    "person": pages.person,
    "node": pages.node,
    "reservation": pages.reservation,
    "search": pages.search,
    "seniority": pages.seniority,
}


class Site:
    def __init__(self, sight: Callable[[], Sight | None]) -> None:
        """`sight` gives None while this replica does not schedule."""
        self._sight, self._pages = sight, Pages()

    def routes(self) -> list[web.RouteDef]:
        routes = [web.get(f"/api/{kind}", self._document) for kind in (*_LISTS, *_NAMED)]
        routes.append(web.get("/api/load", self._load))
        for file in (files(__package__) / "static").iterdir():
            if kind := _TYPES.get(PurePath(file.name).suffix):
                path = "/" if file.name == "index.html" else f"/static/{file.name}"
                routes.append(web.get(path, _file(Document(file.read_bytes(), f"{kind}; charset=utf-8"))))
        return routes

    async def _document(self, request: web.Request) -> web.Response:
        kind = request.path.rpartition("/")[2]
        name = request.query.get("name", "") if kind in _NAMED else ""
        await counted(lambda: sight.state if (sight := self._sight()) else None)
        await self._pages.turn((kind, name))
        if (sight := self._sight()) is None or sight.state.recounting:
            return _unready()

        def build() -> bytes:
            found = _NAMED[kind](sight, name) if kind in _NAMED else _LISTS[kind](sight.state)
            return json.dumps(found, separators=(",", ":")).encode()

        return _guarded(self._pages.get((kind, name), build).response(request))

    async def _load(self, request: web.Request) -> web.Response:
        if (sight := self._sight()) is None:
            return _unready()
        name = request.query.get("name", "")
        return _guarded(web.json_response(await sight.load(name) if name in sight.state.nodes else []))


def _unready() -> web.Response:
    return web.Response(status=503, text="the operator is still reading the cluster\n")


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
