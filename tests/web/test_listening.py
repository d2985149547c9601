"""The limit on a port's connections."""

import asyncio

from aiohttp import web

from gpuyard.web.listening import MOST_CONNECTIONS, listening


async def answered(reader, writer):
    writer.write(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
    try:
        return b"204" in await reader.readuntil(b"\r\n\r\n")
    except (asyncio.IncompleteReadError, ConnectionError):
        return False


async def test_an_address_that_floods_the_port_loses_only_its_own_oldest_connections():
    async def nothing(request):
        return web.Response(status=204)

    app = web.Application()
    app.router.add_get("/", nothing)
    async with listening(app, ("127.0.0.1", 0), shutdown_timeout=0.1) as address:
        callers = []
        for source in ["127.0.0.2", *["127.0.0.3"] * (MOST_CONNECTIONS + 50), "127.0.0.4"]:
            callers.append(await asyncio.open_connection(*address, local_addr=(source, 0)))
            assert await answered(*callers[-1])
        served = [await answered(*caller) for caller in callers]
        for _, writer in callers:
            writer.close()
    assert served == [True, *[False] * 52, *[True] * (MOST_CONNECTIONS - 1)]
