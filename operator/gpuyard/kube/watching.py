"""List, then watch for ever, through closed connections, expired versions and API server restarts."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Literal

from gpuyard.kube.client import Client, Listing, Object, metadata_accept
from gpuyard.kube.decoding import decode
from gpuyard.kube.errors import ApiError
from gpuyard.kube.resources import Resource

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 3.0


@dataclass(frozen=True, slots=True)
class Change:
    type: Literal["ADDED", "MODIFIED", "DELETED"]
    object: Object


async def watch(
    client: Client,
    resource: Resource,
    namespace: str | None = None,
    *,
    labels: str | None = None,
    fields: str | None = None,
    metadata_only: bool = False,
    on_contact: Callable[[], None] | None = None,
    on_break: Callable[[str], None] = lambda version: None,
    renew_seconds: int = 60,
    keep: Callable[[Object], Object] = lambda obj: obj,
) -> AsyncGenerator[Listing | Change, None]:
    """Yield a Listing, then each Change.

    A later Listing means that changes were missed: it replaces all that came before, and whatever it
    lacks was deleted. Only a lasting refusal of the first list (403, 404, a bad selector) is raised;
    everything else is logged and retried. `on_contact` is called whenever the server proves that the
    watch is alive, which is at least every `renew_seconds`. `on_break` gets the last version seen whenever
    it fails or ends early. `keep` cuts down the items of a listing.
    """
    path = resource.path(None, namespace)
    accept = metadata_accept("PartialObjectMetadata") if metadata_only else "application/json"
    query = {
        "watch": "true",
        "allowWatchBookmarks": "true",
        "labelSelector": labels,
        "fieldSelector": fields,
        "timeoutSeconds": str(renew_seconds),
    }
    contact = on_contact or (lambda: None)
    version: str | None = None
    listed = False
    pause = _FIRST_PAUSE
    while True:
        started = time.monotonic()
        try:
            if version is None:
                listing = await client.listing(
                    resource, namespace, labels=labels, fields=fields, metadata_only=metadata_only, keep=keep
                )
                version, listed = listing.resource_version, True
                contact()
                yield listing
                del listing  # or this frame would keep every object alive
            query["resourceVersion"] = version
            stream = client.lines(path, params=query, accept=accept, timeout=renew_seconds + 15)
            async with aclosing(stream):
                async for line in stream:
                    kind, body = _parse(line)
                    version, pause = body["metadata"]["resourceVersion"], _FIRST_PAUSE
                    contact()
                    if kind != "BOOKMARK":
                        yield Change(kind, body)
            contact()
            if time.monotonic() - started < renew_seconds - 1:
                on_break(version)
            if time.monotonic() - started > 1:
                pause = _FIRST_PAUSE
                continue
        except ApiError as error:
            if not listed and not error.transient:
                raise
            if version:
                on_break(version)
            if _version_is_unknown(error):
                version = None
            elif pause >= _LONGEST_PAUSE:
                import structlog  # slow to import, and most commands never watch

                structlog.get_logger().warning("watch failed, retrying", kind=resource.kind, error=str(error))
        await asyncio.sleep(pause * random.uniform(0.5, 1))
        pause = min(pause * 2, _LONGEST_PAUSE)


def _parse(line: bytes) -> tuple[Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK"], Object]:
    try:
        event = decode(line)
        kind, body = event["type"], event["object"]
    except (ValueError, KeyError, TypeError) as error:
        raise ApiError(0, "Unreachable", "the watch was cut in the middle of an event") from error
    if kind == "ERROR":
        raise ApiError.from_status(body)
    return kind, body


def _version_is_unknown(error: ApiError) -> bool:
    """Too old, or too new: the latter follows a restore of etcd from a backup."""
    causes = error.details.get("causes") or ()
    return error.status == 410 or any(cause.get("reason") == "ResourceVersionTooLarge" for cause in causes)
