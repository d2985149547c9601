"""The keeper as the leader's store."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlencode

from gpuyard.api import names
from gpuyard.ledger.entries import Entry
from gpuyard.ledger.keeper import NAME, POD, PORT, wire
from gpuyard.ledger.location import LedgerError
from gpuyard.ledger.store import Refused
from gpuyard.ledger.terms import BadQuestion

ADDRESS = f"{NAME}.{names.SYSTEM_NAMESPACE}.svc:{PORT}"
TOKEN = Path("/var/run/secrets/gpuyard.io/ledger/token")
"""The API server does not take this token, so the keeper can't act as the operator with it."""
_CONNECT_SECONDS = 3
_ANSWER_SECONDS = 30
_FILE_SECONDS = 600


class Keeper:
    name = f"the pod {POD}"
    grace = 60.0

    def __init__(self, address: str = ADDRESS, token: Path = TOKEN) -> None:
        self._address = address
        self._token = token
        self.absence = ""
        """Why its pod is not there, if the cluster says."""

    def write(self, writer: str, batch: Sequence[tuple[int, Entry]]) -> bool:
        with self._asking("POST", f"/batch?format={wire.fingerprint()}", wire.encode(writer, batch)) as reply:
            return bool(json.load(reply)["ours"])

    def answer(self, question: str, params: Mapping[str, str]) -> dict[str, Any]:
        with self._asking("GET", f"/api/{question}?{urlencode(params, errors='replace')}") as reply:
            return dict(json.load(reply))

    def merge(self, file: Path) -> bool:
        with file.open("rb") as body, self._asking("POST", "/file", body, _FILE_SECONDS) as reply:
            return bool(json.load(reply)["new"])

    def download(self, file: Path) -> None:
        with self._asking("GET", "/file", None, _FILE_SECONDS) as reply, file.open("wb") as copy:
            shutil.copyfileobj(reply, copy)
            if reply.length:
                raise HTTPException("it broke off")

    def close(self) -> None:
        """It keeps no connection."""

    @contextmanager
    def _asking(
        self, method: str, path: str, body: bytes | BinaryIO | None = None, patience: float = _ANSWER_SECONDS
    ) -> Iterator[HTTPResponse]:
        try:
            headers = {"Authorization": f"Bearer {self._token.read_text().strip()}"}
            with closing(HTTPConnection(self._address, timeout=_CONNECT_SECONDS)) as connection:
                connection.connect()
                connection.sock.settimeout(patience)
                connection.request(method, path, body, headers)
                reply = connection.getresponse()
                if reply.status != 200:
                    raise _complaint(reply)
                yield reply
        except (OSError, HTTPException, ValueError) as error:
            raise LedgerError(self.absence or f"cannot reach the ledger in {self.name}: {error}") from None


def _complaint(reply: HTTPResponse) -> Exception:
    said = reply.read().decode(errors="replace").strip()
    if not reply.getheader("Content-Type", "").startswith("application/json"):
        return LedgerError(f"the ledger's pod {POD} answers {reply.status}: {said}".splitlines()[0])
    return {400: BadQuestion, 422: Refused}.get(reply.status, LedgerError)(json.loads(said).get("message"))
