"""What a leader could not write before it stopped, left in a ConfigMap for the next one.

So a drain may take the keeper and then the leader. Reading it twice is harmless, as with any batch.
"""

import base64
import gzip
import time
import zlib
from collections.abc import Sequence
from itertools import groupby

import structlog

from gpuyard.api import names
from gpuyard.kube import Client, resources
from gpuyard.ledger.entries import Queued
from gpuyard.ledger.keeper import NAME, wire

_NAME = f"{NAME}-backlog"
_KEY = "entries.jsonl.gz"
_MOST_BYTES = 1_000_000
"""A ConfigMap holds 1 MiB."""
_PACKING_SECONDS = 1.5
_PORTION = 200
_log = structlog.get_logger()


async def leave(kube: Client, entries: Sequence[Queued]) -> int:
    """How many of them fit, oldest first. Raises KubeError."""
    packed, fitted, deadline = b"", 0, time.monotonic() + _PACKING_SECONDS
    for (writer, _), some in groupby(entries, lambda one: (one.writer, one.number // _PORTION)):
        batch = [(one.number, one.entry) for one in some]
        more = gzip.compress(wire.encode(writer, batch) + b"\n", 6)
        if len(packed) + len(more) > _MOST_BYTES:
            break
        packed, fitted = packed + more, fitted + len(batch)
        if time.monotonic() > deadline:
            break
    body = {"metadata": {"name": _NAME}, "binaryData": {_KEY: base64.b64encode(packed).decode()}}
    await kube.apply(resources.CONFIG_MAPS, body, names.SYSTEM_NAMESPACE)
    return fitted


async def read(kube: Client) -> list[Queued]:
    """Raises KubeError."""
    found = await kube.find(resources.CONFIG_MAPS, _NAME, names.SYSTEM_NAMESPACE)
    entries: list[Queued] = []
    try:
        for line in gzip.decompress(
            base64.b64decode(found["binaryData"][_KEY]) if found else b""
        ).splitlines():
            writer, batch = wire.decode(line)
            entries += (Queued(writer, number, entry) for number, entry in batch)
    except (ValueError, LookupError, OSError, EOFError, zlib.error) as error:
        _log.warning("cannot read the last leader's backlog; there will be a gap", cause=str(error)[:300])
    return entries


async def discard(kube: Client) -> None:
    await kube.delete(resources.CONFIG_MAPS, _NAME, names.SYSTEM_NAMESPACE)
