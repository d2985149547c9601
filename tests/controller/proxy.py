"""A loopback proxy in front of the test API server, which spoils what a test tells it to."""

import asyncio
import json
import secrets
from contextlib import contextmanager, suppress

import aiohttp
from aiohttp import web

from gpuyard.kube import load_config

BODY = web.RequestKey("body", bytes)
_REASONS = {401: "Unauthorized", 409: "Conflict", 410: "Expired", 429: "TooManyRequests"}


def is_write(request):
    return request.method != "GET" and "/leases" not in request.path


@contextmanager
def faulty_api(sandbox, directory, fault):
    """Yields a kubeconfig. `fault` is asked about writes only; see `Proxy.fault`."""
    with Proxy(sandbox, directory) as proxy:
        proxy.fault = lambda request: fault(request) if is_write(request) else None
        yield proxy.kubeconfig


class Proxy:
    def __init__(self, sandbox, directory):
        self._sandbox = sandbox
        self._upstream = load_config(sandbox.user_kubeconfig(*sandbox.operator_identity))
        self._connected = asyncio.Event()
        self._connected.set()
        self._watches = {}
        self._token = None
        self.kubeconfig = directory / "kubeconfig"
        self.fault = lambda request: None
        """Gives None, an HTTP status, "lost" (done but unanswered) or "held" (neither done nor answered).

        The request's body is in `request[BODY]`."""
        self.muted = lambda path: False
        """Whether a watch of this path stays open and delivers nothing."""
        self.passed = []
        """The method and path of each write that it has passed on, but for the Lease's."""
        self.turned_away = 0
        """How many requests came with a former token."""

    def __enter__(self):
        self._sandbox.call(self._start())
        self.rotate_token()
        return self

    def __exit__(self, *_):
        self._sandbox.call(self._session.close())
        self._sandbox.call(self._runner.cleanup())

    def rotate_token(self):
        """Put a new token into the kubeconfig, and accept no other from now on."""
        token = secrets.token_hex(8)
        server = "http://{}:{}".format(*self._runner.addresses[0])
        kubeconfig = {
            "current-context": "proxy",
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "operator"}}],
            "clusters": [{"name": "proxy", "cluster": {"server": server}}],
            "users": [{"name": "operator", "user": {"token": token}}],
        }
        draft = self.kubeconfig.with_suffix(".new")
        draft.write_text(json.dumps(kubeconfig))
        draft.replace(self.kubeconfig)
        self._token = token

    def cut(self):
        """As in a partition, nothing passes and nothing fails. Whoever still waits at `mend` is served."""
        self._connected.clear()

    def mend(self):
        async def connect():
            self._connected.set()

        self._sandbox.call(connect())

    def end_watch(self, path):
        """Close one kind's, as the API server does when a watcher lags."""

        async def end():
            for response, reply in list(self._watches.items()):
                if reply.url.path == path:
                    del self._watches[response]
                    await response.write_eof()
                    reply.close()

        self._sandbox.call(end())

    def end_watches(self, *, expired=False):
        """Close the open watches and unmute, with a 410 if `expired`. Returns how many there were."""

        async def end():
            watches, self._watches, self.muted = self._watches, {}, lambda path: False
            for response, reply in watches.items():
                with suppress(ConnectionError):
                    if expired:
                        await response.write(
                            json.dumps({"type": "ERROR", "object": _status(410)}).encode() + b"\n"
                        )
                    await response.write_eof()
                reply.close()
            return len(watches)

        return self._sandbox.call(end())

    async def _start(self):
        connector = aiohttp.TCPConnector(ssl=self._upstream.api_client().rest_client.ssl_context, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._serve)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()

    async def _serve(self, request):
        request[BODY] = await request.read()
        if request.headers.get("Authorization") != f"Bearer {self._token}":
            self.turned_away += 1
            return web.json_response(_status(401), status=401)
        spoiled = self.fault(request)
        await self._connected.wait()
        if spoiled == "held":
            await asyncio.Future()
        if isinstance(spoiled, int):
            headers = {"Retry-After": "1"} if spoiled == 429 else {}
            return web.json_response(_status(spoiled), status=spoiled, headers=headers)
        if is_write(request):
            self.passed.append((request.method, request.path))
        with suppress(aiohttp.ClientError, ConnectionError):
            if "watch" in request.query:
                return await self._stream(request)
            # What was passed on is done, even if its sender dies meanwhile.
            response = await asyncio.shield(self._exchange(request))
            await self._connected.wait()
            if response is not None and not spoiled:
                return response
        if request.transport:
            request.transport.abort()
        return web.Response()

    def _forward(self, request):
        headers = {
            name: request.headers[name] for name in ("Accept", "Content-Type") if name in request.headers
        }
        if self._upstream.authorization:
            headers["Authorization"] = self._upstream.authorization
        url = self._upstream.server + request.path_qs
        return self._session.request(request.method, url, data=request[BODY] or None, headers=headers)

    async def _exchange(self, request):
        with suppress(aiohttp.ClientError, ConnectionError):
            async with self._forward(request) as reply:
                body = await reply.read()
                return web.Response(status=reply.status, body=body, content_type="application/json")

    async def _stream(self, request):
        async with self._forward(request) as reply:
            response = web.StreamResponse(status=reply.status, headers={"Content-Type": "application/json"})
            await response.prepare(request)
            self._watches[response] = reply
            rest, gap = b"", False
            try:
                async for chunk in reply.content.iter_any():
                    lines, newline, rest = (rest + chunk).rpartition(b"\n")
                    await self._connected.wait()
                    gap = gap or self.muted(request.path)
                    if response in self._watches and not gap:
                        await response.write(lines + newline)
                while response in self._watches and self.muted(request.path):
                    await asyncio.sleep(0.1)
            except aiohttp.ClientError:
                if response in self._watches:
                    raise
            finally:
                self._watches.pop(response, None)
        return response


def _status(code):
    reason = _REASONS.get(code, "InternalError")
    failure = {"status": "Failure", "code": code, "reason": reason, "message": "a fault of the test"}
    return {"kind": "Status", "apiVersion": "v1", **failure}
