"""Puts a question to the running operator: at a given URL, or wherever its Lease says that it is."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from gpuyard.kube import connect
from gpuyard.ledger.location import LedgerError, NotAllowed
from gpuyard.web.reaching import PATIENCE, Denied, Unreached, Way, explained, to_leader, to_url


async def ask_leader(
    kubeconfig: Path | None, context: str | None, question: str, params: Mapping[str, str]
) -> dict[str, Any]:
    async with connect(kubeconfig, context, timeout=PATIENCE) as kube, to_leader(kube) as way:
        return await _ask(way, question, params)


async def ask_operator(url: str, question: str, params: Mapping[str, str]) -> dict[str, Any]:
    async with to_url(url) as way:
        return await _ask(way, question, params)


async def _ask(way: Way, question: str, params: Mapping[str, str]) -> dict[str, Any]:
    try:
        with explained():
            answer = await way.get(f"/api/{question}?{urlencode(params, errors='replace')}")
    except Denied as error:
        raise NotAllowed(f"you may not read the ledger: {error}") from None
    except Unreached as error:
        raise LedgerError(f"{error}; give --operator-url or --database-url") from None
    try:
        reply = json.loads(answer.body)
    except ValueError:
        reply = None
    if isinstance(reply, dict) and reply.get("reason") == "Ledger":
        raise LedgerError(reply.get("message"))
    if answer.status == 503 and answer.headers.get("Content-Type", "").startswith("text/plain"):
        raise LedgerError(f"{answer.source} says: {answer.body[:400].decode(errors='replace').strip()}")
    if not (isinstance(reply, dict) and reply.keys() >= {"rows", "gaps"}):
        raise LedgerError(
            f"{answer.source} (HTTP {answer.status}) does not answer as a gpuyard operator does"
        )
    return reply
