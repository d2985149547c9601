"""One kind's objects as they arrive from watches, listings and the replies to our own writes.

These sources overtake each other. A feed lets through only what is newer than all it has seen of that
object, by resourceVersion, and keeps nothing of it but that number.
"""

import asyncio
import zlib
from collections.abc import Callable
from typing import Any

import structlog
from pydantic_core import to_json

from gpuyard.kube import KubeError, Listing, Object, Resource
from gpuyard.kube.decoding import decode

_PACKED = "packed"
_log = structlog.get_logger()


class Rewound(KubeError):
    """The API server's history went backwards, as after a restore, so nothing known can be trusted."""


def key_of(obj: Object) -> str:
    meta = obj["metadata"]
    return f"{meta['namespace']}/{meta['name']}" if meta.get("namespace") else str(meta["name"])


def version_of(obj: Object) -> int:
    return int(obj["metadata"]["resourceVersion"])


def name_only(obj: Object) -> Object:
    """A large cluster's whole metadata would raise the memory for good."""
    meta = obj["metadata"]
    return {"metadata": {key: meta.get(key) for key in ("name", "namespace", "resourceVersion")}}


def packed(obj: Object) -> Object:
    """An item of a listing, as it waits for `Feed.replace`. As dicts, 58,000 pods would take 400 MB."""
    return name_only(obj) | {_PACKED: zlib.compress(to_json(obj), 1)}


class Feed:
    def __init__(
        self, resource: Resource, receive: Callable[[str, Object | None], None], **scope: Any
    ) -> None:
        """`receive` gets each object's key, with its new state or None when it is gone."""
        self.resource = resource
        self.scope = scope
        """The options of its listings and watches: `labels`, `fields`, `namespace`, `metadata_only`."""
        self._receive = receive
        self._present: dict[str, int] = {}
        self._deleted: dict[str, int] = {}
        self._complete = 0  # everything up to this version is known
        self.newest = 0
        """The highest version that the API server is known to have reached."""
        self.listed = asyncio.Event()
        self.doubted = asyncio.Event()
        """Set when it is to be audited at once, since the API server may have been restored."""
        self.beats = 0
        """How often its watch has shown that it is alive."""

    def __contains__(self, key: str) -> bool:
        return key in self._present

    def beat(self) -> None:
        if self.listed.is_set():
            self.beats += 1

    def reached(self, version: int | str) -> None:
        self.newest = max(self.newest, int(version))

    def observe(self, obj: Object) -> None:
        key, version = key_of(obj), version_of(obj)
        if version > self._known(key):
            self._present[key] = version
            self.reached(version)
            self._deleted.pop(key, None)
            self._deliver(key, obj)

    def forget(self, obj: Object) -> None:
        self._drop(key_of(obj), version_of(obj))

    def replace(self, listing: Listing) -> None:
        """Take a full listing: what it lacks was deleted, unless it is newer than the listing."""
        version = int(listing.resource_version)
        self.check(listing)
        for obj in sorted(listing.items, key=version_of):
            self.observe(decode(zlib.decompress(obj.pop(_PACKED))) if _PACKED in obj else obj)
        for key in self._missing_from(listing):
            self._drop(key, version)
        self._complete_to(version)

    def check(self, listing: Listing, reached: int = 0) -> None:
        """Raise if it contradicts what is known. `reached` is `newest` from before it was asked for.

        A restore may raise the revision, but leaves each object the version that it had.
        """
        now = int(listing.resource_version)
        if now < reached:
            raise Rewound(f"etcd was restored: {self.resource.plural} went back from {reached} to {now}")
        for obj in listing.items:
            key, version = key_of(obj), version_of(obj)
            seen = self._present.get(key, self._deleted.get(key))
            if version != seen and version <= self._known(key) <= now:
                raise Rewound(f"etcd was restored: {self.resource.kind} {key} is back at version {version}")

    def confirm(self, listing: Listing) -> bool:
        """Whether nothing in a listing, for which metadata is enough, is news."""
        behind = any(version_of(obj) > self._known(key_of(obj)) for obj in listing.items)
        if behind or self._missing_from(listing):
            return False
        self._complete_to(int(listing.resource_version))
        return True

    def _known(self, key: str) -> int:
        return max(self._present.get(key) or self._deleted.get(key, 0), self._complete)

    def _missing_from(self, listing: Listing) -> list[str]:
        listed, version = {key_of(obj) for obj in listing.items}, int(listing.resource_version)
        return [key for key, seen in self._present.items() if seen <= version and key not in listed]

    def _complete_to(self, version: int) -> None:
        self._complete = max(self._complete, version)
        self.reached(version)
        self._deleted = {key: seen for key, seen in self._deleted.items() if seen > self._complete}
        self.listed.set()

    def _drop(self, key: str, version: int) -> None:
        if version >= self._present.get(key, self._known(key)):
            self._deleted[key] = version
            self.reached(version)
            if self._present.pop(key, None) is not None:
                self._deliver(key, None)

    def _deliver(self, key: str, obj: Object | None) -> None:
        try:
            self._receive(key, obj)
        except Exception:
            _log.exception("cannot read an object; skipped", kind=self.resource.kind, name=key)
