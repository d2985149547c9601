"""A port whose callers can't use up the process's file descriptors."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from aiohttp import web

MOST_CONNECTIONS = 256


@contextlib.asynccontextmanager
async def listening(
    app: web.Application, address: tuple[str, int], shutdown_timeout: float
) -> AsyncIterator[tuple[str, int]]:
    """Yields the address that it got."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=shutdown_timeout)
    await runner.setup()
    server = runner.server
    assert server is not None

    def accept() -> web.RequestHandler:
        _make_room(server.connections)
        return server()

    try:
        port = await asyncio.get_running_loop().create_server(accept, *address)
        with contextlib.closing(port):
            yield port.sockets[0].getsockname()[:2]
    finally:
        await runner.cleanup()


def _make_room(connections: list[web.RequestHandler]) -> None:
    """The address that has most loses its oldest, so a flood shuts out neither probes nor other callers."""
    if len(connections) < MOST_CONNECTIONS:
        return
    by_address: dict[str, list[asyncio.Transport]] = {}
    for transport in (one.transport for one in connections):
        if transport and not transport.is_closing():
            by_address.setdefault((transport.get_extra_info("peername") or ("",))[0], []).append(transport)
    for _ in range(sum(map(len, by_address.values())) - MOST_CONNECTIONS + 1):
        max(by_address.values(), key=len).pop(0).abort()
