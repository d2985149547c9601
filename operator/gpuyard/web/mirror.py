"""Serves the operator's page again on a user's own machine, to whoever knows a secret path.

A cookie would not do: browsers send it to every port of 127.0.0.1, and so to other users' servers.
"""

import secrets

from aiohttp import web

from gpuyard.kube import KubeError
from gpuyard.web.loopback import names_loopback
from gpuyard.web.reaching import Way
from gpuyard.web.site import POLICY

_ASKED_WITH = ("Accept", "Cache-Control", "If-None-Match")
_ANSWERED_WITH = ("Content-Type", "Content-Disposition", "ETag", "Cache-Control")


class Mirror:
    def __init__(self, way: Way) -> None:
        self._way = way
        self._invitations: set[str] = set()
        self.home = f"/{secrets.token_urlsafe(16)}/"

    def invite(self) -> str:
        """A path that leads home once. It is for a browser's command line, which `ps` shows to all."""
        self._invitations.add(path := f"/{secrets.token_urlsafe(16)}")
        return path

    def application(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/{path:.*}", self._handle)
        return app

    async def _handle(self, request: web.Request) -> web.Response:
        path = request.rel_url.raw_path_qs
        if not names_loopback(request.headers.get("Host", "")):
            return _text(403, "ask for 127.0.0.1 or localhost")
        if path in self._invitations or _same(f"{path}/", self.home):
            self._invitations.discard(path)
            return web.Response(status=303, headers={"Location": self.home, **POLICY})
        if not _same(path[: len(self.home)], self.home):
            return _text(403, "open the whole address that `gpuyard dashboard` printed")
        asked = {name: request.headers[name] for name in _ASKED_WITH if name in request.headers}
        try:
            answer = await self._way.get(path[len(self.home) - 1 :], asked)
        except KubeError as error:
            return _text(503, str(error))
        headers = {name: answer.headers[name] for name in _ANSWERED_WITH if name in answer.headers}
        return web.Response(status=answer.status, body=answer.body, headers=headers | POLICY)


def _same(given: str, secret: str) -> bool:
    return given.isascii() and secrets.compare_digest(given, secret)


def _text(status: int, text: str) -> web.Response:
    return web.Response(status=status, text=f"{text}\n", headers=POLICY)
