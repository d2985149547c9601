"""The ledger's read-only JSON routes. A query runs on a thread that nothing waits for at exit."""

import asyncio
import json
import threading
from concurrent.futures import Future

from aiohttp import web

from gpuyard.ledger.location import LedgerError, Location
from gpuyard.ledger.terms import BadQuestion

_AT_ONCE = 4
_PATIENCE = 25


def routes(location: Location) -> list[web.AbstractRouteDef]:
    places = threading.Semaphore(_AT_ONCE)

    def work(question: str, params: dict[str, str], reply: Future[str]) -> None:
        try:
            from gpuyard.ledger.queries import answer

            reply.set_result(json.dumps(answer(location, question, params)))
        except Exception as error:
            reply.set_exception(error)
        finally:
            places.release()

    async def handle(request: web.Request) -> web.Response:
        if not places.acquire(blocking=False):
            return _refusal(503, f"the ledger is still busy with {_AT_ONCE} earlier questions")
        reply: Future[str] = Future()
        reply.set_running_or_notify_cancel()
        question = request.path.rpartition("/")[2]
        threading.Thread(target=work, args=(question, dict(request.query), reply), daemon=True).start()
        try:
            return web.json_response(text=await asyncio.wait_for(asyncio.wrap_future(reply), _PATIENCE))
        except BadQuestion as error:
            return _refusal(400, str(error))
        except LedgerError as error:
            return _refusal(503, str(error))
        except TimeoutError:
            return _refusal(503, f"the ledger at {location.name} did not answer within {_PATIENCE} s")

    return [web.get(f"/api/{question}", handle) for question in ("history", "report", "usage")]


def _refusal(status: int, message: str) -> web.Response:
    """Shaped like the API server's errors, so that one reader serves for both."""
    return web.json_response(
        {"kind": "Status", "code": status, "reason": "Ledger", "message": message}, status=status
    )
