"""A standby passes read requests on to the leader, so that a Service may choose either replica.

It must stand behind the gate: the standby asks in its own name, and the caller's token goes no further.
"""

from collections.abc import Awaitable, Callable

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from gpuyard.kube import KubeError
from gpuyard.web.loopback import names_loopback
from gpuyard.web.passes import audience_at
from gpuyard.web.reaching import is_address
from gpuyard.web.site import POLICY

HOP = "X-Gpuyard-Forwarded"
_ABOUT_THIS_REPLICA = ("/healthz", "/readyz", "/metrics")
_ASKED_WITH = ("Accept", "Accept-Encoding", "Cache-Control", "If-None-Match")
_ANSWERED_WITH = ("Content-Type", "Content-Encoding", "Content-Disposition", "ETag", "Cache-Control", "Vary")
_PATIENCE = aiohttp.ClientTimeout(sock_connect=2, sock_read=30)


class Forwarder:
    def __init__(
        self, leader: Callable[[], str | None], authorization: Callable[[str], Awaitable[str]]
    ) -> None:
        """`leader` gives the HOST:PORT of the other replica that leads, or None if none does."""
        self._leader = leader
        self._authorization = authorization

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        address = self._leader()
        routed = request.match_info.http_exception is None and request.method in ("GET", "HEAD")
        if address is None or not routed or request.path in _ABOUT_THIS_REPLICA:
            return await handler(request)
        if HOP in request.headers:
            return _unavailable("the leader's address leads to a standby; is --pod-ip set on every replica?")
        if not is_address(address):
            return _unavailable("this replica stands by, and the Lease does not say where the leader is")
        reply = web.StreamResponse(headers=POLICY)
        try:
            proof = {}
            if not names_loopback(address):
                proof["Authorization"] = await self._authorization(audience_at(address))
            await _relay(request, address, proof, reply)
        except KubeError as error:
            return _unavailable(f"this replica stands by, and cannot prove itself to the leader: {error}")
        except (aiohttp.ClientError, OSError, ValueError):
            if not reply.prepared:
                return _unavailable(f"this replica stands by, and cannot reach the leader at {address}")
            if request.transport:  # half an answer must not pass for a whole one
                request.transport.abort()
        return reply


async def _relay(
    request: web.Request, address: str, proof: dict[str, str], reply: web.StreamResponse
) -> None:
    url = URL(f"http://{address}{request.rel_url.raw_path_qs}", encoded=True)
    headers = {"Accept-Encoding": "identity", HOP: "1", **proof}
    headers |= {name: request.headers[name] for name in _ASKED_WITH if name in request.headers}
    async with (
        aiohttp.ClientSession(timeout=_PATIENCE, auto_decompress=False) as session,
        session.request(request.method, url, headers=headers, allow_redirects=False) as answer,
    ):
        if answer.status in (401, 403, 429):  # not the caller's fault
            raise KubeError((await answer.text()).strip())
        reply.set_status(answer.status)
        reply.headers.update(
            {name: answer.headers[name] for name in _ANSWERED_WITH if name in answer.headers}
        )
        await reply.prepare(request)
        async for chunk in answer.content.iter_any():
            await reply.write(chunk)


def _unavailable(why: str) -> web.Response:
    return web.Response(status=503, text=f"{why}\n", headers={"Retry-After": "1"})
