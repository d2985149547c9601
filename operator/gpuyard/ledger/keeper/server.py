"""The keeper's process. It answers the operator alone, and asks the API server only who a caller is."""

import asyncio
import os
import signal
import tempfile
from pathlib import Path

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from gpuyard.api import names
from gpuyard.kube import Client
from gpuyard.ledger.database import snapshot
from gpuyard.ledger.keeper import NAME, wire
from gpuyard.ledger.location import LedgerError, file_at
from gpuyard.ledger.routes import refusal, routes
from gpuyard.ledger.store import Database, Refused
from gpuyard.web.gate import Gate, Right
from gpuyard.web.listening import listening

_KEEP = Right("update", "ledgers", names.GROUP, names.SYSTEM_NAMESPACE)
"""No such kind exists. It is a name for a right that only the operator is given."""
_LARGEST_BATCH = 256 << 20
_log = structlog.get_logger()


async def keep(file: Path, address: tuple[str, int], kube: Client) -> None:
    """Until SIGTERM or SIGINT. Raises LedgerError or OSError if it can't start."""
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    # The next pod may run as another user of the volume's group. SQLite's other files get this one's mode.
    os.umask(0o007)
    if not file.exists():
        file.touch(0o660)
    database = Database(file_at(file))
    database.open()
    gate = Gate(kube, _KEEP, audiences=[NAME])
    app = web.Application(middlewares=[gate.middleware, _explaining], client_max_size=_LARGEST_BATCH)
    app.add_routes([*_Desk(database, file).routes(), *routes(database)])
    try:
        async with listening(app, address, shutdown_timeout=5):
            _log.info("keeping the ledger", ledger=database.name)
            await stopping.wait()
    finally:
        await kube.close()
        database.close()


@web.middleware
async def _explaining(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except LedgerError as error:
        _log.warning("cannot do what the operator asks", path=request.path, cause=str(error))
        return refusal(422 if isinstance(error, Refused) else 503, str(error))


class _Desk:
    def __init__(self, database: Database, file: Path) -> None:
        self._database = database
        self._file = file

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/readyz", self._ready),
            web.post("/batch", self._write),
            web.get("/file", self._send),
            web.post("/file", self._merge),
        ]

    async def _ready(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _write(self, request: web.Request) -> web.Response:
        try:
            writer, batch = await asyncio.to_thread(wire.decode, await request.read())
        except ValueError as error:
            if request.query.get("format") != wire.fingerprint():  # the leader is about to replace this pod
                raise LedgerError("the ledger's pod is of another version than the leader") from None
            raise Refused(f"cannot read the entries: {' '.join(str(error).split())[:300]}") from None
        return web.json_response({"ours": await asyncio.to_thread(self._database.write, writer, batch)})

    async def _send(self, request: web.Request) -> web.StreamResponse:
        with tempfile.NamedTemporaryFile() as copy:
            await asyncio.to_thread(snapshot, self._file, Path(copy.name))
            reply = web.StreamResponse()
            reply.content_length = os.path.getsize(copy.name)
            await reply.prepare(request)
            while chunk := copy.read(1 << 20):
                await reply.write(chunk)
        return reply

    async def _merge(self, request: web.Request) -> web.Response:
        with tempfile.NamedTemporaryFile() as copy:
            async for chunk in request.content.iter_any():
                copy.write(chunk)
            copy.flush()
            return web.json_response({"new": await asyncio.to_thread(self._database.merge, Path(copy.name))})
