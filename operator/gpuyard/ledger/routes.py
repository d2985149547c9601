"""The ledger's read-only JSON routes."""

import asyncio
import json
import threading

from aiohttp import web

from gpuyard.ledger.location import LedgerError
from gpuyard.ledger.store import Store
from gpuyard.ledger.terms import BadQuestion
from gpuyard.ledger.threads import aside

_AT_ONCE = 4
_PATIENCE = 25


def routes(store: Store) -> list[web.AbstractRouteDef]:
    places = threading.Semaphore(_AT_ONCE)

    def work(question: str, params: dict[str, str]) -> str:
        try:
            return json.dumps(store.answer(question, params))
        finally:
            places.release()

    async def handle(request: web.Request) -> web.Response:
        if not places.acquire(blocking=False):
            return refusal(503, f"the ledger is still busy with {_AT_ONCE} earlier questions")
        reply = aside(work, request.path.rpartition("/")[2], dict(request.query))
        try:
            return web.json_response(text=await asyncio.wait_for(reply, _PATIENCE))
        except BadQuestion as error:
            return refusal(400, str(error))
        except LedgerError as error:
            return refusal(503, str(error))
        except TimeoutError:
            return refusal(503, f"the ledger at {store.name} did not answer within {_PATIENCE} s")

    return [web.get(f"/api/{question}", handle) for question in ("history", "report", "usage", "timeline")]


def refusal(status: int, message: str) -> web.Response:
    """Shaped like the API server's errors, so that one reader serves for both."""
    return web.json_response(
        {"kind": "Status", "code": status, "reason": "Ledger", "message": message}, status=status
    )
