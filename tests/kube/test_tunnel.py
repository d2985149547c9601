"""Port-forwarding against a server that speaks its framing. A real kubelet's is in tests/nodes."""

import asyncio

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer

from gpuyard.kube import Client, Config
from gpuyard.kube.tunnel import PodPort, Tunnel


async def test_a_connection_is_carried_with_the_clients_credentials_and_outlasts_its_timeout():
    async def forward(request):
        assert (request.headers["Authorization"], request.query["ports"]) == ("Bearer t", "80")
        channels = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await channels.prepare(request)
        await channels.send_bytes(b"\0P\0")
        assert (await channels.receive_bytes()).startswith(b"\0GET /page ")
        await asyncio.sleep(2)
        await channels.send_bytes(b"\0HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi")
        await channels.receive()
        return channels

    app = web.Application()
    app.router.add_get("/api/v1/namespaces/n/pods/p/portforward", forward)
    async with (
        TestServer(app) as server,
        Client(Config(str(server.make_url("")), authorization="Bearer t"), timeout=1) as kube,
        (tunnel := Tunnel(kube)).open(),
        aiohttp.ClientSession(connector=tunnel.connector()) as session,
    ):
        tunnel.target = PodPort("n", "p", 80)
        assert await (await session.get(f"{tunnel.url}/page")).text() == "hi"
