"""Merges kubeconfig files as kubectl does, and picks a context's cluster and user out of them.

The kubernetes library's loader is not used: it needs a writable disk for the keys, and when it cannot get
credentials it goes on without any.
"""

import base64
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml


@dataclass(frozen=True, slots=True)
class Entry:
    """A cluster, user or context. Its paths are relative to `folder`, where its file is."""

    fields: dict[str, Any]
    folder: Path

    def content(self, field: str) -> bytes | None:
        """What is given in place as `field`-data, or else in the file that `field` names."""
        if data := self.fields.get(f"{field}-data"):
            try:
                return base64.b64decode(data)
            except ValueError:
                raise ValueError(f"{field}-data is not base64") from None
        return self.file(field) if self.fields.get(field) else None

    def file(self, field: str) -> bytes:
        path: Path = self.folder / self.fields[field]
        try:
            content = path.read_bytes()
        except OSError as error:
            raise ValueError(f"its {field} {path} cannot be read: {error.strerror}") from error
        if not content.strip():
            raise ValueError(f"its {field} {path} is empty")
        return content


@dataclass(frozen=True, slots=True)
class Context:
    name: str
    namespace: str
    server: str
    cluster: Entry
    user: Entry

    @property
    def encrypted(self) -> bool:
        return self.server.startswith("https")

    def ca(self) -> bytes | None:
        return self.cluster.content("certificate-authority") if self.encrypted else None


def choose(files: list[str], name: str | None) -> Context:
    """The first file to set a thing wins. Raises ValueError, or KeyError and the like for a wrong shape."""
    entries: dict[tuple[str, str], Entry] = {}
    for file in map(Path, files):
        with file.open("rb") as stream:
            content = yaml.safe_load(stream)
        name = name or content.get("current-context")
        for kind in ("cluster", "user", "context"):
            for item in content.get(f"{kind}s") or ():
                entries.setdefault((kind, item["name"]), Entry(item.get(kind) or {}, file.parent))
    if not name:
        raise ValueError("it has no current context; pass --context")

    def entry(kind: str, called: str) -> Entry:
        if (kind, called) not in entries:
            raise ValueError(f"it has no {kind} named {called}")
        return entries[kind, called]

    context = entry("context", name).fields
    cluster = entry("cluster", context["cluster"])
    server = cluster.fields["server"].rstrip("/")
    # Behind `kubectl proxy`, which is plain HTTP, nobody needs a user.
    needs_user = context.get("user") and (server.startswith("https") or ("user", context["user"]) in entries)
    user = entry("user", context["user"]) if needs_user else Entry({}, cluster.folder)
    return Context(name, context.get("namespace") or "default", server, cluster, user)
