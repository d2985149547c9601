"""Lets through only the health checks, and callers whom the API server authorizes.

gate = Gate(kube, Right("update", "things", "gpuyard.io", "gpuyard-system"), audiences=["things"])
app = web.Application(middlewares=[gate.middleware, ...])  # first, so that it guards the others too
"""

import asyncio
import re
from collections.abc import Collection, Mapping

from aiohttp import web
from aiohttp.typedefs import Handler

from gpuyard.kube import Client
from gpuyard.web.loopback import is_local, peer_user
from gpuyard.web.reviews import Budget, Reviews, Right

__all__ = ["Gate", "Right"]

_OPEN = ("/healthz", "/readyz")
_BEARER = re.compile(r"bearer +([!-~]+) *", re.IGNORECASE | re.ASCII)
_HELD_BACK_SECONDS = 0.25


class Gate:
    def __init__(
        self,
        kube: Client,
        right: Right,
        *,
        also: Mapping[str, Right] | None = None,
        audiences: Collection[str] = (),
        trust_loopback: bool = False,
        local_users: Collection[int] | None = None,
    ) -> None:
        """`kube` must be allowed to create TokenReviews and SubjectAccessReviews.

        `also` gives, by path, another right that is enough there. Tokens for one of `audiences` count
        beside those for the API server. `trust_loopback` admits all who may forward a port to the pod,
        which includes every observer: it is not for a server that can be written to. With `local_users`,
        it admits only those users of the machine.
        """
        self._reviews = Reviews(kube, audiences)
        self._right = right
        self._also = also or {}
        self._trust_loopback = trust_loopback
        self._local_users = local_users
        self._prompt_refusals = Budget(100, 200)
        self._prompt_probes = Budget(100, 200)

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        local = self._trust_loopback and is_local(request)
        if local and (self._local_users is None or peer_user(request) in self._local_users):
            return await handler(request)
        if request.rel_url.raw_path in _OPEN:
            await _pace(self._prompt_probes)
            return await handler(request)
        refusal = await self._refusal(request)
        if refusal is None:
            return await handler(request)
        await _pace(self._prompt_refusals)
        return refusal

    async def _refusal(self, request: web.Request) -> web.Response | None:
        other = self._also.get(request.rel_url.raw_path)
        rights = (other, self._right) if other else (self._right,)
        needed = " or ".join(map(str, rights))
        bearer = _BEARER.fullmatch(request.headers.get("Authorization", ""))
        if not bearer:
            return _refuse(401, f"this needs the bearer token of someone who has {needed}")
        verdict = await self._reviews.judge(bearer[1], rights, request.remote or "")
        match verdict.status:
            case 200:
                return None
            case 401:
                return _refuse(401, "the API server does not accept this token")
            case 403:
                return _refuse(403, f"{verdict.user} needs {needed}")
            case 429:
                return _refuse(429, "too many new tokens have come to check this one; try again")
        return _refuse(503, "the API server could not be asked about this token; the pod's log says why")


async def _pace(prompt: Budget) -> None:
    """Slows a flood, since a connection that waits costs the loop nothing. A kubelet's probe can wait too."""
    if not prompt.take():
        await asyncio.sleep(_HELD_BACK_SECONDS)


def _refuse(status: int, why: str) -> web.Response:
    headers = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
    if status == 401:
        headers["WWW-Authenticate"] = 'Bearer realm="gpuyard"'
    elif status != 403:
        headers["Retry-After"] = "1"
    return web.Response(status=status, text=f"{why}\n", headers=headers)
